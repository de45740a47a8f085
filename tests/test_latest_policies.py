"""The file that servers load their policies from."""

import subprocess
import sys

import pyarrow as pa
import pytest

from delayed_ops.errors import InputError
from delayed_ops.io.latest_policies import LatestPolicies
from delayed_ops.io.writers import write_table
from delayed_ops.records import arrow_schema
from delayed_ops.serving.loading import LATEST_POLICIES, load_policies

ODD = 'a"\\\n\u2028é'


def rows(*given):
    names = "learner_id", "as_of", "version", "probabilities", "final"
    common = {"arms": [ODD, "b"], "final": False}
    records = [common | dict(zip(names, row, strict=False)) for row in given]
    return pa.Table.from_pylist(records, arrow_schema("policies"))


def loaded(folder):
    return {name: (p.version, p.probabilities) for name, p in load_policies(folder).items()}


def test_the_newest_of_each_learner_survives_any_order_and_a_restart(tmp_path):
    latest = LatestPolicies(tmp_path)
    latest.write()
    assert load_policies(tmp_path) == {}
    latest.add(rows((ODD, 9, 2, [1 / 3, 2 / 3]), (ODD, 5, 1, [0.5, 0.5]), ("x", 5, 1, [1, 0])))
    latest.write()
    again = LatestPolicies(tmp_path)
    again.add(rows(("no", 1, 1, [1, 0]), (ODD, 5, 1, [0.5, 0.5]), ("x", 6, 2, [1e-300, 1]))[1:])
    again.write()
    assert loaded(tmp_path) == {ODD: (2, (1 / 3, 2 / 3)), "x": (2, (1e-300, 1))}
    assert load_policies(tmp_path)["x"].arms == (ODD, "b")
    assert [path.name for path in tmp_path.iterdir()] == [LATEST_POLICIES]


@pytest.mark.parametrize("format", ["parquet", "avro", "jsonl"])
def test_a_format_1_folder_gives_its_final_policies(tmp_path, format):
    table = rows(("x", 5, 1, [1, 0]), ("x", 7, 2, [0, 1], True), ("withheld", 5, 1, [1, 0]))
    path = f"{tmp_path}/policies/part-00000.{format}"
    write_table(table.drop_columns(["model", "min_share"]), path, format, "policies")
    assert loaded(tmp_path) == {"x": (2, (0, 1))}


def test_a_wrong_folder_and_a_damaged_file_are_named(tmp_path):
    with pytest.raises(InputError, match="holds no policies"):
        load_policies(tmp_path / "nowhere")
    (tmp_path / LATEST_POLICIES).write_text('{"learner_id": "x", "arms"')
    with pytest.raises(InputError, match="is damaged"):
        load_policies(tmp_path)


def test_loading_imports_nothing_heavy(tmp_path):
    latest = LatestPolicies(tmp_path)
    latest.add(rows(("x", 5, 1, [0, 1])))
    latest.write()
    script = f"""
import sys
from delayed_ops.serving.loading import load_policies
assert load_policies({str(tmp_path)!r})["x"].choose(1).arm == "b"
assert not {{"apache_beam", "numba", "pyarrow", "numpy"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=100)

import json
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pytest

from delayed_ops.columns import conform, from_rows
from delayed_ops.config import Config
from delayed_ops.errors import InputError
from delayed_ops.tables.batch import PROBLEM, UNNAMED
from tests.io.logs import CONFIG, DECISION_FIELDS, START, batches, decisions, read, write_log
from tests.io.test_avro import record

DSJSON = Path(__file__).parents[3] / "shared/data/dsjson"
OFFERED = [{"arm": "007", "price": 1.5}, {"arm": "7", "price": None}]
FIELDS = DECISION_FIELDS | {
    "candidates": [
        "null",
        {"type": "array", "items": record("A", arm="string", price=["null", "double"])},
    ],
    "context": ["null", record("C", tags={"type": "array", "items": "string"})],
    "age": ["null", "long"],
    "new": "boolean",
}
EXTRAS = [
    {"candidates": OFFERED, "context": {"tags": ["x"]}, "age": 31, "new": True},
    {"candidates": None, "context": None, "age": None, "new": False},
]


def values(column):
    return [json.loads(v) if isinstance(v, str) else v for v in column.to_pylist()]


@pytest.mark.parametrize("source", ["avro", "parquet", "jsonl", "csv", "table", "rows"])
def test_features_from_every_source(tmp_path, source):
    config = Config(window=60, context=["age", "new"])
    rows = [row | extra for row, extra in zip(decisions(2), EXTRAS, strict=True)]
    if source == "csv":
        rows[0] |= {name: json.dumps(rows[0][name]) for name in ("candidates", "context")}
    if source == "rows":
        batch = from_rows(rows, "decision", config)
    elif source == "table":
        batch = conform(pa.Table.from_pylist(rows), "decision", config)
    else:
        [batch] = batches(write_log(tmp_path / f"log.{source}", rows, FIELDS), config=config)
    assert batch.table["candidates"].to_pylist() == [["007", "7"], None]
    assert values(batch.table["candidate_features"]) == [OFFERED, None]
    assert values(batch.table["context"]) == [{"tags": ["x"]}, None]
    assert batch.table["context.age"].to_pylist() == [31, None]
    assert batch.table["context.new"].to_pylist() == [True, False]


def test_each_cell_of_a_plain_feature_has_its_own_type(tmp_path):
    cells = ["12.5", "007", "TRUE", "", "[1, 2]", 'a "b"']
    path = write_log(tmp_path / "log.csv", [decisions(1)[0] | {"x": cell} for cell in cells])
    [batch] = batches(path, config=Config(window=60, context=["x"]))
    assert values(batch.table["context.x"]) == [12.5, "007", True, None, [1, 2], 'a "b"']
    with pytest.raises(InputError, match="--context y: no file has a column y"):
        batches(path, config=Config(window=60, context=["y"]))


def test_a_map_of_mixed_values_keeps_their_types(tmp_path):
    context = {"age": 31, "country": "DE", "none": None}
    fields = DECISION_FIELDS | {"context": {"type": "map", "values": ["null", "long", "string"]}}
    path = write_log(tmp_path / "log.avro", [decisions(1)[0] | {"context": context}], fields)
    [batch] = batches(path, config=Config(window=60, learner="contextual"))
    assert values(batch.table["context"]) == [context]


@pytest.mark.parametrize(
    ("logged", "names"),
    [
        *[(form, ["1", "b"]) for form in ([1, "b"], ("1", "b"), "['1', 'b']", "{1,b}", "[1, b]")],
        ([], []),
        (3, None),
        *[(form, PROBLEM) for form in ("b", [{"id": "b"}], ["b", None], {"b": 1})],
    ],
)
def test_forms_of_candidates(logged, names):
    [row] = from_rows(
        [decisions(1)[0] | {"candidates": logged}], "decision", CONFIG
    ).table.to_pylist()
    assert (
        PROBLEM in row
        if names == PROBLEM
        else (row["candidates"], row.get(PROBLEM)) == (names, None)
    )


def test_a_loss_that_names_its_decision_has_no_use_for_an_arm():
    odd = {"event_time": START, "loss": 1, "arm": 0.5, "probability": "high", "candidates": "?"}
    table = from_rows([odd | {"decision_id": "d"}, odd], "loss", CONFIG).table
    assert [bool(problem) for problem in table[PROBLEM].to_pylist()] == [False, True]
    assert table[UNNAMED].to_pylist() == [True, True]


def test_dsjson(tmp_path):
    actions = [{"_tag": "tea", "j": [{"hot": 1}, {"size": "s"}]}, {"i": {"id": "cola"}}]
    shown = {"EventId": "e", "Timestamp": "2026-01-02T10:00:00.0000000Z", "_label_cost": -1}
    shown |= {"a": [2, 1], "p": [0.9, 0.1], "c": {"user": [{"age": 3}], "_multi": actions}}
    events = [shown, shown | {"_skipLearn": True}, {"EventId": "e", "RewardValue": 1}]
    path = write_log(tmp_path / "log.jsonl", events)
    config = Config(outcome="reward", learner="contextual")
    [row], bad = read(path, "loss", config, input_format="dsjson")
    assert (row["arm"], row["probability"], row["reward"], row["event_time"]) == (
        "cola",
        0.9,
        1,
        START,
    )
    assert (row["candidates"], json.loads(row["context"])) == (
        ["tea", "cola"],
        {"user": {"age": 3}},
    )
    assert json.loads(row["candidate_features"])[0] == {"arm": "tea", "j": {"hot": 1, "size": "s"}}
    assert list(bad) == ["line 3"]


@pytest.mark.skipif(not DSJSON.exists(), reason="Vowpal Wabbit's test files are absent")
@pytest.mark.parametrize("name", ["dsjson_cb.json", "dsjson_cb_default_ns.json"])
def test_personalizers_logs(name):
    good, bad = read(DSJSON / name, "loss", Config(outcome="reward"), input_format="dsjson")
    events = [json.loads(line) for line in (DSJSON / name).read_text().splitlines() if line]
    assert not bad
    assert Counter((row["arm"], row["reward"]) for row in good) == Counter(
        (event["c"]["_multi"][event["_labelIndex"]]["_tag"], -event["_label_cost"])
        for event in events
    )

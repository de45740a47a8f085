"""The output folder: only our files go, and one whole result stands at every moment."""

import os
import shutil

import pyarrow.parquet as pq
import pytest
from delayed_ops.pipelines.replay import folder_calls

from delayed_ops import Config, Engine, load_policies
from tests.logs import loss
from tests.nightly.nights import Nights, contents, counting, summary_of
from tests.nightly.test_going_back import STORED
from tests.running import replay

USERS_FILES = [
    "policies/privacy.md",
    "state/terraform.tfstate",
    "slots/part-a.parquet",
    "report.html",
]


@pytest.fixture
def write(tmp_path):
    """Replays a joined log of so many rows into a folder."""
    logs = Nights(tmp_path)

    def run(rows, out, *flags):
        logs.land("losses", rows, [loss(None, n, n % 2, arm="a") for n in range(rows)])
        return replay("--losses", logs.path("losses", rows), "--output", out, *flags)

    return run


def add_users_files(folder):
    for name in USERS_FILES:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("mine")


@pytest.mark.parametrize("earlier", ["nothing", "a run", "a format 1 run"])
def test_overwrite_removes_only_what_a_run_wrote(earlier, write, tmp_path):
    out = tmp_path / "out"
    if earlier == "a run":
        assert write(3, out, "--format=jsonl") == 0
    elif earlier == "a format 1 run":
        shutil.copytree(STORED / "sound", out)
    add_users_files(out)
    before = contents(out)
    assert write(5, out) == 2 and contents(out) == before
    assert write(5, out, "--overwrite") == 0
    names = {str(path.relative_to(out)) for path in contents(out)}
    assert names == {*USERS_FILES, "summary.json", *summary_of(out)["files"]}
    assert all((out / name).read_text() == "mine" for name in USERS_FILES)
    assert len(counting(out, "slots")) == 5


@pytest.mark.parametrize("name", ["summary.json", "state/manifest.json"])
def test_anothers_file_with_our_name_is_never_replaced(name, write, tmp_path, capsys):
    (tmp_path / "out" / "state").mkdir(parents=True)
    (tmp_path / "out" / name).write_text('{"mine": 1}')
    assert write(3, tmp_path / "out", "--overwrite") == 2
    assert name in capsys.readouterr().err
    assert list(contents(tmp_path / "out").values()) == [b'{"mine": 1}']


def test_overwrite_keeps_the_runs_own_inputs(write, tmp_path, capsys):
    out = tmp_path / "out"
    assert write(3, out) == 0
    assert replay("--losses", out / "slots", "--output", out, "--overwrite") == 2
    assert "would remove the input" in capsys.readouterr().err
    shutil.copy(tmp_path / "losses" / "3.parquet", log := out / "slots" / "log.parquet")
    assert replay("--losses", log, "--output", out, "--overwrite") == 0 and log.exists()


def test_a_name_is_not_a_pattern(write, tmp_path):
    assert write(3, tmp_path / "run1") == write(3, tmp_path / "run[1]") == 0
    before = contents(tmp_path / "run1")
    (tmp_path / "run[1]" / "notes.txt").touch()
    assert write(5, tmp_path / "run[1]", "--overwrite") == 0
    assert contents(tmp_path / "run1") == before
    assert len(pq.read_table(tmp_path / "run[1]" / "slots")) == 5


def test_a_second_run_is_kept_out(write, tmp_path, capsys):
    out = tmp_path / "out"
    assert write(3, out) == 0
    before = contents(out)
    with folder_calls.locked(str(out)):
        assert write(5, out, "--overwrite") == 2
    assert "another run is writing" in capsys.readouterr().err and contents(out) == before


@pytest.mark.parametrize("has_users_file", [False, True])
def test_one_whole_result_stands_at_every_moment(has_users_file, write, tmp_path, monkeypatch):
    """Before each change to the disk, the folder is copied, as a kill would leave it."""
    out, moments = tmp_path / "runs" / "out", []
    assert write(3, out) == 0
    if has_users_file:
        (out / "notes.txt").touch()

    def copying_first(call):
        def watched(path, *more, **options):
            if not any(".unfinished" in str(p) for p in more) and os.path.exists(out):
                moments.append(shutil.copytree(out, tmp_path / "moments" / str(len(moments))))
            return call(path, *more, **options)

        return watched

    with monkeypatch.context() as patches:
        for module, name in ((os, "replace"), (os, "remove"), (folder_calls, "exchange")):
            patches.setattr(module, name, copying_first(getattr(module, name)))
        assert write(5, out, "--overwrite") == 0

    sizes = []
    for moment in [*moments, out]:
        sizes.append(size := summary_of(moment)["updates"])
        assert len(counting(moment, "slots")) == size and "shop" in load_policies(moment)
        assert (
            Engine.load(moment)
            .advance(None, loss(None, 99, arm="a"))
            .slots["virtual_slot"][0]
            .as_py()
            == size + 1
        )
        if not has_users_file:
            assert len(pq.read_table(moment / "slots")) == size
    assert sizes == sorted(sizes) and set(sizes) == {3, 5}
    assert os.listdir(tmp_path / "runs") == ["out"]

    for moment in moments[2::4]:  # The next run clears up.
        assert write(7, moment, "--overwrite") == 0
        names = {str(path.relative_to(moment)) for path in contents(moment)}
        assert names - {"notes.txt"} == {"summary.json", *summary_of(moment)["files"]}


@pytest.mark.parametrize("flags", [[], ["--overwrite"]])
def test_the_later_of_a_saved_state_and_a_replay_is_loaded(flags, write, tmp_path):
    def updates():
        return Engine.load(tmp_path / "out").policies()["version"][0].as_py()

    engine = Engine(Config(learner="dexp3", params={"eta": 0.1, "delta1": 5, "delta2": 0.1}))
    engine.advance(None, [loss(None, 0, arm="a")])
    engine.save(tmp_path / "out")
    assert write(5, tmp_path / "out", *flags) == 0 and updates() >= 5
    engine.save(tmp_path / "out")
    assert updates() == 1


def test_all_parts_have_a_carried_column_in_one_type(tmp_path, monkeypatch):
    monkeypatch.setattr("delayed_ops.io.sink.FILE_BYTES", 1)
    rows = {"shop": "", "mail": ',"price":2', "news": ',"price":0.5', "ads": ',"price":null'}
    for learner, price in rows.items():
        (tmp_path / f"{learner}.jsonl").write_text(
            f'{{"learner_id":"{learner}","event_time":"2026-01-01T00:00:00Z","arm":"a","loss":1{price}}}'
        )
    flags = ["--carry=price", "--key-groups=50", "--output", tmp_path / "out"]
    assert replay("--losses", tmp_path / "*.jsonl", *flags) == 0
    parts = list((tmp_path / "out" / "slots").iterdir())
    assert len(parts) == 4 and len({pq.read_schema(part) for part in parts}) == 1
    slots = pq.read_table(tmp_path / "out" / "slots").to_pylist()
    prices = {slot["learner_id"]: slot["price"] for slot in slots}
    assert prices == {"shop": None, "mail": 2, "news": 0.5, "ads": None}

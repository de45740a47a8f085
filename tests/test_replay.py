"""`delayed-ops replay`: its exit statuses, its output folder and resuming."""

import os
import pty
import re
import signal
import subprocess
import sys
from pathlib import Path

import fastavro
import pytest

from delayed_ops import limits
from delayed_ops.io.outputs import read_output
from delayed_ops.records import avro_schema
from delayed_ops.tables.output import TABLES
from delayed_ops.transforms import local
from tests import compare
from tests.logs import assert_as_model, at, decision, loss, random_log
from tests.nightly.nights import contents, flags_of, summary_of
from tests.running import replay

COMMAND = [sys.executable, "-m", "delayed_ops.pipelines"]
RESULT = {*TABLES, "state", "summary.json", "latest_policies.jsonl"}
OPEN_BANDIT = Path(__file__).parents[2] / "shared" / "data" / "open-bandit"


def write_avro(path, rows, name):
    columns = {column for row in rows for column in row}
    fields = [
        {"name": field["name"], "type": ["null", _required(field["type"])]}
        for field in avro_schema(name)["fields"]
        if field["name"] in columns
    ]
    with open(path, "wb") as file:
        fastavro.writer(file, {"type": "record", "name": "Row", "fields": fields}, rows)
    return path


def _required(avro_type):
    return avro_type[1] if isinstance(avro_type, list) else avro_type


@pytest.fixture
def arguments(tmp_path):
    """Those that replay these rows, by default a sound log, into `out`."""

    def make(decisions=None, losses=None):
        decisions = decisions or [decision(f"d{i}", i, "ab"[i % 2]) for i in range(200)]
        losses = losses or [loss(f"d{i}", i + 20, i % 2) for i in range(200)]
        return [
            *("--decisions", write_avro(tmp_path / "decisions.avro", decisions, "decisions")),
            *("--losses", write_avro(tmp_path / "losses.avro", losses, "losses")),
            *("--window", "60s", "--output", tmp_path / "out"),
        ]

    return make


def one_message(capsys):
    (line,) = [line for line in capsys.readouterr().err.splitlines() if "delayed-ops" in line]
    return line


@pytest.mark.skipif(not OPEN_BANDIT.exists(), reason="the Open Bandit sample is absent")
def test_the_open_bandit_log(tmp_path):
    inputs = [
        "--decisions",
        OPEN_BANDIT / "decisions.avro",
        "--losses",
        OPEN_BANDIT / "clicks.avro",
    ]
    assert replay(*inputs, "--window", "6h", "--output", tmp_path) == 0
    summary = summary_of(tmp_path)
    assert summary["decisions"] == {
        "read": 20000,
        "carried": 0,
        "applied": 18961,
        "pending": 1039,
        "rejected": 0,
    }
    assert summary["losses"] == {
        "read": 111,
        "carried": 0,
        "applied": 103,
        "pending": 3,
        "rejected": 5,
    }
    assert (summary["defaulted"], summary["rejected"]) == (18858, {"unmatched_loss": 5})


def test_a_run_prints_its_summary_and_nothing_else(arguments):
    assert replay(*arguments(), "--overwrite") == 0  # so that the run below compiles nothing
    done = subprocess.run(
        [*COMMAND, "replay", *arguments(), "--overwrite"], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert "200 updates: 200 joined with a loss, 0 defaulted" in done.stdout
    assert float(re.search(r"shop +a >?([\d.]+)%", done.stdout)[1]) > 90


def test_a_terminal_shows_progress(arguments):
    reader, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    subprocess.run([*COMMAND, "replay", *arguments()], stderr=terminal, env=environment, check=True)
    assert b"Reading" in os.read(reader, 4096)


@pytest.mark.parametrize(
    "command", ["", "replay", "stream", "evaluate", "report", "simulate", "demo"]
)
def test_help_imports_neither_beam_nor_numba(command):
    call = [sys.executable, "-X", "importtime", *COMMAND[1:], *command.split(), "--help"]
    done = subprocess.run(call, capture_output=True, text=True, check=True)
    assert "usage: delayed-ops" in done.stdout
    assert "apache_beam" not in done.stderr and "numba" not in done.stderr


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        (["--windw", "6h"], "--windw is not an option"),
        (["--combine", "sum"], "needs a range"),
        (["--combine", "max", "--release", "arrival"], "needs combine=first"),
        (["--missing", "2"], "in the range 0,1"),
        (["--learner", "exp4"], "unknown learner 'exp4'"),
        (["--learner", "dexp3"], "eta, delta1, delta2"),
        (["--param", "speed=2"], "'speed'"),
        (["--losses", "nowhere/*.avro"], "no file matches nowhere/*.avro"),
        (["--outcome", "reward"], "losses.avro"),
        (["--runner", "NoSuchRunner"], "NoSuchRunner"),
        (["--resume", "nowhere"], "holds no finished state"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_a_wrong_call_has_status_2(wrong, cause, arguments, tmp_path, capsys):
    assert replay(*arguments(), *wrong) == 2
    assert cause in one_message(capsys)
    assert not (tmp_path / "out").exists()


def test_decisions_need_a_window(arguments, capsys):
    given = arguments()
    assert replay(*given[:4], *given[6:]) == 2
    assert "window" in one_message(capsys)


@pytest.mark.parametrize("damage", ["cut short", "overwritten"])
def test_a_damaged_file_has_status_2_and_leaves_nothing(damage, arguments, tmp_path, capsys):
    given, path = arguments(), tmp_path / "losses.avro"
    data = path.read_bytes()
    path.write_bytes(
        data[:-500] if damage == "cut short" else data[:-900] + b"\xff" * 400 + data[-500:]
    )
    assert replay(*given) == 2
    assert str(path) in one_message(capsys)
    assert contents(tmp_path / "out") == {}


def test_a_folder_that_cannot_be_made_has_status_2(arguments, tmp_path, capsys):
    assert replay(*arguments(), "--output", tmp_path / "losses.avro" / "out") == 2
    assert "losses.avro/out" in one_message(capsys)


def test_a_full_disk_has_status_2_and_leaves_nothing(arguments, tmp_path, monkeypatch, capsys):
    def fail(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("delayed_ops.io.sink.open_writer", fail)
    assert replay(*arguments()) == 2
    assert one_message(capsys).endswith("No space left on device")
    assert contents(tmp_path / "out") == {}


def test_too_many_arms_are_refused(arguments, monkeypatch, capsys):
    monkeypatch.setattr(limits, "MAX_ARMS", 50)
    assert replay(*arguments([decision(f"d{i}", i, f"arm{i}") for i in range(200)])) == 3
    assert "learner 'shop': it has more arms than the limit of 50" in one_message(capsys)


def test_the_outcome_is_the_column_that_has_values(arguments, tmp_path, capsys):
    rewards = [loss(f"d{i}", i + 70, i % 2, outcome="reward") | {"loss": None} for i in range(200)]
    assert replay(*arguments(losses=rewards), "--window=2m") == 0
    assert summary_of(tmp_path / "out")["settings"]["outcome"] == "reward"

    rewards[5]["loss"] = 1.0
    assert replay(*arguments(losses=rewards), "--overwrite") == 2
    assert "choose one with --outcome" in one_message(capsys)


def test_a_negative_range(arguments, tmp_path):
    assert replay(*arguments(), "--range", "-1,1") == 0
    assert set(read_output(str(tmp_path / "out"), "slots")["loss"].to_pylist()) == {0.5, 1.0}


def losses_with(change):
    return [change(loss(f"d{i}", i + 20, i % 2), i) for i in range(200)]


def scaled(row):
    return compare.moment(compare.micros(row["event_time"]) // 1000)


@pytest.mark.parametrize(
    ("change", "causes"),
    [
        (
            lambda row, i: row | {"loss": 5.0 * (i < 9)},
            ["9 of 200 losses", "5.0 is outside", "losses.avro", "--range 0,5"],
        ),
        (lambda row, i: row | {"loss": 1.0}, ["same loss", "--missing"]),
        (
            lambda row, i: row | {"event_time": at(i + 300)},
            ["window of 1m is too short", "--window 5.05m"],
        ),
        (lambda row, i: row | {"decision_id": f"D-{i}"}, ["written differently", "'D-0'", "'d0'"]),
        (lambda row, i: row | {"decision_id": f"other{i}"}, ["ids differ", "'other0'", "'d0'"]),
        (lambda row, i: row | {"learner_id": "Shop"}, ["learner_id differs", "'Shop'"]),
        (
            lambda row, i: row | {"event_time": scaled(row)},
            ["no update", "different units", "1970-01-21"],
        ),
    ],
    ids=[
        "bad rows",
        "one loss",
        "short window",
        "id spelling",
        "other ids",
        "learner",
        "time unit",
    ],
)
def test_an_untrustworthy_run_has_status_3_and_says_why(
    change, causes, arguments, tmp_path, capsys
):
    assert replay(*arguments(losses=losses_with(change))) == 3
    message = one_message(capsys)
    assert [cause for cause in causes if cause not in message] == []
    assert all(problem in message for problem in summary_of(tmp_path / "out")["problems"])


def test_names_cannot_steer_the_terminal(arguments, capsys):
    name = "\x1b[2Jshop"
    replay(*arguments([decision("d", 1, "\x1b[1m", name)], [loss("d", 2, learner=name)]))
    assert "\x1b" not in capsys.readouterr().out


def test_an_earlier_run_is_replaced_only_when_asked(arguments, tmp_path, capsys):
    out = tmp_path / "out"
    assert replay(*arguments()) == 0
    (out / "notes.txt").write_text("mine")
    before = contents(out)
    assert replay(*arguments(), "--format=jsonl") == 2
    assert "--overwrite" in one_message(capsys)
    assert replay(*arguments(), "--overwrite", "--resume", out) == 2
    assert contents(out) == before

    assert replay(*arguments(), "--format=jsonl", "--overwrite") == 0
    assert not list(out.rglob("*.parquet")) and (out / "notes.txt").read_text() == "mine"


@pytest.fixture
def overflowing(monkeypatch, tiny_thresholds):
    monkeypatch.setattr("delayed_ops.pipelines.replay.passes._INPUT_BYTES_IN_MEMORY", 0)


@pytest.mark.parametrize("seed", range(690, 694))
def test_a_long_logs_rows_wait_on_disk(seed, arguments, overflowing, tmp_path, monkeypatch):
    log, out, in_beam_state, table_of = random_log(seed), tmp_path / "out", [], local.table_of
    monkeypatch.setattr(local, "table_of", lambda p: in_beam_state.append(p) or table_of(p))
    inputs = arguments(log.decisions, log.losses)[:4]
    assert replay(*inputs, *flags_of(log.config), "--output", out) in (0, 3)
    assert_as_model(log.replayed(), *(read_output(out, name) for name in TABLES))
    assert in_beam_state and not any(b"event_time" in blob for blob in in_beam_state)
    assert {path.name for path in out.iterdir()} == RESULT


@pytest.mark.parametrize("seed", range(700, 704))
def test_resuming_gives_the_slots_of_one_long_run(seed, tmp_path, request):
    if seed % 2:
        request.getfixturevalue("overflowing")
    log, slots, pending = random_log(seed), [], {"decisions": 0, "losses": 0}
    inputs = [f"--{name}={tmp_path}/{name}-*.avro" for name in ("decisions", "losses")]
    for day, (start, end) in enumerate([(-99, 25), (25, 45), (45, 999)]):
        read = {}
        for name, rows in (("decisions", log.decisions), ("losses", log.losses)):
            new = [row for row in rows if at(start) < row["event_time"] <= at(end)]
            read[name] = len(new)
            write_avro(tmp_path / f"{name}-{day}.avro", new, name)
        more = (
            [f"--resume={tmp_path}/out{day - 1}", f"--key-groups={day + 5}"]
            if day
            else flags_of(log.config)
        )
        out = tmp_path / f"out{day}"
        assert replay(*inputs, *more, "--max-invalid=1", "--max-unmatched=1", "--output", out) in (
            0,
            3,
        )
        for name, counts in summary_of(out).items():
            if name in read:
                assert (counts["read"], counts["carried"]) == (read[name], pending[name])
                pending[name] = counts["pending"]
        slots += read_output(str(out), "slots").to_pylist()

    model = log.replayed()
    compare.assert_same_slots(slots, model.slots)
    finals = [row for row in read_output(str(out), "policies").to_pylist() if row["final"]]
    compare.assert_same_policies(finals, [row for row in model.policies if row["final"]])


@pytest.fixture
def resuming(arguments, tmp_path):
    """The arguments that resume a finished run in `out` into `next`."""
    given = arguments()
    assert replay(*given, "--until", at(100).isoformat()) == 0
    return [*given[:4], "--resume", tmp_path / "out", "--output", tmp_path / "next"]


def test_resuming_skips_files_that_have_been_moved(resuming, tmp_path):
    (tmp_path / "moved").mkdir()
    for index in (1, 3):
        resuming[index] = resuming[index].rename(tmp_path / "moved" / resuming[index].name)
    assert replay(*resuming) == 0
    counts = summary_of(tmp_path / "next")["losses"]
    assert (counts["read"], counts["applied"]) == (0, 119)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [(["--window=2m"], "window is 120.0 but the state has 60.0"), (["--arms=a,b"], "arms is")],
)
def test_resuming_refuses_other_settings(flags, cause, resuming, capsys):
    assert replay(*resuming, *flags) == 2
    assert cause in one_message(capsys)


@pytest.mark.parametrize("name", ["manifest.json", "part-*", "files-*"])
@pytest.mark.parametrize("damage", ["cut", "flipped", "gone"])
def test_resuming_refuses_a_damaged_state(name, damage, resuming, tmp_path, capsys):
    path = next((tmp_path / "out" / "state").glob(name))
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    if damage == "gone":
        for copy in path.parent.glob("manifest*") if name == "manifest.json" else [path]:
            copy.unlink()
    else:
        path.write_bytes(data[: len(data) // 2] if damage == "cut" else data)
    assert replay(*resuming) == 2
    assert (name if name == "manifest.json" else path.name) in one_message(capsys)


def test_a_name_that_the_terminal_cannot_show_is_escaped(arguments):
    served = [decision(f"d{i}", i, ["café", "tea"][i % 2]) for i in range(200)]
    shown = subprocess.check_output(
        [*COMMAND, "replay", *arguments(served)], env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    assert rb"caf\xe9" in shown


KILL_AT = """
import os, signal, sys
from delayed_ops.pipelines import cli
from delayed_ops.pipelines.runners import running
from delayed_ops.pipelines.replay import output_folder
from delayed_ops.io import sink
{} = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
cli.main(sys.argv[1:])
"""


@pytest.mark.parametrize("point", ["sink.open_writer", "output_folder._encoded"])
def test_a_killed_replay_harms_nothing_and_can_be_run_again(point, resuming, tmp_path):
    before = contents(tmp_path / "out")
    killed = subprocess.run([sys.executable, "-c", KILL_AT.format(point), "replay", *resuming])
    assert killed.returncode == -signal.SIGKILL
    assert not (tmp_path / "next" / "summary.json").exists()
    assert contents(tmp_path / "out") == before

    assert replay(*resuming) == 0
    assert len(read_output(str(tmp_path / "next"), "slots")) == 119
    assert set(os.listdir(tmp_path / "next")) == RESULT
    assert len(contents(tmp_path / "next")) == len(summary_of(tmp_path / "next")["files"]) + 1

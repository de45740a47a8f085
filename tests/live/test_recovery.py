"""Whatever ends a stream, the same command goes on and each slot is there exactly once."""

import random
import signal
import time
from urllib.request import urlopen

import pytest
from delayed_ops.pipelines.live import checkpoint, inbox, learning, loop

from delayed_ops import Engine
from delayed_ops.io import sink
from delayed_ops.io.outputs import read_output
from delayed_ops.state import codec
from tests import compare
from tests.live import streams
from tests.live.streams import SETTINGS, TO_THE_END, make_log, on_folders, put_log, stream, wait_for
from tests.logs import loss


def in_parts(log, count):
    """So that no row is late."""
    decisions, losses = log
    for last in losses[len(losses) // count :: len(losses) // count]:
        (early, decisions), (known, losses) = (streams.until(r, last) for r in (decisions, losses))
        yield early, known
    yield decisions, losses


def test_kill_9_at_random_moments(tmp_path):
    log, chance = make_log(1500), random.Random(1)
    parts = enumerate(in_parts(log, 60))
    command = [*on_folders(tmp_path), *SETTINGS, "--lateness=20", "--write-every=1"]
    for _ in range(4):
        with streams.as_process(*command) as child:
            assert any("running" in line for line in child.stderr)
            for _, (number, part) in zip(range(chance.randrange(15)), parts, strict=False):
                put_log(tmp_path, *part, name=number)
                time.sleep(chance.uniform(0, 0.4))
    for number, part in parts:
        put_log(tmp_path, *part, name=number)
    assert stream(*command, TO_THE_END) == 0
    streams.assert_slots_of(tmp_path / "out", *log)
    assert streams.rows_read(tmp_path / "out") == sum(map(len, log))


class Crash(BaseException):
    pass


@pytest.mark.parametrize("write_every", [0, 60])
def test_a_crash_on_either_side_of_any_commit(write_every, tmp_path, monkeypatch):
    log, chance, crashes = make_log(300), random.Random(write_every), []
    for number, part in enumerate(in_parts(log, 3)):
        put_log(tmp_path, *part, name=number)
    monkeypatch.setattr(inbox, "_BLOB_ROWS", 16)
    monkeypatch.setattr(learning, "_STEP_BYTES", 1)
    monkeypatch.setattr(learning, "_ROWS_PER_STEP", 1)
    monkeypatch.setattr(loop, "_BETWEEN_COMMITS", 0)

    def unreliable(step):
        def run(*arguments):
            for moment in ("before", "after"):
                if chance.random() < 0.07:
                    crashes.append((step.__name__, moment))
                    raise Crash
                if moment == "before":
                    step(*arguments)

        return run

    monkeypatch.setattr(checkpoint.Checkpoint, "commit", unreliable(checkpoint.Checkpoint.commit))
    monkeypatch.setattr(sink, "publish", unreliable(sink.publish))
    while True:
        try:
            assert not stream(
                *on_folders(tmp_path), *SETTINGS, TO_THE_END, f"--write-every={write_every}"
            )
            break
        except Crash:
            pass
    assert {("commit", "before"), ("commit", "after")} <= set(crashes)
    streams.assert_slots_of(tmp_path / "out", *log)
    ticks = [r for r in read_output(tmp_path / "out", "policies").to_pylist() if not r["final"]]
    compare.assert_same_policies(ticks, streams.learned(*log).policies)
    assert not list(tmp_path.glob("out/*/.part-*"))


def test_sigterm_the_lock_and_the_metrics(tmp_path, capsys):
    put_log(tmp_path, *(log := make_log(100)))
    streams.put(tmp_path / "losses/bad.jsonl", [log[1][0] | {"loss": 7}])
    command, slots = [*on_folders(tmp_path), *SETTINGS], len(streams.learned(*log).slots)
    with streams.as_process(*command, "--metrics-port=0") as child:
        address = child.stderr.readline().split()[-1]
        assert address.startswith("http://127.0.0.1:")
        line = next(line for line in child.stderr if "running" in line)
        assert f"read {sum(map(len, log)) + 1}, slots {slots}," in line
        with urlopen(address) as page:
            metrics = page.read().decode()
        assert f"delayed_ops_updates_total {slots}.0" in metrics
        assert 'rows_rejected_total{input="losses",reason="out_of_range"} 1.0' in metrics
        assert 'delayed_ops_lag{input="decisions"} 0.0' in metrics

        assert stream(*command) == 2
        assert "another stream is running" in capsys.readouterr().err
        child.send_signal(signal.SIGTERM)
        assert child.wait(60) == 0
    streams.assert_slots_of(tmp_path / "out", *log)
    assert Engine.load(tmp_path / "out").cut == log[1][-1]["event_time"]


def test_a_checkpoint_costs_what_the_new_rows_cost(tmp_path, monkeypatch):
    command = [*on_folders(tmp_path), "--outcome=loss", "--window=7d", "--missing=1", TO_THE_END]
    decisions, losses = make_log(20_000)
    put_log(tmp_path, decisions, losses[-1:])
    packed, pack = [], codec.pack
    with streams.in_background(*command[:-1], "--lateness=0", "--release=arrival"):
        wait_for(streams.has_slots(tmp_path / "out", 1))
        monkeypatch.setattr(codec, "pack", lambda *a, **k: packed.append(b := pack(*a, **k)) or b)
        for number in (1, 2):
            put_log(tmp_path, *(log := make_log(10, 20_000 + 100 * number)), name=number)
            wait_for(streams.has_slots(tmp_path / "out", 1 + (number - 1) * 10 + len(log[1]) - 3))
        written = sum(map(len, packed))
    assert 0 < written < 30_000 < sum(map(len, packed)) / 20  # The stop writes all that is pending.


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ("--window=30", "window is 30.0 but the state has 20.0"),
        ("--format=avro", "holds parquet files"),
        ("--losses=pubsub://projects/p/subscriptions/s", "For other sources"),
    ],
)
def test_another_command_is_refused_once_rows_are_read(change, complaint, tmp_path, capsys):
    command = [*on_folders(tmp_path), *SETTINGS, TO_THE_END]
    assert stream(*command, "--window=5", "--format=jsonl") == 0
    put_log(tmp_path, *(log := make_log(20)))
    assert stream(*command) == 0
    assert stream(*command, change) == 2
    assert complaint in capsys.readouterr().err
    assert stream(*on_folders(tmp_path), "--lateness=5", TO_THE_END) == 0
    streams.assert_slots_of(tmp_path / "out", *log)


def test_it_touches_no_folder_of_another_run_and_names_a_damaged_checkpoint(tmp_path, capsys):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/summary.json").write_text("mine")
    assert stream(*on_folders(tmp_path), *SETTINGS) == 2
    assert [path.read_text() for path in (tmp_path / "out").iterdir()] == ["mine"]
    (tmp_path / "out" / checkpoint.CHECKPOINT).write_text("not a database" * 100)
    assert stream(*on_folders(tmp_path), *SETTINGS) == 2
    assert "cannot use the checkpoint" in capsys.readouterr().err


def test_a_stop_in_mid_backlog_leaves_a_whole_state(tmp_path, monkeypatch):
    put_log(tmp_path, *(log := make_log(300)))
    monkeypatch.setattr(inbox, "_BLOB_ROWS", 16)
    monkeypatch.setattr(learning, "_STEP_BYTES", 1)
    commit_if_due = loop.Loop._commit_if_due

    def stop_half_way(running):
        if running.status.tally.counts["updates"] > 100:
            running.stop.set()
        commit_if_due(running)

    monkeypatch.setattr(loop.Loop, "_commit_if_due", stop_half_way)
    assert stream(*on_folders(tmp_path), *SETTINGS) == 0
    written = read_output(tmp_path / "out", "slots").to_pylist()
    rest = Engine.load(tmp_path / "out").advance().slots.to_pylist()
    assert len(rest) > 100
    compare.assert_same_slots(written + rest, streams.learned(*log).slots)


def test_without_an_outcome_it_waits_for_the_first_loss(tmp_path, capsys):
    command = [f"--losses={tmp_path / 'losses'}", f"--output={tmp_path / 'out'}", "--lateness=0"]
    assert stream(*command, TO_THE_END) == 2
    assert "no loss has come" in capsys.readouterr().err
    with streams.in_background(*command):
        wait_for(lambda: "waiting to see" in capsys.readouterr().err)
    with streams.in_background(*command):
        streams.put(tmp_path / "losses/0.jsonl", [loss(None, 1, 1, outcome="reward", arm="a")])
        wait_for(streams.has_slots(tmp_path / "out", 1))
    assert streams.summary(tmp_path / "out")["settings"]["outcome"] == "reward"

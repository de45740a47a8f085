"""What a source holds at the start gives a replay's results, and states move both ways."""

import random
import subprocess
import sys

import pyarrow as pa
import pytest
from delayed_ops.pipelines.cli import main
from delayed_ops.pipelines.live import inbox, learning

from delayed_ops import Engine, Policy, load_policies
from delayed_ops.io.outputs import read_output
from delayed_ops.io.writers import write_table
from delayed_ops.runtime.shard import Shard
from tests import compare
from tests.live import streams
from tests.live.streams import SETTINGS, TO_THE_END, make_log, on_folders, put_log, stream
from tests.logs import assert_as_model, random_log, table


@pytest.fixture
def small_steps(monkeypatch):
    monkeypatch.setattr(inbox, "_BLOB_ROWS", 16)
    monkeypatch.setattr(learning, "_STEP_BYTES", 1)


@pytest.mark.parametrize("seed", range(8))
def test_shuffled_files_give_the_models_results(seed, tmp_path, small_steps, monkeypatch):
    log = random_log(seed)
    for name, rows in (("decisions", log.decisions), ("losses", log.losses)):
        for part in range(3):
            path = tmp_path / name / f"{part}.parquet"
            write_table(table(rows[part::3], name), str(path), "parquet", name)
    monkeypatch.setattr(streams.start, "job_config", lambda *_: log.config)
    assert stream(*on_folders(tmp_path), TO_THE_END) == 0

    outputs = (read_output(tmp_path / "out", name) for name in ("slots", "policies", "rejected"))
    assert_as_model(log.replayed(), *outputs)
    counts = streams.summary(tmp_path / "out")
    pending = {name: counts[name]["pending"] for name in ("decisions", "losses")}
    assert Engine.load(tmp_path / "out").pending() == pending


@pytest.mark.parametrize("order", ["files reversed", "rows shuffled"])
def test_memory_follows_the_window(order, tmp_path, small_steps, monkeypatch):
    log = make_log(2000)
    for name, rows in zip(("decisions", "losses"), log, strict=True):
        mixed = random.Random(1).sample(rows, len(rows)) if order == "rows shuffled" else rows[::-1]
        for part in range(4):
            streams.put(tmp_path / f"{name}/{part}.jsonl", mixed[part * 500 : part * 500 + 500])
    monkeypatch.setattr(inbox, "_RUN_BYTES", 1)
    sizes, add = [], Shard.add
    monkeypatch.setattr(Shard, "add", lambda it, *rows: (add(it, *rows), sizes.append(it.size)))
    assert stream(*on_folders(tmp_path), *SETTINGS, TO_THE_END) == 0
    assert max(sizes) < 250  # a window's 40 rows, and a blob of each of 8 runs
    streams.assert_slots_of(tmp_path / "out", *log)


def test_a_backlog_is_learned_and_served_without_a_stop(tmp_path):
    put_log(tmp_path, *(log := make_log(100)))
    engine = Engine(streams.CONFIG)
    slots = engine.advance(*log).slots
    with streams.in_background(*on_folders(tmp_path), *SETTINGS):
        streams.wait_for(streams.has_slots(tmp_path / "out", len(slots)))
        served = load_policies(tmp_path / "out")
    for row in engine.policies().to_pylist():
        assert served[row["learner_id"]].probabilities == pytest.approx(row["probabilities"])


def halves(count=200):
    decisions, losses = make_log(count)
    middle = losses[len(losses) // 2]
    first, second = zip(
        streams.until(decisions, middle), streams.until(losses, middle), strict=True
    )
    return (decisions, losses), first, second


def test_a_second_run_takes_the_new_files_alone(tmp_path):
    whole, *parts = halves()
    for number, part in enumerate(parts):
        put_log(tmp_path, *part, name=number)
        assert (
            stream(*on_folders(tmp_path), *SETTINGS[1:], TO_THE_END) == 0
        )  # It finds the outcome.
    streams.assert_slots_of(tmp_path / "out", *whole)
    assert streams.rows_read(tmp_path / "out") == sum(map(len, whole))
    assert read_output(tmp_path / "out", "policies")["final"].to_pylist().count(True) == 3


def slots_in(*folders):
    return pa.concat_tables(read_output(folder, "slots") for folder in folders)


def test_it_starts_from_a_replay_and_a_replay_resumes_it(tmp_path):
    decisions, losses = make_log(300)
    put_log(tmp_path, decisions[:120], losses[:90])
    assert main(["replay", *on_folders(tmp_path, "first"), *SETTINGS]) == 0
    middle = losses[200]
    parts = zip(
        streams.until(decisions[120:], middle), streams.until(losses[90:], middle), strict=True
    )
    put_log(tmp_path, *next(parts), name="1")
    assert stream(*on_folders(tmp_path), f"--start-from={tmp_path / 'first'}", TO_THE_END) == 0
    assert streams.summary(tmp_path / "out")["rejected"]["before_cut"] >= 180
    put_log(tmp_path, *next(parts), name="2")
    assert main(["replay", *on_folders(tmp_path, "last"), f"--resume={tmp_path / 'out'}"]) == 0

    found = slots_in(*(tmp_path / name for name in ("first", "out", "last")))
    compare.assert_same_slots(found, streams.learned(decisions, losses).slots)


def test_it_starts_from_a_drain_and_a_beam_stream_starts_from_it(tmp_path):
    from delayed_ops import LearnFromDelayedLosses
    from delayed_ops.state.saving import save_state
    from tests.running import run_stream

    def on_beam(decisions, losses, **options):
        rows = [("decision", row) for row in decisions] + [("loss", row) for row in losses]
        config = streams.Config(window=20, missing=1, publish_every=10, key_groups=2)
        return run_stream(LearnFromDelayedLosses(config, **options), [rows])

    decisions, losses = make_log(90)
    drained = on_beam(decisions[:50], losses[:25])
    save_state(tmp_path / "drained", drained["state"])
    put_log(tmp_path, decisions, losses[:50])
    assert stream(*on_folders(tmp_path), f"--start-from={tmp_path / 'drained'}", TO_THE_END) == 0
    last = on_beam(decisions, losses, start_from=str(tmp_path / "out"))

    found = drained["slots"] + read_output(tmp_path / "out", "slots").to_pylist() + last["slots"]
    compare.assert_same_slots(found, streams.learned(decisions, losses).slots)


def test_it_imports_no_beam(tmp_path):
    put_log(tmp_path, *make_log(20))
    script = (
        "import sys; from delayed_ops.pipelines.cli import main\n"
        "assert main(sys.argv[1:]) == 0 and 'apache_beam' not in sys.modules"
    )
    arguments = ["stream", *on_folders(tmp_path), *SETTINGS, TO_THE_END]
    subprocess.run([sys.executable, "-c", script, *arguments], check=True)


def test_a_join_that_fails_is_reported(tmp_path, capsys):
    decisions, losses = make_log(100)
    put_log(
        tmp_path, decisions, [row | {"decision_id": row["decision_id"] + "?"} for row in losses]
    )
    assert stream(*on_folders(tmp_path), *SETTINGS, TO_THE_END) == 0
    (problem,) = streams.summary(tmp_path / "out")["problems"]
    assert "matched no decision" in problem
    assert capsys.readouterr().err.count("matched no decision") == 1


def test_filtered_events_whose_clicks_name_no_learner(tmp_path):
    decisions, losses = make_log(100)
    clicks = [{"type": "click", "id": r["decision_id"], "at": r["event_time"]} for r in losses]
    streams.put(tmp_path / "views/0.jsonl", decisions)
    streams.put(tmp_path / "events/0.jsonl", [*clicks, clicks[0] | {"type": "scroll"}])
    options = [f"--decisions={tmp_path / 'views'}", f"--losses={tmp_path / 'events/*.jsonl'}"]
    options += ["--losses-where=type = 'click'", "--field=reward=1", "--window=20"]
    options += ["--field=losses.decision_id=id", "--field=losses.event_time=at"]
    assert main(["replay", *options, f"--output={tmp_path / 'replay'}"]) == 0
    assert stream(*options, f"--output={tmp_path / 'out'}", TO_THE_END) == 0
    compare.assert_same_slots(*(read_output(tmp_path / n, "slots") for n in ("out", "replay")))
    counts = [streams.summary(tmp_path / name)["losses"] for name in ("out", "replay")]
    assert counts[0] == counts[1] and counts[0]["filtered"] == 1


def test_a_contextual_learner_goes_on_from_its_checkpoint(tmp_path):
    whole, *parts = halves()
    for number, row in enumerate(whole[0]):
        row |= {"context": {"hour": number % 24}, "candidates": list("abcd")}
    for number, part in enumerate(parts):
        put_log(tmp_path, *part, name=number)
        assert stream(*on_folders(tmp_path), *SETTINGS, "--learner=contextual", TO_THE_END) == 0
    engine = Engine(streams.Config(window=20, missing=1, publish_every=10, learner="contextual"))
    engine.advance(*whole)
    offer = {"arms": list("abcd"), "context": {"hour": 3}}
    for row in engine.policies().to_pylist():
        found = load_policies(tmp_path / "out")[row["learner_id"]].probabilities_for(**offer)
        assert found == pytest.approx(Policy.from_record(row).probabilities_for(**offer))


def test_an_arm_under_two_names_is_reported(tmp_path):
    decisions, losses = make_log(20)
    twins = [row | {"arm": ("1", "1.0")[number % 2]} for number, row in enumerate(decisions)]
    put_log(tmp_path, twins, losses)
    assert stream(*on_folders(tmp_path), *SETTINGS, TO_THE_END) == 0
    assert "arm is 1 in some rows and 1.0" in streams.summary(tmp_path / "out")["problems"][0]

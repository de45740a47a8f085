"""The operator on unbounded input."""

import random
from collections import Counter
from datetime import timedelta

import apache_beam as beam
import pyarrow as pa
import pytest

from delayed_ops import Config, Engine, JoinDelayedLosses, LearnFromDelayedLosses
from delayed_ops.errors import SettingsError
from delayed_ops.runtime import journal
from delayed_ops.transforms import WriteState, key_group
from delayed_ops.transforms.cache import CACHE
from delayed_ops.transforms.intake import ReadUntil
from tests import compare
from tests.logs import DEXP3, SECOND, START, Log, at, decision, loss, random_log, table
from tests.running import run, run_stream, stream_inputs

T0 = START // SECOND


def config(**settings):
    defaults = {"window": 30, "publish_every": 10, "lateness": 0, "key_groups": 3}
    return Config(**DEXP3 | defaults | settings)


def decided(*args, **more):
    return "decision", decision(*args, **more)


def lost(*args, **more):
    return "loss", loss(*args, **more)


def random_script(log, rng):
    """Bundles of any size and a watermark that steps or jumps, but makes no row late."""
    rows = [("decision", row) for row in log.decisions] + [("loss", row) for row in log.losses]
    disorder = rng.choice([0, 10, 100])
    rows.sort(key=lambda item: item[1]["event_time"].timestamp() + rng.uniform(0, disorder))
    script, watermark = [], 0
    while rows:
        size = rng.choice([1, 5, 20, 60])
        bundle, rows = rows[:size], rows[size:]
        script.append(bundle)
        earliest = min((row["event_time"].timestamp() for _, row in rows), default=T0 + 500)
        if rng.random() < 0.7 and earliest + log.config.lateness > watermark:
            watermark = earliest + log.config.lateness
            script.append(watermark)
    return script


def assert_as_replay(out, log):
    model = log.replayed()
    compare.assert_same_slots(out["slots"], model.slots)
    compare.assert_same_rejected(out["rejected"], model.rejected)
    policies = compare.plain(out["policies"])
    compare.assert_same_policies([p for p in policies if p["as_of"] <= model.cut], model.policies)
    # A tick past the cut is published early only if a longer run gives just the same.
    early = [p for p in policies if p["as_of"] > model.cut]
    longer = log.replayed(model.cut + 60 * SECOND).policies
    named = {(p["learner_id"], p["as_of"]) for p in early}
    compare.assert_same_policies(
        early, [p for p in longer if (p["learner_id"], p["as_of"]) in named and not p["final"]]
    )


@pytest.mark.parametrize("seed", range(12))
def test_a_stream_gives_what_a_replay_gives(seed):
    log = random_log(seed, size=40)
    script = random_script(log, random.Random(seed))
    assert_as_replay(run_stream(LearnFromDelayedLosses(log.config), script), log)


@pytest.mark.parametrize("seed", range(100, 104))
def test_retries_and_moves_change_no_result(seed, monkeypatch, tiny_thresholds):
    log, rng, injected = random_log(seed, size=40), random.Random(seed), Counter()
    put, take = CACHE.put, CACHE.take
    failures_in_a_row = 0

    def put_then_fail(*args):
        # The worst moment: the shard in memory has changed, and the state has not.
        nonlocal failures_in_a_row
        token = put(*args)
        if failures_in_a_row < 2 and rng.random() < 0.3:
            failures_in_a_row += 1
            injected["failures"] += 1
            raise OSError("the worker died")
        return token

    def take_or_have_moved(*args):
        shard = take(*args)
        moved = shard is not None and rng.random() < 0.3
        injected["moves"] += moved
        return None if moved else shard

    def finish_bundle(self):
        nonlocal failures_in_a_row
        failures_in_a_row = 0

    monkeypatch.setattr(CACHE, "put", put_then_fail)
    monkeypatch.setattr(CACHE, "take", take_or_have_moved)
    monkeypatch.setattr(key_group.JoinAndLearn, "finish_bundle", finish_bundle)
    monkeypatch.setattr(journal, "ROWS_PER_STEP", 1)
    log = Log(Config(**log.config.to_json() | {"publish_every": 2}), log.decisions, log.losses)
    out = run_stream(LearnFromDelayedLosses(log.config), random_script(log, rng))
    assert injected["failures"] and injected["moves"]
    assert_as_replay(out, log)


def stamped_with_firing_time(outputs):
    def stamp(row, time=beam.DoFn.TimestampParam):
        return row | {"emitted": time.micros / SECOND - T0}

    names = ("slots", "policies", "rejected")
    return outputs._replace(**{n: getattr(outputs, n) | n >> beam.Map(stamp) for n in names})


def run_timed(settings, script):
    transform = LearnFromDelayedLosses(settings)
    return run(
        lambda p: stamped_with_firing_time(stream_inputs(p, script) | transform),
        flags=["--streaming"],
    )


def test_a_loss_is_joined_and_a_quiet_learners_window_closes_while_the_stream_runs():
    script = [
        [decided("d1", 1), decided("q1", 2, learner="quiet")],
        T0 + 20,
        [lost("d1", 25, 0.25), decided("d2", 26)],
        T0 + 40,
        [lost("d2", 45)],
        T0 + 60,
    ]
    out = run_timed(config(missing=1, release="arrival", lateness=5), script)
    slots = sorted(out["slots"], key=lambda slot: slot["event_time"])
    assert [(s["decision_id"], s["event_time"], s["value"], s["defaulted"]) for s in slots] == [
        ("d1", at(25), 0.25, False),
        ("q1", at(32), 1.0, True),
        ("d2", at(45), 0.5, False),
    ]
    assert [s["emitted"] for s in slots] == pytest.approx([35, 45, 55], abs=0.01)


def test_a_backlog_is_learned_many_ticks_at_a_time(monkeypatch):
    firings, tick = [], key_group.JoinAndLearn._tick
    monkeypatch.setattr(
        key_group.JoinAndLearn, "_tick", lambda *args: firings.append(1) or tick(*args)
    )
    rows = [
        row for n in range(200) for row in (decided(f"d{n}", 10 * n), lost(f"d{n}", 10 * n + 1))
    ]
    out = run_stream(LearnFromDelayedLosses(config(key_groups=1)), [rows, T0 + 5000])
    assert len([policy for policy in out["policies"] if not policy["final"]]) == 200
    assert 0 < len(firings) < 10


def test_a_tick_is_published_without_waiting_for_the_next_loss():
    script = [[decided("d1", 1), decided("d2", 2), lost("d1", 3)], T0 + 1000]
    out = run_timed(config(window=5), script)
    (tick,) = [policy for policy in out["policies"] if not policy["final"]]
    assert (tick["as_of"], tick["version"]) == (at(10), 1)
    assert tick["emitted"] == pytest.approx(10, abs=0.01)
    assert out["rejected"] == []


def test_a_tick_that_an_open_window_could_change_waits():
    script = [[decided("d1", 1), decided("d2", 2), lost("d1", 3)], T0 + 1000]
    out = run_timed(config(window=5, missing=1, release="arrival"), script)
    assert [policy["final"] for policy in out["policies"]] == [True]


@pytest.mark.parametrize("stray", [[], [lost("x", 1e8)], [decided("x", 1e8)]], ids=str)
def test_a_drain_and_a_stray_time_invent_no_time_outs(stray, tmp_path):
    script = [[decided("d1", 1), decided("d2", 2), lost("d1", 3)], T0 + 5, stray, T0 + 2e8]
    settings = config(missing=1, release="arrival")

    def build(pipeline):
        out = stream_inputs(pipeline, script) | LearnFromDelayedLosses(settings)
        _ = out.state | WriteState(tmp_path)
        return out

    out = run(build, flags=["--streaming"])
    assert [slot["decision_id"] for slot in out["slots"]] == ["d1"]
    assert [(p["as_of"], p["version"]) for p in out["policies"] if p["final"]] == [(at(3), 1)]
    later = Engine.load(tmp_path).advance(None, [loss("d2", 20, 0.125)])
    assert later.slots.select(["decision_id", "value"]).to_pylist() == [
        {"decision_id": "d2", "value": 0.125}
    ]


def test_a_source_that_stops_early_keeps_the_cut_before_what_it_has_not_read(tmp_path):
    log = Log(
        config(missing=1),
        [decision(f"d{n}", n) for n in range(90)],
        [loss(f"d{n}", n + 3) for n in range(0, 90, 2)],
    )
    everything = [("decision", row) for row in log.decisions] + [("loss", r) for r in log.losses]
    stop = ("decision", ReadUntil(START + 44 * SECOND), T0 + 44)
    script = [everything[:45] + everything[90:], T0 + 44, [stop]]

    def build(pipeline):
        out = stream_inputs(pipeline, script) | LearnFromDelayedLosses(log.config)
        _ = out.state | WriteState(tmp_path)
        return out

    first = run(build, flags=["--streaming"])
    assert Engine.load(tmp_path).cut == at(44)
    second = run_stream(LearnFromDelayedLosses(log.config, start_from=tmp_path), [everything])
    compare.assert_same_slots(first["slots"] + second["slots"], log.replayed().slots)


def test_a_stray_that_is_the_first_loss_is_not_the_cut_for_good():
    script = [
        [lost("x", 1e8)],
        T0,
        [decided("d1", 1), decided("d2", 2), lost("d1", 3)],
        T0 + 1000,
    ]
    out = run_stream(LearnFromDelayedLosses(config(missing=1, release="arrival")), script)
    assert [slot["decision_id"] for slot in out["slots"]] == ["d1"]


def test_late_rows_are_handled_at_the_next_tick():
    script = [
        [decided("old", 1), decided("d1", 20), decided("d2", 21), lost("d2", 40)],
        T0 + 41,
        [lost("d1", 22), lost("old", 5), decided("d3", 2)],
        T0 + 55,
        [lost("d3", 79), lost("none", 200)],
        T0 + 300,
    ]
    out = run_stream(LearnFromDelayedLosses(config()), script)
    assert sorted((s["decision_id"], s["event_time"], s["late"]) for s in out["slots"]) == [
        ("d1", at(50), True),
        ("d2", at(40), False),
        ("d3", at(79), True),  # its window ran from the tick, 50, and not from 2
    ]
    assert sorted((row["decision_id"], row["reason"]) for row in out["rejected"]) == [
        ("old", "no_loss"),
        ("old", "unmatched_loss"),
    ]


def test_a_late_slot_the_final_policies_and_the_state_reach_files(tmp_path):
    script = [[decided("d1", 1), decided("d2", 2), lost("d2", 15)], T0 + 900, [lost("d1", 3)]]

    def build(pipeline):
        out = stream_inputs(pipeline, script) | LearnFromDelayedLosses(config(window=3600))
        _ = out.state | WriteState(tmp_path)
        return out

    out = run(build, flags=["--streaming"])
    assert sorted((s["decision_id"], s["late"]) for s in out["slots"]) == [
        ("d1", True),
        ("d2", False),
    ]
    finals = [policy for policy in out["policies"] if policy["final"]]
    assert [policy["version"] for policy in finals] == [2]
    compare.assert_same_policies(Engine.load(tmp_path).policies(), finals)


@pytest.mark.parametrize(
    "windowing",
    [beam.window.FixedWindows(7), beam.window.SlidingWindows(10, 3), beam.window.Sessions(5)],
    ids=lambda windowing: type(windowing).__name__,
)
def test_rows_and_arrow_batches_in_any_window(windowing):
    log = random_log(7, size=30)

    def build(pipeline):
        decisions, losses = stream_inputs(pipeline, random_script(log, random.Random(1)))
        as_rows = decisions | beam.Map(lambda row: beam.Row(**row)).with_output_types(object)
        as_batches = losses | beam.Map(lambda row: table([row], "losses").to_batches()[0])
        windowed = (
            as_rows | beam.WindowInto(windowing),
            as_batches | "W" >> beam.WindowInto(windowing),
        )
        return windowed | LearnFromDelayedLosses(log.config, batches=True)

    out = run(build, flags=["--streaming"])
    for name in ("slots", "policies", "rejected"):
        out[name] = pa.Table.from_batches(out[name])
    assert_as_replay(out, log)


@pytest.mark.parametrize("seed", range(200, 204))
def test_a_stream_goes_on_from_a_backfill_and_learns_nothing_twice(seed, tmp_path):
    log, rng = random_log(seed, size=40), random.Random(seed)
    backfill = Engine(log.config)
    seen = [
        [row for row in rows if row["event_time"] < at(40)] for rows in (log.decisions, log.losses)
    ]
    first = backfill.advance(*seen, until=at(30))
    backfill.save(tmp_path)

    regrouped = Config(**log.config.to_json() | {"key_groups": 4})
    out = run_stream(
        LearnFromDelayedLosses(regrouped, start_from=tmp_path), random_script(log, rng)
    )
    compare.assert_same_slots(first.slots.to_pylist() + out["slots"], log.replayed().slots)
    before_cut = [row for row in out["rejected"] if row["reason"] == "before_cut"]
    assert before_cut and all(row["event_time"] <= at(30) for row in before_cut)


def test_a_starting_state_must_fit(tmp_path):
    Engine(config()).save(tmp_path)
    with pytest.raises(SettingsError, match=r"window is 60\.0 but the state has 30\.0"):
        LearnFromDelayedLosses(config(window=timedelta(minutes=1)), start_from=tmp_path)


def test_the_join_alone_carries_columns():
    script = [
        [decided("d1", 1, user="ann", features=[0.5, 1.0]), decided("d2", 2, user=None)],
        T0 + 15,
        [decided("d3", 16, user="cy", features=[2.0])],
        [lost("d1", 20, 0.25, order=7), lost("d1", 21, 0.75, order=8), lost("d3", 46, order=9)],
    ]
    join = JoinDelayedLosses(config(combine="max", missing=0), carry=["user", "features", "order"])
    out = run_stream(join, script)
    names = ("virtual_slot", "decision_id", "value", "user", "features", "order")
    assert sorted(tuple(slot[name] for name in names) for slot in out["slots"]) == [
        (1, "d1", 0.75, "ann", [0.5, 1.0], 8),
        (2, "d2", 0.0, None, None, None),
        (3, "d3", 0.5, "cy", [2.0], 9),
    ]
    assert out["policies"] == []


def test_a_carried_column_of_clashing_types_becomes_text():
    script = [
        [decided("d1", 1, user=7)],
        [decided("d2", 2, user="ann"), decided("d3", 2)],
        [lost("d1", 3), lost("d2", 3), lost("d3", 3, user=[1])],
    ]
    out = run_stream(JoinDelayedLosses(config(), carry=["user"]), script)
    assert sorted(slot["user"] for slot in out["slots"]) == ["7", "[1]", "ann"]


@pytest.mark.parametrize("seed", range(300, 302))
def test_the_join_alone_is_the_same_join(seed, tiny_thresholds):
    log = random_log(seed, size=40)
    for row in log.decisions:
        row["copy"] = [row["decision_id"]]
    out = run_stream(
        JoinDelayedLosses(log.config, ["copy"]), random_script(log, random.Random(seed))
    )
    compare.assert_same_slots(out["slots"], log.replayed().slots)
    assert all(s["copy"] == ([s["decision_id"]] if s["real_slot"] else None) for s in out["slots"])

"""What `adaptive-dexp3` learns before a window closes, and the model of delay behind it."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from scipy.stats import norm

from delayed_ops import Config, Engine, Policy
from delayed_ops.learners import ArmLearner, delay
from delayed_ops.learners.base import ANONYMOUS, ATTACHED, CLOSED, OPENED
from delayed_ops.simulation import scenario, simulate
from tests.learners.test_adaptive_dexp3 import at, chances_in
from tests.logs import at as moment
from tests.logs import decision, loss

HOUR, DAY = 3600, 86_400


def shop(arms, seconds, rates, waits, seed=0):
    """A log of decisions, and of those that converted."""
    ids = np.arange(len(arms))
    won = np.random.default_rng(seed).random(len(arms)) < rates
    times = (seconds + waits).astype(int)[won]
    return (
        pa.table({"decision_id": ids, "event_time": at(seconds), "arm": arms}),
        pa.table({"decision_id": ids[won], "event_time": at(times), "reward": np.ones(won.sum())}),
    )


def advanced(log, until, **settings):
    engine = Engine(Config(window=7 * DAY, outcome="reward", publish_every=HOUR, **settings))
    return engine, engine.advance(*log, until=at([until])[0].as_py())


@pytest.mark.parametrize("release", ["close", "arrival"])
def test_it_learns_on_the_first_day_of_a_weeks_window(release):
    rng = np.random.default_rng(0)
    arms, seconds = rng.integers(3, size=8640), np.arange(0, DAY, 10)
    log = shop(arms, seconds, np.array([0.03, 0.08, 0.03])[arms], rng.exponential(HOUR, 8640))
    engine, step = advanced(log, DAY, release=release)
    assert chances_in(engine)[1] > 0.95
    assert release == "arrival" or not len(step.slots)
    assert (np.diff(step.policies["version"]) > 0).all() and len(step.policies) == 25


def test_the_arm_served_of_late_is_not_blamed_for_what_is_still_to_come():
    rng = np.random.default_rng(1)
    seconds = np.arange(0, 4 * DAY, 5)
    arms = (rng.random(len(seconds)) < np.where(seconds < 3 * DAY, 0.1, 0.95)).astype(int)
    waits = DAY * rng.lognormal(0, 1, len(arms))
    engine, _ = advanced(shop(arms, seconds, np.array([0.05, 0.07])[arms], waits), 4 * DAY)
    assert chances_in(engine)[1] > 0.9


def test_a_worse_arm_does_not_win_by_converting_sooner():
    rng = np.random.default_rng(2)
    seconds = np.arange(0, 5 * DAY, 10)
    arms = rng.integers(2, size=len(seconds))
    waits = np.array([1, 30])[arms] * HOUR * rng.lognormal(0, 0.5, len(arms))
    decisions, losses = shop(arms, seconds, np.array([0.08, 0.1])[arms], waits)
    known = losses.filter(pc.less(losses["event_time"], at([5 * DAY])[0]))["decision_id"]
    assert arms[known.to_numpy()].mean() < 0.5  # So far the worse arm has more conversions.
    assert chances_in(advanced((decisions, losses), 5 * DAY)[0])[1] > 0.9


@pytest.mark.parametrize(
    "settings",
    [
        {"outcome": "reward"},
        {"outcome": "reward", "release": "arrival"},
        {"outcome": "reward", "missing": "skip", "combine": "first"},
        {"outcome": "reward", "missing": "skip", "combine": "sum", "range": (0, 2)},
    ],
)
def test_policies_are_the_same_in_any_batches_and_across_a_save(settings, tmp_path):
    """Arms come and go over 300 days, so that some retire and some of those return."""
    rng, count = np.random.default_rng(3), 6000
    seconds = np.sort(rng.integers(300 * DAY, size=count))
    offered = ((seconds // DAY)[:, None] + np.arange(4)) % 200
    arms = offered[np.arange(count), rng.integers(4, size=count)]
    causes = rng.integers(count, size=count // 2)
    keys = pa.table({"learner_id": np.arange(count) % 2, "decision_id": np.arange(count)})
    served = {
        "event_time": at(seconds),
        "arm": arms,
        "probability": rng.uniform(0.1, 0.4, count),
        "candidates": pa.array(offered.astype(str).tolist(), mask=rng.random(count) < 0.2),
    }
    decisions = pa.table(keys.to_pydict() | served)
    times = at(seconds[causes] + rng.integers(-HOUR, DAY, len(causes)))
    outcomes = {"event_time": times, "reward": rng.random(len(causes))}
    losses = pa.table(keys.take(causes).to_pydict() | outcomes)
    config = Config(window=2 * DAY, publish_every=HOUR, **settings)
    ends = [end.as_py() for end in at([*np.sort(rng.integers(300 * DAY, size=9)), 310 * DAY])]

    whole = Engine(config).advance(decisions, losses, ends[-1]).policies
    engine = Engine(config)
    parts = [engine.advance(decisions, losses, ends[0]).policies]
    for number, end in enumerate(ends[1:]):
        if number % 2:
            engine.save(tmp_path)
            engine = Engine.load(tmp_path)
        parts.append(engine.advance(until=end).policies)
    order = [("as_of", "ascending"), ("learner_id", "ascending")]
    assert pa.concat_tables(parts).sort_by(order).equals(whole.sort_by(order))
    assert pc.max(pc.list_value_length(whole["arms"])).as_py() < 150


def test_where_missing_is_skip_a_decision_for_a_known_arm_changes_nothing():
    engine = Engine(Config(window=HOUR, publish_every=1))
    first = [decision(f"d{n}", n, "abc"[n % 3]) for n in range(300)]
    engine.advance(first, [loss(f"d{n}", n, n % 3 / 2) for n in range(300)], moment(300))
    before = engine.policies().drop_columns("as_of")
    later = [decision(f"d{n}", n, "c") for n in range(301, 2000)]
    assert not len(engine.advance(later, until=moment(2000)).policies)
    assert engine.policies().drop_columns("as_of").equals(before)
    [row] = engine.advance([decision("x", 2001, "new")], until=moment(2001)).policies.to_pylist()
    assert row["version"] == before["version"][0].as_py() + 1 and row["arms"][-1] == "new"


def test_exposure_is_the_sum_of_the_delays_distribution_function():
    rng, window, count = np.random.default_rng(4), 20_000.0, 30_000
    shared, table = np.zeros(delay.SHARED_SIZE), np.zeros((2, delay.ROW_SIZE))
    arms = (np.arange(count) > 25_000) * rng.integers(2, size=count)
    waits = 1000 * rng.lognormal(0, 1, count)
    outcomes = np.flatnonzero((rng.random(count) < 0.3) & (waits < window))
    for start in range(0, count, 100):
        for slot in range(start, start + 100):
            delay.note_decision.py_func(shared, table, arms[slot], float(slot))
        for slot in outcomes[(outcomes + waits[outcomes]) // 100 == start // 100]:
            delay.note_outcome.py_func(table, arms[slot], waits[slot], window, 1.0)
        delay.ripen(shared, table, start + 100.0, window, 10.0)
    shares = norm.cdf(np.log(np.minimum(count - np.arange(count), window) / 1000))
    assert table[:, delay.EXPOSURE] == pytest.approx(np.bincount(arms, shares), rel=0.06)
    assert delay.share_by(shared, 1000.0, window) == pytest.approx(0.5, abs=0.04)


class Recorder(ArmLearner):
    """Publishes the sum of each of `observe`'s arguments over one kind of event."""

    shared_size = 5

    def __init__(self, event):
        self.params = np.array([event], float)

    @staticmethod
    def observe(params, shared, table, event, arm, probability, offered, now, age, before, after):
        if event == params[0]:
            shared += np.nan_to_num(np.array([1.0, len(offered), age, before, after]))

    @staticmethod
    def policy(params, shared, table, out):
        out[:] = shared


@pytest.mark.parametrize(
    ("event", "sums"),
    [
        (OPENED, [2, 2, 0, 0, 0]),
        (ATTACHED, [2, 4, 3 + 5, 0.25, 0.25 + 0.5]),
        (CLOSED, [2, 0, 20, 0.5, 0.5 + 1]),
        (ANONYMOUS, [1, 0, 0, 0, 0.125]),
    ],
)
def test_a_plug_in_observes_each_event(event, sums):
    settings = {"window": 10, "combine": "max", "missing": 1, "arms": list("abcde")}
    engine = Engine(Config(learner=Recorder, params={"event": event}, **settings))
    decisions = [decision("1", 1, "a") | {"candidates": ["a", "b", "z"]}, decision("2", 2, "b")]
    losses = [loss("1", 4, 0.25), loss("1", 6, 0.5), loss(None, 7, 0.125, arm="c")]
    engine.advance(decisions, losses, moment(20))
    assert engine.policies()["probabilities"].to_pylist() == [sums]


def test_a_state_of_format_1_keeps_what_it_learned_and_gains_its_open_decisions(tmp_path):
    """Release 0.1.0 wrote it. `old` had 5,700 updates, with click rates of 0.2, 0.3 and 0.1 for
    a, b and c. `young` had 100 decisions, all still open, with rates of 0.05, 0.05 and 0.8."""
    engine = Engine.load(Path(__file__).parent / "v1-clicks")
    old, young = map(Policy.from_record, engine.policies().sort_by("learner_id").to_pylist())
    assert old.probabilities_for()["b"] > 0.99 and young.probabilities_for()["c"] > 0.9
    assert old.probabilities_for(["a", "c"])["a"] > 0.99
    engine.save(tmp_path)
    assert Engine.load(tmp_path).policies().equals(engine.policies())


def test_conversions_that_all_come_after_a_trial_are_not_taken_for_changes():
    # Thompson sampling that waits for the window loses about 800 here.
    run = simulate(scenario("free-trial"), seeds=range(5), tick=2000)
    assert np.median(run.regret[:, -1]) < 700

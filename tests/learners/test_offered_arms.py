"""Arms that are not always on offer, that come and go, and that have a least share."""

import numpy as np
import pyarrow as pa
import pytest

from delayed_ops import Config, Engine, Policy, limits
from delayed_ops.errors import InputError
from delayed_ops.serving.shares import with_min_share
from delayed_ops.simulation import scenario, simulate
from tests.learners.test_adaptive_dexp3 import at, learned

DAY = 86_400


def after(arms, losses, seconds=None, more=None, **settings):
    """An engine that has read a log which was already joined."""
    engine = Engine(Config(publish_every=DAY, **settings))
    times = at(np.arange(len(arms)) if seconds is None else seconds)
    columns = {"event_time": times, "arm": arms, "loss": np.asarray(losses, float)} | (more or {})
    return engine, engine.advance(None, pa.table(columns))


def policy_of(engine):
    return Policy.from_record(engine.policies().to_pylist()[0])


def test_without_the_leader_the_next_best_is_served():
    rng = np.random.default_rng(0)
    arms = rng.choice(4, 40_000, p=[0.6, 0.3, 0.09, 0.01])
    policy = policy_of(after(arms, rng.random(len(arms)) < np.array([0.1, 0.4, 0.5, 0.6])[arms])[0])
    assert policy.probabilities_for(["1", "2", "3"])["1"] > 0.98
    assert policy.probabilities_for(["1", "2", "new"]) == pytest.approx(
        {"1": 2 / 3, "2": 0, "new": 1 / 3}, abs=0.01
    )


def test_a_damaged_model_is_refused():
    row = {"arms": ["a"], "probabilities": [1], "model": '{"kind": "arms", "scores": "AAAA"}'}
    with pytest.raises(InputError, match="three scores"):
        Policy.from_record(row)


@pytest.mark.parametrize(("rate", "wins"), [(0.2, False), (0.4, True)])
def test_an_arm_for_better_customers_is_compared_with_those_beside_it(rate, wins):
    rng, count = np.random.default_rng(1), 30_000
    premium = rng.random(count) < 0.3
    arms = rng.integers(2 + premium)
    rates = np.where(premium, np.array([0.3, 0.25, rate])[arms], np.array([0.1, 0.05, 0])[arms])
    more = {
        "candidates": [["0", "1", "2"][: 2 + is_premium] for is_premium in premium],
        "probability": 1 / (2 + premium),
    }
    policy = policy_of(after(arms, rng.random(count) >= rates, more=more)[0])
    assert policy.probabilities_for(["0", "1", "2"])["2" if wins else "0"] > 0.9


@pytest.mark.parametrize("seed", range(3))
def test_the_old_policy_served_the_worse_arm_in_the_busy_evening(seed):
    rng = np.random.default_rng(seed)
    evening = np.arange(60_000) % 2400 >= 1600
    chance_of_0 = np.where(evening, 0.85, 0.15)
    arms = (rng.random(len(evening)) >= chance_of_0).astype(int)
    failed = rng.random(len(arms)) >= np.array([0.03, 0.04])[arms] * np.where(evening, 2.5, 1)
    assert failed[arms == 0].mean() < failed[arms == 1].mean()
    assert learned(arms, failed, np.where(arms, 1 - chance_of_0, chance_of_0))[1] > 0.8


def test_the_best_arm_is_back_after_a_broken_start():
    run = simulate(scenario("broken"), seeds=range(2), tick=4000)
    assert (run.regret[:, -1] - run.regret[:, -6] < 0.01 * 20_000 / 2).all()


def test_fifty_new_arms_a_day_leave_the_state_level(tmp_path):
    rng, engine, sizes = np.random.default_rng(2), Engine(Config(publish_every=DAY)), []
    for half in range(2):
        seconds = np.arange(half * 120 * DAY, (half + 1) * 120 * DAY, DAY // 2400)
        arms = seconds // DAY * 50 + rng.integers(50, size=len(seconds))
        log = {"event_time": at(seconds), "arm": arms, "loss": rng.random(len(arms))}
        engine.advance(None, pa.table(log))
        engine.save(tmp_path)
        engine = Engine.load(tmp_path)
        sizes.append(sum(file.stat().st_size for file in tmp_path.iterdir()))
    policy = policy_of(engine)
    assert 350 <= len(policy.arms) <= 450 and sizes[1] < 1.1 * sizes[0]
    live = [p for arm, p in policy.probabilities_for().items() if int(arm) >= 239 * 50]
    assert sum(live) > 0.5


def test_an_outage_retires_no_arm():
    arms = np.concatenate([np.arange(2000) % 200, np.zeros(500, int)])
    seconds = np.arange(2500) + 400 * DAY * (np.arange(2500) >= 2000)
    assert len(policy_of(after(arms, arms % 2, seconds)[0]).arms) == 200


@pytest.mark.parametrize(
    "learner", [{}, {"learner": "dexp3", "params": {"eta": 0.1, "delta1": 1, "delta2": 0}}]
)
def test_a_learner_with_too_many_arms_stops_no_other(learner, monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "MAX_ARMS", 50)
    rows = np.arange(400)
    ids = {"learner_id": np.where(rows % 2, "wide", "narrow")}
    engine, step = after(
        np.where(rows % 2, rows, rows % 4), rows % 4 / 4, rows * 300, ids, **learner
    )
    assert len(step.slots) == 400 and step.policies["learner_id"].to_pylist()[-1] == "narrow"
    assert list(step.withheld) == ["wide"] and "limit of 50" in step.withheld["wide"]
    engine.save(tmp_path)
    assert Engine.load(tmp_path).policies()["learner_id"].to_pylist() == ["narrow"]


@pytest.mark.parametrize("min_share", [0.1, 0.5, {"3": 0.1, "1": 0.3, "gone": 0.2}])
def test_published_probabilities_have_their_least_shares(min_share):
    arms = np.arange(40) % 4
    plain, lifted = (policy_of(after(arms, arms / 4, min_share=s)[0]) for s in (None, min_share))
    expected = with_min_share(plain.arms, list(plain.probabilities), min_share)
    assert lifted.probabilities == pytest.approx(expected) and expected != list(plain.probabilities)

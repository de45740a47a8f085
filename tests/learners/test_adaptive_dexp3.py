from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest

from delayed_ops import Config, Engine, Policy
from delayed_ops.errors import SettingsError
from delayed_ops.learners.adaptive_dexp3 import AdaptiveDexp3
from delayed_ops.records import TIMESTAMP
from delayed_ops.simulation import custom, delays, scenario, simulate

START = int(datetime(2026, 1, 1, tzinfo=UTC).timestamp())
both_kinds_of_log = pytest.mark.parametrize("anonymous", [False, True])


def at(seconds):
    return pa.array((START + np.asarray(seconds)) * 1_000_000, TIMESTAMP)


def learned(arms, losses, chances=None, anonymous=False, seconds=None, **settings):
    """The final chances of arms 0, 1... after a log with a decision a second."""
    seconds = np.arange(len(arms)) if seconds is None else seconds
    served = {"arm": arms} | ({} if chances is None else {"probability": chances})
    outcomes = {"event_time": at(seconds + 20), "loss": np.asarray(losses, float)}
    engine = Engine(Config(window=None if anonymous else 60, publish_every=86_400, **settings))
    if anonymous:
        engine.advance(None, pa.table(outcomes | served))
    else:
        ids = {"decision_id": np.arange(len(arms))}
        engine.advance(
            pa.table(ids | served | {"event_time": at(seconds)}), pa.table(ids | outcomes)
        )
    return chances_in(engine)


def chances_in(engine):
    [policy] = engine.policies().to_pylist()
    return np.array(policy["probabilities"])[np.argsort(np.array(policy["arms"], int))]


def coin_flips(rng, means):
    return rng.random(len(means)) < means


@both_kinds_of_log
@pytest.mark.parametrize("logged", [False, True])
def test_ranks_all_arms_on_a_log_that_favoured_the_worst(anonymous, logged):
    rng = np.random.default_rng(1)
    means, habit = np.array([0.5, 0.2, 0.65, 0.35, 0.8]), np.array([0.05, 0.01, 0.02, 0.12, 0.8])
    arms = rng.choice(5, 60_000, p=habit)
    chances = learned(
        arms, coin_flips(rng, means[arms]), habit[arms] if logged else None, anonymous
    )
    assert list(np.argsort(-chances)) == [1, 3, 0, 2, 4]
    assert chances[1] > 0.99


@both_kinds_of_log
def test_an_arm_served_mostly_in_hard_times_is_not_blamed_for_them(anonymous):
    rng = np.random.default_rng(2)
    hard = np.arange(60_000) >= 30_000
    arms = (rng.random(len(hard)) < np.where(hard, 0.05, 0.95)).astype(int)
    losses = coin_flips(rng, np.where(hard, 0.7, 0.2) + 0.1 * arms)
    assert losses[arms == 0].mean() > losses[arms == 1].mean()
    assert learned(arms, losses, anonymous=anonymous)[0] > 0.95


@both_kinds_of_log
def test_logged_probabilities_undo_a_policy_that_saw_a_context(anonymous):
    rng = np.random.default_rng(3)
    hard = rng.random(60_000) < 0.5
    chance_of_1 = np.where(hard, 0.1, 0.9)
    arms = (rng.random(len(hard)) < chance_of_1).astype(int)
    losses = coin_flips(rng, np.where(hard, 0.7, 0.2) + 0.1 * arms)
    assert learned(arms, losses, None, anonymous)[0] < 0.05
    assert learned(arms, losses, np.where(arms, chance_of_1, 1 - chance_of_1), anonymous)[0] > 0.95


def test_arms_served_in_long_turns_are_compared():
    rng = np.random.default_rng(4)
    arms = np.arange(60_000) // 5000 % 3
    assert learned(arms, coin_flips(rng, np.array([0.45, 0.5, 0.5])[arms]))[0] > 0.95


def test_anonymous_losses_with_coarse_times_are_not_taken_for_changes():
    rng = np.random.default_rng(5)
    arms = rng.integers(4, size=100_000)
    losses = coin_flips(rng, np.array([0.5, 0.5, 0.47, 0.5])[arms])
    assert learned(arms, losses, anonymous=True, seconds=np.arange(len(arms)) // 4000)[2] > 0.95


def test_a_long_history_does_not_hide_that_the_best_arm_went_bad():
    rng = np.random.default_rng(6)
    arms = rng.integers(5, size=330_000)
    means = np.array([0.2, 0.4, 0.5, 0.5, 0.5])[arms]
    means[(arms == 0) & (np.arange(len(arms)) >= 300_000)] = 0.5
    assert learned(arms, coin_flips(rng, means))[1] > 0.95


@both_kinds_of_log
@pytest.mark.parametrize(("position", "most"), [(0, 0.01), (5000, 0.01), (-1, 1 / 3)])
def test_a_lucky_arm_seen_once_gets_no_large_share(anonymous, position, most):
    rng = np.random.default_rng(7)
    arms = rng.integers(2, size=10_000)
    losses = coin_flips(rng, np.array([0.6, 0.9])[arms])
    arms[position], losses[position] = 2, 0
    chances = learned(arms, losses, anonymous=anonymous)
    assert 0 < chances[2] < most
    assert chances[0] > 0.6


@both_kinds_of_log
def test_the_best_arm_gives_way_once_it_is_no_longer_served(anonymous):
    rng = np.random.default_rng(8)
    arms = np.concatenate([rng.integers(3, size=10_000), rng.integers(1, 3, size=3000)])
    chances = learned(arms, np.array([0.1, 0.4, 0.7])[arms], anonymous=anonymous)
    assert 0 < chances[0] < 0.01
    assert chances[1] > 0.95


@pytest.mark.parametrize(("newcomer", "winner"), [(0.3, "new"), (0.5, "a")])
def test_a_new_arm_takes_over_only_if_it_is_better(newcomer, winner):
    rng, means = np.random.default_rng(9), {"a": 0.4, "b": 0.5, "c": 0.5, "new": newcomer}
    engine, policy = Engine(Config(window=60, publish_every=200)), Policy()
    for first in range(1, 20_000, 200):
        offered, ids = list(means)[: 3 if first < 10_000 else 4], np.arange(first, first + 200)
        arms = [policy.choose(int(id_), offered).arm for id_ in ids]
        keys = {"decision_id": ids, "event_time": at(ids)}
        losses = coin_flips(rng, [means[arm] for arm in arms])
        step = engine.advance(pa.table(keys | {"arm": arms}), pa.table(keys | {"loss": losses}))
        policy = Policy.from_record(step.policies.to_pylist()[-1])
    assert policy.probabilities_for(means)[winner] > 0.9


def joined(arms, losses, waits):
    """The final chances after a log whose losses take these many seconds to come."""
    ids = np.arange(len(arms))
    engine = Engine(Config(window=10**6, arms=["0", "1"], publish_every=86_400))
    engine.advance(
        pa.table({"decision_id": ids, "event_time": at(ids), "arm": arms}),
        pa.table({"decision_id": ids, "event_time": at(ids + waits), "loss": losses}),
        until=at([len(ids)])[0].as_py(),
    )
    return engine.policies()["probabilities"][0].as_py()


def test_late_losses_from_before_a_jump_do_not_flatter_the_arm_served_then():
    rng = np.random.default_rng(13)
    hard = np.arange(7000) >= 3500
    arms = (rng.random(len(hard)) < np.where(hard, 0.1, 0.9)).astype(int)
    losses = np.where(hard, 0.7, 0.2) + 0.1 * arms + rng.uniform(-0.1, 0.1, len(arms))
    assert joined(arms, losses, rng.geometric(1 / 1000, len(arms)))[0] > 0.9


def test_failures_that_come_long_after_the_successes_are_still_learned():
    rng = np.random.default_rng(14)
    arms = rng.integers(2, size=60_000)
    easy = np.arange(len(arms)) // 15_000 % 2
    failed = coin_flips(rng, np.where(easy, 0.2, 0.8) - 0.1 * arms)
    assert joined(arms, failed * 1.0, np.where(failed, 3000, 5))[1] > 0.9


def test_the_scale_of_continuous_losses_does_not_matter():
    rng = np.random.default_rng(10)
    arms = rng.integers(3, size=300)
    losses = rng.beta(4, np.array([4, 4.4, 4.8])[arms])
    chances = learned(arms, losses)
    assert 0.4 < chances[2] < 0.9999
    assert learned(arms, 0.5 + losses / 1000) == pytest.approx(chances, abs=1e-4)


def test_the_floor_is_spread_over_all_arms():
    arms = np.arange(4000) % 4
    chances = learned(arms, arms > 0, params={"floor": 0.2})
    assert chances == pytest.approx([0.85, 0.05, 0.05, 0.05], abs=0.01)


@pytest.mark.parametrize("floor", [0, 1, -0.1, "much", float("nan")])
def test_a_wrong_floor_is_refused(floor):
    with pytest.raises(SettingsError, match="floor"):
        AdaptiveDexp3(floor)


@pytest.mark.parametrize(
    ("name", "most"),
    # Keeping to the first best arm would cost 4,800 in switches, and uniform play 5,400 in all.
    [("steady", 500), ("level", 1200), ("switches", 3500)],
)
def test_regret_in_a_closed_loop(name, most):
    run = simulate(scenario(name, horizon=60_000), seeds=range(4))
    assert run.regret[:, -1].mean() < most


def test_a_thousand_arms_with_a_stale_policy():
    rates = 0.02 * np.random.default_rng(12).lognormal(0, 0.5, 1000)
    world = custom(rates, delays("geometric", 500), 150_000)
    ours, thompson = (simulate(world, who, tick=5000) for who in ("adaptive-dexp3", "thompson"))
    assert ours.regret[0, -1] < thompson.regret[0, -1]


@pytest.mark.parametrize("missing", ["skip", 0.0, 0.3, 1.0])
def test_every_policy_is_a_distribution_on_odd_logs(missing):
    """Each learner has a log of its own: few or many steps, bursts, and tiny probabilities."""
    rng, count = np.random.default_rng(11), 200_000
    ids, learners = np.arange(count), rng.zipf(1.2, count) % 500
    seconds = ids // 7 ** (learners % 5) * 7 ** (learners % 5)
    keys = {"learner_id": learners, "decision_id": ids}
    served = {
        "arm": rng.zipf(1.5, count) % (1 + learners % 9),
        "probability": rng.choice([1e-300, 1e-6, 0.5, 1], count),
    }
    waits = rng.choice([0, 5, 999], count) * (learners % 3)
    values = np.where(learners % 4, rng.random(count) ** (learners % 7 * 9), 0.0)
    losses = pa.table(keys | {"event_time": at(seconds + waits), "loss": values})
    step = Engine(Config(window=1000, missing=missing)).advance(
        pa.table(keys | served | {"event_time": at(seconds)}),
        losses.filter(rng.random(count) < 0.1 ** (learners // 2 % 3)),
    )
    chances = step.policies["probabilities"].combine_chunks()
    assert chances.flatten().to_numpy().min() > 0
    sums = np.add.reduceat(chances.flatten().to_numpy(), chances.offsets.to_numpy()[:-1])
    assert np.allclose(sums, 1)
    for row in (
        step.policies.drop_columns(["point", "delta", "min_share"]).drop_null()[::50].to_pylist()
    ):
        assert sum(Policy.from_record(row).probabilities_for(["0", "1"]).values()) == pytest.approx(
            1
        )

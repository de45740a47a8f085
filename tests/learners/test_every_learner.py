"""What every algorithm must do, a user's own included."""

import math

import numpy as np
import pyarrow as pa
import pytest

from delayed_ops import Config, Engine, LearnFromDelayedLosses, Policy
from delayed_ops.errors import SettingsError
from delayed_ops.learners import BUILT_IN, ArmLearner
from tests import compare
from tests.logs import at, loss
from tests.running import run_bounded


class FollowTheLeader(ArmLearner):
    """A plug-in: the arm with the lowest mean loss gets all but `explore`."""

    row_size = 2

    def __init__(self, explore=0.2):
        self.params = np.array([explore])

    @staticmethod
    def update(params, shared, table, arm, loss, probability, lag):
        table[arm, 0] += 1
        table[arm, 1] += (loss - table[arm, 1]) / table[arm, 0]

    @staticmethod
    def policy(params, shared, table, out):
        out[:] = params[0] / len(out)
        out[np.argmin(table[:, 1])] += 1 - params[0]


ARMS = ["a", "b", "c"]
BOX, BALL = {"lower": [0, -1], "upper": [2, 1]}, {"center": [1, 0], "radius": 1}
BEST_POINT = [1.4, -0.3]
SETTINGS = {
    "adaptive-dexp3": ("adaptive-dexp3", {}),
    "dexp3": ("dexp3", {"eta": 0.02, "delta1": 20, "delta2": 0.02}),
    "plug-in": (FollowTheLeader, {}),
    "adaptive-dbgd box": ("adaptive-dbgd", BOX),
    "adaptive-dbgd ball": ("adaptive-dbgd", BALL),
    "dbgd box": ("dbgd", {"eta": 0.002, "delta": 0.02} | BOX),
    "dbgd ball": ("dbgd", {"eta": 0.002, "delta": 0.02} | BALL),
}


def test_every_built_in_learner_is_covered():
    with_loops_of_their_own = {"one-point", "contextual"}
    assert set(BUILT_IN) - with_loops_of_their_own <= {name for name, _ in SETTINGS.values()}


@pytest.fixture(scope="module", params=SETTINGS)
def loop(request):
    """A closed loop of 60 ticks, in which each loss comes two ticks after its decision."""
    learner, params = SETTINGS[request.param]
    config = Config(window=10, publish_every=1, learner=learner, params=params, key_groups=2)
    engine, rng, ticks = Engine(config), np.random.default_rng(0), []
    policy = engine.first_policy("shop")
    assert policy.point == ((1, 0) if not config.family.has_arms else None)
    for tick in range(1, 61):
        decisions, losses = [], []
        for number in range(30):
            choice = policy.choose(f"{tick}-{number}", ARMS, event_time=at(tick))
            decisions.append(choice.record)
            if not config.family.has_arms:
                values = [math.dist(point, BEST_POINT) ** 2 for point in choice.points]
                losses += [
                    loss(choice.decision_id, tick + 2, v, probe=k) for k, v in enumerate(values)
                ]
            else:
                failed = rng.random() < (0.2 if choice.arm == "b" else 0.6)
                losses.append(loss(choice.decision_id, tick + 2, float(failed)))
        step = engine.advance(decisions, losses, until=at(tick))
        ticks.append((decisions, losses, step))
        for row in step.policies.to_pylist():
            policy = Policy.from_record(row)
    return config, ticks, policy


def published(ticks):
    return pa.concat_tables(step.policies for _, _, step in ticks)


def test_it_finds_the_best(loop):
    config, _, policy = loop
    if not config.family.has_arms:
        assert math.dist(policy.point, BEST_POINT) < 0.15
    else:
        assert policy.probabilities_for(ARMS)["b"] > 0.8


def test_every_policy_can_be_served(loop):
    config, ticks, _ = loop
    rows = published(ticks).to_pylist()
    # The default learner also publishes when it first sees its arms.
    assert len(rows) == 58 + (config.learner == "adaptive-dexp3")
    for row in rows:
        if config.family.has_arms:
            assert min(row["probabilities"]) > 0 and sum(row["probabilities"]) == pytest.approx(1)
            continue
        for x, y in Policy.from_record(row).choose("any").points:
            assert (
                math.dist((x, y), (1, 0)) <= 1
                if "radius" in config.params
                else 0 <= x <= 2 and -1 <= y <= 1
            )


def test_replay_through_beam_gives_the_same_policies(loop):
    config, ticks, _ = loop
    decisions, losses = ([row for tick in ticks for row in tick[side]] for side in (0, 1))
    out = run_bounded(LearnFromDelayedLosses(config, until=at(60)), decisions, losses)
    compare.assert_same_policies([p for p in out["policies"] if not p["final"]], published(ticks))


def test_its_state_is_all_that_it_needs_and_publishing_leaves_it_alone(loop, tmp_path):
    config, ticks, _ = loop
    engine, policies = Engine(config), []
    for tick, (decisions, losses, _) in enumerate(ticks, 1):
        policies.append(engine.advance(decisions, losses, until=at(tick)).policies)
        engine.policies()
        if tick % 20 == 0:
            engine.save(tmp_path)
            engine = Engine.load(tmp_path, config)
    assert pa.concat_tables(policies).equals(published(ticks))


class Failing(FollowTheLeader):
    @staticmethod
    def update(params, shared, table, arm, loss, probability, lag):
        raise ArithmeticError("it went wrong")


def test_an_error_in_a_plug_in_reaches_the_caller():
    with pytest.raises(ArithmeticError, match="it went wrong"):
        Engine(Config(learner=Failing)).advance(None, [loss(None, 1, arm="a")])


def test_a_plug_in_by_its_import_path(tmp_path):
    engine = Engine(Config(learner=f"{__name__}:FollowTheLeader", params={"explore": 0.5}))
    engine.advance(None, [loss(None, 1, 1.0, arm="a"), loss(None, 2, 0.5, arm="b")])
    assert engine.policies()["probabilities"].to_pylist() == [[0.25, 0.75]]

    engine.save(tmp_path)
    with pytest.raises(SettingsError, match="not built in"):
        Engine.load(tmp_path)

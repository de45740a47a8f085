"""Which learners a scenario compares, and the settings that each runs with."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from delayed_ops.config import Config
from delayed_ops.errors import SettingsError
from delayed_ops.learners.base import Floats
from delayed_ops.simulation.scenarios import ArmScenario, ConvexScenario

BASELINES = {
    "exp3": "delayed_ops.simulation.baselines:Exp3",
    "epsilon-greedy": "delayed_ops.simulation.baselines:EpsilonGreedy",
    "thompson": "delayed_ops.simulation.baselines:Thompson",
}


def usual_learners(scenario: ArmScenario | ConvexScenario) -> list[str]:
    """The self-tuning learner first, then those that it is compared with."""
    if isinstance(scenario, ArmScenario):
        return ["adaptive-dexp3", "dexp3", *BASELINES]
    return ["adaptive-dbgd", "dbgd"]


def config_for(
    scenario: ArmScenario | ConvexScenario,
    learner: str | None,
    params: Mapping[str, Any],
    delays: Floats,
    tick: int,
) -> Config:
    """The paper's learners get the theorems' tuning, unless `params` say otherwise."""
    learner = learner or usual_learners(scenario)[0]
    convex = isinstance(scenario, ConvexScenario)
    known = scenario.domain if isinstance(scenario, ConvexScenario) else {}
    if learner in ("dexp3", "dbgd"):
        known |= _theorem_params(scenario, delays)
    others = ("adaptive-dexp3", "dexp3", *BASELINES) if convex else ("adaptive-dbgd", "dbgd")
    if learner not in others:
        config = Config(
            **scenario.settings,
            learner=BASELINES.get(learner, learner),
            params=known | dict(params),
            publish_every=tick,
        )
        if config.family.has_arms != convex:
            return config
    kind = "a convex" if convex else "an arm"
    raise SettingsError(f"scenario {scenario.name} needs {kind} learner, and {learner} is not one")


def _theorem_params(scenario: ArmScenario | ConvexScenario, delays: Floats) -> dict[str, float]:
    """T, D and the largest delay, from the delays that are to come, as means over the seeds."""
    if isinstance(scenario, ArmScenario) and scenario.window is not None:
        delays = np.full_like(delays, scenario.window)
    felt = np.where(np.arange(scenario.horizon) + delays < scenario.horizon, delays, 0)
    return {
        "horizon": scenario.horizon,
        "total_delay": float(felt.sum(axis=1).mean()),
        "max_delay": float(felt.max(axis=1).mean()),
    }

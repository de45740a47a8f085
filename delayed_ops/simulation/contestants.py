"""Which learners a scenario compares, and the settings that each runs with."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from delayed_ops.config import Config
from delayed_ops.errors import SettingsError
from delayed_ops.learners.base import Floats
from delayed_ops.serving.shares import MinShare
from delayed_ops.simulation.scenarios import ArmScenario, ConvexScenario

BASELINES = {
    "exp3": "delayed_ops.simulation.baselines:Exp3",
    "epsilon-greedy": "delayed_ops.simulation.baselines:EpsilonGreedy",
    "thompson": "delayed_ops.simulation.thompson:Thompson",
    "thompson-discounted": "delayed_ops.simulation.thompson:DiscountedThompson",
    "thompson-pending": "delayed_ops.simulation.thompson:PendingThompson",
    "thompson-corrected": "delayed_ops.simulation.thompson:CorrectedThompson",
    "thompson-normal": "delayed_ops.simulation.thompson:NormalThompson",
}


def usual_learners(scenario: ArmScenario | ConvexScenario) -> list[str]:
    """The self-tuning learner first, then those that it is compared with."""
    if not isinstance(scenario, ArmScenario):
        return ["adaptive-dbgd", "dbgd"]
    if scenario.offers:
        return ["adaptive-dexp3", "thompson"]
    if scenario.amounts:
        return ["adaptive-dexp3", "thompson-normal"]
    early = [] if scenario.window is None else ["thompson-pending", "thompson-corrected"]
    usual = ["dexp3", "exp3", "epsilon-greedy", "thompson", "thompson-discounted"]
    return ["adaptive-dexp3", *usual, *early]


def config_for(
    scenario: ArmScenario | ConvexScenario,
    learner: str | None,
    params: Mapping[str, Any],
    delays: Floats,
    tick: int,
    min_share: MinShare = None,
) -> Config:
    """The paper's learners get the theorems' tuning, unless `params` say otherwise."""
    learner = learner or usual_learners(scenario)[0]
    convex = isinstance(scenario, ConvexScenario)
    known = scenario.domain if isinstance(scenario, ConvexScenario) else {}
    if learner in ("dexp3", "dbgd"):
        known |= _theorem_params(scenario, delays)
    others = (
        ("adaptive-dexp3", "dexp3", *BASELINES)
        if convex
        else ("adaptive-dbgd", "dbgd", "one-point")
    )
    if learner not in others:
        config = Config(
            **scenario.settings,
            learner=BASELINES.get(learner, learner),
            params=known | dict(params),
            publish_every=tick * scenario.slot_seconds,
            min_share=min_share,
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

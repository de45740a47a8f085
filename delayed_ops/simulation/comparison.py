"""Several learners in one scenario, and their regret as figures and as a plot."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from delayed_ops.learners.base import Floats
from delayed_ops.serving.shares import MinShare
from delayed_ops.simulation.contestants import config_for, usual_learners
from delayed_ops.simulation.loop import TICK, simulate
from delayed_ops.simulation.scenarios import ArmScenario, ConvexScenario, Slots


@dataclass(frozen=True)
class Comparison:
    scenario: ArmScenario | ConvexScenario
    slots: Slots
    regret: dict[str, Floats]  # by learner, as `Run.regret`

    def summary(self) -> dict[str, dict[str, float | None]]:
        """Each learner's regret at the end, over the seeds. One seed has no standard error."""
        return {learner: _describe(regret[:, -1]) for learner, regret in self.regret.items()}

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Mean regret against decisions, with a band from the best seed to the worst."""
        # The report draws SVG, and this is a raster image. Most runs plot nothing, so import late.
        from matplotlib.figure import Figure

        figure = Figure(figsize=(8, 5), layout="constrained")
        axes = figure.subplots()
        for learner, regret in self.regret.items():
            axes.plot(self.slots, regret.mean(axis=0), label=learner)
            axes.fill_between(self.slots, regret.min(axis=0), regret.max(axis=0), alpha=0.15)
        axes.set_yscale("symlog", linthresh=1)
        axes.set(
            title=f"{self.scenario.name}: mean and range of {len(regret)} seeds",
            xlabel="decisions",
            ylabel="regret",
        )
        axes.grid(alpha=0.3)
        axes.legend(loc="lower right")
        figure.savefig(path, dpi=120)


def compare(
    scenario: ArmScenario | ConvexScenario,
    learners: Sequence[str] | None = None,
    params: Mapping[str, Any] | None = None,
    *,
    seeds: Sequence[int] = range(5),
    tick: int = TICK,
    min_share: MinShare = None,
) -> Comparison:
    """Run each learner on the same seeds. `params` are the first learner's."""
    names = list(dict.fromkeys(learners or usual_learners(scenario)))
    for learner in names[1:]:  # A wrong name should not cost a wait.
        config_for(scenario, learner, {}, np.zeros((1, scenario.horizon)), 1)
    regret: dict[str, Floats] = {}
    for learner in names:
        run = simulate(
            scenario,
            learner,
            None if regret else params,
            seeds=seeds,
            tick=tick,
            min_share=min_share,
        )
        regret[learner] = run.regret
    return Comparison(scenario, run.slots, regret)


def _describe(totals: Floats) -> dict[str, float | None]:
    error = float(totals.std(ddof=1)) / math.sqrt(len(totals)) if len(totals) > 1 else None
    return {
        "mean": float(totals.mean()),
        "standard_error": error,
        "median": float(np.median(totals)),
        "worst": float(totals.max()),
    }

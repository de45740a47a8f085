"""A closed loop's logs as Avro files, whose replay gives the policies that it served."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import pyarrow as pa

from delayed_ops.config import Config
from delayed_ops.io.writers import write_table
from delayed_ops.serving.shares import MinShare
from delayed_ops.simulation.arm_world import ArmWorld
from delayed_ops.simulation.loop import TICK, simulate
from delayed_ops.simulation.scenarios import ArmScenario, ConvexScenario
from delayed_ops.simulation.worlds import learner_id


@dataclass(frozen=True)
class Logs:
    decisions: Path
    losses: Path
    config: Config
    until: datetime
    learner_id: str
    mean_losses: dict[str, float]  # of each arm, in the last slot; empty for a convex scenario
    policies: pa.Table  # those that the loop published

    @property
    def best_arm(self) -> str | None:
        return min(self.mean_losses, key=self.mean_losses.__getitem__, default=None)

    @property
    def replay_arguments(self) -> list[str]:
        """The arguments of `delayed-ops replay`, all but `--output`."""
        settings = self.config.to_json()
        least = settings["min_share"] or {}
        shares = [f"{arm}={s}" for arm, s in least.items()] if isinstance(least, dict) else [least]
        options = [
            ("decisions", self.decisions),
            ("losses", self.losses),
            ("window", f"{settings['window']:f}".rstrip("0").rstrip(".")),
            ("publish-every", round(settings["publish_every"])),
            ("until", self.until.isoformat()),
            ("learner", settings["learner"]),
            *([("arms", ",".join(settings["arms"]))] if settings["arms"] else []),
            *([("release", "arrival")] if settings["release"] == "arrival" else []),
            *([("range", "{},{}".format(*settings["range"]))] if settings["clip"] else []),
            *(("min-share", share) for share in shares),
            *(("param", f"{name}={json.dumps(v)}") for name, v in settings["params"].items()),
        ]
        return [word for name, value in options for word in (f"--{name}", str(value))]


def write_logs(
    scenario: ArmScenario | ConvexScenario,
    folder: str | os.PathLike[str],
    learner: str | None = None,
    params: Mapping[str, Any] | None = None,
    *,
    seed: int = 0,
    tick: int = TICK,
    min_share: MinShare = None,
) -> Logs:
    """Run one seed, and write its `decisions.avro` and `losses.avro` into `folder`."""
    run = simulate(
        scenario, learner, params, seeds=[seed], tick=tick, min_share=min_share, keep_logs=True
    )
    assert run.decisions is not None and run.losses is not None
    Path(folder).mkdir(parents=True, exist_ok=True)
    decisions, losses = Path(folder, "decisions.avro"), Path(folder, "losses.avro")
    write_table(run.decisions.combine_chunks(), str(decisions), "avro", "decisions")
    write_table(run.losses.combine_chunks(), str(losses), "avro", "losses")
    means = run.world.final_means(0).tolist() if isinstance(run.world, ArmWorld) else []
    names = scenario.arm_names if isinstance(scenario, ArmScenario) else []
    mean_losses = dict(zip(names, means, strict=True))
    return Logs(
        decisions, losses, run.config, run.until, learner_id(seed), mean_losses, run.policies
    )

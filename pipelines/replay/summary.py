"""`summary.json`: where every row went, and why the policy might not be trusted."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from delayed_ops.pipelines.replay.passes import Result
from delayed_ops.pipelines.replay.problems import Tolerance, learners_with_lost_losses, problems

from delayed_ops.columns.doubts import twin_names
from delayed_ops.config import Config
from delayed_ops.families.feature_notices import notices
from delayed_ops.io.history import SUMMARY_VERSION, iso
from delayed_ops.tables.arrays import arrow, numbers, whole
from delayed_ops.tables.tally import PLURAL

_BUSIEST_LEARNERS = 10


@dataclass
class Finished:
    summary: dict[str, Any]
    busiest: list[dict[str, Any]] = field(default_factory=list)  # final policies
    went_back: bool = False


def finish(
    result: Result,
    config: Config,
    tolerance: Tolerance,
    diagnose: Callable[[], str | None],
    is_first: bool,
    has_filters: bool,
) -> Finished:
    tally = result.staged.tally
    counts = tally.summary(has_filters)
    for name in PLURAL.values():
        # Each of the five is counted by itself, so a lost or doubled row shows here.
        rows = counts[name]
        if rows["read"] + rows["carried"] != rows["applied"] + rows["pending"] + rows["rejected"]:
            raise RuntimeError(f"the {name} do not add up: {rows}")

    learners, arms, busiest = list[str](), set[str](), list[dict[str, Any]]()
    for policies in result.staged.final_policies():
        learners += policies["learner_id"].cast(pa.string()).to_pylist()
        arms.update(whole(policies["arms"]).flatten().unique().to_pylist())
        most = np.argsort(-numbers(policies["version"]))[:_BUSIEST_LEARNERS]
        shown = policies.select(["learner_id", "version", "arms", "probabilities", "point"])
        busiest += shown.take(arrow(most)).to_pylist()
    busiest.sort(key=lambda policy: (-policy["version"], policy["learner_id"]))

    found = problems(tally, config, tolerance, is_first, diagnose)
    found += filter(None, [twin_names("arm", arms), twin_names("learner_id", learners)])
    found = found or learners_with_lost_losses(tally, result.staged.lost, config, tolerance)
    summary = {
        "format_version": SUMMARY_VERSION,
        **counts,
        "learners": len(learners) + len(tally.withheld_at_cut),
        "since": iso(result.since),
        "cut": iso(result.manifest.cut),
        "problems": found,
        "notices": notices(tally.features),
        "family": config.algorithm.family,
        "settings": config.to_json(),
    }
    return Finished(summary, busiest[:_BUSIEST_LEARNERS])

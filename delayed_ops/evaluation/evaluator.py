"""Evaluating targets on one run, and accounting for the slots that cannot be scored."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

import numpy as np
import pyarrow as pa

from delayed_ops.errors import InputError
from delayed_ops.evaluation.estimates import estimate
from delayed_ops.evaluation.policies import Policies
from delayed_ops.evaluation.run import Run, codes_in
from delayed_ops.evaluation.slots import Slots
from delayed_ops.evaluation.targets import weigh
from delayed_ops.evaluation.verdicts import VERDICTS, judge
from delayed_ops.tables.arrays import Array, arrow
from delayed_ops.times import to_micros

_WHY_LEFT_OUT = {
    "no_probability": "no probability was logged",
    "window_open": "the window was still open at the cut, so only decisions with an early outcome "
    "have a slot",
    "earlier_run": "the policy of that time is in the folder of the run that this one resumed",
}


class NotEvaluable(InputError):
    """The run is sound, but nothing in it can be weighed."""


@dataclass(frozen=True)
class Evaluation:
    learners: pa.Table  # a row for each, the busiest first
    notes: list[str]  # what limits the estimates

    @property
    def tally(self) -> dict[str, int]:
        """The number of learners with each verdict."""
        counts = Counter(self.learners["verdict"].to_pylist())
        return {verdict: counts[verdict] for verdict in VERDICTS if counts[verdict]}


class Evaluator:
    def __init__(self, run: Run) -> None:
        self.run, self.policies = run, Policies(run)
        self.outcome: str = run.settings["outcome"]
        self.better = "higher" if self.outcome == "reward" else "lower"

    def evaluate(self, target: str = "learned", only: Array | None = None) -> Evaluation:
        """`target` is `learned`, `uniform` or `arm=NAME`. `only` holds codes of learners."""
        slots, settings, names = self._slots, self.run.settings, self.policies.learner_ids
        weights = weigh(target, slots, self.policies, fixed_arms=settings["arms"] is not None)
        scored, left_out = np.ones(len(weights), bool), {}
        faults = np.isnan(slots.probabilities), self._window_open(), np.isnan(weights)
        for reason, fault in zip(_WHY_LEFT_OUT, faults, strict=True):
            left_out[reason] = slots.count(slots.learners[scored & fault])
            scored &= ~fault
        if only is not None:
            scored &= np.isin(slots.learners, only)
        kept = slice(None) if scored.all() else scored
        found = estimate(
            slots.learners[kept], len(names), weights[kept], slots.values[kept], settings["range"]
        )
        verdicts, reasons = judge(found, self.better == "higher")
        columns = {
            "learner_id": names,
            "verdict": verdicts,
            "reason": reasons,
            "outcome": pa.repeat(self.outcome, len(names)),
            "better": pa.repeat(self.better, len(names)),
            "logged_mean": _column(found.logged),
            "logged_interval": _column(found.logged_interval),
            "ips": _column(found.ips),
            "snips": _column(found.snips),
            "interval": _column(found.interval),
            "difference": _column(found.snips - found.logged),
            "difference_interval": _column(found.difference_interval),
            "ess": _column(found.ess),
            "mean_weight": _column(found.mean_weight),
            "max_weight": _column(found.max_weight),
            "slots": arrow(slots.count(slots.learners)),
            "scored": arrow(found.scored),
            "left_out": pa.StructArray.from_arrays(map(arrow, left_out.values()), list(left_out)),
            "skipped_decisions": arrow(self._skipped),
        }
        table = pa.table(columns) if only is None else pa.table(columns).take(only)
        return Evaluation(table, list(self._notes(target, left_out)))

    @cached_property
    def _slots(self) -> Slots:
        if self.policies.convex:
            raise NotEvaluable(
                "a convex learner cannot be evaluated from a log: it serves points, "
                "which have no logged probabilities to weigh them by"
            )
        slots = Slots(self.run, self.policies)
        if len(slots.values) and np.isnan(slots.probabilities).all():
            raise NotEvaluable(
                f"none of the {len(slots.values):,} slots has a logged probability, and every "
                "estimate needs it: if the log has one, replay with --field probability=COLUMN"
            )
        return slots

    @cached_property
    def _skipped(self) -> Array:
        names = self.run.rejected["learner_id"].take(arrow(self.run.rejected_as("no_loss")))
        return self._slots.count(codes_in(names, self.policies.learner_ids))

    def _window_open(self) -> Array:
        """Near the cut, clicks learned on arrival lack the non-clicks of the same age."""
        run, slots = self.run, self._slots
        one_sided = run.settings["release"] == "arrival" and run.settings["missing"] != "skip"
        if not (one_sided and len(slots.values)):
            return np.zeros(len(slots.values), bool)
        cut = to_micros(datetime.fromisoformat(run.summary["cut"]))
        return slots.has_decision & (slots.times + run.window > cut)

    def _notes(self, target: str, left_out: dict[str, Array]) -> Iterator[str]:
        summary, settings, slots = self.run.summary, self.run.settings, self._slots
        updates, decisions = summary["updates"], summary["decisions"]
        if not updates:
            yield "The run made no update, so there is nothing to score."
            return
        for reason, why in _WHY_LEFT_OUT.items():
            if count := left_out[reason].sum():
                yield f"{count:,} of {updates:,} slots are left out: {why}."
        if skipped := self._skipped.sum():
            yield (
                f"{skipped:,} decisions had no {self.outcome} and were skipped. The estimates are "
                "biased if that depends on the arm or on the value: see --missing and --window."
            )
        if (
            decisions["pending"]
            and settings["release"] == "arrival"
            and settings["missing"] == "skip"
        ):
            yield (
                f"{decisions['pending']:,} decisions were pending at the cut, so near it quick "
                "outcomes count for more than slow ones."
            )
        if slots.resumed.any():
            yield "This run resumed another. Only its own slots are scored."
        if target == "learned" and decisions["applied"] < updates:
            yield (
                f"{updates - decisions['applied']:,} slots are anonymous. They are scored at the "
                "time of the outcome, which flatters learning if they were decided long before."
            )


def _column(values: Array) -> pa.Array:
    """Numbers, or pairs where there are two rows. What is not finite is null."""
    finite = np.isfinite(values)
    if values.ndim == 1:
        return arrow(values, valid=finite)
    return pa.FixedSizeListArray.from_arrays(
        arrow(values.T.ravel()), 2, mask=arrow(~(finite[0] & finite[1]))
    )

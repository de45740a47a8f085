"""Answering questions of one run, and accounting for the slots that cannot be used."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from delayed_ops.errors import InputError
from delayed_ops.evaluation import notes
from delayed_ops.evaluation.codes import codes_in, number_column
from delayed_ops.evaluation.comparison import ArmTest, Comparison
from delayed_ops.evaluation.estimates import (
    SMALLEST_CHANCE,
    Estimates,
    Sums,
    doubly_robust,
    estimate,
)
from delayed_ops.evaluation.outcome_model import ArmMeans
from delayed_ops.evaluation.run import Run
from delayed_ops.evaluation.slots import Slots
from delayed_ops.evaluation.targets import Function, columns_for, has_predictions, target_for
from delayed_ops.evaluation.verdicts import LEAST_ESS, VERDICTS, judge
from delayed_ops.tables.arrays import Array, arrow

# A server loads a policy a little after it is published, so its log differs a little from it.
_SAME_POLICY = 0.1
_STARVED = 0.1  # the baseline's effective sample size, as a share of the slots


class NotEvaluable(InputError):
    """The run is sound, but has nothing to answer this question with."""


@dataclass(frozen=True)
class Evaluation:
    """What `Evaluator.evaluate` found. docs/evaluating.md explains the columns."""

    learners: pa.Table  # a row for each, the busiest first
    notes: list[str]  # what limits the estimates
    overall: dict[str, Any] | None  # `gain` and the keys that go with it, for all learners as one

    @property
    def tally(self) -> dict[str, int]:
        """The number of learners with each verdict."""
        counts = Counter(self.learners["verdict"].to_pylist())
        return {verdict: counts[verdict] for verdict in VERDICTS if counts[verdict]}


class Evaluator:
    """Says which arm of a run won, and whether another policy would have done better.

    The slots are read once, into a temporary file, and serve any number of questions.
    docs/evaluating.md has an example.

    Args:
        run: The folder, and the stretch of time to cover.
        clipped: Score the values clipped to the run's `range`, and not as they were logged.
    """

    def __init__(self, run: Run, clipped: bool = False) -> None:
        self.run, self.clipped = run, clipped
        self.outcome: str = run.settings["outcome"]
        self.better = "higher" if self.outcome == "reward" else "lower"
        self.values = "clipped" if clipped else "as logged"
        self.is_contextual = run.summary.get("family") == "contextual"
        self._slots: dict[tuple[str, ...], Slots] = {}
        self._tests: dict[str | None, ArmTest] = {}

    @property
    def slots(self) -> Slots:
        return self._slots_for("learned")

    @property
    def has_arms(self) -> bool:
        if family := self.run.summary.get("family"):
            return family in ("arms", "contextual")
        return not self.slots.has_points  # Format 1 does not name it.

    def compare(self, control: str | None = None, only: Sequence[str] | None = None) -> Comparison:
        """Each arm against `control`, for all learners or `only` these.

        Without a control, it is the arm named `control` or, failing that, the leader.
        """
        if not self.has_arms:
            raise NotEvaluable("a convex learner serves points, so it has no arms to compare")
        slots = self.slots
        learners, arms = self._test(control).tables(slots.find(only))
        return Comparison(learners, arms, list(notes.on_comparison(slots, learners, self._skipped)))

    def evaluate(
        self,
        target: str | Function = "learned",
        only: Sequence[str] | None = None,
        control: str | None = None,
    ) -> Evaluation:
        """The target against the logged policy, and against uniform or the arm `control`.

        `target` is `learned`, `uniform`, `arm=NAME`, `column=NAME`, or a function of the context
        and the candidates that gives an arm or `{arm: chance}`.
        """
        slots = self._weighable(target)
        baseline = "uniform" if control is None else f"arm={control}"
        sums, left_out = self._score(slots, target, baseline)
        found = estimate(sums)
        low, high = found.difference_interval
        itself = (found.moved < _SAME_POLICY) & (low <= 0) & (high >= 0) & (found.ess >= LEAST_ESS)
        gain, gain_interval, by_lifts = self._gain(found, itself & (target == "learned"), control)
        judged = np.where(itself & (target != baseline), gain_interval, np.nan)
        verdicts, reasons = judge(found, self.better == "higher", judged, baseline)
        count, skipped = len(slots.learners), self._skipped
        skipped_at = codes_in(slots.learners.values, pa.array(list(skipped), pa.string()))
        columns = {
            "learner_id": slots.learners.values,
            "verdict": verdicts,
            "reason": reasons,
            "outcome": pa.repeat(self.outcome, count),
            "better": pa.repeat(self.better, count),
            "values": pa.repeat(self.values, count),
            "logged_mean": number_column(found.logged),
            "logged_interval": number_column(found.logged_interval),
            "ips": number_column(found.ips),
            "snips": number_column(found.snips),
            "interval": number_column(found.interval),
            "dr": number_column(found.dr),
            "dr_interval": number_column(found.dr_interval),
            "difference": number_column(found.snips - found.logged),
            "difference_interval": number_column(found.difference_interval),
            "served_by_target": arrow(itself),
            "baseline": pa.repeat(baseline, count),
            "baseline_mean": number_column(found.baseline),
            "baseline_interval": number_column(found.baseline_interval),
            "gain": number_column(gain),
            "gain_interval": number_column(gain_interval),
            "gain_from": pa.array(["weights", "lifts"]).take(arrow(by_lifts.astype(np.int8))),
            "ess": number_column(found.ess),
            "mean_weight": number_column(found.mean_weight),
            "max_weight": number_column(found.max_weight),
            "slots": arrow(slots.counts),
            "scored": arrow(found.scored),
            "left_out": pa.StructArray.from_arrays(map(arrow, left_out.values()), list(left_out)),
            "skipped_decisions": arrow(np.array([*skipped.values(), 0])[skipped_at]),
        }
        table = pa.table(columns).take(arrow(slots.find(only)))
        limits = list(notes.on_evaluation(slots, target, table, left_out, skipped))
        return Evaluation(table, limits, _overall(sums, found.scored, itself, baseline))

    def _slots_for(self, target: str | Function) -> Slots:
        further = columns_for(target, self.run.summary)
        if further not in self._slots:
            self._slots[further] = Slots(self.run, self.clipped, further)
        return self._slots[further]

    def _weighable(self, target: str | Function) -> Slots:
        if not self.has_arms:
            raise NotEvaluable(
                "a convex learner cannot be evaluated from a log: it serves points, "
                "which have no logged probabilities to weigh them by"
            )
        if target == "learned" and self.is_contextual and not has_predictions(self.run.summary):
            raise NotEvaluable(
                "with --param score=false, the slots do not say what the learner would have done"
            )
        slots = self._slots_for(target)
        if slots.total and not slots.logged_counts.any():
            raise NotEvaluable(
                f"none of the {slots.total:,} slots has a logged probability, and every "
                "estimate needs it: if the log has one, replay with --field probability=COLUMN"
            )
        return slots

    def _test(self, control: str | None) -> ArmTest:
        if control not in self._tests:
            self._tests[control] = ArmTest(self.slots, control)
        return self._tests[control]

    def _score(
        self, slots: Slots, target: str | Function, baseline: str
    ) -> tuple[Sums, dict[str, Array]]:
        means, sums, count = ArmMeans(slots), Sums(slots.low, slots.high), len(slots.learners)
        chooser, other = target_for(target, slots, means), target_for(baseline, slots, means)
        left_out = {reason: np.zeros(count, np.int64) for reason in notes.WHY_LEFT_OUT}
        # Near the cut, clicks learned on arrival lack the non-clicks of the same age.
        one_sided = self.run.settings["missing"] != "skip"
        for stretch in slots:
            learners, values = stretch["learner"], stretch["value"]
            logged = np.maximum(stretch["probability"], SMALLEST_CHANCE)
            choices, scored = chooser.choices(stretch), np.ones(len(stretch), bool)
            faults = {
                "no_probability": np.isnan(logged),
                "window_open": slots.window_open(stretch) & one_sided,
                chooser.why_no_choice: np.isnan(choices.chance),
            }
            for reason, fault in faults.items():
                left_out[reason] += np.bincount(learners[scored & fault], minlength=count)
                scored &= ~fault
            weights = choices.chance / logged
            # Where the control was not on offer, the baseline does as the log did.
            of_baseline = np.nan_to_num(other.choices(stretch).chance / logged, nan=1)
            robust = doubly_robust(weights, values, choices.expected, choices.predicted)
            kept = slice(None) if scored.all() else scored
            sums.add(*(part[kept] for part in (learners, values, weights, of_baseline, robust)))
        return sums, left_out

    def _gain(
        self, found: Estimates, own_log: Array, control: str | None
    ) -> tuple[Array, Array, Array]:
        """A learner starves the arms that it has given up, so weights say little of a baseline
        that serves them. Where that leaves the gain open, the arms' lifts may tell more."""
        gain, interval = found.snips - found.baseline, found.gain_interval
        interval = np.where(found.baseline_ess >= LEAST_ESS, interval, np.nan)
        starved = found.baseline_ess < _STARVED * found.scored
        by_lifts = own_log & starved & ~(interval[0] > 0) & ~(interval[1] < 0)
        if by_lifts.any() and not self.is_contextual:
            lifted, margin = self._test(control).gain(over_control=control is not None)
            by_lifts &= np.isfinite(margin) & self.slots.offers_all
            gain = np.where(by_lifts, lifted, gain)
            interval = np.where(by_lifts, [lifted - margin, lifted + margin], interval)
        else:
            by_lifts[:] = False
        return gain, np.where(np.isnan(interval), _widened(found), interval), by_lifts

    @cached_property
    def _skipped(self) -> Counter[str]:
        """The decisions that had no loss, by learner."""
        skipped: Counter[str] = Counter()
        for table in self.run.rejected() if self.run.settings["missing"] == "skip" else ():
            wanted = arrow(codes_in(table["reason"], pa.array(["no_loss"])) == 0)
            counts = table["learner_id"].filter(wanted).cast(pa.string()).value_counts()
            skipped.update(dict(zip(*(c.to_pylist() for c in counts.flatten()), strict=True)))
        return skipped


def _overall(sums: Sums, scored: Array, itself: Array, baseline: str) -> dict[str, Any] | None:
    """From the pooled slots: a sum of many small learners' estimates would add up their biases."""
    if not scored.any():
        return None
    found = estimate(sums.pooled())
    return {
        "baseline": baseline,
        "gain": number_column(found.snips - found.baseline)[0].as_py(),
        "gain_interval": number_column(found.gain_interval)[0].as_py(),
        "scored": int(scored.sum()),
        "served_by_target": bool(2 * scored[itself].sum() > scored.sum()),
    }


def _widened(found: Estimates) -> Array:
    """With too few slots behind the baseline, an interval is not trusted to leave out 0."""
    low, high = found.gain_interval
    return np.array([np.minimum(low, 0), np.maximum(high, 0)])

"""Which arm won: each arm against its learner's control, on the slots that are ripe."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import log_ndtr

from delayed_ops.evaluation.codes import number_column, starts_of
from delayed_ops.evaluation.estimates import CONFIDENCE, beta_interval
from delayed_ops.evaluation.lifts import LiftSums
from delayed_ops.evaluation.slots import Slots
from delayed_ops.evaluation.verdicts import BETTER, UNDECIDED, WORSE
from delayed_ops.tables.arrays import Array, arrow, numbers, texts_at

USUAL_CONTROL = "control"
_GRID = 40


@dataclass(frozen=True)
class Comparison:
    """What `Evaluator.compare` found. docs/ab-test.md explains the columns."""

    learners: pa.Table  # a row for each, the busiest first
    arms: pa.Table  # a row for each arm of each learner, in that order, the likeliest best first
    notes: list[str]  # what limits the answers


class ArmTest:
    """The figures, by the codes of `Slots`."""

    @np.errstate(divide="ignore", invalid="ignore")
    def __init__(self, slots: Slots, control: str | None) -> None:
        self._slots, owners = slots, slots.pair_learner
        self._sign = 1 if slots.run.settings["outcome"] == "reward" else -1
        self._by_name = numbers(pc.rank(slots.arms.values))[slots.pair_arm]
        self.counts = slots.fold_counts.sum(0)
        self.means = slots.fold_sums.sum(0) / self.counts
        self.controls = slots.pairs_named(control or USUAL_CONTROL, required=control is not None)
        self._by_lead = (self.controls < 0) & (control is None)
        if self._by_lead.any():
            self.controls = np.where(self._by_lead, self._leaders(), self.controls)
        self._is_control = self.controls[owners] == np.arange(len(owners))

        sums = LiftSums(slots, self.controls, self.means)
        for stretch in slots:
            if len(ripe := stretch.where(~slots.unripe(stretch))):
                sums.add(ripe)
        self.lifts, self._squares = sums.finish(), sums.squares
        self.lift = np.where(self._is_control, 0, self.lifts.lift)

    @np.errstate(divide="ignore", invalid="ignore")
    def tables(self, learners: Array) -> tuple[pa.Table, pa.Table]:
        """Those of a `Comparison`, for these learners."""
        slots, owners, lift = self._slots, self._slots.pair_learner, self.lift
        # A control that was picked for its lead could have been any arm, so all pairs count.
        tests = np.maximum(slots.arm_counts - 1, 1) * np.where(
            self._by_lead, slots.arm_counts / 2, 1
        )
        margin = np.where(self._is_control, 0, self.lifts.margin((1 - CONFIDENCE) / tests[owners]))
        better, worse = self._sign * lift > margin, self._sign * lift < -margin
        chances = self._chances_best()

        ahead = np.where(self._sign * lift > 0, chances, np.where(self._is_control, -1, -2))
        leaders, contenders = self._first_by(ahead), self._first_by(np.where(better, chances, -1))
        all_worse = (slots.by_learner(worse) == slots.arm_counts - 1) & (slots.arm_counts > 1)
        winners = np.select(
            [slots.by_learner(better) > 0, all_worse], [contenders, self.controls], -1
        )
        leaders = np.where(slots.by_learner(np.isfinite(chances)) > 0, leaders, -1)
        ripe = slots.by_learner(self.counts).astype(np.int64)
        by_learner = {
            "learner_id": slots.learners.values,
            "winner": self._names(winners),
            "can_stop": arrow(winners >= 0),
            "leader": self._names(leaders),
            "control": self._names(self.controls),
            "control_is_leader": arrow(self._by_lead),
            "decisions": arrow(ripe),
            "unripe": arrow(slots.counts - ripe),
            "fits_probabilities": arrow(slots.by_learner(self.lifts.excess != 0) == 0),
            "arm_count": arrow(slots.arm_counts),
        }

        places = np.full(len(slots.learners), -1)
        places[learners] = np.arange(len(learners))
        at = np.flatnonzero(places[owners] >= 0)
        ranks = -_rounded(self._sign * lift[at]), -_rounded(chances[at])
        at = at[np.lexsort((self._by_name[at], *ranks, places[owners[at]]))]
        low, span = slots.low[owners[at]], (slots.high - slots.low)[owners[at]]
        counts, scaled = self.counts[at], (self.means[at] - low) / span
        interval = beta_interval(scaled, counts, self._squares[at] / span**2, 0 * counts, counts)
        ends = np.clip(lift[at] + np.array([[-1], [1]]) * margin[at], -span, span)
        of_control = self.means[self.controls[owners[at]]]
        by_arm = {
            "learner_id": slots.learners.values.take(arrow(owners[at])),
            "arm": self._names(at),
            "decisions": arrow(counts.astype(np.int64)),
            "mean": number_column(self.means[at]),
            "interval": number_column(low + span * interval),
            "lift": number_column(lift[at]),
            "lift_interval": number_column(ends),
            "relative_lift": number_column(lift[at] / abs(of_control)),
            "chance_best": number_column(chances[at]),
            "verdict": pa.array([UNDECIDED, BETTER, WORSE]).take(arrow((better + 2 * worse)[at])),
            "excess": arrow(self.lifts.excess[at]),
        }
        return pa.table(by_learner).take(arrow(learners)), pa.table(by_arm)

    @np.errstate(divide="ignore", invalid="ignore")
    def gain(self, over_control: bool) -> tuple[Array, Array]:
        """What each learner's traffic earned over an even split or the control, a decision, and
        the margin. It takes the lifts to be steady, and every arm to have been on offer."""
        slots, owners = self._slots, self._slots.pair_learner
        shares = self.counts / slots.by_learner(self.counts)[owners]
        moved = shares - (0 if over_control else 1 / slots.arm_counts[owners])
        margins = np.where(self._is_control, 0, self.lifts.margin(1 - CONFIDENCE))
        # The margins add in full: traffic left the arms whose errors made them look bad.
        return slots.by_learner(moved * self.lift), slots.by_learner(abs(moved) * margins)

    def _names(self, pairs: Array) -> pa.Array:
        return texts_at(np.append(self._slots.pair_arm, -1)[pairs], self._slots.arms.values)

    def _first_by(self, scores: Array) -> Array:
        """Each learner's pair with the highest score, or -1 where it has no arm."""
        owners = self._slots.pair_learner
        order = np.lexsort((self._by_name, -_rounded(scores), owners))
        firsts, found = order[starts_of(owners[order])], np.full(len(self._slots.learners), -1)
        found[owners[firsts]] = firsts
        return found

    def _leaders(self) -> Array:
        """By the mean, less as much as luck could give an arm with few slots."""
        slots, owners = self._slots, self._slots.pair_learner
        scaled = (self.means - slots.low[owners]) / (slots.high - slots.low)[owners]
        usual = slots.by_learner(np.nan_to_num(scaled) * self.counts) / slots.by_learner(
            self.counts
        )
        return self._first_by(
            self._sign * scaled - 2 * np.sqrt((usual * (1 - usual))[owners] / self.counts)
        )

    def _chances_best(self) -> Array:
        """Each arm's true lift is taken to be normal about its estimate."""
        lifts, owners, count = self.lifts, self._slots.pair_learner, len(self.controls)
        # As if by one more large outcome on each side, or an arm without any would be certain.
        own = lifts.own_variance + lifts.one_outcome
        theirs = lifts.control_variance + lifts.one_outcome
        shared = np.full(count, np.inf)  # the noise that the control brings to all its arms
        np.fmin.at(shared, owners, theirs)
        variances = np.where(self._is_control, shared[owners], own + theirs - shared[owners])
        at = np.flatnonzero(np.isfinite(variances))
        chances = np.full(len(owners), np.nan)
        chances[at] = chances_highest(
            owners[at], self._sign * self.lift[at], np.sqrt(variances[at])
        )
        return chances


def chances_highest(groups: Array, means: Array, deviations: Array) -> Array:
    """For independent normal variables, the chance of each to be the highest of its group.

    It is integrated on a grid that starts below the highest and spreads out from there.
    """
    count = groups.max(initial=-1) + 1
    start, narrowest, widest = np.full((3, count), [[-np.inf], [np.inf], [0]])
    np.maximum.at(start, groups, means - 4 * deviations)
    np.minimum.at(narrowest, groups, deviations)
    np.maximum.at(widest, groups, deviations)
    offset = (start[groups] - means) / deviations
    distance = narrowest[groups] / deviations
    growth = (9 * widest[groups] / narrowest[groups]) ** (1 / _GRID)
    chances, before = np.zeros(len(groups)), log_ndtr(offset)
    all_before = np.bincount(groups, before, count)
    for step in range(_GRID + 1):
        now = log_ndtr(offset + distance * growth**step)
        all_now = np.bincount(groups, now, count)
        # The chance that the highest is in this step, shared by the arms as they cause it.
        rate = (np.exp(all_now) - np.exp(all_before)) / np.maximum(all_now - all_before, 1e-300)
        chances += (now - before) * rate[groups]
        before, all_before = now, all_now
    return chances / np.bincount(groups, chances, count)[groups]


def _rounded(scores: Array) -> Array:
    """So that the order in which sums were taken breaks no tie. NaN ranks last."""
    return np.nan_to_num(scores.round(9), nan=-1e9)

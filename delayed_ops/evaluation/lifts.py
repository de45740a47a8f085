"""Each arm's lift over the control, with an interval that holds however often it is looked at.

A learner's decisions are cut into short *periods*. An arm meets the control only within a period,
on the decisions that offered both, so a rate that drifts while the traffic shifts favours neither.
Within a period, a slot weighs 1 / its logged probability, which undoes a policy that serves an arm
to some visitors more than to others. A period counts by about n·m / (n + m), for n slots of the
arm and m of the control, so one in which the arm was starved adds little noise.

The interval is the normal-mixture confidence sequence of Howard, Ramdas, McAuliffe and Sekhon
(2021), with an estimated variance.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc
from scipy.special import ndtri

from delayed_ops.evaluation.codes import LOW_BITS, both, codes_in, starts_of
from delayed_ops.evaluation.estimates import SMALLEST_CHANCE
from delayed_ops.evaluation.slots import Slots, Stretch
from delayed_ops.tables.arrays import Array, arrow, numbers

_LEAST_PERIOD, _PERIOD_PER_ARM = 100, 10
# The interval is narrowest after ten times this much variance: that of a few large outcomes, or
# of many ordinary ones. Before then it is wide, which covers for a variance that is badly known.
_LARGE_OUTCOMES, _ORDINARY_OUTCOMES = 6, 100
# Counts are checked against probabilities where each side expects this many slots in a period,
# and the probabilities are steady. They may be off by a little, as logs round them.
_LEAST_EXPECTED, _STEADY, _ROUNDING, _FALSE_ALARMS = 5, 1.2, 0.01, 1e-4


@dataclass(frozen=True)
class Lifts:
    """One entry for each pair. It is NaN for an arm that never met its control."""

    lift: Array
    own_variance: Array  # the parts of the lift's variance that come from the arm
    control_variance: Array  # and from the control
    least_variance: Array  # the mixture's parameter, on the same scale
    one_outcome: Array  # the variance that one large outcome adds
    excess: Array  # how much more often the arm was served than logged, where that is no chance

    def margin(self, errors: Array | float) -> Array:
        """Half the width of an interval that ever misses with the chance `errors`."""
        total = self.own_variance + self.control_variance + self.least_variance
        return np.sqrt(total * (np.log(total / self.least_variance) - 2 * np.log(errors)))


class LiftSums:
    """Takes the ripe slots in order of time. `controls` has a pair for each learner, or -1."""

    def __init__(self, slots: Slots, controls: Array, means: Array) -> None:
        self._slots, self._controls, self._means = slots, controls, means
        learners, pairs = len(controls), len(means)
        self._seen, self._period = np.zeros((2, learners), np.int64)
        self._least_period = np.maximum(_LEAST_PERIOD, _PERIOD_PER_ARM * slots.arm_counts)
        # A weight counts only against the arm's others, so 1 will do where none was logged.
        logged = slots.logged_counts
        self._usual = np.where(logged > 0, slots.logged_sums / np.maximum(logged, 1), 1)
        self._centres = slots.by_learner(slots.fold_sums.sum(0)) / np.maximum(
            slots.by_learner(slots.fold_counts.sum(0)), 1
        )
        self._moments = np.zeros((3, learners))
        # A cell is a period's sums for one side of a pair. These are of periods that may go on.
        self._keys, self._cells = np.zeros(0, np.int64), np.zeros((7, 0))
        self._totals = np.zeros((11, pairs))
        self.squares = np.zeros(pairs)  # of the values' distances from their pair's mean

    def add(self, stretch: Stretch) -> None:
        learners, pairs, values = stretch["learner"], stretch["pair"], stretch["value"]
        starts = starts_of(learners)
        distances = abs(values - self._centres[learners])
        for row, terms in enumerate([np.ones(len(values)), distances**2, distances**3]):
            self._moments[row, learners[starts]] += np.add.reduceat(terms, starts)
        squares = (values - self._means[pairs]) ** 2
        np.add.at(self.squares, pairs, squares)

        periods = self._periods(learners, stretch["time"], starts)
        rows, sides = self._sides(stretch)
        chances = stretch["probability"]
        if np.isnan(chances).any():
            chances = np.where(np.isnan(chances), self._usual[pairs], chances)
        chances = np.maximum(chances[rows], SMALLEST_CHANCE)
        w = 1 / chances
        w2 = w * w
        terms_of_cell = None, chances, w, w * values[rows], w2, w2 * squares[rows], w2 * w
        coded = pc.dictionary_encode(arrow(np.append(self._keys, both(periods[rows], sides))))
        self._keys, cells = numbers(coded.dictionary), numbers(coded.indices).astype(np.intp)
        held = self._cells.shape[1]
        sums = np.array(
            [np.bincount(cells[held:], terms, len(self._keys)) for terms in terms_of_cell], float
        )
        sums[:, :held] += self._cells
        self._cells = sums
        owners = self._slots.pair_learner[(self._keys & LOW_BITS) >> 1]
        self._close(self._keys >> 32 < self._period[owners])

    @np.errstate(divide="ignore", invalid="ignore")
    def finish(self) -> Lifts:
        self._close(np.ones(len(self._keys), bool))
        weight, gap, own, control, second, third, plain, *balance = self._totals
        slots, (count, squares, cubes) = self._slots, self._moments
        large = np.where(squares > 0, cubes / squares, slots.high - slots.low)
        least = _LARGE_OUTCOMES * large**2 + _ORDINARY_OUTCOMES * squares / count
        least = least[slots.pair_learner] * np.maximum(third / second, 1) ** 2
        one = (large[slots.pair_learner] * third / second) ** 2 / 2

        surplus, variance, expected, periods = balance
        errors = -ndtri(_FALSE_ALARMS / 2 / slots.arm_counts[slots.pair_learner])
        # An arm may come or go in the middle of a period.
        slack = errors * np.sqrt(variance) + expected * (_ROUNDING + 1 / periods)
        all_logged = slots.by_learner(slots.logged_counts) >= (1 - _ROUNDING) * slots.counts
        misfit = (
            (abs(surplus) > slack) & (weight < _STEADY * plain) & all_logged[slots.pair_learner]
        )
        excess = np.where(misfit, surplus / (expected - surplus / 2), 0)
        met = np.where(weight > 0, weight, np.nan)
        own, control, least, one = np.array([own, control, least, one]) / met**2
        return Lifts(gap / met, own, control, least, one, excess)

    def _periods(self, learners: Array, times: Array, starts: Array) -> Array:
        """By the number of earlier slots, so slots of one instant stay together.

        Periods grow with the root of that number, or the little bias that each has from taking
        its weight from its own counts would outgrow the interval.
        """
        own, sizes = learners[starts], np.diff(starts, append=len(learners))
        new = np.append(True, times[1:] != times[:-1])
        new[starts] = True
        earlier = np.maximum.accumulate(np.arange(len(new)) * new)
        earlier += np.repeat(self._seen[own] - starts, sizes)
        periods = (earlier / (self._least_period[learners] + np.sqrt(earlier))).astype(np.int64)
        self._seen[own] += sizes
        self._period[own] = periods[starts + sizes - 1]
        return periods

    def _sides(self, stretch: Stretch) -> tuple[Array | slice, Array]:
        """The slots that count, each with 2 × pair for the arm's side, plus 1 for the control's.

        The control's slots without candidates count for every arm, and go under its own pair.
        """
        pairs, (slots, offers) = stretch["pair"], stretch.offers
        if not len(offers):
            return slice(None), 2 * pairs
        controls = self._controls[stretch["learner"]]
        listed_control = (pairs == controls) & (stretch.offered > 0)
        own = np.flatnonzero(stretch.may_choose(controls) & ~listed_control)
        beside = listed_control[slots]
        return np.append(own, slots[beside]), np.append(2 * pairs[own], 2 * offers[beside] + 1)

    def _close(self, done: Array) -> None:
        keys, cells = self._keys[done], np.append(self._cells[:, done], np.zeros((7, 1)), axis=1)
        self._keys, self._cells = self._keys[~done], self._cells[:, ~done]
        pairs = (keys & LOW_BITS) >> 1
        controls = self._controls[self._slots.pair_learner[pairs]]
        theirs = cells[:, codes_in(arrow(both(keys >> 32, 2 * controls)), arrow(keys))]
        if (keys & 1).any():
            theirs += cells[:, codes_in(arrow(keys | 1), arrow(keys))]
        met = np.flatnonzero((keys & 1 == 0) & (pairs != controls) & (theirs[0] > 0))
        n, p, a, a_values, a2, a2_squares, a3 = cells[:, met]
        m, q, c, c_values, c2, c2_squares, c3 = theirs[:, met]
        p, q = p / n, q / m
        # A slot of the arm enters the sum of differences times u × its weight, one of the
        # control's times v × its weight. That sum has no bias, whatever the visitors' rates.
        u, v = c * p * q / (n + m), a * p * q / (n + m)
        checked = (n + m) * np.minimum(p, q) >= _LEAST_EXPECTED * (p + q)
        k = checked * p * q / (p + q)
        terms = [
            *(u * a, u * a_values - v * c_values, u**2 * a2_squares, v**2 * c2_squares),
            *(u**2 * a2 + v**2 * c2, u**3 * a3 + v**3 * c3, n * m / (n + m)),
            *(k * (a - c), k**2 * (a2 + c2), k * (a + c) / 2, checked * 1.0),
        ]
        for total, term in zip(self._totals, terms, strict=True):
            np.add.at(total, pairs[met], term)

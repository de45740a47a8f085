"""Importance-weighted estimates and their intervals, for all learners at once.

Each end of an interval supposes one more slot, with the largest weight seen and the most extreme
value, and takes a quantile of the beta distribution that has the resulting mean and variance.
With equal weights and values of 0 or 1, that is the Clopper-Pearson interval.
"""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
from scipy.special import betaincinv

from delayed_ops.evaluation.codes import starts_of
from delayed_ops.tables.arrays import Array

CONFIDENCE = 0.95
SMALLEST_CHANCE = 1e-90  # keeps the sums of the weights' powers finite
# Weights average 1 where the log covers the target. They may miss that by this many standard
# errors, and by a little more, as logs round their probabilities.
_STANDARD_ERRORS, _ROUNDING = 3, 0.02
_PAIRS = list(combinations_with_replacement(range(3), 2))  # of logged, target and baseline


@dataclass(frozen=True)
class Estimates:
    """One entry for each learner, NaN where it is undefined. An interval is two rows."""

    scored: Array
    logged: Array
    logged_interval: Array
    ips: Array
    snips: Array
    interval: Array
    dr: Array
    dr_interval: Array
    difference_interval: Array
    baseline: Array
    baseline_interval: Array
    gain_interval: Array  # of the target over the baseline
    ess: Array
    baseline_ess: Array
    mean_weight: Array
    max_weight: Array
    moved: Array  # the share of the decisions that the target would have made otherwise
    uncovered: Array  # the weights fall short of 1, by more than chance
    overweight: Array  # or exceed it
    headroom: Array  # from the logged mean to the nearer end of the range


class Sums:
    """All that the estimates need of the slots. `low` and `high` bound each learner's values."""

    def __init__(self, low: Array, high: Array) -> None:
        self.low, self.span = low, high - low
        # For two weightings: the sums of their product times the value to the power 0, 1 and 2.
        self.products = {pair: np.zeros((3, len(low))) for pair in _PAIRS}
        self.largest = np.zeros((3, len(low)))
        self.robust = np.zeros((2, len(low)))  # the doubly robust terms, and their squares
        self.shortfall = np.zeros(len(low))  # of the target's weights, below 1

    def add(
        self, learners: Array, values: Array, target: Array, baseline: Array, robust: Array
    ) -> None:
        """Slots that are sorted by learner, with two policies' weights and the robust terms."""
        if not len(learners):
            return
        own = learners[starts := starts_of(learners)]
        low, span = self.low[learners], self.span[learners]
        scaled, robust = (values - low) / span, (robust - low) / span
        weights = np.ones(len(values)), target, baseline
        for (first, second), sums in self.products.items():
            terms = weights[first] * weights[second]
            for power in range(3):
                sums[power, own] += np.add.reduceat(terms, starts)
                terms *= scaled
        for largest, terms in zip(self.largest, weights, strict=True):
            largest[own] = np.maximum(largest[own], np.maximum.reduceat(terms, starts))
        self.robust[:, own] += [np.add.reduceat(terms, starts) for terms in (robust, robust**2)]
        self.shortfall[own] += np.add.reduceat(np.maximum(1 - target, 0), starts)

    def pooled(self) -> "Sums":
        """As if all the slots were one learner's, but for the doubly robust estimate."""
        high = (self.low + self.span).max(keepdims=True)
        pooled = Sums(self.low.min(keepdims=True), high)
        a, b = (self.low - pooled.low) / pooled.span, self.span / pooled.span
        for pair, (plain, by_value, by_square) in self.products.items():
            squares = a * a * plain + 2 * a * b * by_value + b * b * by_square
            pooled.products[pair][:, 0] = np.sum([plain, a * plain + b * by_value, squares], 1)
        pooled.largest[:, 0] = self.largest.max(1)
        return pooled


def beta_interval(centre: Array, total: Array, spread: Array, tilt: Array, squares: Array) -> Array:
    """For a mean in [0, 1] and weights w up to 1: Σw, Σw²r², Σw²r and Σw², r being a residual."""
    extremes, tail = np.array([[0.0], [1.0]]), (1 - CONFIDENCE) / 2
    shift = (extremes - centre) / (total + 1)
    mean = centre + shift
    spread = spread - 2 * shift * tilt + shift**2 * squares
    size = mean * (1 - mean) * (total + 1) ** 2 / (spread + (extremes - mean) ** 2)
    ends = betaincinv(mean * size, (1 - mean) * size, [[tail], [1 - tail]])
    # A mean at an extreme has no beta distribution, and is itself the end.
    ends = np.where(np.isnan(ends), mean, ends)
    return np.array([np.minimum(ends[0], centre), np.maximum(ends[1], centre)])


def doubly_robust(weights: Array, values: Array, expected: Array, predicted: Array) -> Array:
    """Terms whose mean is the estimate: a model's guess, mended by its weighted error."""
    return expected + weights * (values - predicted)


class _WeightedMean:
    """Of values in [0, 1], with the weights scaled so that the largest is 1."""

    def __init__(self, sums: Sums, which: int) -> None:
        self._sums, self._which, self.largest = sums, which, sums.largest[which]
        scored, (total, weighted, _) = sums.products[0, 0][0], sums.products[0, which]
        self.total, self.mean = total / self.largest, weighted / total
        self.squares, by_value, _ = sums.products[which, which] / self.largest**2
        self.spread = np.maximum(self._covariance(self), 0)
        self._tilt = by_value - self.mean * self.squares

        self.mean_weight = np.where(self.largest > 0, total / scored, np.nan)
        scatter = np.maximum(self.squares - self.total**2 / scored, 0)
        slack = _STANDARD_ERRORS * np.sqrt(scatter + 1) * self.largest / scored + _ROUNDING
        self.uncovered, self.overweight = self.mean_weight + slack < 1, self.mean_weight - slack > 1
        self._unseen = np.where(self.uncovered, np.minimum(1 - self.mean_weight + slack, 1), 0)
        self.interval = self._interval(self.mean, self.total, self.spread, self._tilt, self.squares)

    def robust_interval(self, mean: Array, spread: Array, scored: Array) -> Array:
        total, inside = scored / self.largest, np.clip(mean, 0, 1)
        spread = spread / self.largest**2
        return self._interval(inside, total, spread, 0 * total, self.squares)

    def less(self, other: "_WeightedMean") -> Array:
        """The interval of the difference. Both means come from the same slots, so the two
        margins add as correlated errors do."""
        # The supposed slot counts here too, or a single click would make the correlation perfect.
        correlation = self._covariance(other) / np.sqrt((self.spread + 1) * (other.spread + 1))
        a, b = abs(self.interval - self.mean), abs(other.interval - other.mean)[::-1]
        margins = np.sqrt((a - b) ** 2 + 2 * (1 - correlation) * a * b)
        return self.mean - other.mean + np.array([[-1], [1]]) * margins

    def _covariance(self, other: "_WeightedMean") -> Array:
        pair = min(self._which, other._which), max(self._which, other._which)
        plain, by_value, by_square = self._sums.products[pair] / (self.largest * other.largest)
        return by_square - (self.mean + other.mean) * by_value + self.mean * other.mean * plain

    def _interval(
        self, centre: Array, total: Array, spread: Array, tilt: Array, squares: Array
    ) -> Array:
        ends = beta_interval(centre, total, spread, tilt, squares)
        # What the policy would do beyond the log's reach may have any value.
        return ends * (1 - self._unseen) + np.array([[0], [1]]) * self._unseen


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def estimate(sums: Sums) -> Estimates:
    logged, target, baseline = (_WeightedMean(sums, which) for which in range(3))
    low, span, scored = sums.low, sums.span, sums.products[0, 0][0]
    robust = np.where(target.largest > 0, sums.robust[0] / scored, np.nan)
    robust_spread = np.maximum(sums.robust[1] - robust**2 * scored, 0)
    return Estimates(
        scored=scored.astype(np.int64),
        logged=low + span * logged.mean,
        logged_interval=low + span * logged.interval,
        ips=(low + span * target.mean) * target.mean_weight,
        snips=low + span * target.mean,
        interval=low + span * target.interval,
        dr=low + span * robust,
        dr_interval=low + span * target.robust_interval(robust, robust_spread, scored),
        difference_interval=span * target.less(logged),
        baseline=low + span * baseline.mean,
        baseline_interval=low + span * baseline.interval,
        gain_interval=span * target.less(baseline),
        ess=np.nan_to_num(target.total**2 / target.squares),
        baseline_ess=np.nan_to_num(baseline.total**2 / baseline.squares),
        mean_weight=target.mean_weight,
        max_weight=target.largest,
        moved=sums.shortfall / scored,
        uncovered=target.uncovered,
        overweight=target.overweight,
        headroom=span * np.minimum(logged.mean, 1 - logged.mean),
    )

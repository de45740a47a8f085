"""Importance-weighted estimates and their intervals, for all learners at once.

Each end of an interval supposes one more slot, with the largest weight seen and the most extreme
value, and takes a quantile of the beta distribution that has the resulting mean and variance.
With equal weights and values of 0 or 1, that is the Clopper-Pearson interval.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv

from delayed_ops.tables.arrays import Array

CONFIDENCE = 0.95
# Weights average 1 where the log covers the target. They may miss that by this many standard
# errors, and by a little more, as logs round their probabilities.
_STANDARD_ERRORS, _ROUNDING = 3, 0.02


@dataclass(frozen=True)
class Estimates:
    """One entry for each learner, NaN where it is undefined. An interval is two rows."""

    scored: Array
    logged: Array
    logged_interval: Array
    ips: Array
    snips: Array
    interval: Array
    difference_interval: Array
    ess: Array
    mean_weight: Array
    max_weight: Array
    uncovered: Array  # the weights fall short of 1, by more than chance
    overweight: Array  # or exceed it
    headroom: Array  # from the logged mean to the nearer end of the range


class _WeightedMean:
    """Of values in [0, 1], under weights whose largest is 1."""

    def __init__(self, learners: Array, count: int, weights: Array, values: Array) -> None:
        self.total = np.bincount(learners, weights, count)
        self.mean = np.bincount(learners, weights * values, count) / self.total
        self.residuals = weights * (values - self.mean[learners])
        self.squares = np.bincount(learners, weights**2, count)
        self.spread = np.bincount(learners, self.residuals**2, count)
        self._tilt = np.bincount(learners, weights * self.residuals, count)

    def interval(self) -> Array:
        extremes, tail = np.array([[0.0], [1.0]]), (1 - CONFIDENCE) / 2
        shift = (extremes - self.mean) / (self.total + 1)
        mean = self.mean + shift
        spread = self.spread - 2 * shift * self._tilt + shift**2 * self.squares
        size = mean * (1 - mean) * (self.total + 1) ** 2 / (spread + (extremes - mean) ** 2)
        ends = betaincinv(mean * size, (1 - mean) * size, [[tail], [1 - tail]])
        # A mean at an extreme has no beta distribution, and is itself the end.
        ends = np.where(np.isnan(ends), mean, ends)
        return np.array([np.minimum(ends[0], self.mean), np.maximum(ends[1], self.mean)])


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def estimate(
    learners: Array, count: int, weights: Array, values: Array, bounds: tuple[float, float]
) -> Estimates:
    """`learners` holds codes below `count`. `bounds` widen to hold a sum that is outside them."""
    low, high, largest = (np.full(count, float(start)) for start in (*bounds, 0))
    np.minimum.at(low, learners, values)
    np.maximum.at(high, learners, values)
    np.maximum.at(largest, learners, weights)
    span = high - low
    scaled = (values - low[learners]) / span[learners]
    logged = _WeightedMean(learners, count, np.ones(len(values)), scaled)
    target = _WeightedMean(learners, count, weights / largest[learners], scaled)
    scored = logged.total

    mean_weight = np.where(largest > 0, target.total * largest / scored, np.nan)
    scatter = np.maximum(target.squares - target.total**2 / scored, 0)
    slack = _STANDARD_ERRORS * np.sqrt(scatter + 1) * largest / scored + _ROUNDING
    uncovered = mean_weight + slack < 1
    # What the target would do beyond the log's reach may have any value.
    unseen = np.where(uncovered, np.minimum(1 - mean_weight + slack, 1), 0)
    interval = target.interval() * (1 - unseen) + np.array([[0], [1]]) * unseen
    logged_interval = logged.interval()

    covariance = np.bincount(learners, target.residuals * logged.residuals, count)
    # The supposed slot counts here too, or a single click would make the correlation perfect.
    correlation = covariance / np.sqrt((target.spread + 1) * (logged.spread + 1))
    difference = _difference_interval(
        target.mean, interval, logged.mean, logged_interval, correlation
    )
    return Estimates(
        scored=scored.astype(np.int64),
        logged=low + span * logged.mean,
        logged_interval=low + span * logged_interval,
        ips=(low + span * target.mean) * mean_weight,
        snips=low + span * target.mean,
        interval=low + span * interval,
        difference_interval=span * difference,
        ess=np.nan_to_num(target.total**2 / target.squares),
        mean_weight=mean_weight,
        max_weight=largest,
        uncovered=uncovered,
        overweight=mean_weight - slack > 1,
        headroom=span * np.minimum(logged.mean, 1 - logged.mean),
    )


def _difference_interval(
    first: Array, first_interval: Array, second: Array, second_interval: Array, correlation: Array
) -> Array:
    """Add the two margins as correlated errors add: both means come from the same slots."""
    a, b = abs(first_interval - first), abs(second_interval - second)[::-1]
    margins = np.sqrt((a - b) ** 2 + 2 * (1 - correlation) * a * b)
    return first - second + np.array([[-1], [1]]) * margins

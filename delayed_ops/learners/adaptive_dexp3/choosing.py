"""From each arm's sums to its score, and from the scores to probabilities."""

import math

from delayed_ops.compiled import inlined
from delayed_ops.learners import delay
from delayed_ops.learners.adaptive_dexp3 import absence, bias
from delayed_ops.learners.adaptive_dexp3 import layout as at
from delayed_ops.learners.base import Floats
from delayed_ops.serving.arms import SLOPE

LOSS, VARIANCE, EXTRA = range(3)  # the scores, as in serving/arms.py


@inlined
def with_block(shared: Floats, table: Floats, arm: int) -> tuple[float, float, float]:
    """The arm's COUNT, MEAN and SQUARES, with the open block's values taken in."""
    added, total = table[arm, at.BLOCK_COUNT], table[arm, at.BLOCK_SUM]
    # An outcome can come before the next `ripen` has given it any exposure.
    count = max(table[arm, at.COUNT] + added, abs(total))
    added, expected = count - table[arm, at.COUNT], shared[at.LEVEL] + table[arm, at.MEAN]
    residual = total - added * expected
    step = residual / (count + at.TINY)
    squares = table[arm, at.BLOCK_SQUARES] - expected * (total + residual) - residual * step
    return count, table[arm, at.MEAN] + step, max(table[arm, at.SQUARES] + squares, 0.0)


@at.part
def score(
    params: Floats, shared: Floats, table: Floats, scores: Floats
) -> tuple[int, float, float, float]:
    """Fill `scores`. Return the leader, and the VARIANCE, CENTRE and PRIOR_COUNT of all arms."""
    variance, centre, prior = _pool(params, shared, table, scores)
    leader, lowest = 0, math.inf
    for arm in range(len(table)):
        mean, squares, count = scores[arm, 0], scores[arm, 1], scores[arm, 2]
        # An arm that has had no click yet must not seem free of noise.
        own, unripe = max(variance, squares / (count + at.TINY)), 0.0
        if at.counts_silence(params):
            # Whether an outcome has come yet is a matter of chance too.
            pending = delay.pending(table, arm)
            young, usual = pending / (pending + count + at.TINY), abs(shared[at.LEVEL] + mean)
            own, unripe = own + young * usual**2, young * usual
        habit = bias.for_habit(params, shared, table, arm, own, unripe)
        audience = bias.for_audience(params, shared, table, arm, own, unripe)
        loss = centre + (mean + habit[0] + audience[0] - centre) * count / (count + prior)
        known = count + 1e-6
        error = own / known + habit[1] + audience[1]
        scores[arm, LOSS], scores[arm, VARIANCE], scores[arm, EXTRA] = loss, error, known
        rank = loss + math.sqrt(error) + 1e6 * (table[arm, at.MISSED] > absence.PATIENCE)
        if rank < lowest:
            leader, lowest = arm, rank
    best, scale = scores[leader, LOSS], 1 / params[at.GREED] ** 2
    floor = params[at.FLOOR] / (1 - params[at.FLOOR]) / len(table)
    for arm in range(len(table)):
        gap, known = scores[arm, LOSS] - best, scores[arm, EXTRA]
        # With the gap in the variance, a few losses cannot condemn an arm however bad they are.
        tail = params[at.HEAVY_TAIL] * max(gap, 0.0) ** 2 * (known + 2) / known**2
        scores[arm, LOSS], scores[arm, VARIANCE] = gap, (scores[arm, VARIANCE] + tail) * scale
        # The floor leans a little to the better arms, which ranks those that have nothing else.
        scores[arm, EXTRA] = table[arm, at.ODDS] + floor * (1 - min(max(gap, 0.0), 1.0) / 16)
    return leader, variance, centre, prior / params[at.PRIOR]


@inlined
def _pool(
    params: Floats, shared: Floats, table: Floats, scratch: Floats
) -> tuple[float, float, float]:
    """Empirical Bayes: a value's variance, the middle of the arms' means, and what that is worth.

    It leaves each arm's mean, squares and count in `scratch`.
    """
    arms = counts = all_squares = weights = errors = first = second = at.TINY
    for arm in range(len(table)):
        count, mean, squares = with_block(shared, table, arm)
        scratch[arm, 0], scratch[arm, 1], scratch[arm, 2] = mean, squares, count
        if count > 0:
            error = 1 / (count + shared[at.PRIOR_COUNT])
            weight = count * error
            arms, counts, all_squares = arms + 1, counts + count, all_squares + squares
            weights, errors = weights + weight, errors + error
            first, second = first + weight * mean, second + weight * mean**2
    variance = max(all_squares / max(counts - arms, counts / 2), at.LEAST_VARIANCE)
    centre, noise = first / weights, variance * errors / weights
    seen = (second / weights - centre**2) * arms / max(arms - 1, 1)
    spread = max(seen - noise, 0.0) + noise / math.sqrt(max(arms, 1))
    return variance, centre, params[at.PRIOR] * variance / spread


@at.part
def weigh(table: Floats, scores: Floats, leader: int, out: Floats) -> None:
    """The rule of serving/arms.py among all arms, with less for the new and for the absent."""
    weights = total = 0.0
    for arm in range(len(table)):
        error = math.sqrt(scores[arm, VARIANCE] + scores[leader, VARIANCE])
        z = max(scores[arm, LOSS], 0.0) / error
        # A name seen once may be a slip, and must not take half of the traffic.
        count = table[arm, at.COUNT] + table[arm, at.BLOCK_COUNT] + 1
        trust = count / (count + 2 * len(table)) * absence.presence(table, arm)
        out[arm] = trust * math.exp(-z * (SLOPE + z / 2)) if z < 6 else 0.0
        weights += out[arm]
    scale = 1 / weights
    for arm in range(len(table)):
        out[arm] = out[arm] * scale + scores[arm, EXTRA] * absence.presence(table, arm)
        total += out[arm]
    scale = 1 / total
    for arm in range(len(table)):
        out[arm] *= scale

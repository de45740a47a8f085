"""Corrections for arms that met other customers than their rivals did.

Either costs precision, so it is made only as far as the log calls for it.
"""

import math

from delayed_ops.compiled import inlined
from delayed_ops.learners.adaptive_dexp3 import layout as at
from delayed_ops.learners.base import Floats, Rows

_LEAST_CHANCE = 0.05  # as a part of an even share: it bounds the weights


@inlined
def note(
    shared: Floats, table: Floats, arm: int, chance: float, offered: Rows, new: float, value: float
) -> None:
    """Add `value` to a decision that is `new` (1) or was noted before (0)."""
    value -= new * shared[at.LEVEL]
    if not math.isnan(chance):
        weight = 1 / max(chance, _LEAST_CHANCE / (len(offered) or len(table)))
        table[arm, at.LOGGED] += new
        table[arm, at.LOGGED_SUM] += value
        table[arm, at.WEIGHTS] += new * weight
        table[arm, at.WEIGHTED_SUM] += weight * value
        table[arm, at.SQUARED_WEIGHTS] += new * weight**2
    if len(offered):
        residual = value - new * _edge(shared, table, arm)
        shared[at.OFFERS] += new
        shared[at.OFFER_SUM] += residual
        for other in offered:
            if other != arm:
                table[other, at.PEERS] += new
                table[other, at.PEER_SUM] += residual


@inlined
def _edge(shared: Floats, table: Floats, arm: int) -> float:
    """How far the arm's mean is from the middle of all. Unlike the mean, it starts out right."""
    count = table[arm, at.COUNT]
    return (table[arm, at.MEAN] - shared[at.CENTRE]) * count / (count + shared[at.PRIOR_COUNT] + 1)


@inlined
def for_habit(
    params: Floats, shared: Floats, table: Floats, arm: int, variance: float, unripe: float
) -> tuple[float, float]:
    """What to add to the mean of an arm that was served more at some times, and its variance.

    Weighing by 1 / probability gives its mean over all the times that it was offered. `variance`
    is that of one value. `unripe` is how far the outcomes still to come may skew a mean.
    """
    count, weights = table[arm, at.LOGGED], table[arm, at.WEIGHTS]
    if table[arm, at.SQUARED_WEIGHTS] * count <= 1.001 * weights**2:
        return 0.0, 0.0
    size = weights**2 / table[arm, at.SQUARED_WEIGHTS]
    gap = table[arm, at.WEIGHTED_SUM] / weights - table[arm, at.LOGGED_SUM] / count
    error = variance * (1 / size - 1 / count)
    noise = error + unripe**2
    if not at.beyond_chance(shared, gap * size, noise * size**2, params[at.WEIGHING]):
        return 0.0, 0.0
    return gap * (1 - noise / gap**2), error


@inlined
def for_audience(
    params: Floats, shared: Floats, table: Floats, arm: int, variance: float, unripe: float
) -> tuple[float, float]:
    """The same, for an arm that is offered only to some customers.

    Where its rivals do better than usual beside it, those are better customers. Either they are
    like all others, or they differ by about as much as the arm seems to.
    """
    peers = table[arm, at.PEERS]
    odds = params[at.AUDIENCE] * (1 - table[arm, at.PRESENT])
    if peers < 1 or odds < 1e-3:
        return 0.0, 0.0
    gap = shared[at.OFFER_SUM] / shared[at.OFFERS] - table[arm, at.PEER_SUM] / peers
    noise = variance / peers + unripe**2
    spread = _edge(shared, table, arm) ** 2 + variance / (shared[at.PRIOR_COUNT] + 1) / 4
    kept = spread / (spread + noise)
    odds *= math.sqrt(1 - kept + 1e-12) * math.exp(min(kept * gap**2 / noise / 2, 50.0))
    chance, shift = odds / (1 + odds), kept * gap
    # More than the mixture's variance, or the rivals would not be served enough to settle it.
    return chance * shift, min(4 * chance, 1.0) * (kept * noise + (1 - chance) * shift**2)


@inlined
def forget(table: Floats, arm: int, kept: float) -> None:
    for column in range(at.LOGGED, at.SQUARED_WEIGHTS + 1):
        table[arm, column] *= kept

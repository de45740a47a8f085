"""Corrections for arms that met other customers than their rivals did.

Either costs precision, so it is made only as far as the log shows it beyond chance.
"""

import math

from delayed_ops.compiled import inlined
from delayed_ops.learners.adaptive_dexp3 import layout as at
from delayed_ops.learners.base import Floats, Rows

_EVIDENCE = 4.0  # a log likelihood ratio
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
        residual = value - new * table[arm, at.MEAN]
        shared[at.OFFERS] += new
        shared[at.OFFER_SUM] += residual
        for other in offered:
            if other != arm:
                table[other, at.PEERS] += new
                table[other, at.PEER_SUM] += residual


@inlined
def correction(
    shared: Floats, table: Floats, arm: int, variance: float, unripe: float
) -> tuple[float, float]:
    """What to add to the arm's mean, and the variance of that.

    `variance` is that of one value. `unripe` is how far outcomes still to come may skew a mean.
    """
    shift = doubt = 0.0
    count, weights = table[arm, at.LOGGED], table[arm, at.WEIGHTS]
    if table[arm, at.SQUARED_WEIGHTS] * count > 1.001 * weights**2:
        # Weighing by 1 / probability gives the mean over all the times that the arm was offered.
        size = weights**2 / table[arm, at.SQUARED_WEIGHTS]
        gap = table[arm, at.WEIGHTED_SUM] / weights - table[arm, at.LOGGED_SUM] / count
        shift, doubt = _if_clear(shared, gap, size, variance * (1 / size - 1 / count), unripe)
    peers = table[arm, at.PEERS]
    if peers >= 1:
        # Where its rivals do better than usual beside it, the arm has better customers.
        gap = shared[at.OFFER_SUM] / shared[at.OFFERS] - table[arm, at.PEER_SUM] / peers
        more = _if_clear(shared, gap, peers, variance / peers, unripe)
        shift, doubt = shift + more[0], doubt + more[1]
    return shift, doubt


@inlined
def _if_clear(
    shared: Floats, gap: float, size: float, variance: float, unripe: float
) -> tuple[float, float]:
    noise = variance + unripe**2
    if at.beyond_chance(shared, gap * size, noise * size**2, _EVIDENCE):
        return gap * (1 - noise / gap**2), variance
    return 0.0, 0.0


@inlined
def forget(table: Floats, arm: int, kept: float) -> None:
    for column in range(at.LOGGED, at.SQUARED_WEIGHTS + 1):
        table[arm, column] *= kept

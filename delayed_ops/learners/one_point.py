"""A convex learner for a service that can show each visitor only one point.

It fits a smooth curve of the loss along each axis, by Bayesian regression on the logged points,
and serves around the places that may still be the lowest. docs/one-point.md explains the rule.
"""

import math
from collections.abc import Sequence

import numpy as np

from delayed_ops.compiled import compiled, inlined
from delayed_ops.learners.base import ConvexLearner, Floats
from delayed_ops.learners.domain import domain_of

KNOTS = 25  # A curve is straight between them.

# The table. Places run from 0 to KNOTS - 1 across the domain.
LOW, WIDTH, BEST, HEIGHT = range(4)
# A number for each knot: the regression's sums, the fitted curve, and the share to serve.
OWN, WITH_NEXT, SUMS, CURVE, SHARES = (4 + n * KNOTS for n in range(5))
# The shared numbers.
UPDATES, FITTED_AT, LEVEL, WEIGHT, SQUARES = range(5)

_BEND = 10.0  # how sharply a curve may bend, in its height over the domain's width squared
_LEAST_HEIGHT = 0.2  # of a curve, in standard deviations of a loss
# A place that trails by z standard errors has the weight exp(-_GREED·z - z²/2). Several axes
# share the greed, as each curve is bent by where the others were served.
_GREED = 3.0
_MEMORY = 200_000  # updates
_HUGE = 1e100


class OnePoint(ConvexLearner):
    """Serves one point a decision, and takes one outcome or none. It needs no tuning.

    Args:
        lower: With `upper`, the corners of a box.
        center: With `radius`, a ball.

    >>> from delayed_ops import Config, Engine
    >>> prices = {"lower": [5], "upper": [50]}
    >>> config = Config(window=3600, outcome="reward", learner="one-point", params=prices)
    >>> (price,) = Engine(config).first_policy().choose("visitor-1").point
    >>> 5 <= price <= 50
    True
    """

    family = "one_point"
    shared_size = SQUARES + 1
    row_size = SHARES + KNOTS

    def __init__(
        self,
        lower: Sequence[float] | None = None,
        upper: Sequence[float] | None = None,
        center: Sequence[float] | None = None,
        radius: float | None = None,
    ) -> None:
        self.params = domain_of(lower, upper, center, radius)
        self.dimensions = len(self.params) // 2

    @staticmethod
    def start(params: Floats, shared: Floats, table: Floats) -> None:
        for k in range(len(table)):
            table[k, LOW] = params[1 + k] - params[0]
            table[k, WIDTH] = (params[1 + len(table) + k] + params[0] - table[k, LOW]) / (KNOTS - 1)
            table[k, BEST] = (KNOTS - 1) / 2
            table[k, SHARES:] = 1 / KNOTS

    @staticmethod
    def update(
        params: Floats,
        shared: Floats,
        table: Floats,
        losses: Floats,
        point: Floats,
        delta: float,
        lag: int,
    ) -> None:
        loss = max(-_HUGE, min(losses[0], _HUGE))
        if not shared[UPDATES]:
            shared[LEVEL] = loss  # so that a large constant in the losses costs no precision
        residual = loss - shared[LEVEL]
        for k in range(len(table)):
            residual -= _curve_at(table[k], point[k])
        # Each axis learns from what the other axes' curves leave unexplained.
        for k in range(len(table)):
            row = table[k]
            knot, part = _place(row, point[k])
            own = residual + _curve_at(row, point[k])
            row[OWN + knot] += (1 - part) ** 2
            row[OWN + knot + 1] += part**2
            row[WITH_NEXT + knot] += part * (1 - part)
            row[SUMS + knot] += own * (1 - part)
            row[SUMS + knot + 1] += own * part
        shared[UPDATES] += 1
        shared[WEIGHT] += 1
        shared[SQUARES] += residual**2
        if shared[UPDATES] - shared[FITTED_AT] >= 50 + min(shared[UPDATES] / 40, 2000):
            _refit(shared, table)

    @staticmethod
    def policy(params: Floats, shared: Floats, table: Floats, out: Floats) -> float:
        """`out` takes the point, and then for each axis the shares of its knots."""
        axes, distance = len(table), 0.0
        for k in range(axes):
            out[k] = table[k, LOW] + table[k, BEST] * table[k, WIDTH]
            for knot in range(KNOTS):
                out[axes + k * KNOTS + knot] = table[k, SHARES + knot]
            distance += (out[k] - params[1 + k]) ** 2
        if 0 < params[0] < math.sqrt(distance):
            for k in range(axes):
                out[k] = params[1 + k] + (out[k] - params[1 + k]) * params[0] / math.sqrt(distance)
        return table[:, WIDTH].max()


@inlined
def _place(row: Floats, x: float) -> tuple[int, float]:
    """The knot below x, and how far x is towards the next."""
    place = max(0.0, min((x - row[LOW]) / row[WIDTH], KNOTS - 1.0))
    knot = min(int(place), KNOTS - 2)
    return knot, place - knot


@inlined
def _curve_at(row: Floats, x: float) -> float:
    knot, part = _place(row, x)
    return row[CURVE + knot] * (1 - part) + row[CURVE + knot + 1] * part


@compiled
def _refit(shared: Floats, table: Floats) -> None:
    noise = shared[SQUARES] / shared[WEIGHT]
    kept = math.exp((shared[FITTED_AT] - shared[UPDATES]) / _MEMORY)
    shared[FITTED_AT] = shared[UPDATES]
    if noise < 1 / _HUGE:  # All losses have been alike, as before the first purchase.
        return
    level = 0.0
    for k in range(len(table)):
        level += _fit_axis(table[k], noise, _GREED / math.sqrt(len(table))) / len(table)
        for cell in range(OWN, CURVE):
            table[k, cell] *= kept
    shared[LEVEL] += level
    shared[WEIGHT] *= kept
    shared[SQUARES] *= kept


@compiled
def _fit_axis(row: Floats, noise: float, greed: float) -> float:
    """Fit the curve, and choose where to serve. Move the curve's mean over the points served out
    of it and its sums, and return that mean."""
    height = max(row[HEIGHT], _LEAST_HEIGHT * math.sqrt(noise))
    stiffness = noise / (_BEND * height) ** 2 * (KNOTS - 1) ** 3
    precision = np.zeros((KNOTS, KNOTS))
    for i in range(KNOTS):
        precision[i, i] += row[OWN + i] + 1e-6
        if i + 1 < KNOTS:
            precision[i, i + 1] += row[WITH_NEXT + i]
            precision[i + 1, i] += row[WITH_NEXT + i]
        for a in range(3 if i + 2 < KNOTS else 0):  # the square of a second difference
            for b in range(3):
                precision[i + a, i + b] += stiffness * (1 - 3 * (a % 2)) * (1 - 3 * (b % 2))
    covariance, curve = _inverse(precision), row[CURVE : CURVE + KNOTS]
    visits, total, best = np.empty(KNOTS), 0.0, 0
    for i in range(KNOTS):
        curve[i] = 0.0
        for j in range(KNOTS):
            curve[i] += covariance[i, j] * row[SUMS + j]
        visits[i] = row[OWN + i] + row[WITH_NEXT + i] + (row[WITH_NEXT + i - 1] if i else 0.0)
        total += row[SUMS + i]
        best = i if curve[i] < curve[best] else best
    mean = total / visits.sum()
    shares = row[SHARES:]
    for i in range(KNOTS):
        variance = covariance[i, i] + covariance[best, best] - 2 * covariance[i, best]
        z = (curve[i] - curve[best]) / math.sqrt(noise * max(variance, 1e-30))
        shares[i] = math.exp(-z * (greed + z / 2))
    shares /= shares.sum()
    row[BEST], row[HEIGHT] = best, curve.max() - curve[best]
    for i in range(KNOTS):
        curve[i] -= mean
        row[SUMS + i] -= mean * visits[i]
    return mean


@compiled
def _inverse(matrix: Floats) -> Floats:
    """Of a positive definite matrix, in place. numpy's would load LAPACK, and vary with it."""
    size = len(matrix)
    for pivot in range(size):
        scale, matrix[pivot, pivot] = 1 / matrix[pivot, pivot], 1.0
        for j in range(size):
            matrix[pivot, j] *= scale
        for i in range(size):
            if i != pivot:
                factor, matrix[i, pivot] = matrix[i, pivot], 0.0
                for j in range(size):
                    matrix[i, j] -= factor * matrix[pivot, j]
    return matrix

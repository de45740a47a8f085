"""How many slots an outcome takes to come. Infinity means that it never does."""

import math
from collections.abc import Callable

import numpy as np

from delayed_ops.errors import SettingsError
from delayed_ops.learners.base import Floats

Delays = Callable[[np.random.Generator, int], Floats]

_SHAPES: dict[str, Callable[[np.random.Generator, float, float, int], Floats]] = {
    "fixed": lambda rng, mean, _, size: np.full(size, mean),
    "geometric": lambda rng, mean, _, size: rng.geometric(1 / (1 + mean), size) - 1.0,
    "lognormal": lambda rng, mean, sigma, size: mean * rng.lognormal(-(sigma**2) / 2, sigma, size),
    "pareto": lambda rng, least, _, size: least * (1 + rng.pareto(1.1, size)),
}


def delays(shape: str, slots: float, lost: float = 0.0, spread: float = 1.0) -> Delays:
    """`slots` is the mean, or the least for `pareto`. A share `lost` of outcomes never come.

    `spread` is the σ of a `lognormal`.
    """
    if shape not in _SHAPES:
        raise SettingsError(f"a delay is one of {', '.join(_SHAPES)}, not {shape!r}")
    if not 0 <= slots < math.inf:
        raise SettingsError(f"a delay is 0 slots or more, not {slots!r}")
    if not 0 <= lost < 1:
        raise SettingsError(f"lost is a share, from 0 to below 1, not {lost!r}")

    def draw(rng: np.random.Generator, size: int) -> Floats:
        drawn = np.rint(_SHAPES[shape](rng, slots, spread, size))
        return np.where(rng.random(size) < lost, np.inf, drawn)

    return draw

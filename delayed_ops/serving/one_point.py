"""Serving `one-point`: each decision gets its own point near the policy's."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

from delayed_ops.serving.choice import draw

_NORMAL = NormalDist()


def scattered(
    model: dict[str, Any], middle: Sequence[float], learner_id: str, decision_id: str
) -> tuple[float, ...]:
    """A normal step along each axis, brought back inside the domain."""
    point = [
        x + spread * _NORMAL.inv_cdf(draw(learner_id, f"{axis}:{decision_id}") or 0.5)
        for axis, (x, spread) in enumerate(zip(middle, model["spreads"], strict=True))
    ]
    radius, *corners = model["domain"]  # as in `learners/domain.py`
    lower, upper = corners[: len(point)], corners[len(point) :]
    if not radius:
        return tuple(map(min, map(max, point, lower), upper))
    scale = radius * (1 - 1e-12) / max(math.dist(point, lower), radius)
    return tuple(c + (x - c) * scale for x, c in zip(point, lower, strict=True))

"""Serving `one-point`: each decision gets a point of its own."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import Any


class Scatter:
    """A policy's model has, for each axis, the shares of evenly spaced knots across the domain."""

    def __init__(self, model: Any) -> None:
        self._radius, *corners = model["domain"]  # as in `learners/domain.py`
        self.dimensions = axes = len(corners) // 2
        self._lower, self._upper = corners[:axes], corners[axes:]
        knots = len(model["shares"]) // axes
        self._edges = [
            [0.0, *accumulate(model["shares"][axis * knots : (axis + 1) * knots])]
            for axis in range(axes)
        ]

    def point(self, draws: Sequence[float]) -> tuple[float, ...]:
        """From a number in [0, 1) for each axis."""
        radius, point = self._radius, []
        for draw, edges, low, high in zip(
            draws, self._edges, self._lower, self._upper, strict=True
        ):
            knot = bisect_right(edges, draw := draw * edges[-1]) - 1
            # A knot's share is spread evenly over the places that are nearest to it.
            place = knot - 0.5 + (draw - edges[knot]) / (edges[knot + 1] - edges[knot])
            low, high = low - radius, high + radius
            point.append(min(max(low + (high - low) * place / (len(edges) - 2), low), high))
        if not radius:
            return tuple(point)
        scale = radius * (1 - 1e-12) / max(math.dist(point, self._lower), radius)
        return tuple(c + (x - c) * scale for x, c in zip(point, self._lower, strict=True))

"""Placing numbers, times and durations along a chart's edge. Places are percentages.

The charts are SVG lines under HTML labels, and not matplotlib's pictures, so that they fit a
phone's width and a dark theme, and so that the command need not wait for that import.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from delayed_ops.display import figure
from delayed_ops.tables.arrays import Array
from delayed_ops.times import DAY, SECOND, describe_duration, to_datetime

_MOST_STEPS = 5
ROUND_DURATIONS = np.array(
    [SECOND // 1000 * n for n in (1, 10, 100)]
    + [SECOND * n for n in (1, 3, 10, 30)]
    + [60 * SECOND * n for n in (1, 2, 5, 10, 30)]
    + [3600 * SECOND * n for n in (1, 2, 3, 6, 12)]
    + [DAY * n for n in (1, 2, 7, 14, 30, 90, 365, 3650, 36_500, 100_000)]
)


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    labels: dict[float, str]
    logarithmic: bool = False

    def place(self, values: ArrayLike) -> Array:
        low, high, inside = self.low, self.high, np.clip(np.asarray(values), self.low, self.high)
        if self.logarithmic:
            low, high, inside = np.log(low), np.log(high), np.log(inside)
        return np.round((inside - low) / (high - low) * 100, 2)

    @property
    def ticks(self) -> list[tuple[Array, str]]:
        return [(self.place(value), label) for value, label in self.labels.items()]


def number_axis(
    low: float, high: float, percent: bool = False, most_steps: int = _MOST_STEPS
) -> Axis:
    """From a round number at or below `low` to one at or above `high`."""
    least_step = max(high - low, 1e-3 * abs(low), 1e-12) / most_steps
    power = 10.0 ** math.floor(math.log10(least_step))
    step = next(power * n for n in (1, 2, 5, 10) if power * n >= least_step * (1 - 1e-9))
    first = math.floor(low / step + 1e-9)
    values = [step * n for n in range(first, max(math.ceil(high / step - 1e-9), first + 1) + 1)]
    labels = {value: f"{figure(100 * value)}%" if percent else figure(value) for value in values}
    return Axis(values[0], values[-1], labels)


def time_axis(first: int, last: int) -> Axis:
    first = min(first, last - 5 * SECOND)
    step = int(ROUND_DURATIONS[np.searchsorted(ROUND_DURATIONS, (last - first) / _MOST_STEPS)])
    form = "%Y-%m-%d" if step >= DAY else "%H:%M" if step >= 60 * SECOND else "%H:%M:%S"
    labels: dict[float, str] = {
        time: to_datetime(time).strftime("%b %d" if step < DAY and time % DAY == 0 else form)
        for time in range(first + -first % step, last + 1, step)
    }
    return Axis(first, last, labels)


def duration_axis(durations: Array) -> Axis:
    labels = durations[:: math.ceil(len(durations) / (2 * _MOST_STEPS))].tolist()
    return Axis(durations[0], durations[-1], {d: describe_duration(d) for d in labels}, True)


def steps(edges: Array, heights: Array) -> str:
    """An SVG path, in a box of 100 by 100, with each height between two edges. NaN is a gap."""
    path, drawing = [], False
    for left, right, height in zip(edges, edges[1:], 100 - heights, strict=False):
        if not np.isnan(height):
            path.append(
                f"V{height:.1f}H{right:g}" if drawing else f"M{left:g} {height:.1f}H{right:g}"
            )
        drawing = not np.isnan(height)
    return "".join(path)


def staircase(x: Array, y: Array) -> str:
    """Each height holds until the next, and the last to the chart's end."""
    return steps(np.append(x, 100), y)

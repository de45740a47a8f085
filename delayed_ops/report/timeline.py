"""Decisions and outcomes over time, where a hole in a feed shows as one."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from delayed_ops.evaluation.codes import codes_in
from delayed_ops.report.axes import ROUND_DURATIONS, Axis, number_axis, steps, time_axis
from delayed_ops.tables.arrays import Array, numbers

_MOST_BINS = 150
_OUTCOMES_A_MEAN = 100  # fewer would draw noise


class Strip(NamedTuple):
    x: Axis
    y: Axis
    line: str
    width: int  # of a step


class Timeline:
    """Counts in bins of time: a row for each of `learners`, and a last one for all the others."""

    def __init__(self, first: int, last: int, learners: pa.Array) -> None:
        wide_enough = np.searchsorted(ROUND_DURATIONS, max(last - first, 0) / _MOST_BINS)
        self._width, self._learners = int(ROUND_DURATIONS[wide_enough]), learners
        # A bin that the log covers only in part would look like a dip, so a long log has none.
        spare = self._width * 0.8 if last - first > 10 * self._width else 0
        self._start = int((first + spare) // self._width) * self._width
        bins = int(max(last - spare - self._start, 0) // self._width) + 1
        self._decisions, self._sums, self._outcomes = np.zeros((3, len(learners) + 1, bins))
        self.with_loss = 0

    def add(self, slots: pa.Table) -> None:
        learners, times = codes_in(slots["learner_id"], self._learners), numbers(slots["time"])
        inside, cells = self._cells(learners, times)
        np.add.at(self._decisions.ravel(), cells, 1.0)
        np.add.at(self._sums.ravel(), cells, numbers(slots["value"])[inside])
        came = numbers(slots["loss_time"].cast(pa.int64()).fill_null(-1))
        self.with_loss += int(np.count_nonzero(came >= 0))
        np.add.at(self._outcomes.ravel(), self._cells(learners, came)[1], 1.0)

    def decisions(self) -> Strip:
        return self._counts(self._decisions.sum(0))

    def outcomes(self, learner: int | None = None) -> Strip:
        return self._counts(self._outcomes.sum(0) if learner is None else self._outcomes[learner])

    def means(self, as_percent: bool) -> Strip:
        bins = self._decisions.shape[1]
        merged = int(np.clip(np.ceil(bins * _OUTCOMES_A_MEAN / max(self.with_loss, 1)), 1, 6))
        starts = np.arange(0, bins, merged)
        sums, counts = (np.add.reduceat(a.sum(0), starts) for a in (self._sums, self._decisions))
        means = sums / np.where(counts > 0, counts, np.nan)
        y = number_axis(np.nanmin(means, initial=0), np.nanmax(means, initial=0), as_percent, 3)
        return self._strip(y, means, merged)

    def _counts(self, counts: Array) -> Strip:
        return self._strip(number_axis(0, max(counts.max(), 2), most_steps=3), counts, 1)

    def _strip(self, y: Axis, values: Array, merged: int) -> Strip:
        edges = self._edges()
        x = time_axis(int(edges[0]), int(edges[-1]))
        places = x.place(np.append(edges[:-1:merged], edges[-1]))
        return Strip(x, y, steps(places, y.place(values)), self._width * merged)

    def _edges(self) -> Array:
        return self._start + self._width * np.arange(self._sums.shape[1] + 1)

    def _cells(self, learners: Array, times: Array) -> tuple[Array, Array]:
        """Which times are drawn, and their cells. A learner of -1 lands in the last row."""
        bins, count = (times - self._start) // self._width, self._sums.shape[1]
        inside = (bins >= 0) & (bins < count)
        return inside, (learners * count + bins)[inside]

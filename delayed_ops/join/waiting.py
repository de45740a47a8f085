"""Checked rows whose instant has not come yet."""

import heapq
from itertools import count

import numpy as np
import pyarrow as pa

from delayed_ops.tables.arrays import Array, arrow, concat
from delayed_ops.tables.events import instants
from delayed_ops.times import NEVER


def in_time_order(events: pa.Table) -> tuple[pa.Table, Array]:
    """The rows sorted by their instants, and those instants."""
    times = instants(events)
    if (times[1:] >= times[:-1]).all():
        return events, times
    order = np.argsort(times)
    return events.take(arrow(order)), times[order]


class Waiting:
    """Sorted runs in a heap, so that taking what is due does not touch what is not."""

    def __init__(self) -> None:
        self._runs: list[tuple[int, int, pa.Table, Array]] = []
        self._tie_breakers = count()
        self._size = 0

    def __len__(self) -> int:
        return self._size

    @property
    def next_instant(self) -> int:
        return self._runs[0][0] if self._runs else NEVER

    @property
    def tables(self) -> list[pa.Table]:
        return [table for _, _, table, _ in self._runs]

    def add(self, events: pa.Table) -> None:
        self._push(*in_time_order(events))

    def take_through(self, instant: int) -> pa.Table | None:
        """Remove and return the rows up to and including `instant`, in no order."""
        due = []
        while self._runs and self.next_instant <= instant:
            _, _, table, times = heapq.heappop(self._runs)
            self._size -= len(times)
            end = times.searchsorted(instant, "right")
            due.append(table.slice(0, end))
            self._push(table.slice(end), times[end:])
        return concat(due).combine_chunks() if due else None

    def look_through(self, instant: int) -> pa.Table | None:
        due = self.take_through(instant)
        if due is not None:
            self.add(due)
        return due

    def sample_through(self, instant: int, spacing: int) -> list[Array]:
        """Every `spacing`-th instant of each run."""
        if self._size < spacing:
            return []
        return [
            times[spacing - 1 : times.searchsorted(instant, "right") : spacing]
            for first, _, _, times in self._runs
            if first <= instant
        ]

    def _push(self, table: pa.Table, times: Array) -> None:
        if len(times):
            heapq.heappush(self._runs, (int(times[0]), next(self._tie_breakers), table, times))
            self._size += len(times)

"""Counting once what a stream wrote again after a recovery."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from delayed_ops.evaluation.codes import Codes, starts_of
from delayed_ops.evaluation.spool import in_time_order
from delayed_ops.tables.arrays import Array, arrow, decoded, numbers
from delayed_ops.times import BEFORE_ALL

_SLOT_BITS = 38


class SeenSlots:
    """A learner's slots are numbered without gaps, so those seen so far make a few ranges."""

    def __init__(self) -> None:
        self._learners = Codes(pa.string())
        self._firsts, self._lasts = np.full((2, 1), -2)  # so that every search lands on a range

    def add(self, slots: pa.Table) -> Array:
        """Which of these are new."""
        learners = self._learners.add(slots["learner_id"]).astype(np.int64)
        keys = learners << _SLOT_BITS | numbers(slots["virtual_slot"])
        order = np.argsort(keys, kind="stable")
        rows = order[starts_of(keys[order])]
        keys = keys[rows]
        unseen = keys > self._lasts[np.searchsorted(self._firsts, keys, side="right") - 1]
        firsts = np.sort(np.append(self._firsts, keys[unseen]))
        lasts = np.sort(np.append(self._lasts, keys[unseen]))
        apart = firsts[1:] > lasts[:-1] + 1
        self._firsts, self._lasts = firsts[np.append(True, apart)], lasts[np.append(apart, True)]
        new = np.zeros(len(slots), bool)
        new[rows[unseen]] = True
        return new


def distinct_rows(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Equal rows have the same `event_time`, so they meet in one stretch."""

    def keyed(table: pa.Table) -> pa.Table:
        times = table["event_time"].cast(pa.int64()).fill_null(BEFORE_ALL)
        table = decoded(table).append_column("time", times)
        return table.append_column("learner", arrow(np.zeros(len(table), np.int32)))

    for table, _ in in_time_order(map(keyed, tables)):
        table = table.drop_columns(["learner", "time"])
        yield table.group_by(table.column_names, use_threads=False).aggregate([])

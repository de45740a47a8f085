"""Going through a long table in order of time, with only a stretch of it in memory."""

import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa

from delayed_ops.tables.arrays import Array, arrow, concat, numbers
from delayed_ops.times import NEVER

_PIECE_BYTES, _STRETCH_BYTES = 256 << 10, 8 << 20


class Spool:
    """A list of tables in a temporary file. One thread at a time may use it."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._ends = [0]

    def append(self, table: pa.Table) -> None:
        self._file.seek(0, os.SEEK_END)
        with pa.ipc.new_stream(self._file, table.schema) as stream:
            stream.write_table(table)
        self._ends.append(self._file.tell())

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, index: int) -> pa.Table:
        data = pa.allocate_buffer(self._ends[index + 1] - self._ends[index])
        self._file.seek(self._ends[index])
        self._file.readinto(data)
        return pa.ipc.open_stream(data).read_all()


def in_time_order(tables: Iterable[pa.Table]) -> Iterator[tuple[pa.Table, int]]:
    """Stretches of the rows, each with a time that is after all its rows and after no later one.

    The tables have the columns `learner` and `time`, and a stretch is sorted by these two.
    """
    spool, starts = Spool(), []
    for table in filter(len, tables):
        times = numbers(table["time"])
        if (np.diff(times) < 0).any():
            order = np.argsort(times, kind="stable")
            table, times = table.take(arrow(order)), times[order]
        step = len(table) * _PIECE_BYTES // table.nbytes + 1
        for row in range(0, len(table), step):
            starts.append((int(times[row]), len(spool)))
            spool.append(table.slice(row, step))
    held, added = [], 0
    for (_, piece), (end, _) in pairwise([*sorted(starts), (NEVER, -1)]):
        held.append(spool[piece])
        added += held[-1].nbytes
        if added >= _STRETCH_BYTES or end == NEVER:
            table = concat(held).combine_chunks()
            times = numbers(table["time"])
            order = np.argsort(times, kind="stable")
            done, rest = np.split(order, [np.count_nonzero(times < end)])
            held, added = [table.take(arrow(rest))], 0
            if len(done):
                yield table.take(arrow(done[_stable_order(numbers(table["learner"])[done])])), end


def _stable_order(codes: Array) -> Array:
    """numpy sorts 16-bit numbers in linear time."""
    halves = [codes.astype(np.uint16)]
    if codes.max() >> 16:
        halves.append((codes >> 16).astype(np.uint16))
    return np.lexsort(halves)

"""What a replay notes of each input file's sound rows, so that a resume knows when to go back."""

import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from delayed_ops.tables.arrays import Array, arrow, numbers
from delayed_ops.times import NEVER

_SAMPLED = 8

# A row's time, and a checksum of what tells it from the others at that time.
Mark = tuple[int, int]


class Span(NamedTuple):
    rows: int
    first_usable: int  # the earliest time that is not too old to go back for
    sample: tuple[Mark, ...]  # in time order, with the earliest row and the latest

    @property
    def first(self) -> int:
        return self.sample[0][0]

    @property
    def last(self) -> int:
        return self.sample[-1][0]

    def merged(self, other: "Span") -> "Span":
        marks = sorted({*self.sample, *other.sample})
        inner = sorted(marks[1:-1], key=hash)[: _SAMPLED - 2]  # to favour no part of the file
        sample = tuple(sorted({marks[0], *inner, marks[-1]}))
        return Span(self.rows + other.rows, min(self.first_usable, other.first_usable), sample)


def spans_of(
    events: pa.Table, stretches: Sequence[tuple[str, int]], too_old: int
) -> Iterator[tuple[str, Span]]:
    """`stretches` says which file each run of rows is from, and how long it is."""
    times, start, found, sampled = numbers(events["event_time"]), 0, [], list[int]()
    for path, size in stretches:
        if size:
            own = times[start : start + size]
            earliest = int(own.argmin())
            places = {earliest, int(own.argmax()), *range(0, size, size // (_SAMPLED - 2) + 1)}
            usable = own[earliest]
            if usable <= too_old:
                usable = own.min(initial=NEVER, where=own > too_old)
            found.append((path, size, int(usable), len(places)))
            sampled += (start + place for place in places)
        start += size
    marks = iter(marks_of(events, np.array(sampled, np.int64)))
    for path, size, first_usable, count in found:
        yield path, Span(size, first_usable, tuple(sorted({next(marks) for _ in range(count)})))


def marks_of(events: pa.Table, rows: Array) -> list[Mark]:
    """A row with an id keeps its mark when its other columns are corrected."""
    names = [name for name in ("decision_id", "arm", "value") if name in events.column_names]
    taken = events.select([*names, "event_time"]).take(arrow(rows))
    cells = zip(*(taken[name].to_pylist() for name in names), strict=True)
    checksums = [zlib.crc32(str(row[0] or row).encode()) for row in cells]
    return list(zip(numbers(taken["event_time"]).tolist(), checksums, strict=True))

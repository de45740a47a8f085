"""Small whole numbers in place of names and pairs, so that numpy can group by them."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from delayed_ops.errors import SettingsError
from delayed_ops.tables.arrays import Array, arrow, numbers, whole

Column: TypeAlias = pa.Array | pa.ChunkedArray
LOW_BITS = 2**32 - 1


class Codes:
    """Numbers each value from 0, in the order in which they first come."""

    def __init__(self, kind: pa.DataType) -> None:
        self.values = pa.array([], kind)

    def __len__(self) -> int:
        return len(self.values)

    def add(self, column: Column) -> Array:
        """The code of each value. Null has -1."""
        coded = whole(column.dictionary_encode())
        used = np.zeros(len(coded.dictionary) + 1, bool)  # a file's dictionary may hold others
        used[indices := numbers(coded.indices.fill_null(-1))] = True
        codes = np.append(codes_in(coded.dictionary, self.values), np.int32(-1))
        new = np.flatnonzero(used[:-1] & (codes[:-1] < 0))
        if len(new):
            codes[new] = len(self) + np.arange(len(new))
            self.values = pa.concat_arrays([self.values, coded.dictionary.take(arrow(new))])
        return codes[indices]


def codes_in(column: Column, values: pa.Array) -> Array:
    """The place of each of `column` in `values`, or -1."""
    if not pa.types.is_dictionary(column.type):
        return numbers(pc.index_in(column, values).fill_null(-1))
    coded = whole(column)
    places = np.append(codes_in(coded.dictionary, values), np.int32(-1))
    return places[numbers(coded.indices.fill_null(-1))]


def both(high: Array, low: Array) -> Array:
    """Two codes as one number."""
    return high.astype(np.int64) << 32 | low


def places_of(high: Array, low: Array, known_high: Array, known_low: Array) -> Array:
    """The place of each two codes among the known twos, or -1. A `low` of -1 is never known."""
    height = int(max(high.max(initial=0), known_high.max(initial=0))) + 1
    width = int(max(low.max(initial=0), known_low.max(initial=0))) + 2
    if height * width > 4 * (len(high) + len(known_high)):
        return codes_in(arrow(both(high, low)), arrow(both(known_high, known_low)))
    grid = np.full(height * width, -1, np.int32)  # several times as fast as a hash table
    grid[known_high * np.int64(width) + known_low] = np.arange(len(known_high))
    return grid[high * np.int64(width) + low]


def distinct(values: Array) -> Array:
    """As `np.unique`, which takes many times as long over whole numbers."""
    values = np.sort(values)
    return values[starts_of(values)]


def starts_of(keys: Array) -> Array:
    """Where each run of equal keys begins."""
    return np.flatnonzero(np.append(len(keys) > 0, keys[1:] != keys[:-1]))


def lengths_of(lists: Column) -> Array:
    return numbers(pc.list_value_length(lists).fill_null(0))


def owners_of(lists: Column) -> Array:
    """The row of each item of the flattened lists."""
    return np.repeat(np.arange(len(lists)), lengths_of(lists))


def number_column(values: Array) -> pa.Array:
    """Numbers, or pairs where there are two rows. What is not finite is null."""
    finite = np.isfinite(values)
    if values.ndim == 1:
        return arrow(values, valid=finite)
    return pa.FixedSizeListArray.from_arrays(
        arrow(values.T.ravel()), 2, mask=arrow(~(finite[0] & finite[1]))
    )


def rows_to_show(learners: Column, chosen: Sequence[str] | None, most: int) -> list[int]:
    """The places of the `chosen` among `learners` or, without a choice, the first `most`."""
    if not chosen:
        return list(range(min(most, len(learners))))
    chosen = list(dict.fromkeys(chosen))
    places = codes_in(pa.array(chosen, pa.string()), whole(learners))
    if places.min() < 0:
        raise SettingsError(
            f"the run has no learner {chosen[int(places.argmin())]!r}. "
            f"Its learners: {some_of(learners)}"
        )
    return places.tolist()


def some_of(names: pa.Array, shown: int = 10) -> str:
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return (", ".join(map(repr, names[:shown].to_pylist())) or "none") + more

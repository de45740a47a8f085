"""Growing numpy arrays, and cheap passages between numpy and Arrow."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from delayed_ops.records import TIMESTAMP, plain_type
from delayed_ops.times import EPOCH

Array = NDArray[Any]


class Growing:
    """An array that is appended to, at constant cost a row. New rows hold `fill`: 0 or -1."""

    def __init__(self, dtype: DTypeLike, fill: int = 0, width: int | None = None) -> None:
        self._storage: Array = np.empty(0 if width is None else (0, width), dtype)
        self._fill = fill
        self._size = 0

    def __len__(self) -> int:
        return self._size

    @property
    def values(self) -> Array:
        return self._storage[: self._size]

    def room(self, extra: int) -> Array:
        """The rows so far and at least `extra` more, which hold anything until `keep`."""
        if self._size + extra > len(self._storage):
            values = self.values
            self._storage = np.empty((2 * self._size + extra, *values.shape[1:]), values.dtype)
            # As bytes, because numpy copies records a field at a time.
            self._storage[: self._size].view(np.uint8)[:] = values.view(np.uint8)
        return self._storage

    def keep(self, size: int) -> None:
        self._size = size

    def grow_to(self, size: int) -> Array:
        """Return the rows that this adds."""
        start = self._size
        added = self.room(size - start)[start:size]
        added.view(np.int8)[:] = self._fill
        self._size = size
        return added


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(column, pa.ChunkedArray):
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column


def numbers(column: pa.Array | pa.ChunkedArray) -> Array:
    """Null floats become NaN, and timestamps microseconds."""
    array = whole(column)
    if pa.types.is_timestamp(array.type):
        array = array.view(pa.int64())
    return array.to_numpy(zero_copy_only=False)


def arrow(values: Array, kind: pa.DataType | None = None, valid: Array | None = None) -> pa.Array:
    """Wrap numbers or booleans without `pa.array`, which imports pandas where it is installed."""
    is_boolean = values.dtype == np.bool_
    data = _bitmap(values) if is_boolean else pa.py_buffer(np.ascontiguousarray(values))
    validity = None if valid is None or valid.all() else _bitmap(valid)
    return pa.Array.from_buffers(
        kind or pa.from_numpy_dtype(values.dtype), len(values), [validity, data]
    )


def filled(column: pa.Array, value: int) -> pa.Array:
    return column.fill_null(value) if column.null_count else column


def nulls(column: pa.Array) -> Array:
    return numbers(column.is_null()) if column.null_count else np.zeros(len(column), bool)


def _bitmap(flags: Array) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def lists(lengths: Array, items: pa.Array) -> pa.ListArray:
    offsets = np.zeros(len(lengths) + 1, np.int32)
    np.cumsum(lengths, out=offsets[1:])
    return pa.ListArray.from_arrays(arrow(offsets), items)


def ranges(starts: Array, lengths: Array) -> Array:
    """`arange(start, start + length)` for each pair, end to end."""
    ends = np.cumsum(lengths)
    return np.repeat(starts - ends + lengths, lengths) + np.arange(lengths.sum())


def labelled(codes: Array, names: pa.Array) -> pa.DictionaryArray:
    """`names[codes]` as a dictionary array that is no larger than its rows. Code -1 is null."""
    valid = codes >= 0
    if len(names) > len(codes):
        used, codes = np.unique(np.maximum(codes, 0), return_inverse=True)
        names = names.take(arrow(used))
    indices = arrow(codes.astype(np.int32, copy=False), valid=valid)
    return pa.DictionaryArray.from_arrays(indices, names.cast(pa.string()), safe=False)


def texts_at(codes: Array, texts: pa.Array) -> pa.Array:
    """`texts[codes]` as plain strings. Code -1 is null."""
    return texts.take(arrow(codes, valid=codes >= 0)).cast(pa.string())


def trimmed(table: pa.Table) -> pa.Table:
    """The same rows, without the unused names that a slice keeps in its dictionaries."""
    for index, field in enumerate(table.schema):
        if pa.types.is_dictionary(field.type):
            column = whole(table.column(index))
            if len(column.dictionary) > len(column):
                table = table.set_column(
                    index, field, column.dictionary_decode().dictionary_encode()
                )
    return table


def decoded(table: pa.Table) -> pa.Table:
    """The same rows with plain strings in place of dictionaries, as users get them."""
    columns = [
        column if (kind := plain_type(column.type)) == column.type else column.cast(kind)
        for column in table.columns
    ]
    return pa.Table.from_arrays(columns, names=table.column_names)


def concat(tables: list[pa.Table]) -> pa.Table:
    """A column that only some of the tables have is null in the others."""
    if len(tables) == 1:
        return tables[0]
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except (pa.ArrowTypeError, pa.ArrowInvalid):
        # Only a carried column can clash. Failing would stop a stream for good over one row.
        return pa.concat_tables(_clashes_as_text(tables), promote_options="permissive")


def _clashes_as_text(tables: list[pa.Table]) -> list[pa.Table]:
    for name in {name for table in tables for name in table.column_names}:
        holders = [at for at, table in enumerate(tables) if name in table.column_names]
        try:
            pa.concat_tables(
                [tables[at].select([name]) for at in holders], promote_options="permissive"
            )
        except (pa.ArrowTypeError, pa.ArrowInvalid):
            for at in holders:
                texts = [
                    None if cell is None else str(cell) for cell in tables[at][name].to_pylist()
                ]
                place = tables[at].column_names.index(name)
                tables[at] = tables[at].set_column(place, name, pa.array(texts, pa.string()))
    return tables


def as_rows(table: pa.Table) -> list[dict[str, Any]]:
    """As `to_pylist`, which takes several times as long over times and repeated strings."""
    columns = [_as_values(whole(column)) for column in decoded(table).columns]
    names = table.column_names
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def _as_values(column: pa.Array) -> list[Any]:
    if column.type != TIMESTAMP:
        return column.to_pylist()
    spans = numbers(column.view(pa.int64()).fill_null(-(2**63))).view("m8[us]")  # null as NaT
    return [None if span is None else EPOCH + span for span in spans.tolist()]

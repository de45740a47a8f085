"""Reading a run's outputs back, a part at a time."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO

import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq

from delayed_ops.errors import InputError
from delayed_ops.io.files import blaming, inside, open_file, paths_in
from delayed_ops.io.writers import FEW_VALUES, FORMATS
from delayed_ops.records import RecordName, arrow_schema
from delayed_ops.tables.arrays import concat, decoded

_BATCH_VALUES, _JSON_BYTES = 1 << 20, 8 << 20


def parts_in(folder: str | os.PathLike[str], name: RecordName) -> list[str]:
    found = paths_in(inside(os.fspath(folder), name), "part-*")
    return [path for path in found if path.rpartition(".")[2] in FORMATS]


def scan(paths: Iterable[str], name: RecordName, columns: Sequence[str]) -> Iterator[pa.Table]:
    """The files' rows, in tables of bounded size. Text with few values may be dictionary-encoded.

    A column that a file lacks is null: format 1 has fewer, and carried ones may come and go.
    """
    schema = arrow_schema(name)
    known = pa.schema(schema.field(column) for column in columns if column in schema.names)
    for path in paths:
        read = {"parquet": _read_parquet, "avro": _read_avro}.get(path.split(".")[-1], _read_json)
        with blaming(path), open_file(path) as stream:
            for table in filter(len, read(stream, known, columns)):
                yield pa.table({column: _column(table, column, known) for column in columns})


def read_output(
    folder: str | os.PathLike[str], name: RecordName, columns: Sequence[str] | None = None
) -> pa.Table:
    """A whole table, in the types of `schemas/`. Without any part it is empty."""
    schema = arrow_schema(name)
    columns = columns or schema.names
    tables = list(map(decoded, scan(parts_in(folder, name), name, columns)))
    return concat(tables) if tables else schema.empty_table().select(columns)


def read_json_lines(text: bytes, known: pa.Schema, others: bool = False) -> pa.Table:
    if not text.strip():
        return known.empty_table()
    options = pa.json.ParseOptions(known, unexpected_field_behavior="infer" if others else "ignore")
    blocks = pa.json.ReadOptions(block_size=len(text) + 1)  # A line must fit in one.
    return pa.json.read_json(pa.BufferReader(text), blocks, options)


def _column(table: pa.Table, name: str, known: pa.Schema) -> pa.Array | pa.ChunkedArray:
    kind = known.field(name).type if name in known.names else None
    if name not in table.column_names:
        return pa.nulls(len(table), kind)
    column = table[name]
    return column if kind is None or pa.types.is_dictionary(column.type) else column.cast(kind)


def _read_parquet(stream: BinaryIO, known: pa.Schema, columns: Sequence[str]) -> Iterator[pa.Table]:
    coded = [name for name in known.names if name in FEW_VALUES]
    try:
        part = pq.ParquetFile(stream, read_dictionary=coded, pre_buffer=False)
    except pa.ArrowInvalid:
        raise InputError("it is cut short or damaged") from None
    present = [name for name in columns if name in part.schema_arrow.names]
    for index in range(part.num_row_groups):
        group = part.metadata.row_group(index)
        values = max(group.column(at).num_values for at in range(group.num_columns))
        size = group.num_rows * _BATCH_VALUES // max(values, 1) + 1
        yield from map(pa.table, part.iter_batches(size, [index], present))


def _read_json(stream: BinaryIO, known: pa.Schema, columns: Sequence[str]) -> Iterator[pa.Table]:
    while text := stream.read(_JSON_BYTES) + stream.readline():
        yield read_json_lines(text, known, others=len(known) < len(columns))


def _read_avro(stream: BinaryIO, known: pa.Schema, columns: Sequence[str]) -> Iterator[pa.Table]:
    from delayed_ops.io.formats import avro  # here, as it loads the compiler

    yield avro.read_table(stream, columns)

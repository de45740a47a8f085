"""Writing tables as Parquet, Avro or JSON Lines."""

import io
import json
import os
from abc import ABC, abstractmethod
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from delayed_ops.columns import json_text
from delayed_ops.errors import SettingsError
from delayed_ops.io.files import create
from delayed_ops.io.formats.avro_container import (
    frame_blocks,
    frame_header,
)
from delayed_ops.records import TIMESTAMP, RecordName, avro_schema
from delayed_ops.tables.arrays import whole

_AVRO_BLOCK_BYTES = 2 << 20
_JSON_ROWS = 65_536
FEW_VALUES = ("learner_id", "arm", "kind", "reason")
_NAMES = pa.dictionary(pa.int32(), pa.string())
# Compressing ids and probabilities would double the time of a write, and save little.
_WORTH_COMPRESSING = ("value", "loss", "detail")


class Writer(ABC):
    """One file, for one thread. Text may come dictionary-encoded, and reads back plain.

    `schema` may have any columns besides the record's own.
    """

    def __init__(self, path: str, schema: pa.Schema, record: RecordName) -> None:
        self._stream = create(path)
        self._schema = pa.schema([(field.name, storable(field.type)) for field in schema])
        self._begin(record)

    def write(self, rows: pa.Table | pa.RecordBatch) -> None:
        if len(rows):
            columns = [_stored(rows.column(field.name), field.type) for field in self._schema]
            self._write(pa.table(columns, schema=self._schema))

    def close(self) -> None:
        self._stream.close()

    def _begin(self, record: RecordName) -> None:  # noqa: B027
        pass

    @abstractmethod
    def _write(self, table: pa.Table) -> None: ...


class _ParquetWriter(Writer):
    def _begin(self, record: RecordName) -> None:
        coded = dict.fromkeys(FEW_VALUES, _NAMES) | {"arms": pa.list_(_NAMES)}
        self._schema = pa.schema((f.name, coded.get(f.name, f.type)) for f in self._schema)
        counts = [field.name for field in self._schema if field.type in (pa.int64(), TIMESTAMP)]
        self._sink = pq.ParquetWriter(
            self._stream,
            self._schema,
            use_dictionary=[*FEW_VALUES, "arms.list.element"],
            column_encoding=dict.fromkeys(counts, "DELTA_BINARY_PACKED"),
            compression=dict.fromkeys(_WORTH_COMPRESSING, "snappy"),
            write_statistics=False,
            write_batch_size=1 << 16,
            store_schema=False,  # or readers would be given the dictionaries back
        )

    def _write(self, table: pa.Table) -> None:
        self._sink.write_table(table)

    def close(self) -> None:
        self._sink.close()
        super().close()


class _AvroWriter(Writer):
    def _begin(self, record: RecordName) -> None:
        from delayed_ops.io.formats.avro_encoder import fields_for  # It loads the compiler.

        self._declared = avro_schema(record)
        fields = {field["name"]: field for field in self._declared["fields"]}
        further = [field for field in self._schema if field.name not in fields]
        made = fields_for(further, self._declared["name"], fields)
        fields |= zip((field.name for field in further), made, strict=True)
        self._declared["fields"] = [fields[name] for name in self._schema.names]
        self._sync = os.urandom(16)
        self._stream.write(frame_header(json.dumps(self._declared).encode(), self._sync))

    def _write(self, table: pa.Table) -> None:
        from delayed_ops.io.formats.avro_encoder import encode

        batches = table.to_batches(1 + len(table) * _AVRO_BLOCK_BYTES // (1 + table.nbytes))
        blocks = (encode(rows, self._declared) for rows in batches if len(rows))
        for piece in frame_blocks(blocks, self._sync):
            self._stream.write(piece)


class _JsonLinesWriter(Writer):
    def _write(self, table: pa.Table) -> None:
        import polars  # Arrow cannot write JSON.

        for rows in table.to_batches(_JSON_ROWS):
            columns = [
                _iso(column) if column.type == TIMESTAMP else column for column in rows.columns
            ]
            lines = io.BytesIO()
            polars.DataFrame(pa.table(columns, rows.schema.names)).write_ndjson(lines)
            self._stream.write(lines.getvalue())


_WRITERS: dict[str, type[Writer]] = {
    "parquet": _ParquetWriter,
    "avro": _AvroWriter,
    "jsonl": _JsonLinesWriter,
}
FORMATS = tuple(_WRITERS)


def open_writer(path: str, format: str, schema: pa.Schema, record: RecordName) -> Writer:
    if format not in _WRITERS:
        raise SettingsError(f"format is one of {', '.join(FORMATS)}, not {format!r}")
    return _WRITERS[format](str(path), schema, record)


def write_table(table: pa.Table, path: str, format: str, record: RecordName) -> None:
    writer = open_writer(path, format, table.schema, record)
    try:
        writer.write(table)
    finally:
        writer.close()


def storable(kind: pa.DataType) -> pa.DataType:
    """The nearest type that all three formats have. Text stands in for the rest."""
    types = pa.types
    if types.is_dictionary(kind):
        return storable(kind.value_type)
    if types.is_struct(kind) and kind.num_fields:
        return pa.struct({field.name: _inner(field.type) for field in kind})
    if types.is_map(kind):
        return pa.map_(pa.string(), _inner(kind.item_type))
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return pa.list_(_inner(kind.value_type))
    if types.is_integer(kind) and kind != pa.uint64():
        return pa.int64()
    if types.is_floating(kind):
        return pa.float64()
    if types.is_timestamp(kind):
        return TIMESTAMP
    return kind if kind in (pa.null(), pa.bool_(), pa.date32()) else pa.string()


def _inner(kind: pa.DataType) -> pa.DataType:
    """Arrow's cast damages a list whose items keep the null type."""
    return pa.string() if kind == pa.null() else storable(kind)


def _stored(column: pa.Array | pa.ChunkedArray, kind: pa.DataType) -> pa.Array | pa.ChunkedArray:
    if column.type == kind:
        return column
    if column.null_count == len(column):
        return pa.nulls(len(column), kind)
    if column.type not in (pa.uuid(), pa.binary(16)):
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return pc.cast(column, options=pc.CastOptions(kind, allow_time_truncate=True))
    # Such as bytes that are not text, at any depth. JSON has a spelling for every value.
    column = whole(column)
    column = column.cast(pa.uuid()) if column.type == pa.binary(16) else column
    values = json_text.loaded(json_text.marked(json_text.encoded(column)))
    return pa.array([json_text.dumped(v) if v == {} else v for v in values], kind)


def _iso(times: pa.Array) -> pa.Array:
    spaced = times.view(pa.timestamp("us")).cast(pa.string())  # 2026-01-31 12:00:00.000000
    return pc.binary_join_element_wise(pc.binary_replace_slice(spaced, 10, 11, "T"), "Z", "")

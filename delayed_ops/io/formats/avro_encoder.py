"""Arrow columns to Avro records. A value is encoded as pieces of bytes, a column at a time."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from delayed_ops.columns.json_text import text_bytes, where
from delayed_ops.io.formats.avro_container import Block
from delayed_ops.io.formats.avro_scan import write_longs
from delayed_ops.records import TIMESTAMP
from delayed_ops.tables.arrays import Array, filled, numbers

TRUE_NAME = "trueName"  # of a field whose name Avro does not allow
_TYPES = {
    pa.string(): "string",
    pa.int64(): "long",
    pa.float64(): "double",
    pa.bool_(): "boolean",
    TIMESTAMP: {"type": "long", "logicalType": "timestamp-micros"},
    pa.date32(): {"type": "int", "logicalType": "date"},
}
_BYTE = pa.array([b"\0", b"\1", b"\2", b""])


def fields_for(columns: Iterable[pa.Field], record: str, taken: Iterable[str] = ()) -> list[Any]:
    """Nullable fields, for the types that `writers.storable` gives."""
    fields, names = [], set(taken)
    for column in columns:
        name = re.sub(r"^(?=\d|$)|\W", "_", column.name, flags=re.ASCII)
        while name in names:
            name += "_"
        names.add(name)
        kind = _nullable(column.type, f"{record}_{len(names)}")
        fields.append({"name": name, "type": kind, "default": None})
        fields[-1] |= {} if name == column.name else {TRUE_NAME: column.name}
    return fields


def encode(rows: pa.RecordBatch, schema: dict[str, Any]) -> Block:
    offsets, data = text_bytes(_joined(_pieces(rows.to_struct_array(), schema), len(rows)))
    return Block(len(rows), data[offsets[0] : offsets[-1]].data)


def _nullable(kind: pa.DataType, name: str) -> Any:
    inner = _TYPES.get(kind, "string")
    if pa.types.is_struct(kind):
        inner = {"type": "record", "name": name, "fields": fields_for(kind, name)}
    elif pa.types.is_map(kind):
        inner = {"type": "map", "values": _nullable(kind.item_type, name)}
    elif pa.types.is_list(kind):
        inner = {"type": "array", "items": _nullable(kind.value_type, name)}
    return ["null", inner]


def _pieces(column: pa.Array, schema: Any) -> list[Any]:
    match schema:
        case ["null", inner]:
            if column.null_count == len(column):
                return [b"\0"]
            if not column.null_count:
                return [b"\2", *_pieces(column, inner)]
            value = where(_joined(_pieces(column, inner), len(column)), column.is_valid())
            return [_BYTE.take(2 * numbers(column.is_valid())), value]
        case {"type": "record", "fields": fields}:
            pairs = zip(column.flatten(), fields, strict=True)
            return [piece for child, field in pairs for piece in _pieces(child, field["type"])]
        case {"type": "array" | "map"}:
            ends = numbers(column.offsets)
            items = column.values[ends[0] : ends[-1]]
            if "items" in schema:
                parts = _pieces(items, schema["items"])
            else:
                parts = _pieces(items.field(0), "string") + _pieces(
                    items.field(1), schema["values"]
                )
            offsets, data = text_bytes(_joined(parts, len(items)))
            counts = np.diff(ends)
            body = _binary(offsets[ends - ends[0]], data)
            return [_longs(counts), body, _BYTE.take(3 * (counts == 0))]
        case "string":
            return [_longs(np.diff(text_bytes(column)[0])), column.view(pa.binary())]
        case "double":
            return [_binary(np.arange(0, 8 * len(column) + 1, 8, dtype=np.int32), numbers(column))]
        case "boolean":
            return [_BYTE.take(column.cast(pa.int8()))]
    whole_numbers = column.view(pa.int32() if column.type == pa.date32() else pa.int64())
    return [_longs(numbers(filled(whole_numbers, 0)))]


def _longs(values: Array) -> pa.Array:
    offsets, data = np.zeros(len(values) + 1, np.int32), np.empty(10 * len(values), np.uint8)
    write_longs(values.astype(np.int64), data, offsets)
    return _binary(offsets, data)


def _binary(offsets: Array, data: Array) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)


def _joined(pieces: list[Any], size: int) -> pa.Array:
    merged: list[Any] = [b""]
    for piece in pieces:
        if isinstance(piece, bytes) and isinstance(merged[-1], bytes):
            merged[-1] += piece
        else:
            merged.append(piece)
    if len(merged) == 1:
        return pa.repeat(merged[0], size)
    return pc.binary_join_element_wise(*merged, b"", null_handling="replace")

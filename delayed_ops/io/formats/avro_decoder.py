"""Avro records to Arrow columns, for files and messages alike."""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from delayed_ops.columns import json_text
from delayed_ops.columns.names import Sought
from delayed_ops.errors import InputError
from delayed_ops.io.formats import avro_scan as scan
from delayed_ops.io.formats.avro_program import Node, Program
from delayed_ops.tables.arrays import Array, arrow, lists, whole

_UNITS = {"millis": "ms", "micros": "us", "nanos": "ns"}


class Decoder:
    """Decodes the sought columns, or all, of one writer's schema. The others are only skipped."""

    def __init__(self, schema: str | bytes, sought: Sought | None, known: tuple[str, ...] = ()):
        try:
            *others, own = map(json.loads, (*known, schema))
        except (ValueError, RecursionError):
            raise InputError("it is damaged: its Avro schema cannot be read") from None
        self._program = Program(own, sought.among if sought else list, others)
        self.names = self._program.names
        self._repetitive = sought.repetitive.among(set(self.names)) if sought else []
        self._values_a_record = np.ones(self._program.columns)  # as it was last time

    def decode(self, data: Any, blocks: Array) -> tuple[dict[str, pa.Array], Array]:
        """The columns of the sound blocks, and a verdict on each block.

        A row of `blocks` is a start and an end in `data`, which ends in padding, and a count.
        """
        if len(data) >= 2**31:
            raise InputError("its Avro records are past the limit of 2 GiB at a time")
        words, stack = scan.words_of(data), np.zeros((scan.MAX_DEPTH, 2), np.int64)
        verdicts = np.zeros(len(blocks), np.int8)
        room = np.minimum(self._values_a_record * blocks[:, 2].sum(), len(data)).astype(np.int64)
        while True:  # again where a block was not sound, or its lists wanted more room
            rows = np.flatnonzero(verdicts == scan.SOUND)
            sound = np.ascontiguousarray(blocks[rows], np.int64)
            ends = np.cumsum(room)
            cursors = np.column_stack([ends - room, ends])
            values, valid = np.empty(ends[-1], np.int64), np.ones(ends[-1], bool)
            found = np.zeros(len(sound), np.int8)
            scan.scan(words, sound, self._program.steps, stack, cursors, values, valid, found)
            verdicts[rows], counts = found, cursors[:, 0] - (ends - room)
            if not found.any() and (counts <= room).all():
                break
            room = room if found.any() else counts
        if records := sound[:, 2].sum():
            self._values_a_record = np.where(counts > records, 1.1 * counts / records, 1)
        spans = zip(ends - room, cursors[:, 0], strict=True)
        builder = _Builder(data, [(values[a:b], valid[a:b]) for a, b in spans])
        table = builder.build(self._program.root, self._repetitive)
        return dict(zip(table.type.names, table.flatten(), strict=True)), verdicts

    def sample(self) -> dict[str, pa.Array]:
        """Every column, without rows. Those that are not sought have no type."""
        kept, _ = self.decode(np.zeros(scan.PADDING, np.uint8), np.zeros((0, 3), np.int64))
        return dict.fromkeys(self.names, pa.nulls(0)) | kept


decoder_for = lru_cache(maxsize=256)(Decoder)


def padded(pieces: Sequence[Any]) -> Array:
    return np.concatenate([np.frombuffer(p, np.uint8) for p in (*pieces, bytes(scan.PADDING))])


class _Builder:
    def __init__(self, data: Array, columns: list[tuple[Array, Array]]) -> None:
        self._data, self._words, self._columns = data, scan.words_of(data), columns

    def build(self, node: Node, repetitive: Sequence[str] | None = None) -> pa.Array:
        """`repetitive` is given at the top, and names the fields to give as dictionaries."""
        values, valid = self._columns[node.column]
        match node.type["type"]:
            case "record":
                fields = {
                    name: self._leaf(child, True, name in repetitive)
                    if repetitive is not None and child.type["type"] == "string"
                    else self.build(child)
                    for name, child in node.children.items()
                }
                dense = _record(fields, int(np.count_nonzero(valid)))
                return dense if len(dense) == len(valid) else _at(dense, valid.cumsum() - 1, valid)
            case "array" | "map":
                parts = [self.build(child) for child in node.children.values()]
                offsets, mask = lists(values, parts[0]).offsets, arrow(~valid)
                maker = pa.ListArray if len(parts) == 1 else pa.MapArray
                return maker.from_arrays(offsets, *parts, mask=None if valid.all() else mask)
            case "union":
                branches = [self.build(child, repetitive) for child in node.children.values()]
                places = np.empty(len(values), np.int64)
                places[np.argsort(values, kind="stable")] = np.arange(len(values))
                return _end_to_end(branches).take(arrow(places))
        return self._leaf(node)

    def _leaf(self, node: Node, is_top: bool = False, repetitive: bool = False) -> pa.Array:
        values, valid = self._columns[node.column]
        kind, logical = node.type["type"], str(node.type.get("logicalType"))
        if kind in ("int", "long"):
            if unit := "timestamp-" in logical and _UNITS.get(logical.rpartition("-")[2]):
                return arrow(
                    values, pa.timestamp(unit, None if "local" in logical else "UTC"), valid
                )
            if logical == "date":
                return arrow(values.astype(np.int32), pa.date32(), valid)
            return arrow(values, pa.int64(), valid)
        match kind:
            case "null":
                return pa.nulls(len(values))
            case "double":
                return arrow(values, pa.float64(), valid)
            case "float":
                return arrow(values.astype(np.int32), pa.float32(), valid)
            case "boolean":
                return arrow(values & 255 != 0, valid=valid)
            case "enum":
                return _at(pa.array(node.type["symbols"], pa.string()), values, valid)
            case "string" if repetitive:
                codes, distinct = np.zeros(len(values), np.int32), np.empty_like(values)
                cells = np.zeros(2 << len(values).bit_length(), np.int32)
                count = scan.number_texts(self._words, values, valid, cells, codes, distinct)
                names = _as_text(self._bytes(distinct[:count], np.ones(count, bool)), is_top)
                return pa.DictionaryArray.from_arrays(arrow(codes, valid=valid), names, safe=False)
            case "string":
                return _as_text(self._bytes(values, valid), is_top)
        if logical == "decimal":
            with suppress(KeyError, TypeError, ValueError, OverflowError):  # or it stays bytes
                return self._decimals(node.type, values, valid)
        raw = self._bytes(values, valid)
        return raw.cast(pa.binary(16)) if kind == "fixed" and node.type["size"] == 16 else raw

    def _bytes(self, spans: Array, valid: Array) -> pa.Array:
        text = pa.allocate_buffer(int((spans & scan.LOW_HALF).sum()) + scan.PADDING)
        offsets = np.zeros(len(spans) + 1, np.int32)
        scan.gather(self._words, spans, scan.words_of(text), offsets)
        buffers = [arrow(spans, valid=valid).buffers()[0], pa.py_buffer(offsets), text]
        return pa.Array.from_buffers(pa.binary(), len(spans), buffers)

    def _decimals(self, schema: dict[str, Any], spans: Array, valid: Array) -> pa.Array:
        """Avro's are big-endian and as short as can be. One that does not fit becomes null."""
        maker, digits = (pa.decimal128, 38) if schema["precision"] <= 38 else (pa.decimal256, 76)
        kind = maker(digits, range(digits + 1).index(schema.get("scale", 0)))
        starts, sizes = spans >> 32, spans & scan.LOW_HALF
        signs = (self._data[starts] >> 7) * np.uint8(255)
        cells = np.empty((len(spans), kind.byte_width), np.uint8)
        for at in range(kind.byte_width):
            cells[:, at] = np.where(at < sizes, self._data[starts + sizes - 1 - at], signs)
        return arrow(cells, kind, valid & (sizes > 0) & (sizes <= kind.byte_width))


def _as_text(raw: pa.Array, is_top: bool) -> pa.Array:
    """A column that is not all UTF-8 stays bytes, so that only its bad rows are rejected."""
    offsets, data = json_text.text_bytes(raw)
    if data[: offsets[-1]].max(initial=0) < 128:
        return raw.view(pa.string())
    with suppress(pa.ArrowInvalid):
        return raw.cast(pa.string())
    cells = raw.to_pylist()
    return raw if is_top else pa.array([c and c.decode(errors="replace") for c in cells], "string")


def _at(array: pa.Array, places: Array, valid: Array) -> pa.Array:
    return array.take(arrow(places, valid=valid))


def _record(fields: dict[str, pa.Array], size: int) -> pa.Array:
    kind = pa.struct({name: column.type for name, column in fields.items()})
    return pa.Array.from_buffers(kind, size, [None], children=list(fields.values()))


def _end_to_end(branches: list[pa.Array]) -> pa.Array:
    """One column for a union: records are merged by field, and other mixes become JSON values."""
    branches = [b.dictionary_decode() if isinstance(b, pa.DictionaryArray) else b for b in branches]
    size, kinds = sum(map(len, branches)), {branch.type for branch in branches} - {pa.null()}
    if len(kinds) <= 1:
        kind = kinds.pop() if kinds else pa.null()
        same = [b if b.type == kind else pa.nulls(len(b), kind) for b in branches]
        return whole(pa.chunked_array(same, kind))
    if all(map(pa.types.is_struct, kinds)):
        parts = [
            dict(zip(b.type.names, b.flatten(), strict=True)) if b.type in kinds else {}
            for b in branches
        ]
        pairs = list(zip(parts, branches, strict=True))
        fields = {
            name: _end_to_end([part.get(name, pa.nulls(len(b))) for part, b in pairs])
            for name in dict.fromkeys(name for part in parts for name in part)
        }
        return _record(fields, size)
    texts = [json_text.encoded(branch).cast(pa.string()).fill_null("null") for branch in branches]
    return json_text.marked(pa.concat_arrays(texts))

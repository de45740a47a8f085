"""Avro blocks to batches, by the fastest of three decoders that takes the schema."""

import io
import json
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import fastavro
import pyarrow as pa
from fastavro.schema import SchemaParseException

from delayed_ops.columns.conversion import REPETITIVE_COLUMNS, to_batch
from delayed_ops.columns.layout import Layout
from delayed_ops.columns.names import ANY_KEY, Needs, Path, Shape, roots, select
from delayed_ops.columns.rows import values_at
from delayed_ops.columns.tables import columns_at
from delayed_ops.errors import InputError
from delayed_ops.io.formats import arrow_avro
from delayed_ops.io.formats.avro_container import Block
from delayed_ops.tables.batch import Batch

WORTH_COMPILING = 30_000  # records; fewer are read before the compiled loops would have loaded
_UNITS = {"millis": "ms", "micros": "us", "nanos": "ns"}


class Decoder:
    """Decodes the columns that a run uses, for one writer's schema."""

    def __init__(self, schema: bytes, needs: Needs, layout: Layout) -> None:
        tree = shape_of(schema)
        self._paths = select(tree, needs, layout)
        self._needs = needs
        # Times are decoded as numbers, since fastavro gives up on a file for one past year 9999.
        unit = _leaf(tree, self._paths["event_time"])
        self._layout = replace(layout, time_unit=unit) if isinstance(unit, str) else layout
        self._schema = json.loads(schema, object_hook=_simplify)

    def decode(self, blocks: list[Block], locate: Callable[[int], str]) -> Batch:
        records = sum(block.records for block in blocks)
        table = self._with_own_loop(blocks) if records >= WORTH_COMPILING else None
        if table is None:
            table = self._with_arrow_avro(blocks)
        columns = self._with_fastavro(blocks) if table is None else columns_at(table, self._paths)
        return to_batch(columns, self._needs, self._layout, locate)

    def _with_own_loop(self, blocks: list[Block]) -> pa.Table | None:
        from delayed_ops.io.formats import avro_flat

        schema = avro_flat.flat_schema(self._schema, roots(self._paths))
        repetitive = [self._paths[name][0] for name in REPETITIVE_COLUMNS if name in self._paths]
        return avro_flat.decode(schema, blocks, repetitive) if schema else None

    def _with_arrow_avro(self, blocks: list[Block]) -> pa.Table | None:
        return arrow_avro.decode(json.dumps(self._schema).encode(), blocks, roots(self._paths))

    def _with_fastavro(self, blocks: list[Block]) -> dict[str, list[Any]]:
        try:
            schema = fastavro.parse_schema(self._schema)
        except (KeyError, ValueError, TypeError, SchemaParseException) as error:
            raise InputError(f"it is damaged: its Avro schema is not valid ({error})") from None
        columns: dict[str, list[Any]] = {name: [] for name in self._paths}
        for block in blocks:
            stream = io.BytesIO(block.data)
            try:
                records = [fastavro.schemaless_reader(stream, schema) for _ in range(block.records)]
            except RecursionError:
                raise InputError("a record in it is nested too deeply") from None
            except (EOFError, IndexError, ValueError, OverflowError):
                raise InputError("it is damaged: a record does not fit the file's schema") from None
            if stream.read(1):
                raise InputError("it is damaged: a block holds more records than it says")
            for name, path in self._paths.items():
                columns[name] += values_at(records, path)
        return columns


decoder_for = lru_cache(maxsize=64)(Decoder)


@lru_cache(maxsize=64)
def shape_of(schema: bytes) -> Shape:
    """The record's fields. A timestamp's entry is its unit."""
    named: dict[str, Any] = {}

    def describe(avro_type: Any) -> Any:
        match avro_type:
            case {"type": "record", "name": name, "fields": fields}:
                record = named[name.rpartition(".")[2]] = {}
                record.update((field["name"], describe(field["type"])) for field in fields)
                return record
            case {"type": "map", "values": values}:
                return {ANY_KEY: describe(values)}
            case {"type": "array", "items": items}:
                describe(items)  # It may define a record that a later field names.
            case {"logicalType": str(logical)} if "timestamp-" in logical:
                return _UNITS.get(logical.rpartition("-")[2])
            case {"type": inner}:
                return describe(inner)
            case list():
                return next(filter(None, [describe(branch) for branch in avro_type]), None)
            case str():
                return named.get(avro_type.rpartition(".")[2])
        return None

    try:
        tree = describe(json.loads(schema))
    except RecursionError:
        raise InputError("its Avro schema is nested too deeply") from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError("it is damaged: its Avro schema cannot be read") from None
    if not isinstance(tree, dict) or ANY_KEY in tree:
        raise InputError("its Avro values are not records")
    return tree


def _leaf(tree: Any, path: Path) -> Any:
    for step in path:
        tree = tree.get(step, tree.get(ANY_KEY))
    return tree


def _simplify(node: dict[str, Any]) -> dict[str, Any]:
    """Drop what a decoder could trip over and we do not need. A UUID in text stays as written."""
    dropped = {"default", "doc", "aliases"}
    if node.get("logicalType") not in ("decimal", "date") and node.get("type") != "fixed":
        dropped.add("logicalType")
    return {key: value for key, value in node.items() if key not in dropped}

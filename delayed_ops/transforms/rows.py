"""The operator's tables as Beam Rows with a schema.

Times are ISO 8601 text in UTC, as Beam's `WriteToParquet` refuses a schema with timestamps.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Optional

import apache_beam as beam
import pyarrow as pa
import pyarrow.compute as pc
from apache_beam.typehints import schemas
from apache_beam.typehints.row_type import RowTypeConstraint

from delayed_ops.records import TIMESTAMP, RecordName, arrow_schema, avro_schema
from delayed_ops.tables.arrays import decoded

Fields = list[tuple[str, Any]]
_TYPES = {
    pa.string(): str,
    pa.int64(): int,
    pa.float64(): float,
    pa.bool_(): bool,
    TIMESTAMP: str,
    pa.list_(pa.string()): Sequence[str],
    pa.list_(pa.float64()): Sequence[float],
}
_ATOMS = {"STRING": str, "BYTES": bytes, "BOOLEAN": bool, "FLOAT": float, "DOUBLE": float}


def nullable(kind: Any) -> Any:
    return Optional[kind]  # noqa: UP045


def fields_of(name: RecordName) -> Fields:
    types = (_TYPES[kind] for kind in arrow_schema(name).types)
    return [
        (column["name"], nullable(kind) if "default" in column else kind)
        for column, kind in zip(avro_schema(name)["fields"], types, strict=True)
    ]


def carried_fields(names: Sequence[str], inputs: Sequence[beam.PCollection]) -> Fields:
    """A column keeps the plain type that the inputs' schemas give it. Any other is text."""
    found: dict[str, set[Any]] = {name: set() for name in names}
    for given in inputs:
        with suppress(TypeError, ValueError):  # It has no schema.
            for column in schemas.schema_from_element_type(given.element_type).fields:
                atom = schemas.schema_pb2.AtomicType.Name(column.type.atomic_type)
                kind = _ATOMS.get(atom, int if column.type.atomic_type else str)
                found.get(column.name, set()).add(kind)
    return [
        (name, nullable(kinds.pop() if len(kinds) == 1 else str)) for name, kinds in found.items()
    ]


class AsRows(beam.PTransform):
    """From Arrow record batches."""

    def __init__(self, fields: Fields) -> None:
        super().__init__()
        self._fields = list(dict(reversed(fields)).items())[::-1]  # the first of each name

    def expand(self, batches: beam.PCollection) -> Any:
        texts = [name for name, kind in self._fields if kind == nullable(str)]
        convert = beam.FlatMap(_as_rows, [name for name, _ in self._fields], texts)
        return batches | convert.with_output_types(RowTypeConstraint.from_fields(self._fields))


def _as_rows(batch: pa.RecordBatch, names: list[str], texts: list[str]) -> Iterator[Any]:
    table, columns = decoded(pa.table(batch)), []
    for name in names:
        column = table[name] if name in table.column_names else pa.nulls(len(table))
        if column.type == TIMESTAMP:
            column = pc.strftime(column.cast(pa.timestamp("us")), "%Y-%m-%dT%H:%M:%SZ")
        cells = column.to_pylist()
        if name in texts and column.type != pa.string():
            cells = [
                c if c is None or isinstance(c, str) else json.dumps(c, default=str) for c in cells
            ]
        columns.append(cells)
    for cells in zip(*columns, strict=True):
        yield beam.Row(**dict(zip(names, cells, strict=True)))

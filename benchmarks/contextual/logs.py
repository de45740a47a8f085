"""The catalogue's logs as files."""

from pathlib import Path

import fastavro
import pyarrow as pa

from delayed_ops.tables.arrays import as_rows

_TYPES = {
    "string": "string",
    "double": "double",
    "int64": "long",
    "timestamp[us, tz=UTC]": {"type": "long", "logicalType": "timestamp-micros"},
}


def _avro_type(kind: pa.DataType, name: str) -> object:
    if pa.types.is_list(kind):
        return {"type": "array", "items": _avro_type(kind.value_type, name)}
    if pa.types.is_struct(kind):
        fields = [
            {"name": field.name, "type": _avro_type(field.type, field.name)} for field in kind
        ]
        return {"type": "record", "name": name, "fields": fields}
    return _TYPES[str(kind)]


def write_avro(table: pa.Table, path: Path) -> None:
    """With the context and the candidates as records."""
    parts = (table.slice(start, 10_000) for start in range(0, len(table), 10_000))
    with path.open("wb") as file:
        schema = _avro_type(pa.struct(table.schema), "row")
        fastavro.writer(file, schema, (row for part in parts for row in as_rows(part)))

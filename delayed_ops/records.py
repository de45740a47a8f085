"""The shapes of the input and output records, read from the shipped .avsc files."""

import json
from functools import cache
from importlib.resources import files
from typing import Any, Literal

import pyarrow as pa

Kind = Literal["decision", "loss"]
KINDS: tuple[Kind, Kind] = ("decision", "loss")
RecordName = Literal["decisions", "losses", "slots", "policies", "rejected"]

DEFAULT_LEARNER = "default"  # of an input that has no learner_id
TIMESTAMP = pa.timestamp("us", tz="UTC")
_PRIMITIVES = {
    "string": pa.string(),
    "long": pa.int64(),
    "double": pa.float64(),
    "boolean": pa.bool_(),
}


def avro_schema(name: RecordName) -> dict[str, Any]:
    return json.loads((files("delayed_ops.schemas") / f"{name}.avsc").read_bytes())


@cache
def arrow_schema(name: RecordName) -> pa.Schema:
    fields = avro_schema(name)["fields"]
    return pa.schema([(field["name"], _arrow_type(field["type"])) for field in fields])


def plain_type(kind: pa.DataType) -> pa.DataType:
    """The type as users get it: with plain values in place of a dictionary."""
    if pa.types.is_list(kind):
        return pa.list_(plain_type(kind.value_type))
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _arrow_type(avro_type: Any) -> pa.DataType:
    match avro_type:
        case ["null", inner]:
            return _arrow_type(inner)
        case {"type": "array", "items": items}:
            return pa.list_(_arrow_type(items))
        case {"logicalType": "timestamp-micros"}:
            return TIMESTAMP
    return _PRIMITIVES[avro_type]

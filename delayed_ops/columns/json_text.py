"""Columns of JSON values. They have Arrow's JSON type, in which a null is a key that is absent."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from delayed_ops.columns.sql import SqlError, query, quoted
from delayed_ops.tables.arrays import Array, arrow, nulls, numbers

JSON = pa.json_()
_KINDS = np.zeros(256, np.uint8)  # of a value, by its first byte
_NULL, _STRING, _NUMBER, _BOOLEAN = range(1, 5)
for _kind, _firsts in enumerate((b"n", b'"', b"-0123456789", b"tf"), _NULL):
    _KINDS[list(_firsts)] = _kind


def marked(text: pa.Array) -> pa.Array:
    return pa.ExtensionArray.from_storage(JSON, text)


def text_bytes(text: pa.Array) -> tuple[Array, Array]:
    """A string array's offsets, and the bytes that they count."""
    _, offsets, data = text.buffers()
    ends = np.frombuffer(offsets, np.int32, len(text) + 1, 4 * text.offset)
    return ends, np.frombuffer(data or b"", np.uint8)


def keys_of(text: pa.Array) -> list[str]:
    """Every key that some object has. Text that is not a JSON object has none."""
    [keys] = query(
        "SELECT DISTINCT unnest(CASE WHEN json_valid(j) THEN json_keys(j) END) FROM t", j=text
    )
    return sorted(key for key in keys.to_pylist() if "\0" not in key)


def members(text: pa.Array, keys: Sequence[str]) -> tuple[dict[str, pa.Array], Array]:
    """A column for each key, and which rows are JSON objects. `text` comes from `in_braces`."""
    pointers = [quoted("/" + key.replace("~", "~0").replace("/", "~1")) for key in keys or [""]]
    found = f"json_extract(j, [{', '.join(pointers)}])"
    try:
        [lists] = query(f"SELECT {found} FROM t", j=text)
    except SqlError:  # Checking first would take half as long again.
        [lists] = query(f"SELECT CASE WHEN json_valid(j) THEN {found} END FROM t", j=text)
    is_object, starts = ~nulls(lists), numbers(lists.offsets)[:-1]
    columns = (lists.values.take(arrow(starts + at, valid=is_object)) for at in range(len(keys)))
    return dict(zip(keys, map(marked, columns), strict=True)), is_object


def in_braces(text: pa.Array) -> pa.Array:
    """Null for what is plainly no object, such as most lines that were cut short."""
    bare = pc.ascii_trim_whitespace(text)
    return where(bare, pc.and_(pc.starts_with(bare, "{"), pc.ends_with(bare, "}")))


def most_keys(text: pa.Array) -> int:
    """No fewer than there are, at any depth: each has a colon after its quote or a space."""
    ends, data = text_bytes(text)
    data = data[ends[0] : ends[-1]]
    return int(np.count_nonzero((data[1:] == ord(":")) & (data[:-1] <= ord('"'))))


def entries(text: pa.Array) -> pa.Array:
    """JSON lists of records with a key and a value, as Arrow's lists. The values stay JSON."""
    [lists] = query(
        "SELECT coalesce(CASE WHEN json_valid(j) THEN json_transform("
        """j, '[{"key": "VARCHAR", "value": "JSON"}]') END, []) FROM t""",
        j=text,
    )
    keys, values = lists.values.flatten()
    pairs = pa.StructArray.from_arrays([keys, marked(values.fill_null("null"))], ["key", "value"])
    return pa.ListArray.from_arrays(lists.offsets, pairs)


def unquoted(column: pa.Array) -> pa.Array:
    """Strings as the text that they hold, JSON's null as null, and other values as JSON text."""
    text = where(column.storage, pc.not_equal(column.storage, "null"))
    if (text_bytes(text)[1] == ord("\\")).any():
        return query("SELECT j ->> '$' FROM t", j=text)[0]
    return pc.ascii_trim(text, '"')


def typed(column: pa.Array) -> pa.Array:
    """Strings, numbers or booleans in Arrow's own type. Any other mix stays as it is."""
    text = column.storage
    ends, data = text_bytes(text)
    kinds = np.zeros(5, int)
    if text.null_count < len(text):
        firsts = ends[:-1][numbers(text.is_valid())] if text.null_count else ends[:-1]
        kinds = np.bincount(_KINDS[data[firsts]], minlength=5)
    if kinds[_NULL]:
        text, kinds[_NULL] = where(text, pc.not_equal(text, "null")), 0
    found = np.flatnonzero(kinds).tolist()
    if not found:
        return pa.nulls(len(text))
    if found == [_STRING]:
        return unquoted(column)
    if found == [_BOOLEAN]:
        return pc.equal(text, "true")
    if found == [_NUMBER]:
        with suppress(pa.ArrowInvalid):
            if not (data[ends[0] : ends[-1]] == ord(".")).any():
                return text.cast(pa.int64())
        with suppress(pa.ArrowInvalid):
            floats = text.cast(pa.float64())
            if pc.max(pc.abs(floats)).as_py() < 2**53:  # or a long id would lose digits
                return floats
    return marked(text)


def loaded(column: pa.Array) -> list[Any]:
    def load(text: str | None) -> Any:
        try:
            return text and json.loads(text)
        except (ValueError, RecursionError):
            return [text]  # which no column takes for a value

    return [load(text) for text in column.storage.to_pylist()]


def dumped(value: Any) -> str:
    """A Python value as JSON text."""
    try:
        return _ENCODER.encode(value).encode(errors="replace").decode()
    except (ValueError, TypeError, RecursionError):  # It holds itself, or has odd keys.
        return json.dumps(f"a {type(value).__name__} that JSON cannot hold")


def encoded(column: pa.Array) -> pa.Array:
    """An Arrow column as JSON text."""
    return query("SELECT to_json(v) FROM t", v=column)[0]


def holds_json(kind: pa.DataType) -> bool:
    return kind == JSON or any(holds_json(kind.field(at).type) for at in range(kind.num_fields))


def where(column: pa.Array, keep: pa.Array) -> pa.Array:
    """Null in the other rows."""
    if keep.false_count == 0:
        return column
    return column.take(arrow(np.arange(len(column)), valid=numbers(keep.fill_null(False))))


def _as_plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, Enum):
        return value.value if isinstance(value.value, str) else value.name
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return dict(value) if isinstance(value, Mapping) else str(value)


_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_as_plain)

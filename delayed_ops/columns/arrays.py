"""Whole columns converted at once.

None, or an Arrow error, says that some cell is odd. The `plain_` functions then convert the cells
of text that are not, and give null for the others, which are left to `cells`.
"""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from delayed_ops.columns.cells import EXACT_FLOATS, NULL_MARKS, WHOLE_FLOAT, WORDS
from delayed_ops.columns.json_text import text_bytes, where
from delayed_ops.columns.layout import NANOS_PER_UNIT, Layout
from delayed_ops.columns.paths import LIST_TYPES, TEXT_TYPES
from delayed_ops.records import TIMESTAMP

POINT = pa.list_(pa.float64())
DOTTED_THOUSANDS = r"\s*[+-]?[1-9]\d{0,2}\.\d{3}\s*"
_NO_TEXT = pa.scalar(None, pa.string())
_BYTES = (pa.binary(), pa.large_binary(), pa.binary_view())
_PLAIN_TIME = (
    r"(19[7-9]|2[01]\d)\d-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])"
    r"[T ]([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?"
)
_PLAIN_ZONE = r"(Z|[+-](0\d|1[0-4])(:?[0-5]\d)?)"


def as_text(array: pa.Array, layout: Layout) -> pa.Array | None:
    if array.type == pa.binary(16):
        return _uuids(array)
    if array.type == pa.float64() and pc.max(pc.abs(array)).as_py() < EXACT_FLOATS:
        array = array.cast(pa.int64())
    if array.type in TEXT_TYPES or array.type in _BYTES or pa.types.is_integer(array.type):
        return without_empties(array)
    return None


def as_ids(array: pa.Array, layout: Layout) -> pa.Array | None:
    text = as_text(array, layout)
    if text is not None and may_hold(text, "."):
        return pc.replace_substring_regex(text, f"^{WHOLE_FLOAT}$", r"\1")
    return text


def may_hold(text: pa.Array, character: str) -> bool:
    """Far quicker than a pattern, which most columns can then be spared."""
    ends, data = text_bytes(text)
    data = data[ends[0] : ends[-1]]
    return bool(data.min(initial=255) <= ord(character) and (data == ord(character)).any())


def as_numbers(array: pa.Array, layout: Layout) -> pa.Array | None:
    if array.type == pa.float64():
        return array
    if array.type in TEXT_TYPES and layout.decimal != ",":
        text = without_empties(array)
        text[:8].cast(pa.float64())  # A cast that fails is slow, so let it fail on a few.
        return text.cast(pa.float64())
    if pa.types.is_decimal(array.type):  # by way of text, which rounds correctly
        return array.cast(pa.string()).cast(pa.float64())
    return array.cast(pa.float64(), safe=False) if _is_numeric(array.type) else None


def as_whole_numbers(array: pa.Array, layout: Layout) -> pa.Array | None:
    if array.type == pa.int64():
        return array
    numbers = as_numbers(array, layout)
    return None if numbers is None else numbers.cast(pa.int32()).cast(pa.int64())


def as_points(array: pa.Array, layout: Layout) -> pa.Array | None:
    holds_numbers = hasattr(array.type, "value_type") and _is_numeric(array.type.value_type)
    is_list = isinstance(array.type, LIST_TYPES)
    if _is_numeric(array.type) and not array.null_count:
        return pa.FixedSizeListArray.from_arrays(array, 1).cast(POINT, safe=False)
    return array.cast(POINT, safe=False) if is_list and holds_numbers else None


def as_times(array: pa.Array, layout: Layout) -> pa.Array | None:
    if array.type == TIMESTAMP:
        return array
    if pa.types.is_timestamp(array.type):
        if layout.time_zone and not array.type.tz:
            return _from_local(_from_counts(array.view(pa.int64()), array.type.unit), layout)
        return _from_counts(array.view(pa.int64()), array.type.unit)
    if pa.types.is_integer(array.type) and layout.time_unit:
        return _from_counts(array.cast(pa.int64()), str(layout.time_unit))
    if array.type == pa.float64() and layout.time_unit:
        micros = pc.multiply(array, NANOS_PER_UNIT[str(layout.time_unit)] / 1000)
        return pc.round(micros).cast(pa.int64()).view(TIMESTAMP)
    if array.type in TEXT_TYPES and not layout.time_format:
        text = without_empties(array)
        for target in (TIMESTAMP, pa.timestamp("us"), pa.timestamp("ns", "UTC"), pa.int64()):
            with suppress(pa.ArrowInvalid):
                text[:8].cast(target)  # A cast that fails is slow, so let it fail on a few.
                if target != pa.int64() or pc.all(pc.ascii_is_decimal(text)).as_py():
                    return as_times(text.cast(target), layout)
    return None


def plain_numbers(text: pa.Array, layout: Layout) -> pa.Array:
    mark = layout.decimal or "."
    plain = _matching(text, rf"[+-]?\d+([{mark}]\d*)?([eE][+-]?\d+)?")
    if layout.decimal is None:  # Whether 1.234 is ambiguous depends on the other cells.
        plain = pc.if_else(_matching(plain, DOTTED_THOUSANDS).is_null(), plain, _NO_TEXT)
    words = pc.index_in(pc.ascii_lower(text), pa.array(list(WORDS)))
    return pc.coalesce(
        pc.replace_substring(plain, mark, ".").cast(pa.float64()),
        pa.array(WORDS.values(), pa.float64(), size=len(WORDS)).take(words),
    )


def plain_times(text: pa.Array, layout: Layout) -> pa.Array:
    if layout.time_format:
        return pa.nulls(len(text), TIMESTAMP)
    zoned = _matching(text, f"{_PLAIN_TIME} ?(UTC|{_PLAIN_ZONE})")
    # as BigQuery and Snowflake export them
    for theirs, ours in (("UTC", "Z"), (" Z", "Z"), (" +", "+"), (" -", "-")):
        zoned = pc.replace_substring(zoned, theirs, ours)
    forms = [(zoned, pa.timestamp("ns", "UTC")), (_matching(text, _PLAIN_TIME), pa.timestamp("ns"))]
    forms += [(_matching(text, r"\d{1,18}"), pa.int64())] if layout.time_unit else []
    return pc.coalesce(*(as_times(cells.cast(kind), layout) for cells, kind in forms))


def _matching(text: pa.Array, pattern: str) -> pa.Array:
    return pc.if_else(pc.match_substring_regex(text, f"^{pattern}$"), text, _NO_TEXT)


def _from_local(times: pa.Array, layout: Layout) -> pa.Array:
    """An hour that the clocks skip is an error, which leaves it to `cells`."""
    local = times.view(pa.timestamp("us"))
    return pc.assume_timezone(local, layout.time_zone, ambiguous="earliest").view(TIMESTAMP)


def _from_counts(counts: pa.Array, unit: str) -> pa.Array:
    if unit == "ns":
        counts = pc.divide(counts, 1000)
    elif unit != "us":
        counts = pc.multiply_checked(counts, NANOS_PER_UNIT[unit] // 1000)
    return counts.view(TIMESTAMP)


def _is_numeric(type_: pa.DataType) -> bool:
    return pa.types.is_integer(type_) or pa.types.is_floating(type_) or type_ == pa.bool_()


def without_empties(array: pa.Array) -> pa.Array:
    text = array if array.type == pa.string() else array.cast(pa.string())
    if text.null_count == len(text):
        return text
    lengths = np.diff(text_bytes(text)[0])
    if lengths.min() > 3 or (lengths.all() and not may_hold(text, "\\")):
        return text
    return where(text, pc.invert(pc.is_in(text, pa.array(["", *NULL_MARKS]))))


def _uuids(array: pa.Array) -> pa.Array:
    raw = array.buffers()[1].slice(16 * array.offset, 16 * len(array))
    digits = np.frombuffer(raw.to_pybytes().hex().encode(), np.uint8).reshape(-1, 32)
    dashed = np.ascontiguousarray(np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1))
    text = pa.Array.from_buffers(pa.binary(36), len(array), [None, pa.py_buffer(dashed)])
    return pc.if_else(array.is_valid(), text.cast(pa.string()), _NO_TEXT)

"""A column of any type, as an Arrow array or a Python list, turned into the type of ours."""

import re
import reprlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from delayed_ops.columns import arrays, cells
from delayed_ops.columns.json_text import JSON
from delayed_ops.columns.layout import Layout
from delayed_ops.columns.paths import Column, as_list
from delayed_ops.records import TIMESTAMP

REPETITIVE_COLUMNS = ("learner_id", "arm")  # A batch may hold these as dictionaries.
ID_COLUMNS = ("decision_id", "loss_id")
_NAMES = pa.dictionary(pa.int32(), pa.string())
_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 60


class _Target(NamedTuple):
    type: pa.DataType
    convert_array: Callable[[pa.Array, Layout], pa.Array | None]
    read_cell: Callable[[Any, Layout], Any]
    convert_plain: Callable[[pa.Array, Layout], pa.Array] | None = None


_NUMBER = _Target(pa.float64(), arrays.as_numbers, cells.read_number, arrays.plain_numbers)
_TIME = _Target(TIMESTAMP, arrays.as_times, cells.read_time, arrays.plain_times)
TARGETS = {
    **dict.fromkeys(REPETITIVE_COLUMNS, _Target(pa.string(), arrays.as_text, cells.read_text)),
    **dict.fromkeys(ID_COLUMNS, _Target(pa.string(), arrays.as_ids, cells.read_id)),
    **dict.fromkeys(("loss", "reward", "probability", "delta"), _NUMBER),
    "event_time": _TIME,
    "probe": _Target(pa.int64(), arrays.as_whole_numbers, cells.read_whole_number),
    "point": _Target(arrays.POINT, arrays.as_points, cells.read_point),
}
# Python types that Arrow takes as they are, where a list holds no other.
_ARROW_TYPES = {
    str: pa.string(),
    int: pa.int64(),
    float: pa.float64(),
    bool: pa.bool_(),
    datetime: TIMESTAMP,
}


class Converted(NamedTuple):
    array: pa.Array
    problems: Mapping[int, str] = {}  # by row, for the cells that cannot be read
    needs_option: int | None = None  # a row which shows that the column as a whole wants one


def convert(name: str, column: Column, layout: Layout, like: str | None = None) -> Converted:
    """To the type of our column `like`, by default `name`. `layout` is one input's."""
    like = like or name
    if (array := _convert_at_once(like, column, layout)) is not None:
        return Converted(array)
    array, values, faults = _convert_in_part(like, column, layout)
    ambiguous = _ambiguous(like, values, array, faults, layout)
    problems = {row: _explain(name, values[row], faults[row]) for row in faults}
    for row, fault in ambiguous.items():
        return Converted(array, problems | {row: _explain(name, values[row], fault)}, row)
    return Converted(array, problems)


def _convert_at_once(name: str, column: Column, layout: Layout) -> pa.Array | None:
    target = TARGETS[name]
    try:
        array = _from_list(column, target, layout) if isinstance(column, list) else _flat(column)
        if array is None:
            return None
        if array.null_count == len(array):
            return pa.nulls(len(array), target.type)
        if isinstance(array, pa.DictionaryArray):
            if name in REPETITIVE_COLUMNS and array.dictionary.type == pa.string():
                names = arrays.as_text(array.dictionary, layout)
                if names is not None and not names.null_count:
                    return array if array.type == _NAMES else array.cast(_NAMES)
            array = array.dictionary_decode()
        return target.convert_array(array, layout)
    except (pa.ArrowException, ValueError, OverflowError):
        return None


def _from_list(values: list[Any], target: _Target, layout: Layout) -> pa.Array | None:
    python_types = set(map(type, values)) - {type(None)}
    if not python_types:
        return pa.nulls(len(values))
    if target is _NUMBER and python_types == {int, float}:
        python_types = {float}
    arrow_type = _ARROW_TYPES.get(python_types.pop())
    if arrow_type == TIMESTAMP and layout.time_zone:
        return None  # Arrow would take a datetime without a zone for UTC.
    return None if python_types or arrow_type is None else pa.array(values, arrow_type)


def _flat(column: pa.Array) -> pa.Array:
    is_wrapped = isinstance(column, pa.ExtensionArray) and column.type != JSON
    return column.storage if is_wrapped else column


def _convert_in_part(
    name: str, column: Column, layout: Layout
) -> tuple[pa.Array, dict[int, Any], dict[int, Exception]]:
    """Also give, by row, the values that were read a cell at a time, and the faults among them."""
    target = TARGETS[name]
    if (found := _convert_plain(target, column, layout)) is None:
        values = dict(enumerate(as_list(column)))
        array, faults = _convert_cells(target, values, layout)
        return array, values, faults
    text, plain = found
    is_odd = pc.and_(plain.is_null(), text.is_valid())
    rows = np.flatnonzero(is_odd.to_numpy(zero_copy_only=False)).tolist()
    values = dict(zip(rows, text.filter(is_odd).to_pylist(), strict=True))
    array, faults = _convert_cells(target, values, layout)
    return pc.replace_with_mask(plain, is_odd, array), values, faults


def _convert_plain(
    target: _Target, column: Column, layout: Layout
) -> tuple[pa.Array, pa.Array] | None:
    """A column of text, and its plain cells converted."""
    with suppress(pa.ArrowException, ValueError, OverflowError):
        text = _from_list(column, target, layout) if isinstance(column, list) else _flat(column)
        if target.convert_plain and text is not None and text.type == pa.string():
            return text, target.convert_plain(text, layout)
    return None


def _convert_cells(
    target: _Target, values: Mapping[int, Any], layout: Layout
) -> tuple[pa.Array, dict[int, Exception]]:
    def read(value: Any) -> Any:
        try:
            return None if value is None else target.read_cell(cells.plain(value), layout)
        except cells.Unreadable as fault:
            return fault.with_traceback(None)
        except (ArithmeticError, ValueError, TypeError):
            return cells.Unreadable("which is out of all range")

    read_text = cache(read)  # Logs repeat their rewards, and their times to the second.
    results = [read_text(v) if type(v) is str else read(v) for v in values.values()]
    faults = {row: r for row, r in zip(values, results, strict=True) if isinstance(r, Exception)}
    if faults:
        results = [None if isinstance(result, Exception) else result for result in results]
    return pa.array(results, target.type), faults


def _ambiguous(
    name: str,
    values: Mapping[int, Any],
    converted: pa.Array,
    faults: Mapping[int, Exception],
    layout: Layout,
) -> Mapping[int, Exception]:
    """The cells that want an option, where rejecting their rows would skew what is learned."""
    doubts = {row: fault for row, fault in faults.items() if isinstance(fault, cells.Ambiguous)}
    if name == "event_time" and len(doubts) <= len(converted) - converted.null_count:
        return {}  # A few odd times among good ones are bad rows.
    if TARGETS[name] is _NUMBER and not doubts and layout.decimal is None:
        texts = {row: v for row, v in values.items() if isinstance(v, str) and row not in faults}
        if any(text.rfind(",") > text.rfind(".") for text in texts.values()):
            doubt = cells.Ambiguous(cells.NEEDS_DECIMAL)
            dotted = re.compile(arrays.DOTTED_THOUSANDS)
            doubts = {row: doubt for row in texts if dotted.fullmatch(texts[row])}
    return doubts


def _explain(name: str, value: Any, fault: Exception) -> str:
    shown = "too long to show"
    with suppress(ValueError):
        shown = _SHORT.repr(value)
    return f"{name} is {shown}, {fault}"

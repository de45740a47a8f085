"""The columns that ride along with a row: its candidates, its context and those to carry."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from delayed_ops.columns import json_text
from delayed_ops.columns.arrays import without_empties
from delayed_ops.columns.conversion import Converted, convert
from delayed_ops.columns.json_text import JSON
from delayed_ops.columns.layout import Layout
from delayed_ops.columns.paths import LIST_TYPES, TEXT_TYPES, Column, as_list, look_up
from delayed_ops.columns.sql import query
from delayed_ops.tables.arrays import arrow, nulls, numbers

_NAME_LISTS = pa.list_(pa.string())
_NO_NAMES = "candidates is not a list of names, or of records that each have an arm"
# Besides JSON, lists as Python, Spark and Postgres print them: ['a', 'b'], [a, b] and {a,b}.
_NAMES_IN_TEXT = r"""SELECT CASE
    WHEN NOT is_json THEN TRY_CAST(regexp_replace(j, '^\{([^:]*)\}$', '[\1]') AS VARCHAR[])
    WHEN regexp_matches(j, '^\s*\[\s*\{') THEN json_transform(j, '[{"arm": "VARCHAR"}]').apply(
        lambda record: record.arm)
    ELSE json_transform(j, '["VARCHAR"]') END, is_json AND contains(j, '{')
    FROM (SELECT j, json_valid(j) AS is_json FROM t)"""


def records(column: Column) -> pa.Array:
    """Records, maps and lists in Arrow's types where they came in those, and else as JSON text."""
    if isinstance(column, list):
        column = pa.array([_as_text(value) for value in column], pa.string())
    if isinstance(column, pa.DictionaryArray):
        column = column.dictionary_decode()
    if column.type == JSON:
        column = json_text.unquoted(column)
    elif json_text.holds_json(column.type):
        column = json_text.encoded(column)
    return without_empties(column) if column.type in TEXT_TYPES else column


def candidates(column: Column, layout: Layout) -> tuple[Converted, pa.Array]:
    """The names on offer, and the candidates as they were logged where they have features."""
    logged = lists = records(column)
    if logged.type == pa.string():
        # A number is some other column of that name, such as a count.
        logged = json_text.where(logged, pc.invert(pc.ascii_is_decimal(logged)))
        lists, has_features = query(_NAMES_IN_TEXT, j=logged)
        wrong = nulls(lists) & ~nulls(logged)
        logged = json_text.where(logged, has_features)
    elif isinstance(logged.type, LIST_TYPES):
        wrong = np.zeros(len(logged), bool)
    else:
        return Converted(pa.nulls(len(logged), _NAME_LISTS)), pa.nulls(len(logged))
    items = lists.flatten()
    if pa.types.is_struct(items.type):
        found = look_up({"candidate": items}, "candidate.arm")
        items = found.column if found else pa.nulls(len(items))
    elif logged is lists:
        logged = pa.nulls(len(logged))
    names = convert("arm", items, layout).array.cast(pa.string())
    ends = np.append(0, np.cumsum(numbers(pc.list_value_length(lists).fill_null(0))))
    wrong[ends.searchsorted(np.flatnonzero(nulls(names)), "right") - 1] = True
    names = pa.ListArray.from_arrays(arrow(ends.astype(np.int32)), names, mask=lists.is_null())
    return Converted(names, dict.fromkeys(np.flatnonzero(wrong).tolist(), _NO_NAMES)), logged


def feature(column: Column, layout: Layout, from_csv: bool) -> pa.Array:
    """A plain column of the context. Where its cells differ in type, each is a JSON value."""
    if isinstance(column, list):
        column = json_text.marked(pa.array([json_text.dumped(v) for v in column], pa.string()))
    elif from_csv and column.type == pa.string():
        mark = layout.decimal or "."
        [cells] = query(
            rf"""SELECT CASE
            WHEN regexp_full_match(v, '-?(0|[1-9]\d*)([{mark}]\d+)?([eE][+-]?\d+)?')
                THEN replace(v, ',', '.')
            WHEN lower(v) IN ('true', 'false') THEN lower(v)
            WHEN v[1] IN ('[', '{{') AND json_valid(v) THEN v
            ELSE CAST(to_json(v) AS VARCHAR) END FROM t""",
            v=without_empties(column),
        )
        column = json_text.marked(cells)
    if isinstance(column, pa.DictionaryArray):
        return column.dictionary_decode()
    return json_text.typed(column) if column.type == JSON else column


def carried(column: Column) -> pa.Array:
    if not isinstance(column, list) and not json_text.holds_json(column.type):
        return column.dictionary_decode() if isinstance(column, pa.DictionaryArray) else column
    if not isinstance(column, list) and column.type != JSON:
        return json_text.encoded(column)
    with suppress(pa.ArrowException, ValueError, TypeError, OverflowError):
        return pa.array(as_list(column))
    # One Arrow column has one type, and text can stand for all.
    return pa.array([_as_text(value) for value in as_list(column)], pa.string())


def _as_text(value: Any) -> str | None:
    if value is None or (isinstance(value, float) and value != value):  # a data frame's gap
        return None
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    return json_text.dumped(value)

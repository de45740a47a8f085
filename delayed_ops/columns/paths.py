"""Finding a column by its name, or a dotted path through whatever holds it."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from delayed_ops.columns import json_text
from delayed_ops.columns.cells import Instant
from delayed_ops.columns.json_text import JSON
from delayed_ops.errors import InputError
from delayed_ops.tables.arrays import Array, arrow, nulls, numbers

Column: TypeAlias = pa.Array | list[Any]
TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())
LIST_TYPES = pa.ListType | pa.LargeListType | pa.FixedSizeListType


class _Absent:
    """In a list of Python values, stands for a key that the row does not have."""


ABSENT = _Absent()


class Found(NamedTuple):
    column: Column
    absent: Array | None = None  # a flag for each row that has not even a null there

    @property
    def is_empty(self) -> bool:
        return self.absent is not None and len(self.absent) > 0 and bool(self.absent.all())


def look_up(columns: Mapping[str, Column], name: str) -> Found | None:
    """None where the columns' types show that no row can have it."""
    if isinstance(column := columns.get(name), pa.Array) and column.type != JSON:
        return Found(column)
    return _follow(name, partial(_one_of, columns))


@lru_cache(maxsize=4096)
def simplified(name: str) -> str:
    """So that `Event Time` will do for `event_time`."""
    return re.sub(r"[\s_-]", "", name).casefold() or name


def spellings(names: Iterable[Any], name: str) -> list[str]:
    """Those of `names` that will do for `name`, the exact one first."""
    wanted = simplified(name)
    alike = (other for other in names if isinstance(other, str) and simplified(other) == wanted)
    return sorted(alike, key=name.__ne__)


def first_present(options: Sequence[Found]) -> Found:
    """Row by row, the first that the row has."""
    first, *others = [option for option in options if not option.is_empty] or options[:1]
    for other in others:
        if first.absent is None:
            break
        kinds = {getattr(found.column, "type", None) for found in (first, other)}
        if len(kinds) == 1 and None not in kinds:
            rows = np.arange(len(first.absent)) + len(first.absent) * first.absent
            column = pa.concat_arrays([first.column, other.column]).take(arrow(rows))
        else:
            triples = zip(first.absent, as_list(first.column), as_list(other.column), strict=True)
            column = [second if lacks else value for lacks, value, second in triples]
        first = Found(column, None if other.absent is None else first.absent & other.absent)
    return first


def as_list(column: Column) -> list[Any]:
    if isinstance(column, list):
        return column
    if column.type == JSON:
        return json_text.loaded(column)
    if pa.types.is_timestamp(column.type) and column.type.tz:
        return [Instant(time) for time in column.to_numpy(zero_copy_only=False)]
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        # numpy's times reach past the year 9999, and Python's do not.
        return list(column.to_numpy(zero_copy_only=False))
    return column.to_pylist()


def as_mapping(row: Any) -> Mapping[str, Any] | None:
    if isinstance(row, Mapping):
        return row
    if hasattr(row, "_asdict"):
        return row._asdict()
    return getattr(row, "__dict__", None)


def _follow(path: str, member: Callable[[str], Found | None]) -> Found | None:
    """A name may hold dots itself, so each dot is tried as the end of the first step."""
    options = [member(path)]
    for dot in re.finditer(r"\.", path):
        if (outer := member(path[: dot.start()])) and not outer.is_empty:
            inner = _follow(path[dot.end() :], _members_of(outer.column))
            if inner and inner.absent is None:
                inner = Found(inner.column, outer.absent)
            options.append(inner)
    found = [option for option in options if option]
    return first_present(found) if found else None


def _one_of(columns: Mapping[str, Column], name: str) -> Found | None:
    alike = spellings(columns, name)
    options = [_found(columns[spelling]) for spelling in alike]
    if len(alike) > 1 and alike[0] != name and options[0].absent is None:
        raise InputError(f"both {alike[0]!r} and {alike[1]!r} could be {name}: choose with --field")
    return first_present(options) if options else None


def _found(column: Column) -> Found:
    if not isinstance(column, list):
        lacks_some = column.type == JSON and (column.null_count or not len(column))
        return Found(column, nulls(column) if lacks_some else None)
    if _Absent not in set(map(type, column)):
        return Found(column)
    absent = np.array([value is ABSENT for value in column])
    return Found([None if value is ABSENT else value for value in column], absent)


def _members_of(column: Column) -> Callable[[str], Found | None]:
    if isinstance(column, list):
        return lambda key: _found([_member(value, key) for value in column])
    if isinstance(column, pa.DictionaryArray):
        column = column.dictionary_decode()
    kind = column.type
    if pa.types.is_struct(kind):
        return partial(_one_of, dict(zip(kind.names, column.flatten(), strict=True)))
    if pa.types.is_map(kind):
        column = column.cast(pa.list_(pa.struct({"key": kind.key_type, "value": kind.item_type})))
    if isinstance(column.type, LIST_TYPES):
        return lambda key: _entry(column, key)
    if kind == JSON or kind in TEXT_TYPES:
        text = json_text.unquoted(column) if kind == JSON else column.cast(pa.string())
        return _json_members(text)
    return lambda key: None


def _entry(lists: pa.Array, key: str) -> Found | None:
    """From lists of records with a key and a value. Of a repeated key, the first."""
    entries = lists.flatten()
    names = [name.lower() for name in getattr(entries.type, "names", ())]
    if not {"key", "value"} <= set(names):
        return None
    keys, values = (entries.flatten()[names.index(name)] for name in ("key", "value"))
    hits = np.flatnonzero(numbers(pc.equal(keys.cast(pa.string()), key).fill_null(False)))[::-1]
    ends = np.cumsum(numbers(pc.list_value_length(lists).fill_null(0)))
    places = np.full(len(lists), -1)
    places[ends.searchsorted(hits, "right")] = hits
    return Found(values.take(arrow(places, valid=places >= 0)), places < 0)


def _json_members(text: pa.Array) -> Callable[[str], Found | None]:
    is_list = pc.starts_with(pc.ascii_ltrim_whitespace(text), "[")
    entries = json_text.entries(text) if is_list.true_count else None
    text = json_text.in_braces(text)
    keys = json_text.keys_of(text) if is_list.false_count else []

    def member(key: str) -> Found:
        alike = spellings(keys, key)
        options = list(map(_found, json_text.members(text, alike)[0].values())) if alike else []
        options += [] if entries is None else [_entry(entries, key)]  # type: ignore[list-item]
        return first_present(options or [_found(pa.nulls(len(text), JSON))])

    return member


def _member(value: Any, key: str) -> Any:
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            return ABSENT
    if isinstance(value, list):
        entries = [entry for entry in map(as_mapping, value) if entry and entry.get("key") == key]
        return entries[0].get("value") if entries else ABSENT
    if (record := as_mapping(value)) is None:
        return None if value is None else ABSENT
    if key in record:
        return record[key]
    return next((record[spelling] for spelling in spellings(record, key)), ABSENT)

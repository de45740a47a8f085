"""Signs that a log was changed on its way here. Each is a cause to distrust the run."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from delayed_ops.columns import arrays, cells
from delayed_ops.columns.conversion import ID_COLUMNS, REPETITIVE_COLUMNS, convert
from delayed_ops.columns.json_text import JSON
from delayed_ops.columns.layout import NANOS_PER_UNIT, Layout
from delayed_ops.columns.paths import Column, as_list
from delayed_ops.tables.arrays import filled, numbers
from delayed_ops.times import END_OF_VALID_TIME, SECOND

Doubt = tuple[str, int, str]  # its kind, the first row that shows it, and what to tell the user
_RECENT = (1.4e9 * SECOND, 2.2e9 * SECOND)  # 2014 to 2039
_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_ROUNDED = r"^(\d([.,]\d+)?[eE]\+\d\d|\d{16,}\.0)$"


def doubts_about(name: str, logged: Column, read: pa.Array, layout: Layout) -> Iterator[Doubt]:
    if name in ID_COLUMNS or name in REPETITIVE_COLUMNS:
        yield from _rounded(name, logged, read)
    if name == "event_time" and layout.time_unit:
        yield from _other_unit(logged, read, str(layout.time_unit))
    if name == "event_time" and layout.time_zone:
        yield from _repeated_hour(logged, read, layout)


def twin_names(column: str, names: Iterable[str]) -> str | None:
    """For all the arms of a learner, or all learners: `1.0` may be a name, but not beside `1`."""
    known = set(names)
    for name in sorted(name for name in known if name.endswith("0") and "." in name):
        if (found := re.fullmatch(cells.WHOLE_FLOAT, name)) and found[1] in known:
            return (
                f"{column} is {found[1]} in some rows and {name} in others, as when a data frame"
                f" turns whole numbers into floats, and these count as two. If they are one, give"
                f' --field "{column}=CAST({column} AS BIGINT)"'
            )
    return None


def _rounded(name: str, logged: Column, read: pa.Array) -> Iterator[Doubt]:
    rows: Iterable[int] = ()
    text = read.dictionary if isinstance(read, pa.DictionaryArray) else read
    if arrays.may_hold(text, "+") or arrays.may_hold(text, "."):
        is_rounded = pc.match_substring_regex(read.cast(pa.string()), _ROUNDED)
        rows = np.flatnonzero(numbers(is_rounded.fill_null(False)))
    elif read.null_count and (isinstance(logged, list) or logged.type in (pa.float64(), JSON)):
        values = enumerate(as_list(logged))
        rows = (row for row, v in values if isinstance(v, float) and abs(v) >= cells.EXACT_FLOATS)
    for row in rows:
        complaint = (
            f"{name} is {as_list(logged[row : row + 1])[0]}, which a spreadsheet or a data frame"
            " has rounded, so different ones look alike: export that column as text"
        )
        yield "rounded_ids", row, complaint
        return


def _other_unit(logged: Column, read: pa.Array, unit: str) -> Iterator[Doubt]:
    if not isinstance(logged, list) and pa.types.is_temporal(logged.type):
        return
    micros = numbers(filled(read.view(pa.int64()), -1))
    odd = np.flatnonzero((micros < _RECENT[0] / 100) | (micros >= END_OF_VALID_TIME))[:1000]
    for row in odd.tolist():
        count = str(as_list(logged[row : row + 1])[0])
        for other in _UNITS.keys() - {unit} if re.fullmatch(r"\d+(\.\d*)?", count) else ():
            if _RECENT[0] < float(count) * NANOS_PER_UNIT[other] / 1000 < _RECENT[1]:
                year = "in 1970" if NANOS_PER_UNIT[other] > NANOS_PER_UNIT[unit] else "past 2199"
                complaint = (
                    f"event_time is {count}, which is {year} as {_UNITS[unit]} and looks like"
                    f" {_UNITS[other]}: give each input its own --time-unit, as in losses={other},"
                    " or mend mixed units with SQL in --field event_time"
                )
                yield "time_unit", row, complaint
                return


def _repeated_hour(logged: Column, read: pa.Array, layout: Layout) -> Iterator[Doubt]:
    local = pc.local_timestamp(read.view(pa.timestamp("us", layout.time_zone)))
    first, last = (
        pc.assume_timezone(local, layout.time_zone, ambiguous=pick, nonexistent=pick)
        for pick in ("earliest", "latest")
    )
    if not len(rows := np.flatnonzero(numbers(pc.not_equal(first, last).fill_null(False)))):
        return
    # A time has no zone of its own if another zone changes it.
    elsewhere = convert("event_time", logged, replace(layout, time_zone="+00:01")).array
    for row in rows[numbers(pc.not_equal(elsewhere, read).take(rows).fill_null(False))][:1]:
        complaint = (
            f"event_time is {local[row]}, which came twice in {layout.time_zone} as the clocks went"
            " back, and is read as the first: export times in UTC or with their offset"
        )
        yield "repeated_hour", row, complaint

"""What one value means as an id, a number, a time or a point.

These functions are the definition. `arrays` does whole columns faster where it gives the same.
"""

import re
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np

from delayed_ops.columns.layout import AS_NAMED, NANOS_PER_UNIT, Layout, zone_named
from delayed_ops.times import to_datetime, to_micros

EXACT_FLOATS = 2**53  # below this a float holds every whole number
NEEDS_TIME_UNIT = "a bare number: give its unit with --time-unit s|ms|us|ns (time_unit in Python)"
NEEDS_DECIMAL = (
    "which may hold a decimal mark or a thousands separator:"
    " give the decimal mark with --decimal . or --decimal , (decimal in Python)"
)
_NEEDS_TIME_FORMAT = (
    "not an ISO 8601 time: give its form with --time-format (time_format in Python),"
    " such as '%d/%m/%Y %H:%M:%S' for day first or '%m/%d/%Y %H:%M:%S' for month first"
)

NULL_MARKS = ("\\N", "\\\\N")  # of MySQL, ClickHouse, Hive and Snowflake
WHOLE_FLOAT = r"(-?(?:0|[1-9]\d{0,14}))\.0+"  # 1007.0, as a data frame writes 1007 beside a gap
WORDS = {
    **dict.fromkeys(("true", "t", "yes", "y"), 1.0),
    **dict.fromkeys(("false", "f", "no", "n"), 0.0),
    **dict.fromkeys(("", "null", "na", *map(str.lower, NULL_MARKS))),
}
_GROUPED = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}([,' \xa0\u202f’]\d{3})+(\.\d*)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}([.' \xa0\u202f’]\d{3})+(,\d*)?"),
}
_BARE_NUMBER = re.compile(r"[+-]?\d{1,30}(\.\d*)?|\d\.\d{9,30}[eE]\+?\d\d?")
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:(?:T| +)(\d\d?)(:.*)|Z)?")
_LOOKS_LIKE_DATE = re.compile(r"\d[-/.] ?\d\d?[-/.] ?\d|\d[- ]*[A-Za-z]{3}.*\d\d|[A-Za-z]{3}\.? \d")


class Unreadable(Exception):
    """The value is not what its column holds. The message follows "NAME is VALUE, "."""


class Ambiguous(Unreadable):
    """The value can be read once the user gives an option, which the message names."""


class Instant(NamedTuple):
    """A time from a column that has a zone, so that `time_zone` does not apply to it."""

    utc: np.datetime64


def read_id(value: Any, layout: Layout) -> str | None:
    text = read_text(value, layout)
    return found[1] if text and (found := re.fullmatch(WHOLE_FLOAT, text, re.ASCII)) else text


def read_text(value: Any, layout: Layout) -> str | None:
    if isinstance(value, Enum):
        value = value.value if isinstance(value.value, str) else value.name
    try:
        if isinstance(value, str | bytes):
            # Encoding refuses half a surrogate pair.
            text = (value.encode() if isinstance(value, str) else value).decode()
            return text if text and text not in NULL_MARKS else None
    except UnicodeError:
        raise Unreadable("not UTF-8 text") from None
    if isinstance(value, UUID):
        return str(value)
    # A data frame turns whole numbers with gaps into floats, and the gaps into NaN.
    if isinstance(value, float) and value != value:
        return None
    is_exact = isinstance(value, float) and abs(value) < EXACT_FLOATS
    if (is_exact or type(value) in (int, Decimal)) and value == int(value):
        return str(int(value))
    raise Unreadable("not a string, an integer or a UUID")


def read_number(value: Any, layout: Layout) -> float | None:
    if not isinstance(value, str):
        if isinstance(value, int | float | Decimal):
            return float(value)
        raise Unreadable("not a number")
    text = value.strip().lower().replace("−", "-")
    if text in WORDS:
        return WORDS[text]
    if text.endswith("%"):
        return float(_parse_number(text[:-1].rstrip() + "e-2", layout.decimal))
    return _parse_number(text, layout.decimal)


def _parse_number(text: str, decimal: str | None) -> float:
    marks = decimal or ("." if "," not in text and "." in text else ".,")
    readings = {_number_with_mark(text, mark) for mark in marks} - {None}
    if len(readings) > 1 and "," in text:
        raise Ambiguous(NEEDS_DECIMAL)
    for reading in readings:
        if reading is not None:
            return reading
    raise Unreadable("not a number" + (f" with the decimal mark {decimal!r}" if decimal else ""))


def _number_with_mark(text: str, mark: str) -> float | None:
    if grouped := _GROUPED[mark].fullmatch(text):
        text = text.replace(grouped[1][0], "")
    if "_" in text or ("," if mark == "." else ".") in text:
        return None
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return None


def read_whole_number(value: Any, layout: Layout) -> int | None:
    number = read_number(value, layout)
    if number is None:
        return None
    if not number.is_integer() or abs(number) >= EXACT_FLOATS:
        raise Unreadable("not a small whole number")
    return int(number)


def read_point(value: Any, layout: Layout) -> list[float | None] | None:
    if isinstance(value, str):
        if value.strip() in ("", *NULL_MARKS):
            return None
        inner = value.strip().strip("[](){}")
        value = inner.split(",") if "," in inner else inner.split()
        layout = Layout(decimal=".")
    if isinstance(value, int | float | Decimal):
        value = [value]
    if isinstance(value, list | tuple | np.ndarray):
        try:
            return [None if item is None else read_number(plain(item), layout) for item in value]
        except Unreadable:
            pass
    raise Unreadable("not a list of numbers")


def read_time(value: Any, layout: Layout) -> int | None:
    """Microseconds since 1970."""
    if isinstance(value, str):
        micros = _parse_time(value.strip(), layout)
    elif isinstance(value, datetime):
        micros = _in_zone(value, layout)
    elif isinstance(value, date):
        micros = _in_zone(datetime(value.year, value.month, value.day), layout)
    elif isinstance(value, Instant):
        return read_time(value.utc, AS_NAMED)
    elif isinstance(value, np.datetime64):
        if np.isnat(value):
            return None
        wraps = abs(int(value.astype("datetime64[Y]").astype(np.int64))) > 200_000
        micros = 2**63 if wraps else int(value.astype("datetime64[us]").astype(np.int64))
        if layout.time_zone:
            micros = _in_zone(to_datetime(micros).replace(tzinfo=None), layout)
    elif type(value) in (int, float, Decimal):
        micros = _count_since_1970(value, layout)
    elif isinstance(getattr(value, "micros", None), int):  # Beam's Timestamp
        micros = value.micros
    else:
        raise Unreadable("not a time")
    if micros is not None and abs(micros) >= 2**63:
        raise Unreadable("far outside the years 1970 to 2199")
    return micros


def _in_zone(moment: datetime, layout: Layout) -> int:
    if layout.time_zone and moment.tzinfo is None:
        moment = moment.replace(tzinfo=zone_named(layout.time_zone))
    return to_micros(moment)


def _count_since_1970(count: Any, layout: Layout) -> int:
    if layout.time_unit is None:
        raise Ambiguous(NEEDS_TIME_UNIT)
    nanos = NANOS_PER_UNIT[str(layout.time_unit)]
    return round(count * (nanos / 1000)) if isinstance(count, float) else int(count * nanos // 1000)


def _parse_time(text: str, layout: Layout) -> int | None:
    if not text or text in NULL_MARKS:
        return None
    if layout.time_format:
        try:
            return _in_zone(datetime.strptime(text, layout.time_format), layout)
        except ValueError:
            pass  # The other input may well be in ISO 8601.
    if text[4:5] == "-":
        with suppress(ValueError):
            return _in_zone(datetime.fromisoformat(text), layout)
    if _BARE_NUMBER.fullmatch(text):
        return _count_since_1970(Decimal(text), layout)
    iso = re.sub(r"(?<=\d) ?(UTC|GMT|Z)$", "Z", text.upper())
    if parts := _YEAR_FIRST.fullmatch(iso):
        year, month, day, hour, rest = parts.groups()
        clock = f"T{hour:0>2}{rest}".replace(" +", "+").replace(" -", "-") if hour else ""
        iso = f"{year}-{month:0>2}-{day:0>2}{clock}"
    try:
        return _in_zone(datetime.fromisoformat(iso), layout)
    except ValueError:
        if layout.time_format:
            raise Unreadable(f"not a time of the form {layout.time_format!r}") from None
        if _LOOKS_LIKE_DATE.search(text[:100]) and (not parts or iso.endswith("M")):
            raise Ambiguous(_NEEDS_TIME_FORMAT) from None
        raise Unreadable("not an ISO 8601 time") from None


def plain(value: Any) -> Any:
    """A numpy scalar as Python's own. Times stay, because `item` makes some of them numbers."""
    is_scalar = isinstance(value, np.generic) and value.dtype.kind not in "mM"
    return value.item() if is_scalar else value

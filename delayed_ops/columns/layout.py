"""What a user tells us about the way a log is written."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, tzinfo
from functools import cache, lru_cache
from typing import Any
from zoneinfo import ZoneInfo

from delayed_ops.errors import SettingsError
from delayed_ops.records import Kind, arrow_schema

NANOS_PER_UNIT = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
OUR_COLUMNS = tuple(dict.fromkeys(arrow_schema("decisions").names + arrow_schema("losses").names))
INPUT_NAMES = {"decision": "decisions", "loss": "losses"}
INPUT_FORMATS = ("avro", "parquet", "jsonl", "csv", "dsjson")
PER_INPUT = ("time_unit", "time_zone", "input_format")


@dataclass(frozen=True)
class Layout:
    """The names and spellings of a log. docs/inputs.md explains each.

    Attributes:
        fields: Our name for a column, and the log's name, a dotted path or an SQL expression (or
            several, where the inputs differ). `decisions.` or `losses.` before our name limits it
            to that input.
        time_unit: What a bare number counts since 1970: `s`, `ms`, `us` or `ns`.
        carry: Further columns to keep as they are.
        time_format: A `strptime` format for times that are not ISO 8601.
        decimal: The decimal mark of numbers in text, `.` or `,`.
        encoding: The encoding of text files.
        time_zone: The zone of times that have none, such as `Europe/Berlin` or `+01:00`.
        input_format: The format of files, where their names or first bytes do not tell it.
        decisions_where, losses_where: An SQL condition that the rows to read must meet.

    `time_unit`, `time_zone` and `input_format` may differ by input, as `{"losses": "s"}`.

    >>> layout = Layout({"reward": "price * quantity"}, time_unit={"losses": "s"})
    >>> layout.of("loss").time_unit, layout.of("decision").time_unit
    ('s', None)
    """

    fields: Mapping[str, str | Sequence[str]] = field(default_factory=dict, hash=False)
    time_unit: str | Mapping[str, str] | None = field(default=None, hash=False)
    carry: Sequence[str] = ()
    time_format: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    time_zone: str | Mapping[str, str] | None = field(default=None, hash=False)
    input_format: str | Mapping[str, str] | None = field(default=None, hash=False)
    decisions_where: str | None = None
    losses_where: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "fields", dict(self.fields))
        object.__setattr__(self, "carry", _as_tuple(self.carry))
        for name in self.fields:
            scope, _, ours = name.rpartition(".")
            if ours not in OUR_COLUMNS or scope not in ("", *INPUT_NAMES.values()):
                raise SettingsError(
                    f"--field is OURS=THEIRS, and {name!r} is none of ours:"
                    f" {', '.join(OUR_COLUMNS)}"
                )
        for name, choices in (("time_unit", NANOS_PER_UNIT), ("input_format", INPUT_FORMATS)):
            for value in self._by_input(name).values():
                if value not in choices:
                    raise SettingsError(f"{name} is one of {', '.join(choices)}, not {value!r}")
        for zone in self._by_input("time_zone").values():
            zone_named(zone)
        if self.decimal not in (None, ".", ","):
            raise SettingsError(f"decimal is '.' or ',', not {self.decimal!r}")
        try:
            "a".encode(self.encoding)
        except (LookupError, ValueError):
            raise SettingsError(f"encoding {self.encoding!r} is not a text encoding") from None
        if self.time_format is not None:
            _check_time_format(self.time_format)

    @lru_cache(maxsize=64)  # noqa: B019
    def of(self, kind: Kind) -> "Layout":
        """With one input's own unit, zone and format."""
        own: Any = {name: self._by_input(name).get(INPUT_NAMES[kind]) for name in PER_INPUT}
        return replace(self, **own)

    def over(self, earlier: "Layout") -> "Layout":
        """What is given here, and for the rest what an earlier run was given."""
        given = {name: v for name, v in vars(self).items() if v != getattr(AS_NAMED, name)}
        for name in given.keys() & PER_INPUT:
            given[name] = earlier._by_input(name) | self._by_input(name)
        given["fields"] = {**earlier.fields, **self.fields}
        return replace(earlier, **given)

    def where(self, kind: Kind) -> str | None:
        return self.decisions_where if kind == "decision" else self.losses_where

    def renames(self, kind: Kind) -> dict[str, tuple[str, ...]]:
        """The log's possible names for each renamed column of one input."""
        renames = {}
        for name in sorted(self.fields, key=lambda name: "." in name):
            scope, _, ours = name.rpartition(".")
            if scope in ("", INPUT_NAMES[kind]):
                renames[ours] = _as_tuple(self.fields[name])
        return renames

    def _by_input(self, name: str) -> dict[str, str]:
        value, inputs = getattr(self, name), INPUT_NAMES.values()
        if not isinstance(value, Mapping):
            return {} if value is None else dict.fromkeys(inputs, value)
        if others := value.keys() - inputs:
            raise SettingsError(f"{name} is for decisions or losses, not {others.pop()!r}")
        return dict(value)


@cache
def zone_named(name: Any) -> tzinfo:
    try:
        is_offset = re.fullmatch(r"[+-]\d\d:\d\d", name)
        return datetime.strptime(name, "%z").tzinfo or UTC if is_offset else ZoneInfo(name)
    except (ValueError, TypeError, KeyError, OSError):
        raise SettingsError(
            f"time_zone is a name such as Europe/Berlin or an offset such as +01:00, not {name!r}"
        ) from None


def _as_tuple(names: str | Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _check_time_format(time_format: str) -> None:
    moment = datetime(2001, 11, 23, tzinfo=UTC)
    try:
        usable = (
            datetime.strptime(moment.strftime(time_format), time_format).date() == moment.date()
        )
    except (ValueError, re.error):
        usable = False
    if not usable:
        raise SettingsError(
            f"time_format {time_format!r} is not a strptime format with a year, a month and a day,"
            " such as '%d/%m/%Y %H:%M:%S'"
        )


AS_NAMED = Layout()

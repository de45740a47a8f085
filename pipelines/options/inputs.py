"""The command-line form of `Layout`."""

import argparse
from typing import TYPE_CHECKING, Any

from delayed_ops.pipelines.options.settings import assignment

from delayed_ops.errors import SettingsError

if TYPE_CHECKING:
    from delayed_ops.columns import Layout

_INPUTS = ("decisions", "losses")
_PER_INPUT = {
    "time_unit": ("UNIT", "what a time that is a bare number counts since 1970: s, ms, us or ns"),
    "time_zone": ("ZONE", "the zone of times that have none, such as Europe/Berlin (UTC)"),
    "input_format": ("FORMAT", "avro, parquet, jsonl, csv or dsjson (as each file shows)"),
}


def add_input_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("how the log is written")
    group.add_argument(
        "--field",
        type=assignment,
        action="append",
        metavar="OURS=THEIRS",
        help="the log's name for a column, a dotted path, or SQL such as 'price * quantity'",
    )
    for name in _INPUTS:
        group.add_argument(
            f"--{name}-where", metavar="SQL", help=f"a condition that the {name} to read must meet"
        )
    for name, (metavar, purpose) in _PER_INPUT.items():
        group.add_argument(
            f"--{name.replace('_', '-')}",
            action="append",
            metavar=f"[INPUT=]{metavar}",
            help=f"{purpose}. decisions= or losses= before it limits it to that input",
        )
    group.add_argument(
        "--time-format",
        metavar="FORMAT",
        help="the form of times that are not ISO 8601, such as '%%d/%%m/%%Y %%H:%%M:%%S'",
    )
    group.add_argument(
        "--decimal", choices=(".", ","), metavar=".|,", help="the decimal mark of numbers in text"
    )
    group.add_argument(
        "--encoding", default="utf-8", metavar="NAME", help="the encoding of text files (utf-8)"
    )


def layout_from(args: argparse.Namespace) -> "Layout":
    from delayed_ops.columns import Layout

    # The two inputs may each have their own name for a column.
    names: dict[str, tuple[str, ...]] = {}
    for ours, theirs in dict.fromkeys(args.field or ()):
        names[ours] = (*names.get(ours, ()), theirs)
    return Layout(
        fields={ours: theirs[0] if len(theirs) == 1 else theirs for ours, theirs in names.items()},
        time_format=args.time_format,
        decimal=args.decimal,
        encoding=args.encoding,
        decisions_where=args.decisions_where,
        losses_where=args.losses_where,
        **{name: _by_input(name, getattr(args, name) or []) for name in _PER_INPUT},
    )


def _by_input(name: str, typed: list[str]) -> Any:
    values: dict[str, str] = {}
    for scope, _, value in (text.rpartition("=") for text in typed):
        if values.setdefault(scope, value) != value:
            raise SettingsError(
                f"--{name.replace('_', '-')} is both {values[scope]} and {value}:"
                f" say which input each is for, as in losses={value}"
            )
    both = values.pop("", None)
    return (dict.fromkeys(_INPUTS if both else (), both) | values) if values else both

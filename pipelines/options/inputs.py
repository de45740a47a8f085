"""The command-line form of `Layout`."""

import argparse
from typing import TYPE_CHECKING

from delayed_ops.pipelines.options.settings import assignment

if TYPE_CHECKING:
    from delayed_ops.columns import Layout


def add_input_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("how the log is written")
    group.add_argument(
        "--field",
        type=assignment,
        action="append",
        metavar="OURS=THEIRS",
        help="the log's name for a column, or a dotted path into a record",
    )
    group.add_argument(
        "--time-unit",
        choices=("s", "ms", "us", "ns"),
        help="what a time that is a bare number counts since 1970",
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
        time_unit=args.time_unit,
        time_format=args.time_format,
        decimal=args.decimal,
        encoding=args.encoding,
    )

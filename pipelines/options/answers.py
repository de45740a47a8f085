"""What `evaluate`, `compare` and `report` share: their options, and their JSON."""

import argparse
import json
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from delayed_ops.pipelines.options.settings import moment

from delayed_ops.display import printable

if TYPE_CHECKING:
    import pyarrow as pa

    from delayed_ops.evaluation import Evaluator

SHOWN_LEARNERS = 10


def add_run_arguments(parser: argparse.ArgumentParser, control: str) -> None:
    parser.add_argument("folder", metavar="DIR", help="the --output of a replay or a stream")
    parser.add_argument("--control", metavar="ARM", help=control)
    parser.add_argument(
        "--show", action="append", metavar="LEARNER_ID", help="show this learner; may be repeated"
    )
    for name, purpose in (("since", "from this time on"), ("until", "before this time")):
        parser.add_argument(
            f"--{name}", type=moment, metavar="TIME", help=f"only decisions {purpose}, in ISO 8601"
        )
    parser.add_argument(
        "--clipped", action="store_true", help="score values clipped to the range (as logged)"
    )


def evaluator_from(args: argparse.Namespace) -> "Evaluator":
    from delayed_ops.evaluation import Evaluator, Run

    run = Run(args.folder, args.since, args.until)
    for problem in run.problems:
        print(f"delayed-ops: the run is not to be trusted: {printable(problem)}", file=sys.stderr)
    return Evaluator(run, args.clipped)


def json_members(table: "pa.Table", key: str) -> Iterator[str]:
    """`"key": {the other columns}` for each row."""
    import polars  # several times as fast as `json` over many numbers

    # Its text may hold characters that end a line, or steer a terminal.
    text = polars.DataFrame(table.drop_columns(key)).write_ndjson()
    bodies = (
        body if body.isprintable() else json.dumps(json.loads(body)) for body in text.split("\n")
    )
    return map("{}: {}".format, map(json.dumps, table[key].to_pylist()), bodies)


def print_json(members: Iterable[str], notes: list[str]) -> None:
    print("{" + ",".join(map("\n  {}".format, members)) + "\n}")
    for note in notes:
        print(f"delayed-ops: note: {printable(note)}", file=sys.stderr)

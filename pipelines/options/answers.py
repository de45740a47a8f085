"""What `evaluate`, `compare` and `report` share: their options, and their JSON."""

import argparse
import json
import re
import sys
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


def print_json(learners: "pa.Table", notes: list[str], arms: "pa.Table | None" = None) -> None:
    """`{learner_id: {its other columns, "arms": {arm: {...}}}}`."""
    import polars as pl  # many times as fast as `json` over many numbers

    from delayed_ops.tables.arrays import lists

    def members(table: "pa.Table", key: str) -> pl.Series:
        name = pl.struct(k=key).struct.json_encode().str.slice(len('{"k":')).str.strip_suffix("}")
        body = pl.struct(pl.exclude("learner_id", key)).struct.json_encode()
        return pl.DataFrame(table).select(name + ": " + body).to_series()

    lines = members(learners, "learner_id")
    if arms is not None:
        counts = pl.Series(learners["arm_count"])
        own = members(arms, "arm").to_arrow()
        joined = pl.Series(lists(counts.to_numpy(), own)).list.join(",")
        lines = lines.str.strip_suffix("}") + ',"arms":{' + joined + "}}"
    text = ("\n  " + lines).str.join(",").item()
    if not text.isascii() or "\x7f" in text:  # so that no name can steer a terminal
        text = re.sub(r"[^\x00-\x7e]+", lambda found: json.dumps(found[0])[1:-1], text)
    print("{", text, "\n}", sep="")
    for note in notes:
        print(f"delayed-ops: note: {printable(note)}", file=sys.stderr)

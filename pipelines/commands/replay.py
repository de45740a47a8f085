"""`delayed-ops replay`."""

import argparse
import sys

from delayed_ops.pipelines.options.inputs import add_input_options, layout_from
from delayed_ops.pipelines.options.settings import add_settings, duration, given_settings, moment
from delayed_ops.pipelines.replay.printout import printout

from delayed_ops.display import printable
from delayed_ops.errors import SettingsError

UNTRUSTED = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Other options, such as --runner, go to Beam. The exit status is 2 for a wrong call or an "
        "unreadable input, and 3 where the outputs are written but the policy is not to be trusted."
    )
    for name, purpose in (
        (
            "decisions",
            "Avro, Parquet, JSON Lines or CSV files; none where the log is already joined",
        ),
        ("losses", "files of losses or rewards"),
    ):
        parser.add_argument(f"--{name}", nargs="+", action="extend", metavar="GLOB", help=purpose)
    parser.add_argument("--output", required=True, metavar="DIR", help="the folder to write")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier run in DIR")
    parser.add_argument(
        "--format", choices=("parquet", "avro", "jsonl"), default="parquet", help="of the outputs"
    )
    parser.add_argument(
        "--until", type=moment, metavar="TIME", help="the cut, in ISO 8601 (the latest loss's time)"
    )
    parser.add_argument(
        "--resume", metavar="DIR", help="go on from this run, with its settings and options"
    )
    parser.add_argument(
        "--look-back",
        type=duration,
        metavar="DURATION",
        help="how far before the cut a resume goes back for rows that land late (30d)",
    )
    for name, default, purpose in (
        ("invalid", 0.01, "wrong rows in an input"),
        ("unmatched", 0.5, "losses that match no decision"),
    ):
        parser.add_argument(
            f"--max-{name}",
            type=_share,
            default=default,
            metavar="SHARE",
            help=f"the share of {purpose} past which the status is 3 ({default})",
        )
    add_settings(parser)
    add_input_options(parser)


def run(args: argparse.Namespace) -> int:
    if not (args.losses or args.resume):
        raise SettingsError("--losses is required")
    from delayed_ops.pipelines.runners.running import (
        pipeline_options,  # first, as it quietens Beam's import
    )

    options = pipeline_options(args.beam_options)

    from delayed_ops.pipelines.replay.job import Replay
    from delayed_ops.pipelines.replay.problems import Tolerance

    from delayed_ops.compiled import load_compiler

    load_compiler()
    finished = Replay(
        patterns={"decision": args.decisions or [], "loss": args.losses or []},
        output=args.output,
        settings=given_settings(args),
        layout=layout_from(args),
        until=args.until,
        resume=args.resume,
        look_back=args.look_back,
        format=args.format,
        overwrite=args.overwrite,
        tolerance=Tolerance(args.max_invalid, args.max_unmatched),
    ).run(options)
    print(printout(finished, args.output), flush=True)
    if problems := finished.summary["problems"]:
        causes = printable("; and ".join(problems))
        print(f"\ndelayed-ops: the policy is not to be trusted: {causes}", file=sys.stderr)
        return UNTRUSTED
    return 0


def _share(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not a share from 0 to 1")
    return float(text)

"""`delayed-ops evaluate`."""

import argparse
import textwrap
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from delayed_ops.pipelines.options.answers import (
    SHOWN_LEARNERS,
    add_run_arguments,
    evaluator_from,
    print_json,
)

from delayed_ops.display import figure, printable, span

if TYPE_CHECKING:
    from delayed_ops.evaluation import Evaluation, Evaluator


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser, control="give the target's gain over this arm (over uniform)")
    parser.add_argument(
        "--target",
        default="learned",
        metavar="learned|uniform|arm=NAME|column=NAME",
        help="the policy to compare with the one that served the log (learned)",
    )
    parser.add_argument("--json", action="store_true", help="print every learner, as JSON")


def run(args: argparse.Namespace) -> int:
    evaluator = evaluator_from(args)
    evaluation = evaluator.evaluate(args.target, args.show if args.json else None, args.control)
    if args.json:
        print_json(evaluation.learners, evaluation.notes)
    else:
        print(_in_words(evaluator, evaluation, args.target, args.show))
    return 0


def _in_words(
    evaluator: "Evaluator", evaluation: "Evaluation", target: str, show: Sequence[str] | None
) -> str:
    from delayed_ops.evaluation.codes import rows_to_show

    shown = rows_to_show(evaluation.learners["learner_id"], show, SHOWN_LEARNERS)
    lines = [
        f"Target {printable(target)} against the logged policy. "
        f"Mean {evaluator.outcome} per decision: {evaluator.better} is better.",
        f"Values are scored {evaluator.values}.",
    ]
    for place in shown:
        lines += ["", *_learner_lines(evaluation.learners.slice(place, 1).to_pylist()[0], target)]
    notes = evaluation.notes
    if len(shown) < len(evaluation.learners):
        tally = ", ".join(f"{count:,} {verdict}" for verdict, count in evaluation.tally.items())
        everyone = f"Of all {len(evaluation.learners):,} learners: {tally}."
        notes = [f"{everyone} See the others with --show or --json.", *notes]
    return "\n\n".join(["\n".join(lines), *(textwrap.fill(printable(note), 100) for note in notes)])


def _learner_lines(row: dict[str, Any], target: str) -> Iterator[str]:
    from delayed_ops.evaluation.estimates import CONFIDENCE

    yield printable(f"{row['learner_id']}: {row['verdict']} ({row['reason']})")
    lines = [
        ("logged mean", "logged_mean", "logged_interval", "-"),
        ("target, SNIPS", "snips", "interval", "-"),
        ("target, DR", "dr", "dr_interval", "-"),
    ]
    if not row["served_by_target"]:
        lines.append(("difference", "difference", "difference_interval", "+"))
    if target != row["baseline"]:
        lines.append((f"over {printable(row['baseline'], 24)}", "gain", "gain_interval", "+"))
    width = max(len(line[0]) for line in lines) + 1
    for label, name, interval, sign in lines:
        if row[name] is not None:
            value, ends = figure(row[name], sign), span(row[interval], sign)
            yield f"  {label:<{width}}{value:>11}   {CONFIDENCE:.0%} interval {ends}"
    yield (
        f"  IPS {figure(row['ips'])}; effective sample size {row['ess']:,.0f}; "
        f"{row['scored']:,} of {row['slots']:,} slots scored"
    )
    if row["served_by_target"] and target == row["baseline"]:
        yield "  The target served this log itself: name another baseline with --control."

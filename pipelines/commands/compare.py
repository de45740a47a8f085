"""`delayed-ops compare`."""

import argparse
import sys
import textwrap
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from delayed_ops.pipelines.options.answers import (
    SHOWN_LEARNERS,
    add_run_arguments,
    evaluator_from,
    print_json,
)

from delayed_ops.display import printable

if TYPE_CHECKING:
    from delayed_ops.evaluation import Comparison, Evaluator
    from delayed_ops.evaluation.conclusions import Conclusion, Units


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(
        parser, control="the arm to compare the others with (control, else the leader)"
    )
    parser.add_argument("--json", action="store_true", help="print every learner, as JSON")


def run(args: argparse.Namespace) -> int:
    evaluator = evaluator_from(args)
    if not args.json:
        print(in_words(evaluator, args.control, args.show))
        return 0
    comparison = evaluator.compare(args.control, args.show)
    print_json(comparison.learners, comparison.notes, comparison.arms)
    if misfits := _misfits(comparison):
        print(f"delayed-ops: warning: {misfits}", file=sys.stderr)
    return 0


def in_words(
    evaluator: "Evaluator", control: str | None = None, show: Sequence[str] | None = None
) -> str:
    from delayed_ops.evaluation.codes import rows_to_show
    from delayed_ops.evaluation.conclusions import Units, conclusions

    comparison, units = evaluator.compare(control), Units(evaluator.run.settings)
    learners = comparison.learners
    shown = rows_to_show(learners["learner_id"], show, SHOWN_LEARNERS)
    blocks = [
        f"Mean {evaluator.outcome} per decision, {evaluator.values}: {evaluator.better} is better."
    ]
    blocks += ["\n".join(_lines(one, units)) for one in conclusions(comparison, units, shown)]
    notes = comparison.notes
    if len(shown) < len(learners):
        winners = len(learners) - learners["winner"].null_count
        everyone = f"Of all {len(learners):,} learners, {winners:,} have a winner."
        others = f"{everyone} See the others with --show or --json. {_misfits(comparison)}"
        notes = [others, *notes]
    return "\n\n".join([*blocks, *(textwrap.fill(printable(note), 100) for note in notes)])


def _lines(found: "Conclusion", units: "Units") -> Iterator[str]:
    from delayed_ops.evaluation.conclusions import chance

    yield f"{printable(found.learner['learner_id'])}: {found.headline}"
    for text in filter(None, [found.details, found.warning and f"Warning: {found.warning}"]):
        yield textwrap.fill(text, 100, initial_indent="  ", subsequent_indent="  ")
    lift = "lift, points" if units.is_rate else "lift"
    rows = [["arm", "decisions", "mean", "interval", lift, "interval", "best", "verdict"]]
    role = "(reference)" if found.learner["control_is_leader"] else "(control)"
    for arm in found.arms:
        is_control = arm["arm"] == found.learner["control"]
        lifts = units.change(arm["lift"]), units.changes(arm["lift_interval"])
        rows.append(
            [
                printable(arm["arm"], 24),
                f"{arm['decisions']:,}",
                *(units.level(arm["mean"]), units.levels(arm["interval"])),
                *(("", "") if is_control else lifts),
                chance(arm["chance_best"]),
                role if is_control else arm["verdict"],
            ]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    yield ""
    for name, *figures, verdict in rows:
        middle = map(str.rjust, figures, widths[1:])
        yield "  ".join(["", name.ljust(widths[0]), *middle, verdict])
    if found.hidden_arms:
        yield f"  and {found.hidden_arms:,} more arms: see --json"


def _misfits(comparison: "Comparison") -> str:
    fits, names = (comparison.learners[c].to_pylist() for c in ("fits_probabilities", "learner_id"))
    misfits = [name for name, fit in zip(names, fits, strict=True) if not fit]
    if not misfits:
        return ""
    return (
        "The arms' counts do not fit their logged probabilities in "
        f"{len(misfits):,} of {len(names):,} learners, such as {misfits[0]!r}."
    )

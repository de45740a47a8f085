"""The summary that a replay prints for a person to read."""

from collections.abc import Iterator
from typing import Any

from delayed_ops.display import percent, printable

_REASONS = {
    "invalid": "a field is null, empty or impossible",
    "unknown_arm": "the arm is not one of --arms",
    "out_of_range": "the value is outside --range",
    "duplicate_decision": "a decision with that id was still open",
    "duplicate_loss": "the loss repeats another",
    "unmatched_loss": "no decision with that id within the window",
    "no_loss": "the window closed without its loss",
    "incomplete_probes": "its decision did not get all its probes",
}
_NAME_WIDTH = 32
_SHOWN_DIMENSIONS = 6


def printout(summary: dict[str, Any], busiest: list[dict[str, Any]], output: str) -> str:
    return "\n".join(_lines(summary, busiest, output))


def _lines(summary: dict[str, Any], busiest: list[dict[str, Any]], output: str) -> Iterator[str]:
    columns = ["read", "carried", "applied", "pending", "rejected"]
    if not (summary["decisions"]["carried"] or summary["losses"]["carried"]):
        columns.remove("carried")
    yield " " * 10 + "".join(f"{name:>13}" for name in columns)
    for kind in ("decisions", "losses"):
        yield f"{kind:<10}" + "".join(f"{summary[kind][name]:>13,}" for name in columns)

    updates, defaulted = summary["updates"], summary["defaulted"]
    joined = "joined with a loss" if summary["decisions"]["applied"] else "from a logged loss"
    yield f"\n{updates:,} updates: {updates - defaulted:,} {joined}, {defaulted:,} defaulted."
    if summary["cut"]:
        yield f"The cut is {summary['cut']}. Pending rows stay in the state, for --resume."
    if late := sum(summary["late"].values()):
        yield f"{late:,} rows were late: they belong before the resumed run's cut."
    if summary["rejected"]:
        yield "\nRejected:"
    for reason, count in summary["rejected"].items():
        yield f"{count:>13,}  {reason}: {_REASONS[reason]}"

    if busiest:
        shown = f", the {len(busiest)} busiest of {summary['learners']:,} learners"
        yield f"\nPolicies at the cut{shown if summary['learners'] > len(busiest) else ''}:"
    width = max((len(_name(policy["learner_id"])) for policy in busiest), default=0)
    for policy in busiest:
        name = _name(policy["learner_id"])
        yield f"  {name:<{width}} {policy['version']:>11,} updates   {_leaders(policy)}"
    yield f"\nWrote {printable(output)}: slots/, policies/, rejected/, state/ and summary.json"


def _leaders(policy: dict[str, Any]) -> str:
    if (point := policy["point"]) is not None:
        more = ", …" if len(point) > _SHOWN_DIMENSIONS else ""
        return f"({', '.join(f'{x:.4g}' for x in point[:_SHOWN_DIMENSIONS])}{more})"
    return (
        ",  ".join(f"{_name(arm)} {percent(share)}" for arm, share in policy["arms"])
        or "no arms yet"
    )


def _name(text: str) -> str:
    return printable(text, _NAME_WIDTH)

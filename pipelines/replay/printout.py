"""The summary that a replay prints for a person to read."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from delayed_ops.display import percent, printable

if TYPE_CHECKING:
    from delayed_ops.pipelines.replay.summary import Finished

_REASONS = {
    "invalid": "a field is null, empty or impossible",
    "unknown_arm": "the arm is not one of --arms",
    "out_of_range": "the value is outside 0,1, and no --range is given",
    "before_cut": "the row came too late to go back for",
    "duplicate_decision": "a decision with that id was still open",
    "duplicate_loss": "the loss repeats another",
    "unmatched_loss": "no decision with that id within the window",
    "no_loss": "the window closed without its loss",
    "incomplete_probes": "its decision did not get all its probes",
}
_NAME_WIDTH = 32
_SHOWN_DIMENSIONS, _SHOWN_ARMS = 6, 3


def printout(finished: "Finished", output: str) -> str:
    return "\n".join(_lines(finished, output))


def _lines(finished: "Finished", output: str) -> Iterator[str]:
    summary, busiest = finished.summary, finished.busiest
    columns = list(summary["losses"])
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
    if finished.went_back:
        since = summary["since"] or "the beginning"
        yield f"It went back to {since} for late rows, and replaces the earlier outputs after that."
    if summary["clipped"]:
        yield f"{summary['clipped']:,} values were beyond --range, and were clipped."
    if summary["copies_skipped"]:
        yield f"{summary['copies_skipped']:,} files were skipped as copies of others."
    yield from (f"Note: {printable(notice)}" for notice in summary["notices"])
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
        yield f"  {name:<{width}}   {_leaders(policy)}"
    yield f"\nWrote {printable(output)}: slots/, policies/, rejected/, state/ and summary.json"


def _leaders(policy: dict[str, Any]) -> str:
    if (point := policy["point"]) is not None:
        more = ", …" if len(point) > _SHOWN_DIMENSIONS else ""
        return f"({', '.join(f'{x:.4g}' for x in point[:_SHOWN_DIMENSIONS])}{more})"
    shares = zip(policy["arms"] or (), policy["probabilities"] or (), strict=False)
    leading = sorted(shares, key=lambda share: -share[1])[:_SHOWN_ARMS]
    return ",  ".join(f"{_name(arm)} {percent(share)}" for arm, share in leading) or "no arms yet"


def _name(text: str) -> str:
    return printable(text, _NAME_WIDTH)

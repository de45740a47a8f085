"""What limits an answer, in words."""

from collections import Counter
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from delayed_ops.display import figure
from delayed_ops.evaluation.slots import Slots
from delayed_ops.evaluation.verdicts import THIN
from delayed_ops.tables.arrays import Array

WHY_LEFT_OUT = {
    "no_probability": "no probability was logged",
    "window_open": "the window was still open at the cut, so only decisions with an early outcome "
    "have a slot",
    "earlier_run": "the policy of that time is in the folder of an earlier run",
    "not_offered": "the target's arm was not on offer",
    "no_choice": "the target's chance is null",
}


def on_evaluation(
    slots: Slots, target: object, rows: pa.Table, left_out: dict[str, Array], skipped: Counter[str]
) -> Iterator[str]:
    run = slots.run
    yield from _on_slots(slots, skipped)
    for reason, why in WHY_LEFT_OUT.items():
        if count := left_out[reason].sum():
            yield f"{count:,} of {slots.total:,} slots are left out: {why}."
    if run.pending and (run.settings["release"], run.settings["missing"]) == ("arrival", "skip"):
        yield (
            f"{run.pending:,} decisions were pending at the cut, so near it quick "
            "outcomes count for more than slow ones."
        )
    if target == "learned" and slots.anonymous:
        yield (
            f"{slots.anonymous:,} slots are anonymous. They are scored at the "
            "time of the outcome, which flatters learning if they were decided long before."
        )
    if str(target).startswith("arm=") and pc.any(pc.equal(rows["verdict"], THIN)).as_py():
        yield "To tell one arm from another, `delayed-ops compare` needs far fewer decisions."


def on_comparison(slots: Slots, rows: pa.Table, skipped: Counter[str]) -> Iterator[str]:
    yield from _on_slots(slots, skipped)
    if waiting := (pc.sum(rows["unripe"]).as_py() or 0) + (slots.run.pending or 0):
        yield (
            f"{waiting:,} decisions are not counted yet, as their window was still open at the "
            "cut. Counting them now would favour the arms whose outcomes come sooner."
        )
    if slots.total and not slots.logged_counts.any():
        yield (
            "No probability was logged, so the arms' counts are not checked, and the answer holds "
            "only if arms were served at random, whoever the visitor."
        )
    if slots.run.summary.get("family") == "contextual" and not slots.run.settings["min_share"]:
        yield (
            "Lifts average over all visitors. If this learner served the log, it may have "
            "kept an arm from some of them, which biases its lift: --min-share prevents that."
        )
    if slots.anonymous:
        yield (
            f"{slots.anonymous:,} slots are anonymous. They count at the time of the outcome, and "
            "nothing tells how many outcomes are still to come."
        )


def _on_slots(slots: Slots, skipped: Counter[str]) -> Iterator[str]:
    run = slots.run
    if not slots.total:
        where = "between --since and --until" if run.narrowed else "yet"
        yield f"The run has made no update {where}, so there is nothing to score."
    if run.history.missing:
        yield (
            f"The earlier run in {run.history.missing} is gone, so its slots and those of the "
            "runs before it are not counted."
        )
    elif (slots.lacks_start & (slots.counts > 0)).any():
        yield "This run resumed another that it does not name. Only the later slots are counted."
    if skipped:
        yield (
            f"{skipped.total():,} decisions had no {run.settings['outcome']} and were skipped. The "
            "estimates are biased if that depends on the arm or on the value: see --missing and "
            "--window."
        )
    if slots.beyond_range:
        low, high = map(figure, run.settings["range"])
        how = "clipped" if slots.clipped else "as logged; --clipped scores them as the learner did"
        yield f"{slots.beyond_range:,} values are outside {low} to {high}. They are scored {how}."

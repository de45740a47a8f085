"""The causes of status 3: the outputs are written, but the policy is not to be trusted."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from delayed_ops.config import Config
from delayed_ops.records import KINDS, Kind
from delayed_ops.tables.tally import PLURAL, Tally
from delayed_ops.times import to_datetime

_BAD_ROW_REASONS = ("invalid", "unknown_arm", "before_cut")
_UPDATES_THAT_SHOULD_VARY = 100
# One learner's share of wrong rows varies more than the input's, so it is allowed this many times
# as much, and a few rows besides.
_LEARNER_ALLOWANCE, _FEWEST_LOST = 10, 20


@dataclass(frozen=True)
class Tolerance:
    max_invalid: float = 0.01
    max_unmatched: float = 0.5


def problems(
    tally: Tally,
    config: Config,
    tolerance: Tolerance,
    is_first: bool,
    diagnose: Callable[[], str | None] = lambda: None,
) -> list[str]:
    """`diagnose` gives the likely cause of a join that failed."""
    found = list(tally.doubts.values())
    for kind in KINDS:
        found += _bad_rows(tally, kind, tolerance)
    found += (out_of_range := list(_out_of_range(tally, config, tolerance)))
    found += _outages(tally, config)

    unmatched = tally.rejected("loss")["unmatched_loss"]
    settled, updates = unmatched + tally.rows("loss", "applied"), tally.counts["updates"]
    failures = []
    if unmatched > tolerance.max_unmatched * settled:
        failures.append(
            f"{unmatched:,} of {settled:,} losses matched no decision (unmatched_loss), "
            f"more than --max-unmatched {tolerance.max_unmatched:g}"
        )
    if is_first and not (updates or tally.rows("loss", "attached") or out_of_range):
        failures.append("the run made no update, and no loss joined a decision")
    if failures and (cause := diagnose() or _why_nothing_is_due(tally)):
        failures[0] += f": {cause}"
    found += failures

    is_flat = updates >= _UPDATES_THAT_SHOULD_VARY and tally.lowest_loss == tally.highest_loss
    if is_first and is_flat and not (out_of_range or failures):
        found.append(
            f"all {updates:,} updates had the same loss, {tally.lowest_loss:g}, so there was "
            f"nothing to learn{_why_all_are_alike(tally, config)}"
        )
    if withheld := sorted(tally.withheld_at_cut):
        refusal = tally.withheld_at_cut[withheld[0]]
        found.append(f"no policy was published for {_learners(withheld)}: {refusal}")
    return found


def learners_with_lost_losses(
    tally: Tally, lost: Counter[str], config: Config, tolerance: Tolerance
) -> list[str]:
    """A share that is small for the input may be all of one learner's, whose decisions then count
    as failures. `lost` has the rejected losses by "reason learner"."""
    if config.missing_value is None:
        return []
    wrong, unmatched = Counter[str](), Counter[str]()
    for name, count in lost.items():
        reason, _, learner = name.partition(" ")
        if learner in tally.sound_losses:
            (unmatched if reason == "unmatched_loss" else wrong)[learner] += count
    found = []
    for counts, most, what in (
        (wrong, _LEARNER_ALLOWANCE * tolerance.max_invalid, "are wrong rows"),
        (unmatched, tolerance.max_unmatched, "matched no decision (unmatched_loss)"),
    ):
        totals = {
            learner: max(count, tally.sound_losses[learner] + count * (counts is wrong))
            for learner, count in counts.most_common()
            if count >= _FEWEST_LOST
        }
        if hit := [learner for learner, total in totals.items() if counts[learner] > most * total]:
            found.append(
                f"{counts[hit[0]]:,} of the {totals[hit[0]]:,} losses of {_learners(hit)} {what}, "
                f"so their decisions count as {config.missing_value:g}: see rejected/"
            )
    return found


def _bad_rows(tally: Tally, kind: Kind, tolerance: Tolerance) -> Iterator[str]:
    read, rejected = tally.rows(kind, "read"), tally.rejected(kind)
    bad = {reason: rejected[reason] for reason in _BAD_ROW_REASONS if rejected[reason]}
    if sum(bad.values()) <= tolerance.max_invalid * read:
        return
    commonest = max(bad, key=bad.__getitem__)
    example, hint = tally.examples[f"{kind} {commonest}"], ""
    if commonest == "before_cut":
        hint = " (a resume goes back no further than --look-back, and needs the earlier inputs)"
    elif "to 2199" in example:
        hint = " (are the times in another unit? See --time-unit)"
    yield (
        f"{sum(bad.values()):,} of {read:,} {PLURAL[kind]} are {' or '.join(bad)}, more than "
        f"--max-invalid {tolerance.max_invalid:g}. For example, {example}{hint}"
    )


def _out_of_range(tally: Tally, config: Config, tolerance: Tolerance) -> Iterator[str]:
    if not (count := tally.rejected("loss")["out_of_range"]):
        return
    read, amount = tally.rows("loss", "read"), tally.amounts["out_of_range"]
    share = 1 - tally.amounts["in_range"] / (tally.amounts["in_range"] + amount)
    if max(count / read, share) > tolerance.max_invalid:
        low, high = min(tally.lowest_value, 0), max(tally.highest_value, 0)
        yield (
            f"{count:,} of {read:,} losses, with {share:.0%} of the total {config.outcome}, are "
            f"out_of_range and were not used. The values go from {tally.lowest_value:g} to "
            f"{tally.highest_value:g}: give a range, such as --range {low:g},{high:g}. "
            f"For example, {tally.examples['loss out_of_range']}"
        )


def _outages(tally: Tally, config: Config) -> Iterator[str]:
    if not tally.outages:
        return
    worst = sorted(tally.outages, key=lambda learner: (-tally.outages[learner].decisions, learner))
    outage = tally.outages[worst[0]]
    stopped, until = (
        f"{to_datetime(t):%Y-%m-%dT%H:%M:%SZ}" for t in (outage.last_loss, outage.until)
    )
    effect = "" if config.missing_value is None else f", which count as {config.missing_value:g}"
    yield (
        f"the losses of {_learners(worst)} stop at {stopped}, while {outage.decisions:,} decisions "
        f"go on until {until}{effect}. Is a feed down, a file still to come, or --until too late?"
    )


def _learners(names: list[str]) -> str:
    shown = ", ".join(map(repr, names[1:4])) + (
        f" and {len(names) - 4:,} more" if names[4:] else ""
    )
    return f"learner {names[0]!r}" + (f" (and likewise {shown})" if shown else "")


def _why_all_are_alike(tally: Tally, config: Config) -> str:
    if clipped := tally.counts["clipped"]:
        return f": {clipped:,} values were clipped, so --range may be wrong"
    if config.missing_value is None and config.window is not None:
        return ": a log that has only failures needs --missing, the value of a decision without one"
    return ""


def _why_nothing_is_due(tally: Tally) -> str | None:
    if tally.counts["updates"]:
        return None
    if not tally.rows("loss", "read"):
        return "there are no losses, and without --until only a loss moves the cut"
    if tally.rows("loss", "pending"):
        return "every sound loss is pending, and waits for its decision or for the cut: see --until"
    return None

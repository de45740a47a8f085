"""`summary.json`: where every row went, and why the policy might not be trusted."""

from dataclasses import dataclass
from typing import Any

from delayed_ops.pipelines.replay.diagnosis import why_losses_do_not_join
from delayed_ops.pipelines.replay.staging import Ledger

from delayed_ops.config import Config
from delayed_ops.io.inputs import Split
from delayed_ops.join.checks import BAD_ROW_REASONS
from delayed_ops.records import KINDS, Kind
from delayed_ops.tables.tally import PLURAL
from delayed_ops.times import BEFORE_ALL, to_datetime

FORMAT_VERSION = 1
_UPDATES_THAT_SHOULD_VARY = 100


@dataclass(frozen=True)
class Tolerance:
    max_invalid: float = 0.01
    max_unmatched: float = 0.5


def summarise(ledger: Ledger, config: Config, cut: int, format: str) -> dict[str, Any]:
    tally, summary = ledger.tally, {}
    for kind in KINDS:
        counts = {
            name: tally.rows(kind, name) for name in ("read", "carried", "applied", "pending")
        }
        counts["rejected"] = tally.rejected(kind).total()
        # Each of the five is counted by itself, so a lost or doubled row shows here.
        if (
            counts["read"] + counts["carried"]
            != counts["applied"] + counts["pending"] + counts["rejected"]
        ):
            raise RuntimeError(f"the {PLURAL[kind]} do not add up: {counts}")
        summary[PLURAL[kind]] = counts
    return {
        "format_version": FORMAT_VERSION,
        **summary,
        "updates": tally.counts["updates"],
        "defaulted": tally.counts["defaulted"],
        "clipped": tally.counts["clipped"],
        "late": {PLURAL[kind]: tally.rows(kind, "late") for kind in KINDS},
        "rejected": dict((tally.rejected("decision") + tally.rejected("loss")).most_common()),
        "learners": ledger.learners + len(tally.withheld_at_cut),
        "cut": None if cut == BEFORE_ALL else to_datetime(cut).isoformat(),
        "format": format,
        "settings": config.to_json(),
    }


def problems(
    ledger: Ledger,
    config: Config,
    tolerance: Tolerance,
    splits: dict[Kind, list[Split]],
    first_run: bool,
) -> list[str]:
    tally = ledger.tally
    found = [text for kind in KINDS if (text := _too_many_bad_rows(ledger, kind, tolerance))]
    unmatched = tally.rejected("loss")["unmatched_loss"]
    settled, updates = unmatched + tally.rows("loss", "applied"), tally.counts["updates"]

    failures = []
    if unmatched > tolerance.max_unmatched * settled:
        failures.append(
            f"{unmatched:,} of {settled:,} losses matched no decision (unmatched_loss), "
            f"more than --max-unmatched {tolerance.max_unmatched:g}"
        )
    if first_run and not updates:
        failures.append("the run made no update")
    if failures:
        cause = why_losses_do_not_join(splits, config) or _why_nothing_is_due(ledger, config)
        failures[0] += f": {cause}" if cause else ""
    found += failures

    if (
        first_run
        and updates >= _UPDATES_THAT_SHOULD_VARY
        and tally.lowest_loss == tally.highest_loss
    ):
        advice = (
            ": a log that has only failures needs --missing, the value of a decision without one"
        )
        applies = config.missing_value is None and config.window is not None
        found.append(
            f"all {updates:,} updates had the same loss, {tally.lowest_loss:g}, so there was "
            f"nothing to learn{advice if applies else ''}"
        )
    if withheld := sorted(tally.withheld_at_cut):
        others = f" and {len(withheld) - 1:,} more" if len(withheld) > 1 else ""
        refusal = tally.withheld_at_cut[withheld[0]]
        found.append(f"no policy was published for learner {withheld[0]!r}{others}: {refusal}")
    return found


def _too_many_bad_rows(ledger: Ledger, kind: Kind, tolerance: Tolerance) -> str | None:
    read, rejected = ledger.tally.rows(kind, "read"), ledger.tally.rejected(kind)
    bad = {reason: rejected[reason] for reason in BAD_ROW_REASONS if rejected[reason]}
    if sum(bad.values()) <= tolerance.max_invalid * read:
        return None
    example = ledger.examples[f"{kind} {max(bad, key=bad.__getitem__)}"]
    hint = " (are the times in another unit? See --time-unit)" if "to 2199" in example else ""
    return (
        f"{sum(bad.values()):,} of {read:,} {PLURAL[kind]} are {' or '.join(bad)}, more than "
        f"--max-invalid {tolerance.max_invalid:g}. For example, {example}{hint}"
    )


def _why_nothing_is_due(ledger: Ledger, config: Config) -> str | None:
    tally = ledger.tally
    if tally.counts["updates"]:
        return None
    if not tally.rows("loss", "read"):
        return "there are no losses, and without --until only a loss moves the cut"
    if tally.rows("loss", "pending"):
        waits_for = "its window to close" if config.release == "close" else "the cut to reach it"
        return f"every sound loss is pending, waiting for {waits_for}: see --window and --until"
    return None

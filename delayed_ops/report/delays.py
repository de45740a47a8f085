"""How long each decision waited for its first loss, and what share each window would catch."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from delayed_ops.evaluation.run import Run
from delayed_ops.report.axes import ROUND_DURATIONS, Axis, duration_axis, number_axis, staircase
from delayed_ops.tables.arrays import Array, numbers

_CURVE_POINTS = 300
_TABLE_ROWS = 9


@dataclass(frozen=True)
class Delays:
    gaps: Array  # sorted, in microseconds, whichever of the two came first
    window: int
    early: int  # losses that came before their decision
    missed: int  # unmatched losses that a longer window would have made a decision's first
    repeats: int  # unmatched losses whose decision had an earlier one
    untraced: int  # unmatched losses whose decision is not known

    @property
    def total(self) -> int:
        return len(self.gaps) + self.untraced

    def caught(self, windows: Array) -> Array:
        return np.searchsorted(self.gaps, windows, side="right")

    def quantile(self, share: float) -> int:
        return int(np.quantile(self.gaps, share, method="inverted_cdf"))

    @property
    def table(self) -> list[tuple[int, int]]:
        """Round windows up to one that catches all, and the run's own, each with its catch."""
        shorter = self._round_windows[self._round_windows < self.window]
        shorter = shorter[: np.searchsorted(shorter, self.gaps[-1]) + 1]
        longer = self._round_windows[self._round_windows > self.window]
        longer = longer[np.linspace(0, len(longer) - 1, min(len(longer), 4)).astype(int)]
        windows = np.concatenate([shorter, [self.window], longer])[-_TABLE_ROWS:]
        return list(zip(windows.tolist(), self.caught(windows).tolist(), strict=True))

    @property
    def chart(self) -> tuple[Axis, Axis, str]:
        x, y = duration_axis(self._round_windows), number_axis(0, 1, percent=True)
        windows = np.geomspace(x.low, x.high, _CURVE_POINTS).round().astype(np.int64)
        return x, y, staircase(x.place(windows), y.place(self.caught(windows) / self.total))

    @property
    def _round_windows(self) -> Array:
        ends = min(self.quantile(0.02), self.window), max(self.gaps[-1], self.window)
        first, last = np.searchsorted(ROUND_DURATIONS, ends)
        return ROUND_DURATIONS[max(first - 1, 0) : max(last, 1) + 1]


def find_delays(run: Run) -> Delays:
    times = run.table("slots", ["loss_time", "decision_time"])
    joined = numbers(pc.subtract(*times.columns).cast(pa.int64()).drop_null())
    unmatched = run.rejected_as("unmatched_loss")
    missed, traced = _trace(run, unmatched, times) if len(unmatched) else (joined[:0], 0)
    gaps = np.concatenate([joined, missed])
    return Delays(
        gaps=np.sort(abs(gaps)),
        window=run.window,
        early=int(np.count_nonzero(gaps < 0)),
        missed=len(missed),
        repeats=traced - len(missed),
        untraced=len(unmatched) - traced,
    )


def _trace(run: Run, unmatched: Array, slot_times: pa.Table) -> tuple[Array, int]:
    """Look for each loss's decision: the nearest in time with its id, as ids may be used again.

    Give the gaps of those that are their decision's first loss, and the number that have one.
    """
    import polars as pl  # only runs with unmatched losses pay for it

    key = ["learner_id", "decision_id"]
    as_text = pl.col("learner_id").cast(pl.String)
    losses, skipped = (
        pl.DataFrame(run.take("rejected", [*key, "event_time"], rows)).with_columns(as_text)
        for rows in (unmatched, run.rejected_as("no_loss"))
    )
    slots = pl.DataFrame(run.table("slots", key)).hstack(pl.DataFrame(slot_times))
    slots = slots.filter(pl.col("decision_id").is_in(losses["decision_id"].implode()))
    decisions = pl.concat(
        [slots.with_columns(as_text), skipped.rename({"event_time": "decision_time"})],
        how="diagonal",
    )
    traced = (
        losses.sort("event_time")
        .join_asof(
            decisions.sort("decision_time"),
            left_on="event_time",
            right_on="decision_time",
            by=key,
            strategy="nearest",
            check_sortedness=False,
        )
        .drop_nulls("decision_time")
    )
    firsts = traced.filter(pl.col("loss_time").is_null()).unique(
        [*key, "decision_time"], keep="first"
    )
    gaps = (firsts["event_time"] - firsts["decision_time"]).dt.total_microseconds()
    return gaps.to_numpy(), len(traced)

"""How long each decision waited for its first loss, and what share each window would catch."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from delayed_ops.evaluation.codes import codes_in
from delayed_ops.evaluation.run import Run
from delayed_ops.records import TIMESTAMP
from delayed_ops.report.axes import ROUND_DURATIONS, Axis, duration_axis, number_axis, staircase
from delayed_ops.tables.arrays import Array, arrow, decoded, numbers, whole
from delayed_ops.times import DAY, SECOND

_CURVE_POINTS = 300
_TABLE_ROWS = 9
_MOST_TRACED = 200_000
_KEY = ["learner_id", "decision_id"]
_UNMATCHED = pa.schema([*((name, pa.string()) for name in _KEY), ("event_time", TIMESTAMP)])


class Delays:
    """Give `add` every slot, with the `columns`, and then call `finish`."""

    def __init__(self, run: Run, has_unmatched: bool) -> None:
        self._run, self.window = run, run.window
        digits = np.outer(10.0 ** np.arange(-8, 3), np.arange(100, 1000)).ravel()
        units = [digits * SECOND, *(digits[digits >= 1] * u for u in (60e6, 3600e6, DAY))]
        # Every duration with three digits in some unit, and how many delays are at most that.
        self._edges = np.unique(np.concatenate([*units, [0, self.window]]).round().astype(np.int64))
        self._caught = np.zeros(len(self._edges), np.int64)
        self.early = 0  # losses that came before their decision
        self.missed = 0  # unmatched losses that a longer window would have made a decision's first
        self.repeats = 0  # unmatched losses whose decision had an earlier one
        self.untraced = 0  # unmatched losses whose decision is not known
        self.stride = 1  # one in this many of the unmatched losses is traced
        self._unmatched = self._sample_unmatched() if has_unmatched else _UNMATCHED.empty_table()
        self._decisions: list[pa.Table] = []
        self.columns = ["loss_time", *(_KEY if has_unmatched else ())]

    def add(self, slots: pa.Table) -> None:
        gaps = pc.subtract(slots["loss_time"], slots["decision_time"]).cast(pa.int64())
        self._count(numbers(gaps.drop_null()), 1)
        if len(self._unmatched):
            self._keep_wanted(slots.select([*_KEY, "decision_time", "loss_time"]))

    def finish(self) -> None:
        """Look for each loss's decision: the nearest in time with its id, as ids may come again."""
        if not len(self._unmatched):
            return
        import polars as pl

        for table in self._run.rejected() if self._run.settings["missing"] == "skip" else ():
            skipped = _rejected_as(table, "no_loss")
            skipped = skipped.rename_columns({"event_time": "decision_time"})
            self._keep_wanted(skipped.append_column("loss_time", pa.nulls(len(skipped), TIMESTAMP)))
        losses = pl.DataFrame(self._unmatched)
        if not self._decisions:
            self.untraced = len(losses) * self.stride
            return
        decisions = pl.DataFrame(pa.concat_tables(self._decisions))
        traced = (
            losses.sort("event_time")
            .join_asof(
                decisions.sort("decision_time"),
                left_on="event_time",
                right_on="decision_time",
                by=_KEY,
                strategy="nearest",
                check_sortedness=False,
            )
            .drop_nulls("decision_time")
        )
        firsts = traced.filter(pl.col("loss_time").is_null()).unique(
            [*_KEY, "decision_time"], keep="first"
        )
        gaps = (firsts["event_time"] - firsts["decision_time"]).dt.total_microseconds()
        self._count(gaps.to_numpy(), self.stride)
        self.missed, self.repeats, self.untraced = (
            self.stride * count
            for count in (len(firsts), len(traced) - len(firsts), len(losses) - len(traced))
        )

    @property
    def known(self) -> int:
        return int(self._caught[-1])

    @property
    def total(self) -> int:
        return self.known + self.untraced

    def caught(self, windows: Array) -> Array:
        return self._caught[np.searchsorted(self._edges, windows, side="right") - 1]

    def quantile(self, share: float) -> int:
        return int(self._edges[np.searchsorted(self._caught, share * self.known)])

    @property
    def table(self) -> list[tuple[int, int]]:
        """Round windows up to one that catches all, and the run's own, each with its catch."""
        shorter = self._round_windows[self._round_windows < self.window]
        shorter = shorter[: np.searchsorted(shorter, self.quantile(1)) + 1]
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
        ends = min(self.quantile(0.02), self.window), max(self.quantile(1), self.window)
        first, last = np.searchsorted(ROUND_DURATIONS, ends)
        return ROUND_DURATIONS[max(first - 1, 0) : max(last, 1) + 1]

    def _count(self, gaps: Array, weight: int) -> None:
        self.early += weight * int(np.count_nonzero(gaps < 0))
        self._caught += weight * np.searchsorted(np.sort(abs(gaps)), self._edges, side="right")

    def _keep_wanted(self, decisions: pa.Table) -> None:
        wanted = whole(self._unmatched["decision_id"])
        self._decisions.append(
            decoded(decisions.filter(pc.is_in(decisions["decision_id"], wanted)))
        )

    def _sample_unmatched(self) -> pa.Table:
        """By a hash of the id, so that the losses of one decision stay together."""
        import polars as pl  # only runs with unmatched losses pay for it

        def sampled(rows: Any) -> Any:
            return rows.filter(pl.col("decision_id").hash() % self.stride == 0)

        held, count = pl.DataFrame(_UNMATCHED.empty_table()), 0
        for table in self._run.rejected():
            rows = pl.DataFrame(_rejected_as(table, "unmatched_loss"))
            held = held.vstack(sampled(rows))
            count += len(rows)
            while count > _MOST_TRACED * self.stride:
                self.stride *= 2
                held = sampled(held)
        return held.to_arrow().cast(_UNMATCHED)


def _rejected_as(rejected: pa.Table, reason: str) -> pa.Table:
    wanted = arrow(codes_in(rejected["reason"], pa.array([reason])) == 0)
    return decoded(rejected.select([*_KEY, "event_time"]).filter(wanted))

"""The one set of rules for taking learners through time: in an Engine, a stream and a Beam key."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from delayed_ops.config import Config
from delayed_ops.join.checks import check
from delayed_ops.join.cut import cut_of, latest_times
from delayed_ops.records import Kind
from delayed_ops.runtime.shard import Shard
from delayed_ops.state import codec
from delayed_ops.state.folder import run_blob
from delayed_ops.state.snapshot import Snapshot
from delayed_ops.tables import events
from delayed_ops.tables.arrays import numbers
from delayed_ops.tables.batch import Batch
from delayed_ops.tables.output import Output
from delayed_ops.tables.tally import Tally
from delayed_ops.times import BEFORE_ALL, NEVER


def _always() -> bool:
    return True


class Driver:
    """Takes rows, and moves a shard as far as they allow. All times are microseconds.

    A replay calls `advance`, and a stream `follow`. Both work only as their outputs are taken.
    A driver that holds all the learners finds the cut itself. One of several is told it.

    Args:
      start: the state to go on from.
      latest_losses: those of that state, which decide the cut together with the losses to come.
      start_cut: rows up to this time are `before_cut`. See `for_stream`.
      join_only: give slots, and learn nothing.
    """

    def __init__(
        self,
        config: Config,
        start: Snapshot | None = None,
        *,
        latest_losses: Sequence[int] = (),
        start_cut: int = BEFORE_ALL,
        join_only: bool = False,
    ) -> None:
        self.config, self.join_only, self.start_cut = config, join_only, start_cut
        self.shard = Shard(config, start, join_only)
        self.latest_losses = list(latest_losses)

    @classmethod
    def for_stream(
        cls,
        config: Config,
        start: Snapshot,
        latest_losses: Sequence[int] = (),
        join_only: bool = False,
    ) -> "Driver":
        """Start a stream from a saved state, whose rows the sources may send again."""
        tables = {
            name: [as_stream_start(name, table) for table in parts]
            for name, parts in start.tables.items()
        }
        return cls(
            config,
            replace(start, tables=tables),
            latest_losses=latest_losses,
            start_cut=start.done_until,
            join_only=join_only,
        )

    @property
    def cut(self) -> int:
        """How far the losses so far let time go."""
        return max(self.start_cut, cut_of(self.latest_losses))

    def check(self, kind: Kind, batch: Batch, output: Output) -> pa.Table:
        """Return the sound rows, for `add`, and record the others. It may run on any thread."""
        return checked(batch, kind, self.config, output, self.start_cut)

    def add(self, kind: Kind, rows: pa.Table, tally: Tally) -> None:
        """Take checked rows, of any time and in any order. Late ones wait for the next tick."""
        self.shard.add(kind, rows, tally)
        if kind == "loss":
            self.latest_losses = latest_times(self.latest_losses, numbers(rows["event_time"]))

    def advance(
        self, until: int | None = None, go_on: Callable[[], bool] = _always
    ) -> Iterator[Output]:
        """Do every instant up to `until`, by default the cut, or stop once `go_on` says no."""
        return self.shard.advance(self.cut if until is None else until, go_on)

    def follow(
        self, watermark: int, cut: int | None = None, go_on: Callable[[], bool] = _always
    ) -> Iterator[Output]:
        """Go as far as a stream may, once every row up to `watermark` has come.

        The caller has taken `lateness` off the watermark. Past the cut no window closes, but late
        losses are used, and a tick is published for the learners that no window could change.
        """
        cut = self.cut if cut is None else cut
        yield from self.shard.advance(min(watermark, cut), go_on)
        if watermark > cut and self.shard.done_until >= cut:
            yield from self.use_late_losses(watermark)
            yield self.shard.publish_early(watermark)

    def use_late_losses(self, watermark: int = NEVER) -> Iterator[Output]:
        """Go past the cut to the ticks at which late losses wait, while that closes no window."""
        while (tick := self.shard.late_loss_instant()) <= min(watermark, NEVER - 1):
            yield from self.shard.advance(tick)

    def final_output(self) -> Output:
        """Every learner's `final` policy, and a tally of what is pending."""
        output = self.shard.final_policies()
        self.shard.snapshot().count_undecided(output.tally, "pending")
        return output

    def state(self) -> list[bytes]:
        """The blobs of a whole state folder, where this driver holds all the learners."""
        run = run_blob(self.config, self.join_only, self.latest_losses, snapshots=1)
        return [run, *codec.from_snapshot(self.shard.snapshot())]


def as_stream_start(name: str, table: pa.Table) -> pa.Table:
    """A saved state's table, as a stream that starts from it keeps it."""
    return events.as_preloaded(table) if name == "waiting_loss" else table


def clock_blob(shard: Shard, tables: int) -> bytes:
    """The first of a snapshot's blobs, for one whose tables are packed apart."""
    return codec.pack(
        codec.CLOCK, done_until=shard.done_until, late_until=shard.late_until, tables=tables
    )


def checked(batch: Batch, kind: Kind, config: Config, output: Output, start_cut: int) -> pa.Table:
    """`Driver.check`, for a step that comes before the drivers."""
    if kind == "decision":
        config.require_window()
    return check(batch, kind, config, output, start_cut)

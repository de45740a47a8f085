"""The stream's driver, fed from the inbox, with its journal in the checkpoint."""

from collections.abc import Iterator
from itertools import chain

from delayed_ops.pipelines.live.checkpoint import Checkpoint
from delayed_ops.pipelines.live.inbox import Inbox

from delayed_ops.config import Config
from delayed_ops.runtime import journal
from delayed_ops.runtime.driver import Driver
from delayed_ops.state import codec
from delayed_ops.state.folder import run_blob
from delayed_ops.tables.output import Output
from delayed_ops.times import tick_at_or_after

_STEP_BYTES = 16 << 20
# Steps come every second, so they count for enough to keep a restart from redoing very many.
_ROWS_PER_STEP = 16 * journal.ROWS_PER_STEP


class Learning:
    """Goes on from the checkpoint or, where that is new, from `first`."""

    def __init__(
        self, config: Config, checkpoint: Checkpoint, inbox: Inbox, first: Driver | None
    ) -> None:
        self._config, self._checkpoint, self._inbox = config, checkpoint, inbox
        checkpoint.execute("CREATE TABLE IF NOT EXISTS journal (step INTEGER, blob BLOB)")
        self._stored = journal.Journal(**checkpoint.get("journal", {}))
        # None once a snapshot is due, which makes entries needless.
        self._unsaved: list[journal.Entry] | None = None if first else []
        stored = "SELECT step, blob FROM journal"
        self._driver = first or journal.rebuild(config, checkpoint.execute(stored))
        self.shard = self._driver.shard

    def within_reach(self, watermark: int, cut: int) -> int:
        """Past the cut only one tick can be done, so later rows may as well stay on disk."""
        passed = max(cut, self.shard.late_until)
        return min(watermark, tick_at_or_after(passed + 1, self._config.tick_micros))

    def step(self, watermark: int, cut: int) -> Iterator[Output]:
        """Go towards the watermark. Another step is needed while the inbox has rows up to it."""
        blobs, intake = self._inbox.take(watermark, _STEP_BYTES), Output()
        rows = journal.add_rows(self._driver, blobs, intake.tally)
        yield intake
        watermark = min(watermark, self._inbox.earliest - 1)
        yield from self._driver.follow(watermark, cut)

        stored = self._stored
        stored.stored_rows += rows + _ROWS_PER_STEP
        if self._unsaved is None or journal.is_overgrown(stored.stored_rows, self._driver):
            self._unsaved = None
        else:
            line = journal.step_blob(watermark, cut)
            self._unsaved += [(stored.step, blob) for blob in (*blobs, line)]
            stored.step += 1

    def use_late_losses(self) -> Iterator[Output]:
        """At the end of the input, they need not wait for their tick."""
        self._unsaved = None
        return self._driver.use_late_losses()

    def save(self) -> None:
        if self._unsaved is None:
            self._checkpoint.execute("DELETE FROM journal")
            self._unsaved = [(0, blob) for blob in codec.from_snapshot(self.shard.snapshot())]
            self._stored = journal.Journal(1, self.shard.size)
        self._checkpoint.execute_many("INSERT INTO journal VALUES (?, ?)", self._unsaved)
        self._checkpoint.put("journal", vars(self._stored))
        self._unsaved = []

    def state(self, latest_losses: list[int]) -> Iterator[bytes]:
        """The blobs of a state folder. The inbox's rows are a second snapshot, of no learners."""
        shard = self.shard
        times = {"done_until": shard.done_until, "late_until": shard.late_until}
        waiting = (
            codec.pack(f"waiting_{codec.header_of(blob)['kind']}", codec.table_of(blob))
            for blob in self._inbox.blobs()
        )
        return chain(
            [run_blob(self._config, False, latest_losses, snapshots=2)],
            codec.from_snapshot(shard.snapshot()),
            [codec.pack(codec.CLOCK, tables=len(self._inbox), **times)],
            waiting,
        )

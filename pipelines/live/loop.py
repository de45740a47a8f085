"""The stream's one loop: read all that the sources hold, learn as far as that allows, commit."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from threading import Event

from delayed_ops.pipelines.live.checkpoint import Checkpoint
from delayed_ops.pipelines.live.clock import Clock
from delayed_ops.pipelines.live.inbox import Inbox
from delayed_ops.pipelines.live.learning import Learning
from delayed_ops.pipelines.live.publishing import Publisher
from delayed_ops.pipelines.live.results import Results
from delayed_ops.pipelines.live.source import Source, Unreachable, wall_clock
from delayed_ops.pipelines.live.status import Status, say

from delayed_ops.config import Config
from delayed_ops.records import Kind
from delayed_ops.runtime.driver import checked
from delayed_ops.tables.arrays import numbers
from delayed_ops.tables.output import Output
from delayed_ops.times import tick_at_or_after

# All in seconds.
_BETWEEN_LOOKS = 0.05  # at least, and longer where a look at the sources is slow
_BETWEEN_STEPS = 1  # unless a tick is due
_BETWEEN_COMMITS = 1
_BETWEEN_REPEATS = 3600  # A topic that is not compacted forgets a quiet learner's policy.
_BEFORE_RETRY = 0.5


@dataclass
class Loop:
    config: Config
    sources: Mapping[Kind, Source]  # the losses' first, so none is seen before its decision
    checkpoint: Checkpoint
    inbox: Inbox
    clock: Clock
    learning: Learning
    results: Results
    publisher: Publisher
    status: Status
    stop: Event
    stop_when_idle: float | None

    _active_at: float = field(default_factory=time.monotonic)
    _stepped_at: float = 0
    _committed_at: float = 0
    _offered_all_at: float = 0
    _reached: tuple[int, int] = (0, 0)  # the last step's watermark and cut
    _pause: float = 0
    _overdue_at: int = 0  # how far the learners had come when overdue policies were last offered

    def run(self) -> None:
        self._offer_all()
        self._commit()
        self.publisher.send()
        self.status.activity, in_backlog = "reading the backlog", True
        while (began := self._read_all()) is not None:
            watermark = self.clock.watermark(began)
            if in_backlog:
                self.status.activity = "learning the backlog"
            if is_idle := self._is_idle():
                watermark = self.clock.cut  # The input has ended, so no row is awaited.
            self._learn(watermark, at_once=is_idle)
            if self.stop.is_set():
                break
            if is_idle:
                self._take(self.learning.use_late_losses())
                break
            if in_backlog or time.monotonic() - self._offered_all_at >= _BETWEEN_REPEATS:
                self._offer_all()
            self.publisher.send()
            if in_backlog:
                self._commit(with_files=True)
                self.checkpoint.shrink()
            self.status.activity, in_backlog = "running", False
            self._commit_if_due()
            self.stop.wait(self._pause)
        self._finish()

    def _read_all(self) -> int | None:
        """Read all that the sources hold now. Return when now was, or None on a stop."""
        activity = self.status.activity
        while not self.stop.is_set():
            began, timer = wall_clock(), time.monotonic()
            try:
                for source in self.sources.values():
                    source.mark()
                self._pause = min(5, max(_BETWEEN_LOOKS, 4 * (time.monotonic() - timer)))
                self.status.activity, self.status.unreachable = activity, False
                if self._read_to_marks():
                    self.status.read_through = began / 1e6
                    return began
            except Unreachable as error:
                if not self.status.unreachable:
                    say(f"cannot reach {error.args[0]}: {error.args[1]}")
                self.status.activity = f"waiting for {error.args[0]}"
                self.status.unreachable, self._active_at = True, time.monotonic()
                self._commit_if_due()
                self.stop.wait(_BEFORE_RETRY)
        return None

    def _read_to_marks(self) -> bool:
        while not self.stop.is_set():
            self.status.lag = {kind: source.lag for kind, source in self.sources.items()}
            if all(source.caught_up for source in self.sources.values()):
                return True
            if not sum(self._read(kind, source) for kind, source in self.sources.items()):
                time.sleep(0.002 if any(self.status.lag.values()) else _BETWEEN_LOOKS)
            self._commit_if_due()
        return False

    def _read(self, kind: Kind, source: Source) -> bool:
        has_read = False
        for batch in source.read(self.config):
            output, covered = Output(), max(self.clock.seen.start_cut, source.covered_until)
            rows = checked(batch, kind, self.config, output, covered)
            self.clock.observe(kind, numbers(rows["event_time"]), wall_clock())
            self.inbox.add(kind, rows)
            self.results.add(output)
            has_read, self._active_at = True, time.monotonic()
        return has_read

    def _is_idle(self) -> bool:
        limit, read_at = self.stop_when_idle, self.status.read_through
        # The quiet must have lasted until the sources were last looked at.
        quiet = time.monotonic() - self._active_at - (time.time() - read_at)
        return limit is not None and quiet >= limit

    def _learn(self, watermark: int, at_once: bool) -> None:
        cut = self.clock.cut
        watermark = self.learning.within_reach(watermark, cut)
        if not (at_once or self._is_step_due(watermark, cut)):
            return
        self._stepped_at, self._reached = time.monotonic(), (watermark, cut)
        self._take(self.learning.step(watermark, cut))
        while self.inbox.earliest <= watermark and not self.stop.is_set():
            self._commit_if_due()
            self._take(self.learning.step(watermark, cut))
        # A tick that waits for the next loss must not keep the last one from the servers.
        shard = self.learning.shard
        if shard.done_until > self._overdue_at and (overdue := shard.overdue_policies(watermark)):
            self._overdue_at = shard.done_until
            self.publisher.offer(overdue)

    def _is_step_due(self, watermark: int, cut: int) -> bool:
        def ticks(watermark: int, cut: int) -> list[int]:
            times = watermark, min(watermark, cut)
            return [tick_at_or_after(time + 1, self.config.tick_micros) for time in times]

        has_late_rows = self.inbox.earliest <= min(watermark, self.learning.shard.late_until)
        if has_late_rows or ticks(watermark, cut) != ticks(*self._reached):
            return True
        has_work = self.inbox.earliest <= watermark or (watermark, cut) != self._reached
        return has_work and time.monotonic() - self._stepped_at >= _BETWEEN_STEPS

    def _take(self, outputs: Iterable[Output]) -> None:
        for output in outputs:
            self.results.add(output)
            self.publisher.offer(output.policies)

    def _offer_all(self) -> Output:
        final, self._offered_all_at = self.learning.shard.final_policies(), time.monotonic()
        self.publisher.offer(final.policies)
        self.results.account.review(final)
        return final

    def _commit_if_due(self) -> None:
        if self.results.is_full or time.monotonic() - self._committed_at >= _BETWEEN_COMMITS:
            self._commit()
        self._show()

    def _show(self) -> None:
        self.status.tally = self.results.account.counts()
        self.status.done_until = self.learning.shard.done_until
        self.status.log()

    def _commit(self, with_files: bool = False) -> None:
        for part in (*self.sources.values(), self.inbox, self.learning):
            part.save()
        self.checkpoint.put("seen", vars(self.clock.seen))
        self.results.save(with_files)
        self.checkpoint.commit()
        self.results.committed(self.learning.shard.done_until)
        for source in self.sources.values():
            source.committed()
        self._committed_at, self.status.committed_at = time.monotonic(), time.time()

    def _finish(self) -> None:
        self.status.activity = "stopping"
        files_read = [file for source in self.sources.values() for file in source.files_read()]
        final = self._offer_all()
        self._commit(with_files=True)
        self.checkpoint.shrink()
        self.publisher.finish()
        self.results.finish(final, self.learning.state(self.clock.seen.latest_losses), files_read)
        self.status.activity = "stopped"
        self._show()

"""The stateful DoFn: it buffers a key group's rows, and joins and learns in an event-time timer."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
from apache_beam.coders import BytesCoder, TupleCoder, VarIntCoder
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.transforms.userstate import (
    BagStateSpec,
    ReadModifyWriteStateSpec,
    TimerSpec,
    on_timer,
)
from apache_beam.utils.timestamp import Timestamp

from delayed_ops.records import KINDS
from delayed_ops.runtime import journal
from delayed_ops.runtime.driver import Driver
from delayed_ops.state import codec
from delayed_ops.state.fit import check_fit
from delayed_ops.tables.output import Output
from delayed_ops.tables.tally import Tally
from delayed_ops.times import BEFORE_ALL, NEVER
from delayed_ops.transforms import messages, overflow
from delayed_ops.transforms.cache import CACHE
from delayed_ops.transforms.ending import Ending, Round
from delayed_ops.transforms.lean import LeanDoFn
from delayed_ops.transforms.plan import END_OF_INPUT, Plan


@dataclass
class _Header:
    """The little that is read for each element. Instants and ticks are microseconds."""

    terms: dict[str, str]
    first_done_until: int  # where the group stood before it had a shard
    done_until: int  # these three are the shard's
    late_until: int
    next_instant: int = NEVER
    cut: int = BEFORE_ALL
    serial: int = 0  # of the cut's announcement
    watermark: int = BEFORE_ALL  # the latest tick that the watermark is known to have passed
    wake: int = NEVER  # the tick that the timer is set for
    has_arrivals: bool = False
    token: str | None = None  # of the cached shard
    step: int = 0  # the journal's next; 0 until there is a snapshot
    stored_rows: int = 0
    ending: bool = False
    rounds: int = 0  # of the ending


class JoinAndLearn(LeanDoFn):
    """Gives `Output`s, and under the tag STATE the blobs of what is open when the input ends."""

    HEADER = ReadModifyWriteStateSpec("header", BytesCoder())
    INBOX = BagStateSpec("inbox", BytesCoder())
    JOURNAL = BagStateSpec("journal", TupleCoder([VarIntCoder(), BytesCoder()]))
    TIMER = TimerSpec("advance", TimeDomain.WATERMARK)

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def process(
        self,
        element: messages.Message,
        cell: Any = beam.DoFn.StateParam(HEADER),
        inbox: Any = beam.DoFn.StateParam(INBOX),
        timer: Any = beam.DoFn.TimerParam(TIMER),
    ) -> None:
        header, blob = self._read(cell), element[1]
        message = codec.header_of(blob)
        if message["kind"] in (messages.CUT, messages.END):
            if message["serial"] > header.serial:
                header.cut, header.serial = message["cut"], message["serial"]
            header.watermark = max(header.watermark, message["watermark"])
            header.wake = max(header.wake, header.watermark)
            header.ending |= message["kind"] == messages.END
            self._wake_for_cut(header)
        elif message["kind"] in KINDS or not header.step:  # a running key ignores a starting state
            inbox.add(blob)
            header.has_arrivals = True
            earliest = message["earliest"] if message["kind"] in KINDS else BEFORE_ALL
            self._wake_for(header, max(earliest, header.late_until + 1))
        self._commit(header, cell, timer)

    @on_timer(TIMER)
    def advance(
        self,
        key: str = beam.DoFn.KeyParam,
        now: Timestamp = beam.DoFn.TimestampParam,
        cell: Any = beam.DoFn.StateParam(HEADER),
        inbox: Any = beam.DoFn.StateParam(INBOX),
        entries: Any = beam.DoFn.StateParam(JOURNAL),
        timer: Any = beam.DoFn.TimerParam(TIMER),
    ) -> Iterator[Any]:
        header = self._read(cell)
        due = self._due(header)
        if due is None:
            return
        if now < due:  # a timer that was replaced can still fire
            timer.set(due)
        elif header.ending:
            yield from self._finish(key, header, cell, inbox, entries, timer)
        else:
            header.watermark, header.wake = header.wake, NEVER
            if header.step or header.has_arrivals:
                for output in self._tick(key, header, inbox, entries):
                    yield from messages.in_bounded_parts(output)
            else:
                header.done_until = max(header.done_until, min(header.watermark, header.cut))
                header.first_done_until = header.done_until
                header.late_until = max(header.late_until, header.done_until)
            self._wake_for_cut(header)
            self._commit(header, cell, timer)

    def _tick(self, key: str, header: _Header, inbox: Any, entries: Any) -> Iterator[Output]:
        arrived, intake = list(inbox.read()) if header.has_arrivals else [], Output()
        driver = CACHE.take(self._plan, key, header.token)
        driver = driver or self._stored_driver(header, arrived, entries)
        arrived, shard = list(filter(journal.holds_rows, arrived)), driver.shard
        rows = _add_rows(driver, arrived, intake.tally)
        yield intake
        yield from driver.follow(header.watermark, header.cut)

        if header.has_arrivals:
            inbox.clear()
        stored = journal.Journal(header.step, header.stored_rows)
        replaces, added = stored.record(driver, arrived, rows, header.watermark, header.cut)
        if replaces:
            entries.clear()
        for entry in added:
            entries.add(entry)
        header.step, header.stored_rows = stored.step, stored.stored_rows
        header.has_arrivals = False
        header.done_until, header.late_until = shard.done_until, shard.late_until
        header.next_instant = shard.next_instant
        if header.done_until >= header.cut:
            self._wake_for(header, shard.late_loss_instant())
        header.token = CACHE.put(self._plan, key, driver)

    def _finish(
        self, key: str, header: _Header, cell: Any, inbox: Any, entries: Any, timer: Any
    ) -> Iterator[Any]:
        """One round. The inbox stays where it is until all is done, so any round can be redone."""
        plan, intake = self._plan, Output()
        ending = CACHE.take(plan, key, header.token)
        if not isinstance(ending, Ending):
            arrived = list(inbox.read()) if header.has_arrivals else []
            driver = ending or self._stored_driver(header, arrived, entries)
            tally = Tally() if header.rounds else intake.tally
            _add_rows(driver, filter(journal.holds_rows, arrived), tally)
            for _ in driver.advance(header.done_until):
                pass  # Earlier rounds gave these outputs.
            ending = Ending(driver, header.cut, plan.streaming)
        # A long ending's first firing only starts it, and lets the other groups start theirs.
        waits = header.rounds or not ending.is_long
        done = ending.next_round() if waits else Round(header.done_until)
        for output in (intake, *done.outputs):
            yield from messages.in_bounded_parts(output)
        if done.state is None:
            header.done_until, header.rounds = done.done_until, header.rounds + 1
            header.token = CACHE.put(plan, key, ending)
            self._commit(header, cell, timer)
            return
        for blob in done.state:
            yield beam.pvalue.TaggedOutput(messages.STATE, blob)
        for state in (cell, inbox, entries):
            state.clear()

    def _stored_driver(self, header: _Header, arrived: list[bytes], entries: Any) -> Driver:
        plan = self._plan
        if header.step:
            return journal.rebuild(plan.config, entries.read(), join_only=plan.join_only)
        start = codec.to_snapshot(blob for blob in arrived if not journal.holds_rows(blob))
        start.done_until = header.first_done_until
        start.late_until = max(start.done_until, plan.start_late_until)
        new = Driver.for_stream if plan.streaming else Driver
        return new(plan.config, start, join_only=plan.join_only)

    def _wake_for_cut(self, header: _Header) -> None:
        if header.cut > header.done_until:
            self._wake_for(header, min(header.next_instant, header.cut))

    def _wake_for(self, header: _Header, instant: int) -> None:
        if self._plan.streaming and instant < NEVER:
            tick = max(self._plan.tick_at_or_after(instant), header.watermark)
            header.wake = min(header.wake, tick)

    def _due(self, header: _Header) -> Timestamp | None:
        if header.ending:
            return END_OF_INPUT
        return self._plan.timer_for(header.wake) if header.wake < NEVER else None

    def _read(self, cell: Any) -> _Header:
        plan = self._plan
        if not (stored := cell.read()):
            return _Header(plan.terms, plan.start_cut, plan.start_cut, plan.start_late_until)
        header = _Header(**codec.header_of(stored)["header"])
        check_fit(header.terms, plan.terms)
        return header

    def _commit(self, header: _Header, cell: Any, timer: Any) -> None:
        cell.write(codec.pack("header", header=vars(header)))
        if (due := self._due(header)) is not None:
            timer.set(due)


def _add_rows(driver: Driver, arrived: Iterable[bytes], tally: Tally) -> int:
    """Return how many rows these blobs had."""
    rows = 0
    for blob in arrived:
        table = overflow.table_of(blob)
        driver.shard.add(codec.header_of(blob)["kind"], table, tally)
        rows += len(table)
    return rows

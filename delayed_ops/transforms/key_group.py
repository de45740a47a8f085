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
from delayed_ops.runtime.bag_journal import BagJournal, Index, Loaded
from delayed_ops.runtime.driver import Driver
from delayed_ops.runtime.journal import add_rows, holds_rows
from delayed_ops.state import codec
from delayed_ops.state.fit import check_fit
from delayed_ops.tables.output import Output
from delayed_ops.tables.tally import Tally
from delayed_ops.times import BEFORE_ALL, NEVER, SECOND
from delayed_ops.transforms import messages
from delayed_ops.transforms.cache import CACHE
from delayed_ops.transforms.last_rounds import LastRounds, Round
from delayed_ops.transforms.local import DoFn
from delayed_ops.transforms.plan import END_OF_INPUT, Plan

# A firing that catches up stops at about this much output, and the timer fires again.
_FIRING_BYTES = 24 << 20


@dataclass(kw_only=True)
class _Header(Index):
    """The little that is read for each element. Its names are stored. Times are microseconds."""

    terms: dict[str, str]
    first_done_until: int  # where the group stood before it had a driver
    done_until: int  # these three are the shard's
    late_until: int
    next_instant: int = NEVER
    cut: int = BEFORE_ALL
    serial: int = 0  # of the cut's announcement
    launch: str = ""  # the plan's identity, as of that announcement
    watermark: int = BEFORE_ALL  # the latest tick that the watermark is known to have passed
    wake: int = NEVER  # the tick that the timer is set for
    has_arrivals: bool = False
    arrivals_in_journal: bool = False  # Format 1 put them there only at the next firing.
    token: str | None = None  # of the cached driver
    read_until: int = NEVER  # set once a source has stopped, so that the watermark says nothing
    ending: bool = False  # the input is over
    rounds: int = 0  # done since then
    passed_on: int = 0  # as in a `Round`


@dataclass
class _Key:
    """One key's state and timer."""

    name: str
    header: _Header
    cell: Any
    inbox: Any
    bags: tuple[Any, Any]
    timer: Any

    @property
    def journal(self) -> BagJournal:
        return BagJournal(self.header, self.bags)

    def arrivals(self) -> list[bytes]:
        return list(self.inbox.read()) if self.header.has_arrivals else []


class JoinAndLearn(DoFn):
    """Gives `Output`s, and under the tag STATE the blobs of what is open when the input ends."""

    HEADER = ReadModifyWriteStateSpec("header", BytesCoder())
    INBOX = BagStateSpec("inbox", BytesCoder())
    JOURNAL = BagStateSpec("journal", TupleCoder([VarIntCoder(), BytesCoder()]))
    SECOND_JOURNAL = BagStateSpec("second_journal", TupleCoder([VarIntCoder(), BytesCoder()]))
    TIMER = TimerSpec("advance", TimeDomain.WATERMARK)

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def process(
        self,
        element: messages.Message,
        cell: Any = beam.DoFn.StateParam(HEADER),
        inbox: Any = beam.DoFn.StateParam(INBOX),
        first: Any = beam.DoFn.StateParam(JOURNAL),
        second: Any = beam.DoFn.StateParam(SECOND_JOURNAL),
        timer: Any = beam.DoFn.TimerParam(TIMER),
    ) -> Iterable[Any]:
        (name, blob), header = element, self._read(cell)
        key, message = (
            _Key(name, header, cell, inbox, (first, second), timer),
            codec.header_of(blob),
        )
        if message["kind"] in (messages.CUT, messages.END):
            self._take_cut(header, message)
            self._wake_for_cut(header)
        elif message["kind"] in KINDS or not header.step:  # a running key ignores a starting state
            inbox.add(blob)
            if not header.has_arrivals:
                header.has_arrivals, header.arrivals_in_journal = True, self._plan.streaming
            if header.arrivals_in_journal:
                key.journal.add(blob)
            earliest = message["earliest"] if message["kind"] in KINDS else BEFORE_ALL
            self._wake_for(header, max(earliest, header.late_until + 1))
        if header.ending and self._plan.without_timers:
            return self._all_rounds(key)
        self._commit(key)
        return ()

    @on_timer(TIMER)
    def advance(
        self,
        name: str = beam.DoFn.KeyParam,
        now: Timestamp = beam.DoFn.TimestampParam,
        cell: Any = beam.DoFn.StateParam(HEADER),
        inbox: Any = beam.DoFn.StateParam(INBOX),
        first: Any = beam.DoFn.StateParam(JOURNAL),
        second: Any = beam.DoFn.StateParam(SECOND_JOURNAL),
        timer: Any = beam.DoFn.TimerParam(TIMER),
    ) -> Iterator[Any]:
        header = self._read(cell)
        key, due = _Key(name, header, cell, inbox, (first, second), timer), self._due(header)
        if due is None:
            return
        if now < due:  # a timer that was replaced can still fire
            timer.set(due)
        elif header.ending:
            yield from self._round(key)
        else:
            header.watermark, header.wake = header.wake, NEVER
            if header.step or header.has_arrivals:
                yield from self._tick(key)
            else:
                header.done_until = max(header.done_until, min(header.watermark, header.cut))
                header.first_done_until = header.done_until
                header.late_until = max(header.late_until, header.done_until)
            self._wake_for_cut(header)
            self._commit(key)

    def _take_cut(self, header: _Header, message: dict[str, Any]) -> None:
        """Beam's Kafka connector ends its input just before Flink stops with a savepoint. The
        tracker may then have said END and forgotten its serial, and Flink passes such a message on
        at any time after the restore. So an earlier launch's word counts only until ours comes."""
        is_ours = message.get("launch") == self._plan.identity
        if is_ours and header.launch != self._plan.identity:
            header.launch, header.serial, header.ending = self._plan.identity, 0, False
        elif not is_ours and header.launch == self._plan.identity:
            return
        if message["serial"] > header.serial:
            header.cut, header.serial = message["cut"], message["serial"]
        header.watermark = max(header.watermark, message["watermark"])
        header.wake = max(header.wake, header.watermark)
        if is_ours:
            header.read_until = min(header.read_until, message["read_until"])
            header.ending |= message["kind"] == messages.END

    def _tick(self, key: _Key) -> Iterator[Any]:
        header, arrived, intake = key.header, key.arrivals(), Output()
        loaded = self._cached(key) or self._load(key, arrived)
        driver, shard = loaded.driver, loaded.driver.shard
        if not header.arrivals_in_journal:
            for blob in arrived:
                key.journal.add(blob)
        if not header.step:
            key.journal.begin(driver)
            if self._plan.gives_starting_policies:
                for part in messages.in_bounded_parts(
                    Output(policies=shard.final_policies().policies)
                ):
                    yield beam.pvalue.TaggedOutput(messages.STARTING_POLICIES, part)
        rows = add_rows(driver, filter(holds_rows, arrived), intake.tally)
        yield from messages.in_bounded_parts(intake)
        sizes: list[int] = []
        for output in driver.follow(
            header.watermark, header.cut, lambda: sum(sizes) < _FIRING_BYTES
        ):
            sizes.append(output.nbytes)
            yield from messages.in_bounded_parts(output)

        is_behind = shard.done_until < min(header.watermark, header.cut)
        reached = shard.done_until if is_behind else header.watermark
        key.journal.end_step(loaded, rows, reached, header.cut)
        if header.has_arrivals:
            key.inbox.clear()
        header.has_arrivals = False
        header.done_until, header.late_until = shard.done_until, shard.late_until
        header.next_instant = shard.next_instant
        if is_behind or loaded.draft:
            self._wake_for(header, header.watermark)
        elif header.done_until >= header.cut:
            self._wake_for(header, shard.late_loss_instant())
        self._cache(key, loaded)

    def _all_rounds(self, key: _Key) -> Iterator[Any]:
        while key.header.ending:
            yield from self._round(key)

    def _round(self, key: _Key) -> Iterator[Any]:
        """The inbox stays where it is until all rounds are done, so any can be redone."""
        plan, header, intake = self._plan, key.header, Output()
        done = Round(header.done_until, header.passed_on)
        rounds = self._cached(key)
        if not isinstance(rounds, LastRounds):
            arrived, tally = key.arrivals(), Tally() if header.rounds else intake.tally
            driver = (rounds or self._load(key, arrived)).driver
            rows = filter(holds_rows, arrived)
            read_until = header.read_until if plan.streaming else None
            rounds = LastRounds(driver, rows, header.cut, read_until, done, tally, plan.drafts)
        # Where there is much to do, the first firing only starts it, and lets other groups start.
        if header.rounds or not rounds.is_long:
            done = rounds.next_round()
        for output in (intake, *done.outputs):
            yield from messages.in_bounded_parts(output)
        for blob in done.state:
            yield beam.pvalue.TaggedOutput(messages.STATE, blob)
        if done.is_last:
            header.ending = False
            for state in (key.cell, key.inbox, *key.bags):
                state.clear()
        else:
            header.done_until, header.passed_on = done.done_until, done.passed_on
            header.rounds += 1
            self._cache(key, rounds)
            self._commit(key)

    def _cached(self, key: _Key) -> Any:
        return CACHE.take((self._plan.identity, key.name), key.header.token)

    def _cache(self, key: _Key, held: Loaded | LastRounds) -> None:
        seconds = self._plan.config.tick_micros / SECOND
        key.header.token = CACHE.put((self._plan.identity, key.name), held, seconds)

    def _load(self, key: _Key, arrived: list[bytes]) -> Loaded:
        plan = self._plan
        if key.header.step:
            return key.journal.load(plan.config, plan.join_only)
        start = codec.to_snapshot(blob for blob in arrived if not holds_rows(blob))
        start.done_until = key.header.first_done_until
        start.late_until = max(start.done_until, plan.start_late_until)
        new = Driver.for_stream if plan.streaming else Driver
        return Loaded(new(plan.config, start, join_only=plan.join_only))

    def _wake_for_cut(self, header: _Header) -> None:
        if header.cut > header.done_until:
            self._wake_for(header, min(header.next_instant, header.cut))

    def _wake_for(self, header: _Header, instant: int) -> None:
        if self._plan.streaming and instant < NEVER:
            tick = max(self._plan.tick_at_or_after(instant), header.watermark)
            header.wake = min(header.wake, tick)

    def _due(self, header: _Header) -> Timestamp | None:
        if header.ending:
            return None if self._plan.without_timers else END_OF_INPUT
        ticks = header.wake < NEVER and header.read_until == NEVER
        return self._plan.timer_for(header.wake) if ticks else None

    def _read(self, cell: Any) -> _Header:
        plan = self._plan
        if not (stored := cell.read()):
            return _Header(
                terms=plan.terms,
                first_done_until=plan.start_cut,
                done_until=plan.start_cut,
                late_until=plan.start_late_until,
            )
        header = _Header(**codec.header_of(stored)["header"])
        check_fit(header.terms, plan.terms)
        return header

    def _commit(self, key: _Key) -> None:
        key.cell.write(codec.pack("header", header=vars(key.header)))
        if (due := self._due(key.header)) is not None:
            key.timer.set(due)

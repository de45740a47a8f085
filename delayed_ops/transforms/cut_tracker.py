"""The one thing that learners share: how far the losses seen so far let time advance.

A timer cannot tell a drain from a jump of the watermark, but the data can. So one key merges
the latest loss times of every bundle and passes the cut on, at most twice a tick. It also
says how far its watermark has come, so that a group that is behind does many ticks in one firing.
Last, it announces the end of the input, so that no group finishes before it has the final cut.
"""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import apache_beam as beam
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.transforms.userstate import ReadModifyWriteStateSpec, TimerSpec, on_timer
from apache_beam.utils.timestamp import Timestamp

from delayed_ops.errors import InputError, SettingsError
from delayed_ops.join.cut import cut_of, latest_times
from delayed_ops.state import codec
from delayed_ops.state.fit import check_fit
from delayed_ops.state.folder import run_blob
from delayed_ops.times import BEFORE_ALL, NEVER
from delayed_ops.transforms import messages
from delayed_ops.transforms.local import DoFn
from delayed_ops.transforms.plan import END_OF_INPUT, MILLISECOND, Plan

_LOGGER = logging.getLogger(__name__)


@dataclass
class _Known:
    terms: dict[str, str]
    latest_losses: list[int]
    announced: int
    # Numbers the announcements. The cut can go back, when a first loss turns out to be a stray.
    serial: int = 0
    wake: int = NEVER  # the tick that the timer is set for
    watermark: int = BEFORE_ALL  # the latest that it has fired for
    read_until: int = NEVER  # the cut's limit, once a source has stopped
    seen: list[str] = field(default_factory=list)  # these two as in `messages.latest_losses`
    unreadable: dict[str, str] = field(default_factory=dict)


class TrackCut(DoFn):
    KNOWN = ReadModifyWriteStateSpec("known", beam.coders.BytesCoder())
    TIMER = TimerSpec("announce", TimeDomain.WATERMARK)

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def process(
        self,
        element: messages.Message,
        cell: Any = beam.DoFn.StateParam(KNOWN),
        timer: Any = beam.DoFn.TimerParam(TIMER),
    ) -> Iterator[Any]:
        plan, known = self._plan, self._read(cell)
        warned, read_until = known.unreadable.keys(), known.read_until
        _merge(known, element[1])
        if plan.without_timers:
            yield from self._end(known)
            return
        if plan.streaming:
            self._check_names(known)
            for kind in known.unreadable.keys() - warned:
                _LOGGER.warning("%s rows are rejected: %s", kind, known.unreadable[kind])
        if known.read_until < read_until:
            yield from self._announce(known, messages.CUT)
        if plan.streaming and (cut := self._cut(known)) != known.announced:
            tick = plan.tick_at_or_after(cut)
            known.wake = min(known.wake, tick)
            # A move within one tick matters only once that tick is due.
            if tick != plan.tick_at_or_after(known.announced):
                yield from self._announce(known, messages.CUT)
        self._commit(known, cell, timer)

    @on_timer(TIMER)
    def announce(
        self,
        now: Timestamp = beam.DoFn.TimestampParam,
        cell: Any = beam.DoFn.StateParam(KNOWN),
        timer: Any = beam.DoFn.TimerParam(TIMER),
    ) -> Iterator[Any]:
        if not cell.read():
            return
        plan, known = self._plan, self._read(cell)
        if now >= END_OF_INPUT:
            cell.clear()
            yield from self._end(known)
            return
        if now >= self._due(known):  # a timer that was replaced can still fire
            known.watermark = max(known.watermark, known.wake)
            yield from self._announce(known, messages.CUT)
            tick = plan.tick_at_or_after(known.announced)
            known.wake = tick if tick > known.watermark else NEVER
        self._commit(known, cell, timer)

    def _end(self, known: _Known) -> Iterator[Any]:
        plan = self._plan
        for kind, why in known.unreadable.items():
            if kind not in known.seen:
                raise InputError(f"no {kind} could be read: {why}")
        yield from self._announce(known, messages.END)
        run = run_blob(plan.config, plan.join_only, known.latest_losses, plan.config.key_groups)
        yield beam.pvalue.TaggedOutput(messages.STATE, run)

    def _check_names(self, known: _Known) -> None:
        """Once a loss has named its learner, one that does not is a stray, which stops no job."""
        names = {messages.NAMED_DECISION, messages.NAMED_LOSS, messages.UNNAMED_LOSS}
        if self._plan.config.key_groups > 1 and names - set(known.seen) == {messages.NAMED_LOSS}:
            raise SettingsError(
                "the decisions have a learner_id and the losses have none: a stream can join them "
                "only with key_groups=1 (--key-groups 1), or give the losses a learner_id"
            )

    def _due(self, known: _Known) -> Timestamp:
        """Just before the groups' timers for the same tick."""
        if known.wake == NEVER:
            return END_OF_INPUT
        return Timestamp(micros=self._plan.timer_for(known.wake).micros - MILLISECOND)

    def _cut(self, known: _Known) -> int:
        plan = self._plan
        cut = cut_of(known.latest_losses) if plan.until is None else plan.until
        return max(plan.start_cut, min(cut, known.read_until))

    def _announce(self, known: _Known, kind: str) -> Iterator[messages.Message]:
        known.announced, known.serial = self._cut(known), known.serial + 1
        told = {name: getattr(known, name) for name in ("serial", "watermark", "read_until")}
        told["launch"] = self._plan.identity
        return messages.to_every_group(self._plan.config.key_groups, kind, known.announced, **told)

    def _read(self, cell: Any) -> _Known:
        plan = self._plan
        if not (stored := cell.read()):
            return _Known(plan.terms, list(plan.start_latest_losses), plan.start_cut)
        known = _Known(**codec.header_of(stored)["known"])
        check_fit(known.terms, plan.terms)
        return known

    def _commit(self, known: _Known, cell: Any, timer: Any) -> None:
        cell.write(codec.pack("tracker", known=vars(known)))
        timer.set(self._due(known))


class OnceAllAreIn(beam.PTransform):
    """Holds a bounded run's messages back until every input has been read.

    A timer alone would not do: rows that have been through a GroupByKey are stamped with the very
    time of the last timer, and Prism fires a timer as soon as the watermark equals it.
    """

    def expand(self, to_tracker: beam.PCollection) -> beam.PCollection:
        return to_tracker | beam.GroupByKey() | "Merge" >> beam.MapTuple(_merged)


def _merged(key: str, sent: Iterable[bytes]) -> messages.Message:
    known = _Known({}, [], BEFORE_ALL)
    for blob in sent:
        _merge(known, blob)
    return messages.latest_losses(known.latest_losses, known.seen, known.unreadable)


def _merge(known: _Known, blob: bytes) -> None:
    told = codec.header_of(blob)
    known.latest_losses = latest_times(known.latest_losses, told["times"])
    known.read_until = min(known.read_until, told.get("read_until", NEVER))
    known.seen = sorted({*known.seen, *told.get("seen", ())})
    known.unreadable = known.unreadable | told.get("unreadable", {})

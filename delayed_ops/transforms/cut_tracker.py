"""The one thing that learners share: how far the losses seen so far let time advance.

A timer cannot tell a drain from a jump of the watermark, but the data can. So one key merges
the latest loss times of every bundle and passes the cut on, at most twice a tick. It also
says how far its watermark has come, so that a group that is behind does many ticks in one firing.
Last, it announces the end of the input, so that no group finishes before it has the final cut.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import apache_beam as beam
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.transforms.userstate import ReadModifyWriteStateSpec, TimerSpec, on_timer
from apache_beam.utils.timestamp import Timestamp

from delayed_ops.join.cut import cut_of, latest_times
from delayed_ops.state import codec
from delayed_ops.state.fit import check_fit
from delayed_ops.state.folder import run_blob
from delayed_ops.times import BEFORE_ALL, NEVER
from delayed_ops.transforms import messages
from delayed_ops.transforms.lean import LeanDoFn
from delayed_ops.transforms.plan import END_OF_INPUT, MILLISECOND, Plan


@dataclass
class _Known:
    terms: dict[str, str]
    latest_losses: list[int]
    announced: int
    # Numbers the announcements. The cut can go back, when a first loss turns out to be a stray.
    serial: int = 0
    wake: int = NEVER  # the tick that the timer is set for
    watermark: int = BEFORE_ALL  # the latest that it has fired for


class TrackCut(LeanDoFn):
    KNOWN = ReadModifyWriteStateSpec("known", beam.coders.BytesCoder())
    TIMER = TimerSpec("announce", TimeDomain.WATERMARK)

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def process(
        self,
        element: messages.Message,
        cell: Any = beam.DoFn.StateParam(KNOWN),
        timer: Any = beam.DoFn.TimerParam(TIMER),
    ) -> Iterator[messages.Message]:
        plan, known = self._plan, self._read(cell)
        times = codec.header_of(element[1])["times"]
        known.latest_losses = latest_times(known.latest_losses, times)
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
            yield from self._announce(known, messages.END)
            run = run_blob(plan.config, plan.join_only, known.latest_losses, plan.config.key_groups)
            yield beam.pvalue.TaggedOutput(messages.STATE, run)
            return
        if now >= self._due(known):  # a timer that was replaced can still fire
            known.watermark = max(known.watermark, known.wake)
            yield from self._announce(known, messages.CUT)
            tick = plan.tick_at_or_after(known.announced)
            known.wake = tick if tick > known.watermark else NEVER
        self._commit(known, cell, timer)

    def _due(self, known: _Known) -> Timestamp:
        """Just before the groups' timers for the same tick."""
        if known.wake == NEVER:
            return END_OF_INPUT
        return Timestamp(micros=self._plan.timer_for(known.wake).micros - MILLISECOND)

    def _cut(self, known: _Known) -> int:
        plan = self._plan
        return max(
            plan.start_cut, cut_of(known.latest_losses) if plan.until is None else plan.until
        )

    def _announce(self, known: _Known, kind: str) -> Iterator[messages.Message]:
        known.announced, known.serial = self._cut(known), known.serial + 1
        groups = self._plan.config.key_groups
        return messages.to_every_group(groups, kind, known.announced, known.serial, known.watermark)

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
    times = (codec.header_of(blob)["times"] for blob in sent)
    return messages.latest_losses(reduce(latest_times, times))

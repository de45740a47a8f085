"""How far a stream in one process may go, from its rows' own times and the wall clock.

The stream asks only after it has read all that the sources held at some moment. So an idle or new
partition holds nothing up, and a slow one is never overtaken. What is left to allow for is rows
that have not reached the sources, and that is what `lateness` is for. Times are microseconds.
"""

from collections import deque
from dataclasses import dataclass, field

import numpy as np

from delayed_ops.config import Config
from delayed_ops.join.cut import cut_of, latest_times
from delayed_ops.records import Kind
from delayed_ops.tables.arrays import Array
from delayed_ops.times import BEFORE_ALL, SECOND

_FUTURE_LOSSES_KEPT = 500
_CLOCK_SKEW = 5 * SECOND
_ROWS_TO_DOUBT_THE_WALL_CLOCK = 10
_LOADING_SKEW = 2 * SECOND  # between the partitions of an old log that is being loaded


@dataclass
class Seen:
    """The times of the rows so far. It is kept in the checkpoint."""

    start_cut: int = BEFORE_ALL
    latest_losses: list[int] = field(default_factory=list)  # those that a replay's cut goes by
    past_losses: list[int] = field(default_factory=list)  # the same, of those not in the future
    future_losses: list[int] = field(default_factory=list)
    latest_decision: int = BEFORE_ALL
    served: int = 0  # decisions or, in a stream without any, losses
    served_in_future: int = 0


class Clock:
    def __init__(self, config: Config, seen: Seen) -> None:
        self.seen = seen
        self._lateness = config.lateness_micros
        self._served: Kind = "loss" if config.window is None else "decision"
        self._backlog_cut: int | None = None
        self._cuts, self._both_inputs = _Delayed(self._lateness), _Delayed(_LOADING_SKEW)

    @property
    def cut(self) -> int:
        """A loss stamped in the future does not move it until that time has come."""
        seen = self.seen
        losses = seen.latest_losses if self._log_is_in_future else seen.past_losses
        return max(seen.start_cut, cut_of(losses))

    def observe(self, kind: Kind, times: Array, now: int) -> None:
        seen = self.seen
        if kind == self._served:
            seen.served += len(times)
            seen.served_in_future += int(np.count_nonzero(times > now + _CLOCK_SKEW))
        if kind == "loss":
            seen.latest_losses = latest_times(seen.latest_losses, times)
            self.sort_losses(times, now)
        else:
            seen.latest_decision = int(times[times <= now].max(initial=seen.latest_decision))

    def sort_losses(self, times: Array, now: int) -> None:
        """Share these losses, and those that were in the future, between past and future."""
        seen = self.seen
        times = np.concatenate([np.array(seen.future_losses, np.int64), times])
        seen.past_losses = latest_times(seen.past_losses, times[times <= now])
        future = np.sort(times[times > now])
        kept = np.linspace(0, len(future) - 1, min(len(future), _FUTURE_LOSSES_KEPT), dtype=int)
        seen.future_losses = future[kept].tolist()

    def watermark(self, now: int) -> int:
        """The time up to which no row is awaited, once all that had come by `now` is read."""
        if self.seen.future_losses:
            self.sort_losses(np.zeros(0, np.int64), now)
        cut = self.cut
        if self._backlog_cut is None:
            self._backlog_cut = cut
        # What the sources held at the start is whole.
        reached = [self._backlog_cut]
        # The losses' time goes on at the wall clock's pace from when the cut last moved.
        if known := self._cuts.note(cut, now):
            reached.append(known.value + (now - known.since) - self._lateness)
        # An old log that is being loaded moves much faster than that.
        both = cut if self._served == "loss" else min(cut, self.seen.latest_decision)
        if known := self._both_inputs.note(both, now):
            reached.append(known.value - self._lateness)
        return max(reached) if self._log_is_in_future else min(max(reached), now - self._lateness)

    @property
    def _log_is_in_future(self) -> bool:
        """Clients' clocks stray. Where most of the servers' rows are ahead, the log is made up."""
        ahead = self.seen.served_in_future
        return ahead >= _ROWS_TO_DOUBT_THE_WALL_CLOCK and 2 * ahead > self.seen.served


@dataclass
class _Known:
    value: int
    since: int


class _Delayed:
    """A changing value as it was `delay` ago."""

    def __init__(self, delay: int) -> None:
        self._delay = delay
        self._values: deque[_Known] = deque()

    def note(self, value: int, now: int) -> _Known | None:
        values, then = self._values, now - self._delay
        if not values or values[-1].value != value:
            values.append(_Known(value, now))
        while len(values) > 1 and values[1].since <= then:
            values.popleft()
        return values[0] if values[0].since <= then else None

"""Noticing that a learner's losses stop while its decisions go on.

A *silence* is a learner's run of decisions with no loss among them, and lasts from the first to the
last. It is an outage where chance cannot explain it, and where the learner does not have such
silences as a habit: a quiet night or the wait for a daily batch comes again within a week.
"""

import math
from typing import Any

import numpy as np
import pyarrow as pa

from delayed_ops.compiled import compiled_in_place, inlined
from delayed_ops.join.join_loop import ATTACHED
from delayed_ops.tables.arrays import Array, Growing, arrow, whole
from delayed_ops.tables.tally import HOUR, Outage, Tally
from delayed_ops.times import BEFORE_ALL, DAY

COLUMN = "feed"  # of a snapshot's learners
_DAYS_REMEMBERED = 8
# Minus the logarithm of a silence's chance: from which it is remembered, and is no accident.
_NOTABLE, _BEYOND_CHANCE = 5.0, 30.0
_LONGER = 1.5  # than any of the habit
_LONGEST_NIGHT = 12 * HOUR
_BUSY_DECISIONS = 100

_KEPT = np.dtype(
    [
        *((name, "<i8") for name in ("decisions", "losses", "began", "last_loss")),
        *((name, "<i8") for name in ("silent", "silent_from", "silent_to")),
        ("first_wait", "<i8"),  # up to a window: decisions that resume wait as long again
        ("day", "<i8"),  # the latest in `longest`
        ("longest", "<f4", _DAYS_REMEMBERED),  # the notable silences that ended on each day
    ]
)
_OF_THIS_RUN = np.dtype(
    [(name, "i8") for name in ("losses", "was_told", "last_loss", "silent", "length", "until")]
)


class Feeds:
    """It sees the join's rows in time order, and knows learners by the join's codes."""

    def __init__(self, window: int) -> None:
        self._window, self._since = window, BEFORE_ALL
        self._kept, self._run = Growing(_KEPT), Growing(_OF_THIS_RUN)

    def watch(self, decisions: Array, losses: Array, learners: int) -> None:
        self._kept.grow_to(learners)
        self._run.grow_to(learners)
        _watch(self._kept.values, self._run.values, decisions, losses, self._window, self._since)

    def export(self, learners: int) -> dict[str, pa.Array]:
        self._kept.grow_to(learners)
        data = pa.py_buffer(self._kept.values.tobytes())
        return {COLUMN: pa.Array.from_buffers(pa.binary(_KEPT.itemsize), learners, [None, data])}

    def restore(self, learners: pa.Table, done_until: int) -> None:
        self._since = done_until
        kept, run = self._kept.grow_to(len(learners)), self._run.grow_to(len(learners))
        if COLUMN in learners.column_names:  # not in format 1
            column = whole(learners[COLUMN])
            kept[:] = np.frombuffer(column.buffers()[1], _KEPT)[column.offset :][: len(kept)]
            _find_stopped(kept, self._window, run["was_told"])

    def report(self, learner_ids: pa.Array, losses: Array, tally: Tally) -> None:
        """Tell what has been seen since the start or the restore. `losses` are the store's."""
        self._kept.grow_to(len(learner_ids))
        self._run.grow_to(len(learner_ids))
        kept, run = self._kept.values, self._run.values
        tally.count("loss", "attached", np.count_nonzero(losses["status"] == ATTACHED))
        busy = np.flatnonzero(kept["decisions"] + kept["silent"] >= _BUSY_DECISIONS)
        names = learner_ids.take(arrow(busy)).to_pylist()
        tally.sound_losses.update(dict(zip(names, run["losses"][busy].tolist(), strict=True)))

        stopped = np.zeros(len(kept), np.int64)
        _find_stopped(kept, self._window, stopped)
        stopped[kept["silent_to"] <= self._since] = 0
        for code in np.flatnonzero(stopped | run["silent"]).tolist():
            seen, until = (kept[code], "silent_to") if stopped[code] else (run[code], "until")
            tally.outages[learner_ids[code].as_py()] = Outage(
                int(seen["silent"]), int(seen["last_loss"]), int(seen[until]), not stopped[code]
            )


@compiled_in_place
def _watch(
    kept: Array, run: Array, decisions: Array, losses: Array, window: int, since: int
) -> None:
    at = 0
    for row in range(len(losses) + 1):
        while at < len(decisions) and (
            row == len(losses) or decisions[at].time <= losses[row].time
        ):
            feed = kept[decisions[at].learner]
            if not feed.silent:
                feed.silent_from = decisions[at].time
            feed.silent_to = decisions[at].time
            feed.silent += 1
            at += 1
        if row < len(losses):
            feed, seen = kept[losses[row].learner], run[losses[row].learner]
            if not feed.losses:
                feed.began = feed.silent_from if feed.silent else losses[row].time
                feed.first_wait = min(losses[row].time - feed.began, window)
                _remember(feed, losses[row].time - feed.began, losses[row].time)
            elif feed.silent > 1 and feed.silent_to - feed.silent_from >= min(window, HOUR) // 2:
                _end_silence(feed, seen, since)
            feed.decisions += feed.silent
            feed.silent, feed.last_loss, seen.was_told = 0, losses[row].time, 0
            feed.losses += 1
            seen.losses += 1


@compiled_in_place
def _find_stopped(kept: Array, window: int, stopped: Array) -> None:
    for code in range(len(kept)):
        stopped[code] = _is_outage(kept[code], min(window, HOUR))


@inlined
def _end_silence(feed: Any, seen: Any, since: int) -> None:
    if _surprise(feed) < _NOTABLE:
        return
    length = feed.silent_to - feed.silent_from
    if _is_outage(feed, HOUR):
        may_be_first_night = feed.silent_from - feed.began < DAY and length <= _LONGEST_NIGHT
        is_old_news = seen.was_told and feed.silent_to - since < HOUR
        if length > seen.length and not may_be_first_night and not is_old_news:
            seen.last_loss, seen.until = feed.last_loss, feed.silent_to
            seen.silent, seen.length = feed.silent, length
    elif _LONGER * length >= seen.length and feed.silent_to - seen.until < _DAYS_REMEMBERED * DAY:
        seen.silent = seen.length = 0  # That one was the first of a habit.
    _remember(feed, length, feed.silent_to)


@inlined
def _is_outage(feed: Any, shortest: int) -> bool:
    habit = float(feed.first_wait)
    for day in range(feed.silent_from // DAY - _DAYS_REMEMBERED + 1, feed.day + 1):
        habit = max(habit, feed.longest[day % _DAYS_REMEMBERED])
    length = feed.silent_to - feed.silent_from
    return length >= shortest and length > _LONGER * habit and _surprise(feed) >= _BEYOND_CHANCE


@inlined
def _surprise(feed: Any) -> float:
    """At any steady rate, how unlikely it is that all the losses fell before the silence."""
    return feed.losses * math.log1p(feed.silent / max(feed.decisions, 1))


@inlined
def _remember(feed: Any, length: int, until: int) -> None:
    today = max(until // DAY, feed.day)
    for day in range(max(feed.day, today - _DAYS_REMEMBERED) + 1, today + 1):
        feed.longest[day % _DAYS_REMEMBERED] = 0
    feed.day = today
    feed.longest[today % _DAYS_REMEMBERED] = max(feed.longest[today % _DAYS_REMEMBERED], length)

"""Telling which files read earlier have their rows in new files now: rewritten, or compacted.

A file that is merely gone is another matter. Its rows were real, and only the states hold them.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from delayed_ops.records import KINDS, Kind
from delayed_ops.state.files_read import FileRead
from delayed_ops.tables.arrays import numbers
from delayed_ops.tables.spans import Mark, Span, marks_of

# A rewrite may drop some rows: this share of the sample, and about this many at either end.
_SHARE_DROPPED, _ROWS_DROPPED = 0.25, 10


@dataclass
class Replacements:
    whole: set[FileRead] = field(default_factory=set)
    partial: set[FileRead] = field(default_factory=set)  # by the new file at the same path


def find_replacements(
    candidates: Iterable[FileRead],
    new: Mapping[Kind, Mapping[str, Span]],
    sound_rows: Callable[[Kind, set[str]], Iterable[tuple[str, pa.Table]]],
) -> Replacements:
    """`new` has the new files by their absolute paths, and `sound_rows` reads some of them."""
    found, candidates = Replacements(), list(candidates)
    for kind in filter(new.get, KINDS):
        spans = new[kind]
        first, last = min(s.first for s in spans.values()), max(s.last for s in spans.values())
        samples = {
            entry: [(time, checksum) for time, checksum in json.loads(entry.sample or "[]")]
            for entry in candidates
            if entry.kind == kind and entry.first <= last and first <= entry.last
        }
        wanted = {
            mark
            for entry, sample in samples.items()
            if entry.path in spans or _reaches_over(entry, first, last)
            for mark in sample
        }
        holders = _holders(wanted, spans, partial(sound_rows, kind))
        for entry, sample in samples.items():
            held = [holders[mark] for mark in sample if mark in holders]
            share = len(held) / max(len(sample), 1)
            if _is_rewritten(entry, spans.get(entry.path), share) or (
                share >= 1 - _SHARE_DROPPED
                and _are_spread_over(entry, [s for some in held for s in some])
            ):
                found.whole.add(entry)
            elif held and entry.path in spans:
                found.partial.add(entry)
    return found


def _is_rewritten(entry: FileRead, now: Span | None, share_found: float) -> bool:
    """A file with one name may as well hold the next day's rows, or the last seven days'."""
    if now is None:
        return False
    earlier_rows = sum(time <= entry.last for time, _ in now.sample) / len(now.sample)
    if not entry.sample:  # Format 1 noted no times, so `last` is the state's.
        return earlier_rows > 0.3
    return now.first <= entry.first + _slack(entry) and max(share_found, earlier_rows) >= 0.5


def _are_spread_over(entry: FileRead, spans: list[Span]) -> bool:
    return _reaches_over(entry, min(s.first for s in spans), max(s.last for s in spans))


def _reaches_over(entry: FileRead, first: int, last: int) -> bool:
    return first <= entry.first + _slack(entry) and entry.last - _slack(entry) <= last


def _slack(entry: FileRead) -> int:
    return (entry.last - entry.first) * _ROWS_DROPPED // max(entry.rows, 10 * _ROWS_DROPPED)


def _holders(
    wanted: set[Mark],
    spans: Mapping[str, Span],
    sound_rows: Callable[[set[str]], Iterable[tuple[str, pa.Table]]],
) -> dict[Mark, list[Span]]:
    """The new files that have each of these rows."""
    times, holders = np.unique([time for time, _ in wanted]), defaultdict(list)
    paths = {
        path
        for path, span in spans.items()
        if times.searchsorted(span.first) < times.searchsorted(span.last, "right")
    }
    for path, rows in sound_rows(paths):
        row_times = numbers(rows["event_time"])
        places = np.flatnonzero(times.take(times.searchsorted(row_times), mode="clip") == row_times)
        for mark in wanted.intersection(marks_of(rows, places)):
            holders[mark].append(spans[path])
    return dict(holders)

"""The cut: how far the losses that have been seen let time advance."""

from collections.abc import Sequence

import numpy as np

from delayed_ops.tables.arrays import Array
from delayed_ops.times import BEFORE_ALL, DAY, SECOND

_LOSSES_CONSIDERED = 200
# A gap is long past the first of these, or past the second and so many usual spacings.
_ALWAYS_LONG, _NEVER_LONG, _SPACINGS = 30 * DAY, 3600 * SECOND, 100


def latest_times(known: Sequence[int], more: Sequence[int] | Array) -> list[int]:
    """The times that decide the cut, in rising order. Parts may be merged in any order."""
    times = np.concatenate([np.asarray(known, np.int64), np.asarray(more, np.int64)])
    if len(times) > _LOSSES_CONSIDERED:
        times = np.partition(times, -_LOSSES_CONSIDERED)[-_LOSSES_CONSIDERED:]
    return np.sort(times).tolist()


def cut_of(latest: Sequence[int]) -> int:
    """The latest time that is not a stray: one far ahead of most of the others."""
    if not latest:
        return BEFORE_ALL
    # The lower of two middle ones, so that one stray beside one true loss does not count.
    middle, longest = (len(latest) - 1) // 2, _ALWAYS_LONG
    if spanned := latest[middle] - latest[0]:
        longest = min(longest, max(_NEVER_LONG, _SPACINGS * spanned // middle))
    later_half = np.asarray(latest[middle:])
    gaps = np.flatnonzero(np.diff(later_half) > longest)
    return int(later_half[gaps[0] if len(gaps) else -1])

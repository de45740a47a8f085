"""The order in which rows are handled, which must depend on the rows alone.

A sort on every column would cost more than the rest of the join. So rows are sorted by time,
rows of one instant by a cheap integer, and only those that still tie by their other columns.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from delayed_ops.compiled import compiled
from delayed_ops.tables import events
from delayed_ops.tables.arrays import Array, arrow, decoded, whole
from delayed_ops.tables.interner import string_buffers

_DECISION_ORDER = ("decision_id", "arm", "probability", "event_time", "delta")
# Only anonymous losses have an arm or a probability, so one order serves both sorts of loss.
_LOSS_ORDER = (
    "arm",
    events.VALUE,
    "probability",
    "loss_id",
    "event_time",
    events.DEFAULTED,
    events.LOGGED_ID,
)
_SMALL_RUN = 24


def decision_order(decisions: pa.Table, times: Array) -> Array | None:
    """The indices that sort the rows, or None where they are sorted as they stand."""
    return _by_id(decisions, times, _DECISION_ORDER)


def whole_loss_order(losses: pa.Table, times: Array) -> Array | None:
    """For learners that see each loss attach, to whom the order of different decisions matters."""
    return _by_id(losses, times, ("decision_id", "learner_id", *_LOSS_ORDER))


def _by_id(rows: pa.Table, times: Array, by: tuple[str, ...]) -> Array | None:
    if (times[1:] > times[:-1]).all():
        return None
    order = np.argsort(times, kind="stable")
    ranks = _id_ranks(order, times, *string_buffers(whole(rows["decision_id"])))
    return _settle(rows, order, _sort_instants(order, times, ranks), by)


def loss_order(losses: pa.Table, times: Array, groups: Array) -> Array | None:
    """Within an instant, the order matters only among the losses of one group."""
    if (times[1:] > times[:-1]).all():
        return None
    order = np.argsort(times, kind="stable")
    return _settle(
        losses, order, _sort_instants(order, times, groups.astype(np.int64)), _LOSS_ORDER
    )


def _settle(table: pa.Table, order: Array, ties: Array, by: tuple[str, ...]) -> Array:
    """Sort the rows that share a number in `ties`, which is 0 for a row that ties with none."""
    positions = np.flatnonzero(ties)
    if not len(positions):
        return order
    tied = decoded(table.take(arrow(order[positions])))
    keys = {"_tie": arrow(ties[positions])}
    keys |= {name: tied[name] for name in by if name in tied.column_names}
    if events.DEFAULTED in keys:
        keys[events.DEFAULTED] = keys[events.DEFAULTED].fill_null(False)
    if others := sorted(set(tied.column_names) - events.JOINED_COLUMNS - set(by)):
        # Lists and records have no order of their own, but their text has.
        rows = tied.select(others).to_pylist()
        shown = [repr([cell for cell in row.items() if cell[1] is not None]) for row in rows]
        keys["_others"] = pa.array(shown)
    if events.PRELOADED in tied.column_names:
        keys[events.PRELOADED] = tied[events.PRELOADED].is_null()
    for name in ("arm", "probability", "delta", "loss_id", events.LOGGED_ID):
        # Arrow puts null last. These are never empty or 0, so that stands in for it.
        if name in keys and keys[name].null_count:
            keys[name] = keys[name].fill_null("" if keys[name].type == pa.string() else 0.0)
    settled = pc.sort_indices(pa.table(keys), [(name, "ascending") for name in keys])
    order[positions] = order[positions][settled.to_numpy()]
    return order


@compiled
def _id_ranks(order: Array, times: Array, offsets: Array, data: Array) -> Array:
    """For each row, the first seven bytes of its id that its instant's rows do not all share."""
    ranks = np.zeros(len(order), np.int64)
    start = 0
    while start < len(order):
        first = order[start]
        shared = offsets[first + 1] - offsets[first]
        end = start + 1
        while end < len(order) and times[order[end]] == times[first]:
            row = order[end]
            most, shared = min(shared, offsets[row + 1] - offsets[row]), 0
            while shared < most and data[offsets[row] + shared] == data[offsets[first] + shared]:
                shared += 1
            end += 1
        if end > start + 1:
            for position in range(start, end):
                row = order[position]
                for at in range(offsets[row] + shared, offsets[row] + shared + 7):
                    ranks[row] = ranks[row] * 256 + (data[at] if at < offsets[row + 1] else 0)
        start = end
    return ranks


@compiled
def _sort_instants(order: Array, times: Array, ranks: Array) -> Array:
    """Sort each instant's part of `order` by rank. Number the runs of rows that still tie."""
    ties = np.zeros(len(order), np.int64)
    start = 0
    while start < len(order):
        end = start + 1
        while end < len(order) and times[order[end]] == times[order[start]]:
            end += 1
        # Shell's sort, since numba's own sorts take seconds to compile and allocate on each call.
        gap = 1
        while _SMALL_RUN * gap < end - start:
            gap = 3 * gap + 1
        while gap:
            for position in range(start + gap, end):
                row, at = order[position], position
                while at - gap >= start and ranks[order[at - gap]] > ranks[row]:
                    order[at] = order[at - gap]
                    at -= gap
                order[at] = row
            gap //= 3
        for position in range(start + 1, end):
            if ranks[order[position]] == ranks[order[position - 1]]:
                ties[position - 1] = ties[position] = ties[position - 1] or position
        start = end
    return ties

"""Losses that name no learner. Each joins the decision with its id in every learner that has one.

Such a loss waits here for a window, and the join gets an ordinary copy of it for each of those
learners. One copy stands for the loss in the counts and in `rejected/`, and the others are EXTRA.
"""

from bisect import bisect_right

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from delayed_ops.compiled import compiled
from delayed_ops.join.join_loop import NONE
from delayed_ops.join.side_columns import SideColumns
from delayed_ops.join.store import Store
from delayed_ops.join.waiting import in_time_order
from delayed_ops.tables import events
from delayed_ops.tables.arrays import Array, Growing, arrow, labelled, lists, numbers, whole
from delayed_ops.tables.interner import Interner
from delayed_ops.times import NEVER

COPIED_TO = "_copied_to"  # in a saved state, the learners that have had their copy
_LOSS = np.dtype([("time", "i8"), ("earlier", "i4"), ("copied", "?")], align=True)
_DECISIONS, _LOSSES = range(2)


class UnnamedLosses:
    """It goes with one `Store`, whose decisions it finds by their id alone."""

    def __init__(self, window: int, store: Store, learner_ids: Interner) -> None:
        self._window, self._store, self._learner_ids = window, store, learner_ids
        self._ids = Interner()
        # The decisions with one id are a chain from the latest to the earliest, as are the losses.
        self._latest = Growing(np.int32, fill=NONE, width=2)
        self._earlier_decision = Growing(np.int32)
        self._losses, self._columns = Growing(_LOSS), SideColumns()
        self._copies = Interner()  # of (loss, learner)
        self._expired = 0

    def __len__(self) -> int:
        return len(self._losses)

    @property
    def open_rows(self) -> int:
        return len(self) - self._expired

    @property
    def next_deadline(self) -> int:
        times = self._losses.values["time"][self._expired :]
        return int(times[0]) + self._window if len(times) else NEVER

    def copies(self, arrived: pa.Table | None) -> pa.Table | None:
        """The copies that these losses, and the store's new decisions, call for."""
        losses, rows = self._match(arrived)
        decisions = self._store.decisions.values
        learners = decisions["learner"][rows]
        # The latest decision before the loss has had the fewest other losses, so it is the
        # likeliest to use this one. Failing that, the first one after it stands for the rest.
        gaps = self._losses.values["time"][losses] - decisions["time"][rows]
        names = numbers(pc.rank(self._learner_ids.texts.take(arrow(learners)), tiebreaker="dense"))
        order = np.lexsort((names, abs(gaps), gaps < 0, losses))
        losses, learners = losses[order], learners[order]
        known = len(self._copies)
        codes, firsts = np.unique(
            self._copies.number_codes(losses << 32 | learners), return_index=True
        )
        losses, learners = losses[firsts[codes >= known]], learners[firsts[codes >= known]]
        if not len(losses):
            return None
        copied = self._losses.values["copied"]
        extra = copied[losses] | np.append(False, losses[1:] == losses[:-1])
        copied[losses] = True
        own = {
            "learner_id": labelled(learners, self._learner_ids.texts),
            events.EXTRA: arrow(extra),
        }
        return pa.table(self._columns.take(losses) | own)

    def unmatched(self, until: int) -> pa.Table | None:
        """Give up the losses whose window has closed, and return those that found no decision."""
        first, losses = self._expired, self._losses.values
        self._expired = bisect_right(losses["time"], until - self._window)
        rows = first + np.flatnonzero(~losses["copied"][first : self._expired])
        return pa.table(self._columns.take(rows)) if len(rows) else None

    def export(self) -> pa.Table | None:
        if not self.open_rows:
            return None
        losses, learners = np.divmod(np.sort(self._copies.scopes), 1 << 32)
        still_open = losses >= self._expired
        counts = np.bincount(losses[still_open] - self._expired, minlength=self.open_rows)
        names = self._learner_ids.texts.take(arrow(learners[still_open])).cast(pa.string())
        columns = self._columns.take(np.arange(self._expired, len(self)))
        return pa.table(columns | {COPIED_TO: lists(counts, names)})

    def restore(self, saved: pa.Table) -> None:
        saved, _ = in_time_order(saved)
        copied_to = whole(saved[COPIED_TO])
        self._match(saved.drop_columns(COPIED_TO))
        counts = numbers(copied_to.value_lengths())
        learners = self._learner_ids.codes(copied_to.flatten())
        self._copies.number_codes(np.repeat(np.arange(len(saved)), counts) << 32 | learners)
        self._losses.values["copied"] = counts > 0

    def _match(self, arrived: pa.Table | None) -> tuple[Array, Array]:
        """Chain the new rows. Give the pairs of a loss and a decision's row that they make."""
        decisions, first = self._store.decisions.values, len(self._earlier_decision)
        keys = arrow(decisions["key"][first:])
        of_decisions = self._ids.codes(self._store.decision_ids.texts.take(keys))
        self._earlier_decision.grow_to(len(decisions))
        of_losses = of_decisions[:0]
        if arrived:
            arrived, times = in_time_order(arrived)
            of_losses = self._ids.codes(arrived["decision_id"])
            self._columns.append(len(self), arrived)
            self._losses.grow_to(len(self) + len(arrived))["time"] = times
        self._latest.grow_to(len(self._ids))
        chains = self._latest.values, self._earlier_decision.values, self._losses.values
        return np.divmod(_chain(decisions, *chains, of_decisions, of_losses, self._window), 1 << 32)


@compiled
def _chain(
    decisions: Array,
    latest: Array,
    earlier_decision: Array,
    losses: Array,
    of_decisions: Array,
    of_losses: Array,
    window: int,
) -> Array:
    """`of_decisions` and `of_losses` are the ids of the last rows of each."""
    pairs = []
    for row, code in enumerate(of_decisions, len(decisions) - len(of_decisions)):
        since, other, is_duplicate = decisions[row].time - window, latest[code, _DECISIONS], False
        while other != NONE and decisions[other].time >= since:
            is_duplicate |= decisions[other].learner == decisions[row].learner
            other = earlier_decision[other]
        if is_duplicate:
            continue
        earlier_decision[row], latest[code, _DECISIONS] = latest[code, _DECISIONS], row
        other = latest[code, _LOSSES]
        while other != NONE and losses[other].time >= since:
            pairs.append(np.int64(other) << 32 | row)
            other = losses[other].earlier
    for row, code in enumerate(of_losses, len(losses) - len(of_losses)):
        losses[row].earlier, latest[code, _LOSSES] = latest[code, _LOSSES], row
        other = latest[code, _DECISIONS]
        while other != NONE and decisions[other].time >= losses[row].time - window:
            if decisions[other].time <= losses[row].time + window:
                pairs.append(np.int64(row) << 32 | other)
            other = earlier_decision[other]
    return np.array(pairs)

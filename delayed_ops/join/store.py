"""The decisions and losses that the join has taken in, as records for the compiled loop."""

from bisect import bisect_right
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from delayed_ops.config import Config
from delayed_ops.join import join_loop, ordering
from delayed_ops.join.join_loop import NONE
from delayed_ops.join.side_columns import SideColumns
from delayed_ops.records import TIMESTAMP
from delayed_ops.tables import events
from delayed_ops.tables.arrays import Array, Growing, arrow, labelled, numbers, texts_at, whole
from delayed_ops.tables.interner import Interner

# What an open decision has in a saved state, besides the columns that it came with.
_REAL_SLOT, _UPDATES_BEFORE, RELEASED = "_real_slot", "_updates_before", "_released"
_NOT_ON_THE_SIDE = events.JOINED_COLUMNS | {_REAL_SLOT, _UPDATES_BEFORE, RELEASED}


class Store:
    """Rows are only ever appended. To drop those that are done, copy the rest to a new store."""

    def __init__(self, config: Config, learner_ids: Interner, arm_names: Interner) -> None:
        self._config, self._learner_ids, self._arm_names = config, learner_ids, arm_names
        self.decisions = Growing(join_loop.DECISION)
        self.losses = Growing(join_loop.LOSS)
        self.decision_side, self.loss_side = SideColumns(), SideColumns()
        self.decision_ids = Interner()  # scoped by learner, so its codes are the keys
        self._fingerprints = Interner()
        self._running = Growing(join_loop.RUNNING)
        self._keys = Growing(join_loop.KEY, fill=NONE)
        self._marks = Growing(np.int64, fill=NONE)
        self.cursors = np.zeros(1, join_loop.CURSORS)

    def __len__(self) -> int:
        return len(self.decisions) + len(self.losses)

    def take_room_from(self, earlier: "Store") -> None:
        """It will fill up as the store that it replaces did, and fresh memory is slow to touch."""
        self.decisions, self.losses, self._keys = earlier.decisions, earlier.losses, earlier._keys
        for records in (self.decisions, self.losses, self._keys):
            records.keep(0)
        self.decision_ids.take_room_from(earlier.decision_ids)

    def book(self, learners: Array, watched: bool) -> join_loop.Book:
        self._keys.grow_to(len(self.decision_ids))
        self._marks.grow_to(len(self._fingerprints))
        if watched:
            self._running.grow_to(len(self.decisions))
        return join_loop.Book(
            self.decisions.values,
            self.losses.values,
            self._running.values,
            self._keys.values,
            learners,
            self._marks.values,
        )

    def decisions_closed_by(self, instant: int) -> int:
        return bisect_right(self.decisions.values["time"], instant - self._config.window_micros)

    def open_rows(self, done_until: int) -> int:
        open_decisions = len(self.decisions) - self.decisions_closed_by(done_until)
        return open_decisions + int(self.cursors["open_losses"][0])

    def add_decisions(self, table: pa.Table) -> None:
        fields = self._common_fields(table)
        fields["key"] = self.decision_ids.codes(table["decision_id"], fields["learner"])
        if _REAL_SLOT in table.column_names:
            fields["real_slot"] = numbers(table[_REAL_SLOT])
            fields["updates_before"] = numbers(table[_UPDATES_BEFORE])
            released = numbers(table[RELEASED])
            fields["status"] = np.where(released, join_loop.RELEASED, join_loop.UNDECIDED)
        order = ordering.decision_order(table, fields["time"])
        _append(self.decisions, self.decision_side, table, fields, order)

    def add_losses(self, table: pa.Table, watched: bool = False) -> None:
        fields = self._common_fields(table)
        ids, learners = whole(table["decision_id"]), fields["learner"]
        keys = groups = self.decision_ids.codes(ids, learners)
        if ids.null_count:
            anonymous = numbers(ids.is_null())
            keys, groups = np.where(anonymous, NONE, keys), np.where(anonymous, ~learners, keys)
        fields |= {"key": keys, "value": numbers(table[events.VALUE])}
        for column in (events.DEFAULTED, events.PRELOADED, events.EXTRA):
            if column in table.column_names:
                fields[column.lstrip("_")] = numbers(table[column].fill_null(False))
        if self._config.family.probes > 1:
            fields["probe"] = numbers(table["probe"])
        fields["fingerprint"] = self._fingerprints_of(table, fields, groups)
        if watched:
            order = ordering.whole_loss_order(table, fields["time"])
        else:
            order = ordering.loss_order(table, fields["time"], groups)
        _append(self.losses, self.loss_side, table, fields, order)

    def open_decisions(self, done_until: int) -> pa.Table:
        records = self.decisions.values
        status = records["status"]
        unexpired = records["time"] + self._config.window_micros > done_until
        released = status == join_loop.RELEASED
        rows = np.flatnonzero((status == join_loop.UNDECIDED) | released & unexpired)
        columns = self._as_columns(records, rows, self.decision_side)
        if self._config.family.has_arms:
            chances = records["probability"][rows]
            columns["arm"] = labelled(records["arm"][rows], self._arm_names.texts)
            columns["probability"] = arrow(chances, valid=~np.isnan(chances))
        columns[_REAL_SLOT] = arrow(records["real_slot"][rows])
        columns[_UPDATES_BEFORE] = arrow(records["updates_before"][rows])
        columns[RELEASED] = arrow(released[rows])
        return pa.table(columns)

    def open_losses(self) -> pa.Table:
        records = self.losses.values
        rows = np.flatnonzero(np.isin(records["status"], (join_loop.HELD, join_loop.ATTACHED)))
        columns = self._as_columns(records, rows, self.loss_side)
        columns[events.VALUE] = arrow(records["value"][rows])
        if (extra := records["extra"][rows]).any():
            columns[events.EXTRA] = arrow(extra)
        if self._config.family.probes > 1:
            columns["probe"] = arrow(records["probe"][rows].astype(np.int64))
        return pa.table(columns)

    def identify(self, records: Array, rows: Array) -> dict[str, pa.Array]:
        """The columns by which a person would find these rows."""
        return {
            "learner_id": labelled(records["learner"][rows], self._learner_ids.texts),
            "decision_id": texts_at(records["key"][rows], self.decision_ids.texts),
            "event_time": arrow(records["event_time"][rows], TIMESTAMP),
        }

    def _as_columns(self, records: Array, rows: Array, side: SideColumns) -> dict[str, Any]:
        columns = self.identify(records, rows) | side.take(rows)
        times = records["time"][rows]
        if (late := times != records["event_time"][rows]).any():
            columns[events.HANDLED_AT] = arrow(times, TIMESTAMP, late)
        return columns

    def _common_fields(self, table: pa.Table) -> dict[str, Any]:
        names = table.column_names
        return {
            "time": events.instants(table),
            "event_time": numbers(table["event_time"]),
            "learner": self._learner_ids.codes(table["learner_id"]),
            "arm": self._arm_names.codes(table["arm"]) if "arm" in names else NONE,
            "probability": numbers(table["probability"]) if "probability" in names else np.nan,
        }

    def _fingerprints_of(self, table: pa.Table, fields: dict[str, Any], groups: Array) -> Any:
        """One code for each set of losses that would be duplicates of each other."""
        config, identified = self._config, groups >= 0
        probes, has_ids = config.family.probes, "loss_id" in table.column_names
        # With one probe and under `first`, any second loss is a duplicate: the loop counts them.
        counted = config.combine == "first" and probes == 1
        if counted and not (has_ids and not identified.all()):
            return NONE
        scopes = groups.astype(np.int64) * probes + fields.get("probe", 0)
        if probes > 1 and config.combine == "first":
            return self._fingerprints.number_codes(scopes)
        moments = np.column_stack([fields["event_time"], fields["value"].view(np.int64)])
        texts = pa.Array.from_buffers(pa.binary(16), len(table), [None, pa.py_buffer(moments)])
        texts, named = texts.cast(pa.binary()), np.zeros(len(table), bool)
        if has_ids:
            loss_ids = whole(table["loss_id"]).cast(pa.binary())
            texts, named = pc.coalesce(loss_ids, texts), numbers(loss_ids.is_valid())
        codes = self._fingerprints.codes(texts, 2 * scopes + named)
        return np.where(np.where(identified, not counted, named), codes, NONE)


def _append(
    records: Growing,
    side: SideColumns,
    table: pa.Table,
    fields: dict[str, Any],
    order: Array | None,
) -> None:
    first_row = len(records)
    added = records.grow_to(first_row + len(table))
    for name, values in fields.items():
        added[name] = values if order is None or np.isscalar(values) else values.take(order)
    if others := [name for name in table.column_names if name not in _NOT_ON_THE_SIDE]:
        on_the_side = table.select(others)
        side.append(first_row, on_the_side if order is None else on_the_side.take(arrow(order)))

"""The join: checked rows in, updates and rejected rows out."""

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from delayed_ops import limits
from delayed_ops.config import COMBINES, Config
from delayed_ops.errors import LimitError
from delayed_ops.join import join_loop as loop
from delayed_ops.join.feeds import Feeds
from delayed_ops.join.slots import Updates
from delayed_ops.join.store import Store
from delayed_ops.join.unnamed import UnnamedLosses
from delayed_ops.records import DEFAULT_LEARNER, Kind
from delayed_ops.tables.arrays import Array, Growing, arrow, concat, labelled, nulls, numbers, whole
from delayed_ops.tables.batch import UNNAMED
from delayed_ops.tables.events import LOGGED_ID, instants
from delayed_ops.tables.interner import ABSENT, Interner
from delayed_ops.tables.output import Output
from delayed_ops.tables.steps import PROGRESS, STEP, Names
from delayed_ops.tables.tally import Tally
from delayed_ops.times import BEFORE_ALL, NEVER, describe_duration

# Finished rows are dropped once they outnumber the open ones this many times, plus the slack.
_COMPACTION_RATIO = 3
_COMPACTION_SLACK = 1 << 16


class Join:
    """Joins for any number of learners."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.learner_ids, self.arm_names = Interner(), Interner()
        self.arm_names.codes(pa.array(config.arms or (), pa.string()))
        self.counters = Growing(loop.LEARNER)
        self._store = Store(config, self.learner_ids, self.arm_names)
        self._unnamed = UnnamedLosses(config.window_micros, self._store, self.learner_ids)
        self.feeds = Feeds(config.window_micros)
        self._rejections = Growing(np.int64)
        self._rules = np.zeros(1, loop.RULES)
        self._rules[0] = (
            config.window_micros,
            config.missing_value or 0.0,
            COMBINES.index(config.combine),
            config.family.probes,
            config.release == "arrival",
            config.missing_value is not None,
            False,
        )

    def watch_open(self) -> None:
        """Tell of every loss that attaches, from the first row on."""
        self._rules["watched"] = True

    @property
    def names(self) -> Names:
        return Names(self.learner_ids.texts, self.arm_names.texts)

    def open_rows(self, done_until: int) -> int:
        return self._store.open_rows(done_until) + self._unnamed.open_rows

    @property
    def next_deadline(self) -> int:
        """When a window next closes on an undecided decision or a held loss."""
        store, at = self._store, self._store.cursors[0]
        firsts = [
            *store.decisions.values["time"][at["closing"] :][:1],
            *store.losses.values["time"][at["expiring"] :][:1],
        ]
        own = int(min(firsts)) + self._config.window_micros if firsts else NEVER
        return min(own, self._unnamed.next_deadline)

    def run(
        self, decisions: pa.Table | None, losses: pa.Table | None, until: int, output: Output
    ) -> Updates:
        """Take in the rows, none later than `until`, and do every instant up to it."""
        store = self._store
        seen, first_decision, first_loss = len(store), len(store.decisions), len(store.losses)
        if decisions is not None:
            store.add_decisions(decisions)
        if losses := self._with_learners(losses):
            store.add_losses(losses, self._rules["watched"][0])
        if self._config.window is not None:
            new = store.decisions.values[first_decision:], store.losses.values[first_loss:]
            self.feeds.watch(*new, len(self.learner_ids))
        closing = max(0, store.decisions_closed_by(until) - int(store.cursors["closing"][0]))
        results = self._room_for(len(store) - seen, closing)
        loop.run(self._book(), self._rules, store.cursors, results, until)

        at = store.cursors[0]
        self._record_rejections(results.rejections[: at["rejections"]], output)
        if unmatched := self._unnamed.unmatched(until):
            codes = np.full(len(unmatched), loop.UNMATCHED_LOSS)
            output.reject("loss", unmatched, loop.REASONS, codes, labelled(codes, self._details))
        output.tally.count("loss", "applied", at["applied_losses"])
        updates = self._as_updates(results, until)
        self._stay_bounded(until)
        return updates

    def report(self, tally: Tally) -> None:
        """Note what is amiss with each learner's feed of losses."""
        if self._config.window is not None:
            self.feeds.report(self.learner_ids.texts, self._store.losses.values, tally)

    def export(self, done_until: int) -> tuple[pa.Table, pa.Table, pa.Table | None]:
        """The open decisions, losses and unnamed losses, as `restore` takes them."""
        store = self._store
        return store.open_decisions(done_until), store.open_losses(), self._unnamed.export()

    def restore(
        self, decisions: pa.Table | None, losses: pa.Table | None, unnamed: pa.Table | None
    ) -> Updates:
        """Give the steps that opened these rows, where they are watched."""
        store = Store(self._config, self.learner_ids, self.arm_names)
        store.take_room_from(self._store)
        self._store = store
        if decisions:
            store.add_decisions(decisions)
        if losses:
            store.add_losses(losses)
        self._unnamed = UnnamedLosses(self._config.window_micros, store, self.learner_ids)
        if unnamed:
            self._unnamed.restore(unnamed)
        results = self._room_for(len(store) if self._rules["watched"][0] else 0, 0)
        loop.relink(self._book(), self._rules, store.cursors, results)
        reopened = self._as_updates(results, BEFORE_ALL)
        # Nothing is due, but this moves the cursors on to the next deadlines.
        loop.run(self._book(), self._rules, store.cursors, self._room_for(0, 0), BEFORE_ALL)
        return reopened

    def may_update(self, decisions: pa.Table | None, through: int) -> Array:
        """The learners that could be updated by `through` although no further loss came.

        `decisions` are those that wait until then.
        """
        config, store = self._config, self._store
        closing = store.decisions.values[
            store.cursors["closing"][0] : store.decisions_closed_by(through)
        ]
        has_missing = config.missing_value is not None
        updates = (closing["status"] == loop.UNDECIDED) & (has_missing | (closing["losses"] > 0))
        if decisions is None:
            return closing["learner"][updates]
        learners = self.learner_ids.codes(decisions["learner_id"], add=False)
        keys = store.decision_ids.codes(decisions["decision_id"], learners, add=False)
        has_held = keys != ABSENT
        has_held[has_held] = self._book().keys["first_held"][keys[has_held]] != loop.NONE
        closes = instants(decisions) + config.window_micros <= through
        has_held |= self._unnamed.open_rows > 0
        due = (
            has_held & (closes | (config.release == "arrival") | self._rules["watched"][0])
            | closes & has_missing
        )
        return np.concatenate([closing["learner"][updates], learners[due]])

    def _with_learners(self, losses: pa.Table | None) -> pa.Table | None:
        """The losses to join now, with a copy for each learner in place of one that names none."""
        unnamed = None
        if losses and UNNAMED in losses.column_names:
            flags, losses = losses[UNNAMED], losses.drop_columns(UNNAMED)
            # Where the decisions name no learner either, there is nothing to look up.
            if self.learner_ids.texts[:2].to_pylist() != [DEFAULT_LEARNER]:
                shared = numbers(flags.fill_null(False)) & ~nulls(whole(losses["decision_id"]))
                unnamed, losses = losses.filter(arrow(shared)), losses.filter(arrow(~shared))
        if (unnamed or self._unnamed.open_rows) and (copies := self._unnamed.copies(unnamed)):
            return concat([losses, copies]).combine_chunks() if losses else copies
        return losses

    def _book(self) -> loop.Book:
        self.counters.grow_to(len(self.learner_ids))
        return self._store.book(self.counters.values, self._rules["watched"][0])

    def _room_for(self, new_rows: int, closing: int) -> loop.Results:
        updates = new_rows + closing
        watched = self._rules["watched"][0]
        steps = new_rows + updates + watched * self._store.cursors["open_losses"][0]
        return loop.Results(
            steps=np.empty(steps, STEP),
            progress=np.empty(watched * steps, PROGRESS),
            whole_numbers=np.empty((7, updates), np.int64),
            codes=np.empty((5, updates), np.int32),
            flags=np.empty((2, updates), bool),
            probabilities=np.empty(updates),
            values=np.empty((updates, self._config.family.probes)),
            rejections=self._rejections.room(len(self._store)),
            due=np.empty(new_rows, np.int64),
        )

    def _stay_bounded(self, done_until: int) -> None:
        open_rows = self.open_rows(done_until)
        if open_rows > limits.MAX_PENDING_ROWS:
            raise LimitError(
                f"{open_rows:,} rows are open in one key group, past the limit of "
                f"{limits.MAX_PENDING_ROWS:,}: shorten the window, or raise key_groups"
            )
        if (
            len(self._store) + len(self._unnamed) - open_rows
            > _COMPACTION_RATIO * open_rows + _COMPACTION_SLACK
        ):
            self.restore(*self.export(done_until))

    @cached_property
    def _details(self) -> pa.Array:
        """For each of the join's reasons."""
        window = describe_duration(self._config.window_micros)
        return pa.array(
            [
                f"a decision with this id was still open, within the window of {window}",
                f"its loss, or some probe's, did not come within the window of {window}",
                "its decision already had a loss"
                if self._config.combine == "first" and self._config.window is not None
                else "it repeats another loss's loss_id or, having none, its time and value",
                f"this learner has no decision with this id within the window of {window}",
                f"its decision did not get all its probes within the window of {window}",
            ]
        )

    def _record_rejections(self, rejections: Array, output: Output) -> None:
        if not len(rejections):
            return
        rows, reasons = np.divmod(rejections, 1 << loop.REASON_BITS)
        store, of_decision = self._store, reasons <= loop.NO_LOSS

        def reject(kind: Kind, named: dict[str, Any], codes: Array) -> None:
            output.reject(
                kind, pa.table(named), loop.REASONS, codes, labelled(codes, self._details)
            )

        if of_decision.any():
            named = store.identify(store.decisions.values, rows[of_decision])
            reject("decision", named, reasons[of_decision])
        of_loss = ~of_decision
        of_loss[of_loss] = ~store.losses.values["extra"][rows[of_loss]]
        if of_loss.any():
            named = store.identify(store.losses.values, rows[of_loss])
            if self._config.window is None:
                side = store.loss_side.take(rows[of_loss])
                named["decision_id"] = side.get(LOGGED_ID, named["decision_id"])
            reject("loss", named, reasons[of_loss])

    def _as_updates(self, results: loop.Results, until: int) -> Updates:
        store, at = self._store, self._store.cursors[0]
        count = at["updates"]
        results = results._replace(
            steps=results.steps[: at["steps"]],
            progress=results.progress[: at["steps"]],
            whole_numbers=results.whole_numbers[:, :count],
            codes=results.codes[:, :count],
            flags=results.flags[:, :count],
            probabilities=results.probabilities[:count],
            values=results.values[:count],
        )
        sides = store.decision_side.frozen(), store.loss_side.frozen()
        return Updates(results, until, self.names, store.decision_ids.texts, *sides)

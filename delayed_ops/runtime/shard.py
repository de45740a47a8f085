"""Everything that a set of learners knows: all of them in an Engine, one key group's in Beam."""

from collections.abc import Callable, Iterator
from itertools import takewhile

import numpy as np
import pyarrow as pa

from delayed_ops.config import Config
from delayed_ops.join.join import Join
from delayed_ops.join.slots import Updates, probe_values, record_slots
from delayed_ops.join.waiting import Waiting
from delayed_ops.records import KINDS, TIMESTAMP, Kind
from delayed_ops.state.snapshot import OPEN_TABLES, Snapshot
from delayed_ops.tables import events
from delayed_ops.tables.arrays import arrow, concat, numbers
from delayed_ops.tables.batch import UNNAMED
from delayed_ops.tables.output import Output
from delayed_ops.tables.tally import Tally
from delayed_ops.threads import ahead
from delayed_ops.times import BEFORE_ALL, NEVER, tick_at_or_after

# A long advance goes in stretches of about this many rows, which stay in the processor's cache.
_STRETCH_ROWS = 1 << 16
_SAMPLE_SPACING = 1 << 9


class Shard:
    """With `join_only` it gives slots, and learns nothing."""

    def __init__(
        self, config: Config, start: Snapshot | None = None, join_only: bool = False
    ) -> None:
        self._config, self._join = config, Join(config)
        self._model = None if join_only else config.family.model(config, self._join.arm_names)
        if self._model and self._model.watches_open:
            self._join.watch_open()
        self._waiting = {kind: Waiting() for kind in KINDS}
        # Every instant up to the done_until is done. A row that comes now is late if its time
        # is at most `late_until`, which is further on once a tick has been published early.
        self.done_until = self.late_until = BEFORE_ALL
        if start:
            self._restore(start)

    @property
    def size(self) -> int:
        """About how many rows a snapshot would have."""
        learned = self._model.size if self._model else 0
        waiting = sum(map(len, self._waiting.values()))
        return self._join.open_rows(self.done_until) + waiting + len(self._join.counters) + learned

    @property
    def next_instant(self) -> int:
        """The first instant at which there is anything to do."""
        instants = [waiting.next_instant for waiting in self._waiting.values()]
        return min(
            *instants,
            self._join.next_deadline,
            *([self._model.schedule.next_tick] if self._model else []),
        )

    def add(self, kind: Kind, rows: pa.Table, tally: Tally) -> None:
        """Take checked rows, of any time and in any order."""
        tally.count(kind, "late", self._enqueue(kind, rows, self.late_until))

    def advance(self, until: int, go_on: Callable[[], bool] = lambda: True) -> Iterator[Output]:
        """Do every instant up to and including `until`, as the outputs are taken.

        Once `go_on` says no, it stops soon, at an earlier done_until.
        """
        stretches = takewhile(lambda _: go_on(), self._stretches(until))
        for updates, output in ahead(self._join_stretch, stretches):
            steps = updates.steps(self._config)
            further = self._model.learn(steps, output) if self._model else probe_values(updates)
            record_slots(updates, steps.losses, self._config, further, output)
            yield output
        if self._model and self.done_until >= until:
            self._model.finish(last := Output())
            if last.policies:
                yield last

    def late_loss_instant(self) -> int:
        """The tick at which a late loss is next in line, if going there closes no window."""
        tick = self._waiting["loss"].next_instant
        if self._config.window is not None:
            first_decision = self._waiting["decision"].next_instant
            if min(self._join.next_deadline, first_decision + self._config.window_micros) <= tick:
                return NEVER
        losses = self._waiting["loss"].look_through(tick)
        return tick if losses and (numbers(losses["event_time"]) < tick).any() else NEVER

    def publish_early(self, through: int) -> Output:
        """Publish a tick past the done_until, for the learners that only a loss could still change.

        The caller knows that every row up to `through` has come.
        """
        output, join, model = Output(), self._join, self._model
        if not model or (tick := model.schedule.next_tick) > through:
            return output
        decisions, losses = (self._waiting[kind].look_through(tick) for kind in KINDS)
        held_back = [join.may_update(decisions, tick)]
        if losses:
            if UNNAMED in losses.column_names:  # It may be any learner's.
                return output
            held_back.append(join.learner_ids.codes(losses["learner_id"], add=False))
        if decisions:
            learners = join.learner_ids.codes(decisions["learner_id"], add=False)
            held_back.append(learners[model.changed_by(decisions, learners)])
        if len(ready := model.schedule.take_early(np.concatenate(held_back))):
            model.publish(ready, join.names, False, output)
            self.late_until = max(self.late_until, tick)
        return output

    def overdue_policies(self, watermark: int) -> list[pa.Table]:
        """The policies so far of the learners whose tick has come, but waits for the cut."""
        output, model = Output(), self._model
        if model and model.schedule.next_tick <= watermark:
            waiting = model.schedule.unpublished(self.done_until)
            model.publish(waiting, self._join.names, True, output)
        return output.policies

    def introduce(self, learner_ids: pa.Array) -> None:
        """Start these learners, as their first rows would."""
        self._join.learner_ids.codes(learner_ids)
        list(self.advance(self.done_until + 1))

    def final_policies(self) -> Output:
        output = Output()
        self._join.report(output.tally)
        if self._model and len(everyone := self._model.schedule.everyone(self.done_until)):
            self._model.publish(everyone, self._join.names, True, output)
        return output

    def snapshot(self) -> Snapshot:
        join, counters = self._join, self._join.counters.values
        learners = {
            "learner_id": join.learner_ids.texts.cast(pa.string()),
            "real_slots": arrow(counters["real_slots"].copy()),
            "updates": arrow(counters["updates"].copy()),
            **join.feeds.export(len(counters)),
        }
        if self._model:
            learners |= self._model.schedule.export() | self._model.export()
        tables = {"learners": [pa.table(learners)]}
        if self._model and (kept := self._model.export_open(join.names)):
            tables["model_open"] = [kept]
        for name, open_rows in zip(OPEN_TABLES, join.export(self.done_until), strict=True):
            if open_rows is not None:
                tables[name] = [open_rows]
        for kind in KINDS:
            if waiting := self._waiting[kind].tables:
                tables[f"waiting_{kind}"] = [concat(waiting)]
        return Snapshot(self.done_until, self.late_until, tables)

    def _restore(self, start: Snapshot) -> None:
        join = self._join
        self.done_until, self.late_until = start.done_until, start.late_until
        if learners := start.table("learners"):
            join.learner_ids.codes(learners["learner_id"])
            counters = join.counters.grow_to(len(learners))
            for name in ("real_slots", "updates"):
                counters[name] = numbers(learners[name])
            join.feeds.restore(learners, self.done_until)
        still_open = join.restore(*map(start.table, OPEN_TABLES))
        if learners and self._model:
            self._model.schedule.restore(learners, self.done_until)
            self._model.restore(learners, still_open.steps(self._config))
            if kept := start.table("model_open"):
                self._model.restore_open(kept, join.learner_ids.codes(kept["learner_id"]))
        for kind in KINDS:
            for rows in start.tables.get(f"waiting_{kind}", []):
                self._enqueue(kind, rows, self.done_until)

    def _enqueue(self, kind: Kind, rows: pa.Table, passed: int) -> int:
        """Rows up to `passed` are handled at the next tick instead. Return how many they are."""
        times = events.instants(rows)
        if late := int(np.count_nonzero(times <= passed)):
            tick = tick_at_or_after(self.late_until + 1, self._config.tick_micros)
            handled_at = arrow(np.where(times <= passed, tick, times), TIMESTAMP)
            rows = events.with_column(rows, events.HANDLED_AT, handled_at)
        self._waiting[kind].add(rows)
        return late

    def _stretches(self, until: int) -> list[int]:
        """Instants that split the way to `until` into parts with like numbers of rows."""
        if until <= self.done_until:
            return []
        samples = [
            s for w in self._waiting.values() for s in w.sample_through(until, _SAMPLE_SPACING)
        ]
        step = _STRETCH_ROWS // _SAMPLE_SPACING
        inner = np.sort(np.concatenate(samples))[step::step].tolist() if samples else []
        return sorted({*inner, until})

    def _join_stretch(self, until: int) -> tuple[Updates, Output]:
        output = Output()
        decisions, losses = (self._waiting[kind].take_through(until) for kind in KINDS)
        updates = self._join.run(decisions, losses, until, output)
        self.done_until, self.late_until = until, max(self.late_until, until)
        return updates, output

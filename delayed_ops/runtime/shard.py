"""Everything that a set of learners knows: all of them in an Engine, one key group's in Beam."""

from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile

import numpy as np
import pyarrow as pa

from delayed_ops.config import Config
from delayed_ops.families.table_models import Bank
from delayed_ops.join.join import Join
from delayed_ops.join.slots import Updates, record_slots
from delayed_ops.join.waiting import Waiting
from delayed_ops.records import KINDS, TIMESTAMP, Kind
from delayed_ops.state.snapshot import Snapshot
from delayed_ops.tables import events
from delayed_ops.tables.arrays import arrow, concat, numbers
from delayed_ops.tables.output import Output
from delayed_ops.tables.tally import Tally
from delayed_ops.threads import ahead
from delayed_ops.times import BEFORE_ALL, NEVER, tick_at_or_after

# A long advance goes in stretches of about this many rows, which stay in the processor's cache.
_STRETCH_ROWS = 1 << 16
_SAMPLE_SPACING = 1 << 9


class Shard:
    """Given `carry`, even an empty one, it only joins, and its slots keep those columns."""

    def __init__(
        self, config: Config, start: Snapshot | None = None, carry: Sequence[str] | None = None
    ) -> None:
        self._config, self._carry = config, carry
        self._join = Join(config, carries=bool(carry))
        self._bank = Bank(config) if carry is None else None
        self._waiting = {kind: Waiting() for kind in KINDS}
        # Every instant up to the done_until is done. A row that comes now is late if its time
        # is at most `late_until`, which is further on once a tick has been published early.
        self.done_until = self.late_until = BEFORE_ALL
        if start:
            self._restore(start)

    @property
    def size(self) -> int:
        """About how many rows a snapshot would have."""
        learned = self._bank.table_rows if self._bank else 0
        waiting = sum(map(len, self._waiting.values()))
        return self._join.open_rows(self.done_until) + waiting + len(self._join.counters) + learned

    @property
    def next_instant(self) -> int:
        """The first instant at which there is anything to do."""
        instants = [waiting.next_instant for waiting in self._waiting.values()]
        return min(
            *instants, self._join.next_deadline, *([self._bank.next_tick] if self._bank else [])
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
            losses = updates.losses(self._config)
            record_slots(updates, losses, self._carry, output)
            if self._bank:
                self._bank.learn(updates, losses, output)
            yield output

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
        output, join, bank = Output(), self._join, self._bank
        if not bank or (tick := bank.next_tick) > through:
            return output
        decisions, losses = (self._waiting[kind].look_through(tick) for kind in KINDS)
        held_back = [join.may_update(decisions, tick)]
        if losses:
            held_back.append(join.learner_ids.codes(losses["learner_id"], add=False))
        if decisions and not self._config.convex:
            learners = join.learner_ids.codes(decisions["learner_id"], add=False)
            arms = join.arm_names.codes(decisions["arm"], add=False)
            held_back.append(learners[bank.is_new_arm(learners, arms)])
        if bank.publish_early(np.concatenate(held_back), self._join.names, output):
            self.late_until = max(self.late_until, tick)
        return output

    def introduce(self, learner_ids: pa.Array) -> None:
        """Start these learners, as their first rows would."""
        self._join.learner_ids.codes(learner_ids)
        list(self.advance(self.done_until + 1))

    def final_policies(self) -> Output:
        output = Output()
        if self._bank:
            self._bank.publish_final(self._join.names, self.done_until, output)
        return output

    def snapshot(self) -> Snapshot:
        join, counters = self._join, self._join.counters.values
        learners = {
            "learner_id": join.learner_ids.texts.cast(pa.string()),
            "real_slots": arrow(counters["real_slots"].copy()),
            "updates": arrow(counters["updates"].copy()),
        }
        if self._bank:
            learners |= self._bank.export(join.arm_names.texts)
        tables = {"learners": [pa.table(learners)]}
        for kind, open_rows in zip(KINDS, join.export(self.done_until), strict=True):
            tables[f"open_{kind}"] = [open_rows]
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
            if self._bank:
                self._bank.restore(learners, join.arm_names, self.done_until)
        join.restore(start.table("open_decision"), start.table("open_loss"))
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

"""From users' elements to checked, packed rows. It holds no state between bundles."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.transforms.window import GlobalWindows, SlidingWindows
from apache_beam.utils.timestamp import MAX_TIMESTAMP, Timestamp

from delayed_ops.columns import conform, from_rows
from delayed_ops.join.cut import latest_times
from delayed_ops.records import DEFAULT_LEARNER, Kind
from delayed_ops.runtime import driver
from delayed_ops.tables.arrays import numbers, whole
from delayed_ops.tables.batch import UNNAMED, Batch, BatchSource
from delayed_ops.tables.output import Output
from delayed_ops.threads import Workers
from delayed_ops.times import BEFORE_ALL
from delayed_ops.transforms import messages
from delayed_ops.transforms.local import DoFn, Overflow
from delayed_ops.transforms.plan import Plan

TO_GROUPS, TO_TRACKER, OUTPUTS = "to_groups", "to_tracker", "outputs"
_BATCH_ROWS = 1 << 16


@dataclass
class _Checked:
    to_groups: list[messages.Message] = field(default_factory=list)
    output: Output = field(default_factory=Output)
    latest_losses: list[int] = field(default_factory=list)
    seen: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class ReadUntil:
    """An element from a stream's source that is stopping, and has not read all rows after `time`.

    The cut then stays at or before it, so that a job that goes on from the state reads them.
    """

    time: int


class Intake(DoFn):
    """Batches within a bundle only, and stamps what it emits with the bundle's earliest time,
    so no row is held back while the watermark passes it."""

    def __init__(self, plan: Plan, kind: Kind) -> None:
        self._plan, self._kind = plan, kind

    def start_bundle(self) -> None:
        self._rows: list[Any] = []
        self._tables: list[pa.Table | pa.RecordBatch] = []
        self._table_rows = 0
        self._earliest = MAX_TIMESTAMP.micros
        self._latest_losses: list[int] = []
        self._seen: set[str] = set()
        self._unreadable: dict[str, str] = {}
        self._workers: Workers[_Checked] = Workers()
        folder = self._plan.overflow_folder
        self._overflow = Overflow(folder) if folder else None

    def process(self, element: Any, timestamp: Timestamp = beam.DoFn.TimestampParam) -> Any:
        if timestamp.micros < self._earliest:
            self._earliest = timestamp.micros
        if type(element) is dict or not isinstance(
            element, pa.Table | pa.RecordBatch | BatchSource | ReadUntil
        ):
            self._rows.append(element)
            return self._emit([self._take_rows()]) if len(self._rows) >= _BATCH_ROWS else ()
        if isinstance(element, ReadUntil):
            return [self._tagged(TO_TRACKER, messages.read_until(element.time))]
        if isinstance(element, BatchSource):
            return self._emit(self._workers.submit(self._check, element.read()))
        self._tables.append(element)
        self._table_rows += len(element)
        if self._table_rows < _BATCH_ROWS:
            return ()
        return self._emit(self._workers.submit(self._check, self._take_tables()))

    def finish_bundle(self) -> Iterator[Any]:
        last = [self._take_rows(), self._check(self._take_tables()), *self._workers.finish()]
        yield from self._emit(last)
        if self._earliest < MAX_TIMESTAMP.micros:
            # Sent without losses too: it is what makes the tracker watch for the input's end.
            summary = messages.latest_losses(self._latest_losses, self._seen, self._unreadable)
            yield self._tagged(TO_TRACKER, summary)

    def _take_rows(self) -> _Checked:
        rows, self._rows, plan = self._rows, [], self._plan
        return self._check([from_rows(rows, self._kind, plan.config, plan.layout)] if rows else [])

    def _take_tables(self) -> Iterator[Batch]:
        by_schema: dict[pa.Schema, list[pa.Table]] = {}
        for table in filter(len, self._tables):
            by_schema.setdefault(table.schema, []).append(pa.table(table))
        self._tables, self._table_rows, plan = [], 0, self._plan
        return (
            conform(pa.concat_tables(alike), self._kind, plan.config, plan.layout)
            for alike in by_schema.values()
        )

    def _check(self, batches: Iterable[Batch]) -> _Checked:
        plan, checked = self._plan, _Checked()
        start_cut = plan.start_cut if plan.streaming else BEFORE_ALL
        for batch in batches:
            events = driver.checked(batch, self._kind, plan.config, checked.output, start_cut)
            checked.seen.update(_traits(self._kind, events))
            if plan.streaming and plan.config.key_groups > 1 and UNNAMED in events.column_names:
                # Or it would join the learners that happen to share a key with `default`.
                events = events.drop_columns(UNNAMED)
            for key, blob in messages.by_key_group(plan.config.key_groups, self._kind, events):
                sent = self._overflow.stub_for(blob) if self._overflow else blob
                checked.to_groups.append((key, sent))
            if self._kind == "loss":
                times = numbers(events["event_time"])
                checked.latest_losses = latest_times(checked.latest_losses, times)
        return checked

    def _emit(self, results: list[_Checked]) -> Iterator[Any]:
        for checked in results:
            self._latest_losses = latest_times(self._latest_losses, checked.latest_losses)
            self._seen |= checked.seen
            if why := checked.output.tally.doubts.get("needs_option"):
                self._unreadable[self._kind] = why
            for message in checked.to_groups:
                yield self._tagged(TO_GROUPS, message)
            for output in messages.in_bounded_parts(checked.output):
                yield self._tagged(OUTPUTS, output)

    def _tagged(self, tag: str, value: Any) -> Any:
        stamped = GlobalWindows.windowed_value(value, Timestamp(micros=self._earliest))
        return beam.pvalue.TaggedOutput(tag, stamped)


def _traits(kind: Kind, events: pa.Table) -> Iterator[str]:
    if not len(events):
        return
    yield kind
    if kind == "decision":
        if whole(events["learner_id"]).unique()[:2].to_pylist() != [DEFAULT_LEARNER]:
            yield messages.NAMED_DECISION
        return
    if unnamed := int(messages.unnamed(events).sum()):
        yield messages.UNNAMED_LOSS
    if unnamed + events["decision_id"].null_count < len(events):
        yield messages.NAMED_LOSS


def in_global_window(rows: beam.PCollection, label: str) -> beam.PCollection:
    """Each element once, whatever windows it comes in."""
    if rows.windowing.is_default():
        return rows
    if isinstance(sliding := rows.windowing.windowfn, SlidingWindows):
        rows |= f"Once{label}" >> beam.FlatMap(_in_latest_window, sliding.period.micros)
    return rows | f"Rewindow{label}" >> beam.WindowInto(GlobalWindows())


def _in_latest_window(
    element: Any,
    period: int,
    timestamp: Timestamp = beam.DoFn.TimestampParam,
    window: Any = beam.DoFn.WindowParam,
) -> list[Any]:
    in_a_later_one = window.start.micros + period <= timestamp.micros < window.end.micros
    return [] if in_a_later_one else [element]

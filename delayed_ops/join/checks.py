"""Rejecting the rows that are wrong in themselves, before any state sees them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from delayed_ops.config import Config
from delayed_ops.families.base import Fault
from delayed_ops.limits import MAX_ID_BYTES
from delayed_ops.records import TIMESTAMP, Kind, arrow_schema
from delayed_ops.tables import events
from delayed_ops.tables.arrays import Array, arrow, filled, nulls, numbers, whole
from delayed_ops.tables.batch import PROBLEM, UNNAMED, Batch
from delayed_ops.tables.interner import string_buffers
from delayed_ops.tables.output import Output
from delayed_ops.tables.spans import spans_of
from delayed_ops.tables.tally import Tally
from delayed_ops.times import BEFORE_ALL, END_OF_VALID_TIME, to_datetime

_REASONS = ("invalid", "unknown_arm", "out_of_range", "before_cut")
_INPUT_TYPES = {
    column.name: column.type for name in ("decisions", "losses") for column in arrow_schema(name)
}
_SHOWN_CHARACTERS = 80
_WORTH_A_FILE = 200  # rejected rows


@dataclass(frozen=True)
class Reading:
    """How a replay reads files on top of a state."""

    refused_until: int = BEFORE_ALL  # rows up to this time are `before_cut`
    skipped_until: int = BEFORE_ALL  # and the other sound ones up to this are left out, uncounted
    again: bool = False  # an earlier run read these files, and has reported their wrong rows


@dataclass(frozen=True)
class ReplayedBatch(Batch):
    reading: Reading = field(default_factory=Reading)
    # Stores rejected rows and says where, so that they do not wait in memory until all is read.
    set_aside: Callable[[pa.Table], str] | None = None


def check(
    batch: Batch, kind: Kind, config: Config, output: Output, start_cut: int = BEFORE_ALL
) -> pa.Table:
    """Return the sound rows as `events` describes them, and record the others in `output`.

    `start_cut` is the cut of the state that a stream starts from.
    """
    reading = batch.reading if isinstance(batch, ReplayedBatch) else Reading(start_cut)
    tally, rows = output.tally, _Rows(batch.table, kind, config, output)
    faults = [fault for fault in rows.faults() if fault.rows.any()]
    sound, wrong = rows.as_events(), np.zeros(len(batch.table), bool)
    for fault in faults:
        if not reading.again:
            _reject(batch, rows, fault, np.flatnonzero(fault.rows & ~wrong), output)
        if fault.reason == "out_of_range":
            rows.add_amounts("out_of_range", fault.rows & ~wrong & (not reading.again), tally)
        wrong |= fault.rows
    if faults:
        sound = sound.filter(arrow(~wrong))
    if not reading.again:
        tally.count(kind, "read", np.count_nonzero(wrong))
        tally.count(kind, "filtered", batch.filtered)
        tally.doubts |= batch.doubts
        if isinstance(batch, ReplayedBatch):
            _note_spans(batch, kind, sound, wrong, tally)

    taken = ~wrong
    if (passed := max(reading.refused_until, reading.skipped_until)) != BEFORE_ALL:
        refused = taken & (rows.times <= reading.refused_until)
        complaint = f"is too late: what was up to {to_datetime(reading.refused_until)} is settled"
        too_late = Fault(refused, "event_time", complaint, "before_cut")
        _reject(batch, rows, too_late, np.flatnonzero(refused), output)
        tally.count(kind, "read", np.count_nonzero(refused))
        taken &= rows.times > passed
        if np.count_nonzero(taken) < len(sound):
            tally.count(kind, "passed_over", len(sound) - np.count_nonzero(taken))
            sound = sound.filter(arrow(taken[~wrong]))
    tally.count(kind, "read", len(sound))
    rows.add_amounts("in_range", taken, tally)
    return sound


def _note_spans(
    batch: ReplayedBatch, kind: Kind, sound: pa.Table, wrong: Array, tally: Tally
) -> None:
    stretches, start = [], 0
    for path, size in batch.files:
        stretches.append((path, size - int(np.count_nonzero(wrong[start : start + size]))))
        start += size
    for path, span in spans_of(sound, stretches, batch.reading.refused_until):
        tally.add_span(f"{kind} {path}", span)


def _reject(batch: Batch, rows: "_Rows", fault: Fault, wrong: Array, output: Output) -> None:
    if not len(wrong):
        return
    indices = arrow(wrong)
    column = rows.column(fault.column).take(indices)
    cells = (column.cast(pa.int64()) if column.type == TIMESTAMP else column).to_pylist()
    details = [_describe(fault, cell) for cell in cells]
    if batch.locate:
        places = map(batch.locate, wrong.tolist())
        details = [f"{place}: {detail}" for place, detail in zip(places, details, strict=True)]

    def shortened(name: str) -> pa.Array:
        texts = rows.column(name).take(indices).cast(pa.string())
        return pc.utf8_slice_codeunits(texts, 0, MAX_ID_BYTES)

    named = {
        "learner_id": shortened("learner_id").dictionary_encode(),
        "decision_id": shortened("decision_id"),
        "event_time": arrow(rows.times[wrong], TIMESTAMP, rows.time_is_valid[wrong]),
    }
    codes = np.full(len(wrong), _REASONS.index(fault.reason))
    output.reject(
        rows.kind, pa.table(named), _REASONS, codes, pa.array(details).dictionary_encode()
    )
    output.tally.examples.setdefault(f"{rows.kind} {fault.reason}", details[0])
    if isinstance(batch, ReplayedBatch) and batch.set_aside and len(wrong) >= _WORTH_A_FILE:
        output.tally.set_aside.append(batch.set_aside(output.rejected.pop()))


def _describe(fault: Fault, cell: Any) -> str:
    if fault.column == PROBLEM:
        return cell
    if cell is None or cell == "":
        return f"{fault.column} is {'null' if cell is None else 'empty'}"
    shown = str(np.datetime64(cell, "us")) if fault.column == "event_time" else repr(cell)
    if len(shown) > _SHOWN_CHARACTERS:
        shown = shown[:_SHOWN_CHARACTERS] + "…"
    return f"{fault.column} {shown} {fault.complaint}"


class _Rows:
    """The columns of one batch, and which of them count for each row."""

    def __init__(self, table: pa.Table, kind: Kind, config: Config, output: Output) -> None:
        self.kind, self._config, self._size = kind, config, len(table)
        self._columns = dict(zip(table.column_names, map(whole, table.columns), strict=True))
        for name in {"learner_id", "arm"} & self._columns.keys():
            self._columns[name] = self._columns[name].dictionary_encode()
        self._own, self._own_faults = config.family.prepare(kind, self._columns, config, output)
        self.times = numbers(filled(self.column("event_time").view(pa.int64()), BEFORE_ALL))
        self.time_is_valid = (self.times >= 0) & (self.times < END_OF_VALID_TIME)

        self._id_lengths = _lengths(self.column("decision_id"))
        everywhere = np.ones(self._size, bool)
        if kind == "decision" or not config.family.has_arms:
            self._anonymous = ~everywhere
        else:
            self._anonymous = everywhere if config.window is None else self._id_lengths == 0
        names_its_arm = kind == "decision" and config.family.has_arms
        self._has_arm = everywhere if names_its_arm else self._anonymous

        if kind == "loss":
            values = self.column(config.outcome)
            self._defaulted = self._anonymous & nulls(values) & (config.missing_value is not None)
            self._values = numbers(values) + 0.0  # also makes -0.0 the same as 0.0
            self._values[self._defaulted] = config.missing_value

    def column(self, name: str) -> pa.Array:
        if name in self._columns:
            return self._columns[name]
        return pa.nulls(self._size, _INPUT_TYPES[name])

    def faults(self) -> Iterator[Fault]:
        """In the order in which their reasons count."""
        config = self._config
        if PROBLEM in self._columns:
            yield Fault(~nulls(self._columns[PROBLEM]), PROBLEM, "")
        yield _text_fault("learner_id", _lengths(self.column("learner_id")), True)
        yield _text_fault("decision_id", self._id_lengths, ~self._anonymous)
        yield Fault(~self.time_is_valid, "event_time", "is not from 1970 to 2199")
        if self._has_arm.any():
            yield _text_fault("arm", _lengths(self.column("arm")), self._has_arm)
            chances = self.column("probability")
            fits = (numbers(chances) > 0) & (numbers(chances) <= 1) | nulls(chances)
            yield Fault(self._has_arm & ~fits, "probability", "is not in (0, 1]")
        if self.kind == "loss":
            yield Fault(~np.isfinite(self._values), config.outcome, "is not finite")
            if "loss_id" in self._columns:
                lengths = _lengths(self._columns["loss_id"])
                yield _text_fault("loss_id", lengths, lengths > 0)
        yield from self._own_faults
        if config.arms and self._has_arm.any():
            arms = self.column("arm").dictionary_encode()
            listed = numbers(pc.is_in(arms.dictionary, pa.array(config.arms)))
            unknown = self._has_arm & ~_by_row(arms, listed)
            yield Fault(unknown, "arm", "is not one of the setting arms", "unknown_arm")
        if self.kind == "loss" and not config.clip:
            low, high = config.bounds
            outside = (self._values < low) | (self._values > high)
            yield Fault(
                outside,
                config.outcome,
                f"is outside {low:g},{high:g}: give --range",
                "out_of_range",
            )

    def add_amounts(self, name: str, rows: Array, tally: Tally) -> None:
        """A few rows out of range may hold most of the value."""
        if self.kind == "loss" and not self._config.clip and rows.any():
            values = self._values if rows.all() else self._values[rows]
            tally.amounts[name] += float(np.abs(values).sum())  # type: ignore[assignment]
            tally.lowest_value = min(tally.lowest_value, float(values.min()))
            tally.highest_value = max(tally.highest_value, float(values.max()))

    def as_events(self) -> pa.Table:
        columns = {name: self.column(name) for name in ("learner_id", "decision_id", "event_time")}
        if self._anonymous.any():
            columns["decision_id"] = _only_where(columns["decision_id"], ~self._anonymous)
        if self._has_arm.any():
            columns["arm"] = _only_where(self.column("arm").dictionary_encode(), self._has_arm)
            if "probability" in self._columns:
                columns["probability"] = _only_where(self._columns["probability"], self._has_arm)
        riders = (*self._config.carry, UNNAMED)
        columns = {n: self._columns[n] for n in riders if n in self._columns} | self._own | columns
        if self.kind == "loss":
            columns[events.VALUE] = arrow(self._values)
            if self._defaulted.any():
                columns[events.DEFAULTED] = arrow(self._defaulted)
            if (
                "loss_id" in self._columns
                and (given := _lengths(self._columns["loss_id"]) > 0).any()
            ):
                columns["loss_id"] = _only_where(self._columns["loss_id"], given)
                if self._config.window is None and self._id_lengths.any():
                    columns[events.LOGGED_ID] = self._columns["decision_id"]  # to name duplicates
        return pa.Table.from_arrays(list(columns.values()), names=list(columns))


def _text_fault(name: str, lengths: Array, required: Array | bool) -> Fault:
    wrong = required & ((lengths == 0) | (lengths > MAX_ID_BYTES))
    return Fault(wrong, name, f"is longer than the limit of {MAX_ID_BYTES:,} bytes")


def _lengths(texts: pa.Array) -> Array:
    """In bytes, and 0 for null."""
    if pa.types.is_dictionary(texts.type):
        return _by_row(texts, _lengths(texts.dictionary))
    lengths = np.diff(string_buffers(texts)[0])
    return lengths * ~nulls(texts) if texts.null_count else lengths


def _by_row(column: pa.DictionaryArray, by_name: Array) -> Array:
    """Spread a value for each name of the dictionary over the rows. Null gives zero."""
    padded = np.append(by_name, by_name.dtype.type(0))
    return padded.take(numbers(filled(column.indices, len(by_name))))


def _only_where(column: pa.Array, keep: Array) -> pa.Array:
    return column if keep.all() else column.take(arrow(np.arange(len(column)), valid=keep))

"""The elements that pass between the operator's steps.

Those bound for a stateful DoFn are (key, blob) pairs, in the versioned state format, because
a runner may keep them in a savepoint too.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa

from delayed_ops.state import codec
from delayed_ops.tables.arrays import Array, arrow, nulls, numbers, trimmed, whole
from delayed_ops.tables.batch import UNNAMED
from delayed_ops.tables.events import instants
from delayed_ops.tables.interner import stable_hashes
from delayed_ops.tables.output import Output
from delayed_ops.tables.tally import Tally

Message = tuple[str, bytes]

# Besides these, a key group gets rows, of kind `decision` or `loss`, and a starting state's tables.
CUT, END = "cut", "end"
LATEST_LOSSES = "latest_losses"  # to the cut tracker, which has one key
TRACKER_KEY = "cut"
STATE = "state"  # the output tag of the state's blobs, in both stateful steps
STARTING_POLICIES = "starting_policies"

# What a bundle's sound rows were like. Only a loss with a decision_id is named or unnamed.
NAMED_DECISION, NAMED_LOSS, UNNAMED_LOSS = "named decision", "named loss", "unnamed loss"


def latest_losses(
    times: list[int], seen: Iterable[str] = (), unreadable: Mapping[str, str] | None = None
) -> Message:
    """`seen` has those three and the kinds of row. `unreadable` says why a kind had no times."""
    blob = codec.pack(LATEST_LOSSES, times=times, seen=sorted(seen), unreadable=unreadable or {})
    return TRACKER_KEY, blob


def read_until(time: int) -> Message:
    """From a source that stops although it may have rows after this time."""
    return TRACKER_KEY, codec.pack(LATEST_LOSSES, times=[], read_until=time)


def to_every_group(key_groups: int, kind: str, cut: int, **header: Any) -> Iterator[Message]:
    blob = codec.pack(kind, cut=cut, **header)
    return ((str(group), blob) for group in range(key_groups))


def by_key_group(key_groups: int, kind: str, table: pa.Table) -> Iterator[Message]:
    """Pack each group's rows, in time order where they have times."""
    if not len(table):
        return
    learners = whole(table["learner_id"]).dictionary_encode()
    group_of_learner = (stable_hashes(learners.dictionary) % key_groups).astype(np.uint16)
    groups = group_of_learner.take(numbers(learners.indices))
    sizes = np.bincount(groups)
    times = instants(table) if "event_time" in table.column_names else np.zeros(len(table), int)
    order: Array | None
    if not (times[1:] >= times[:-1]).all():
        by_time = np.argsort(times)
        order = by_time[np.argsort(groups[by_time], kind="stable")]
    else:
        order = np.argsort(groups, kind="stable") if sizes.max() < len(table) else None
    if order is not None:
        table, times = table.take(arrow(order)), times[order]
    starts = np.cumsum(sizes) - sizes
    for group in np.flatnonzero(sizes).tolist():
        rows = trimmed(table.slice(starts[group], sizes[group]))
        is_unnamed = kind == "unnamed_loss" or bool(unnamed(rows).any())  # The first is a state's.
        header = {"earliest": int(times[starts[group]]), "unnamed": is_unnamed}
        for part in codec.bounded(rows):
            yield str(group), codec.pack(kind, part, **header)


def unnamed(rows: pa.Table) -> Array:
    """Flags the losses that have to find their learner by their decision_id."""
    if UNNAMED not in rows.column_names:
        return np.zeros(len(rows), bool)
    return numbers(rows[UNNAMED].fill_null(False)) & ~nulls(whole(rows["decision_id"]))


def in_bounded_parts(output: Output) -> Iterator[Output]:
    """Split an output that would be too large an element, and drop an empty one."""
    if output.nbytes <= codec.MAX_BLOB_BYTES:
        if output.tables or output.tally != Tally():
            yield output
        return
    yield Output(tally=output.tally)
    for name, table in output.tables:
        for part in codec.bounded(table):
            blob = Output()
            getattr(blob, name).append(part)
            yield blob


class _OutputCoder(beam.coders.Coder):
    """Pickle would copy the whole of each buffer that a table is a slice of."""

    _parts = beam.coders.IterableCoder(beam.coders.BytesCoder())

    def encode(self, output: Output) -> bytes:
        tables = (codec.pack(name, table) for name, table in output.tables)
        return self._parts.encode([json.dumps(output.tally.to_json()).encode(), *tables])

    def decode(self, encoded: bytes) -> Output:
        tally, *tables = self._parts.decode(encoded)
        output = Output(tally=Tally.from_json(json.loads(tally)))
        for blob in tables:
            getattr(output, codec.header_of(blob)["kind"]).append(codec.table_of(blob))
        return output

    def to_type_hint(self) -> type:
        return Output


beam.coders.registry.register_coder(Output, _OutputCoder)

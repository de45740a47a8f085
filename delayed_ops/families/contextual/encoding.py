"""From a batch's raw context and candidates to one column of packed rows, with its faults."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from delayed_ops.families.base import Fault
from delayed_ops.families.contextual import json_leaves as json
from delayed_ops.families.contextual import packing
from delayed_ops.families.contextual.leaves import (
    NO_KIND,
    NONE,
    TOO_DEEP,
    Leaf,
    items_of,
    leaves_of,
    present,
)
from delayed_ops.families.feature_notices import NOT_OFFERED, UNUSABLE
from delayed_ops.serving import features as rules
from delayed_ops.tables.arrays import Array, arrow, nulls, numbers, ranges
from delayed_ops.tables.interner import string_buffers

_NAMES_COUNTED = 1_000  # in one batch, as a map's keys may be without end
_NO_TEXTS = pa.array([], pa.string())


class Encoder:
    """`column` has a row of `rows` for each of the batch's, and `counts` goes to the tally."""

    def __init__(self, given: dict[str, pa.Array]) -> None:
        self.faults: list[Fault] = []
        self.counts: Counter[str] = Counter()
        self._given, self._size = given, len(given["arm"])
        offered = given.get("candidates", pa.nulls(self._size, pa.list_(pa.string())))
        names, self._row_of_candidate, self._offered = items_of(offered)
        self._starts = np.append(0, np.cumsum(self._offered))
        too_many = f"are more than the limit of {rules.MAX_CANDIDATES:,}"
        self._fault(self._offered > rules.MAX_CANDIDATES, "candidates", too_many)

        # The owners of features: each row's context, each candidate, and each row's arm.
        size, rows = self._size, np.arange(self._size, dtype=np.int32)
        arms = pa.concat_arrays([a.cast(pa.string()).fill_null("") for a in (names, given["arm"])])
        owners = np.arange(size, size + len(arms), dtype=np.int32)
        of_arms = _values(Leaf(rules.ARM, arms, owners, ["arm"], NONE, NONE))
        self._served = served = np.empty(size, np.int64)
        packing.find_served(of_arms.payloads[len(names) :], self._starts, of_arms.payloads, served)
        self._count_strays(given["arm"].filter(arrow((served < 0) & (self._offered > 0))))
        label_rows = np.append(rows, np.full(len(arms), -1, np.int32))
        label_rows[size + np.where(served < 0, len(names) + rows, served)] = rows
        leaves = [*self._of_context(), *self._of_candidates()]
        self.column = self._packed([of_arms, *map(self._counted, leaves)], label_rows)

    def _of_context(self) -> Iterator[Leaf]:
        for source, column in self._given.items():
            if source.partition(".")[0] != "context":
                continue
            name = source.partition(".")[2]
            if isinstance(column.type, pa.JsonType) or (not name and _is_text(column)):
                shape = json.ANY if name else json.RECORD
                yield from (leaf for leaf, _ in self._parsed(source, name, shape))
            elif name or pa.types.is_struct(column.type) or pa.types.is_map(column.type):
                rows = np.arange(self._size)
                yield from self._usable(leaves_of(name, column, int(bool(name))), source, rows)
            else:
                self._fault(~nulls(column), source, "is not a record")

    def _of_candidates(self) -> Iterator[Leaf]:
        source = "candidate_features"
        if (column := self._given.get(source)) is None or column.null_count == len(column):
            return
        if _is_text(column) or isinstance(column.type, pa.JsonType):
            for leaf, places in self._parsed(source, "", json.RECORDS):
                yield self._by_candidate(leaf, leaf.owners, places)
            return
        records, rows, lengths = items_of(column)
        aligned = np.array_equal(lengths, self._offered)
        for leaf in self._usable(leaves_of("", records), source, rows):
            if aligned and not {"", "arm"} & set(leaf.names):
                yield leaf._replace(owners=leaf.owners + np.int32(self._size))
            elif leaf.names != ["arm"]:
                places = ranges(0 * lengths, lengths)
                yield self._by_candidate(leaf, rows[leaf.owners], places[leaf.owners])

    def _by_candidate(self, leaf: Leaf, rows: Array, places: Array) -> Leaf:
        """Without the candidates' names, which are features already."""
        is_feature = np.array([name not in ("", "arm") for name in leaf.names])
        keep = (places < self._offered[rows]) & is_feature[
            leaf.name_codes if len(leaf.name_codes) else 0
        ]
        owners = (self._size + self._starts[rows] + places).astype(np.int32)
        codes, places = (part[keep] if len(part) else part for part in leaf[-2:])
        return Leaf(
            leaf.kind, leaf.values.filter(arrow(keep)), owners[keep], leaf.names, codes, places
        )

    def _parsed(self, source: str, name: str, shape: int) -> list[tuple[Leaf, Array]]:
        column = self._given[source]
        leaves, faults = json.json_leaves(name, getattr(column, "storage", column), shape)
        self._fault(faults == json.NOT_JSON, source, "is not JSON")
        self._fault(faults == json.TOO_DEEP, source, rules.TOO_DEEP)
        wanted = "a list" if shape == json.RECORDS else "a record"
        self._fault(faults == json.WRONG_SHAPE, source, f"is not {wanted}")
        return leaves

    def _usable(self, leaves: Iterator[Leaf], source: str, rows: Array) -> Iterator[Leaf]:
        for leaf in leaves:
            if leaf.kind == TOO_DEEP:
                self._fault(self._flags(rows[leaf.owners[present(leaf)]]), source, rules.TOO_DEEP)
            elif leaf.kind != NO_KIND:
                yield leaf
            elif leaf.names != ["arm"]:
                self._count(leaf, present(leaf), UNUSABLE)

    def _counted(self, leaf: Leaf) -> packing.Values:
        values = _values(leaf)
        self._count(leaf, values.present, rules.KIND_NAMES[leaf.kind])
        return values

    def _count(self, leaf: Leaf, there: Array, kind: str) -> None:
        counts = (
            np.bincount(leaf.name_codes[there])
            if len(leaf.name_codes)
            else np.array([np.count_nonzero(there)])
        )
        for code in np.flatnonzero(counts)[:_NAMES_COUNTED].tolist():
            self.counts[f"{leaf.names[code]}\t{kind}"] += int(counts[code])

    def _count_strays(self, arms: pa.Array) -> None:
        if len(arms):
            for entry in pc.value_counts(arms.cast(pa.string()).drop_null()).to_pylist():
                self.counts[f"{entry['values']}\t{NOT_OFFERED}"] += entry["counts"]

    def _packed(self, all_values: list[packing.Values], label_rows: Array) -> pa.Array:
        size = self._size
        counts, label_sizes = np.zeros(len(label_rows), np.int64), np.zeros(size, np.int64)
        loose = packing.Loose(
            label_rows, counts, label_sizes, np.empty(0, np.int64), np.empty(0, np.uint8)
        )
        for values in all_values:
            packing.scatter(values, loose)
        loose = packing.Loose(
            label_rows,
            np.cumsum(counts) - counts,
            np.cumsum(label_sizes) - label_sizes,
            np.empty(counts.sum(), np.int64),
            np.empty(label_sizes.sum(), np.uint8),
        )
        for values in all_values:
            packing.scatter(values, loose)
        texts = np.empty(len(counts), np.int32)
        packing.sort_owners(loose.words, loose.ends, texts)
        counts[size:] -= 1  # a candidate's name
        too_many = (counts > rules.MAX_FEATURES) | (texts > rules.MAX_TEXTS)
        source = next((name for name in self._given if name.startswith("context")), "arm")
        self._fault(too_many[:size], source, rules.TOO_MANY)
        rows = self._row_of_candidate[too_many[size:-size]]
        self._fault(self._flags(rows), "candidates", f"have one that {rules.TOO_MANY}")

        sound = ~np.any([np.zeros(size, bool), *(fault.rows for fault in self.faults)], axis=0)
        ends, room = (
            np.zeros(size + 1, np.int64),
            len(loose.words) + len(loose.labels) // 8 + 2 * size,
        )
        while True:
            out = np.empty(room + 4 * rules.MAX_TEXTS, np.int64)
            if packing.assemble(loose, self._starts, self._served, sound, out, ends[1:]):
                break
            room = room * 3 // 2 + 1
        too_long = f"have more than the limit of {packing.MOST_WORDS:,} features together"
        self._fault(sound & (ends[1:] == ends[:-1]), "candidates", too_long)
        buffers = [None, pa.py_buffer(8 * ends), pa.py_buffer(out[: ends[-1]])]
        return pa.Array.from_buffers(pa.large_binary(), size, buffers)

    def _flags(self, rows: Array) -> Array:
        return np.bincount(rows, minlength=self._size) > 0

    def _fault(self, rows: Array, column: str, complaint: str) -> None:
        if rows.any():
            self.faults.append(Fault(rows, column, complaint))


def _is_text(column: pa.Array) -> bool:
    return (
        getattr(column.type, "value_type", None) == pa.string()
        if pa.types.is_dictionary(column.type)
        else column.type in (pa.string(), pa.large_string(), pa.string_view())
    )


def _values(leaf: Leaf) -> packing.Values:
    there, has_text = present(leaf), leaf.kind in (rules.TEXT, rules.ARM)
    texts = string_buffers(leaf.values if has_text else _NO_TEXTS)
    if has_text:
        packing.hash_texts(*texts, payloads := np.empty(len(there), np.uint32))
    elif leaf.kind == rules.BOOLEAN:
        payloads = numbers(leaf.values.cast(pa.uint32()).fill_null(0)).copy()
    else:  # Adding 0 makes -0.0 the same as 0.0.
        payloads = (np.where(there, numbers(leaf.values), 0).astype(np.float32) + 0).view(np.uint32)
    fields = [
        rules.ARM_FIELD if leaf.kind == rules.ARM else rules.field_of(name, leaf.kind)
        for name in leaf.names
    ]
    names = string_buffers(pa.array([name.encode(errors="replace") for name in leaf.names]))
    return packing.Values(
        leaf.kind, there, payloads, leaf.owners, np.array(fields), *leaf[-2:], *names, *texts
    )

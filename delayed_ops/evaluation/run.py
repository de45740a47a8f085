"""A replay's output folder, read by column and by row."""

import json
import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from delayed_ops.errors import InputError
from delayed_ops.io.files import read_file
from delayed_ops.io.outputs import OutputTable
from delayed_ops.records import RecordName, arrow_schema
from delayed_ops.tables.arrays import Array, arrow, numbers, whole
from delayed_ops.tables.output import TABLES
from delayed_ops.times import SECOND

_BATCH_VALUES = 1 << 20


class Run:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = os.path.expanduser(folder).rstrip("/") or "/"
        self.summary = self._read_summary()
        self.settings: dict[str, Any] = self.summary["settings"]
        self.window = round((self.settings["window"] or 0) * SECOND)
        self._tables = {name: OutputTable(self.folder, name) for name in TABLES}
        for name, table in self._tables.items():
            if not table.paths:
                raise InputError(f"{self.folder} is incomplete: {name}/ has no part-* file")

    def table(self, name: RecordName, columns: Sequence[str]) -> pa.Table:
        """Whole columns. Repetitive text may come dictionary-encoded."""
        return self._tables[name].read(columns)

    def scan(
        self, name: RecordName, columns: Sequence[str], rows: Array, width: int = 1
    ) -> Iterator[tuple[pa.RecordBatch, slice, Array]]:
        """Visit `rows`, which are sorted, holding few at a time where each has `width` values.

        Give each batch, the stretch of `rows` that is in it, and their places in the batch.
        """
        size = _BATCH_VALUES // max(width, 1) + 1
        for first, batch in self._tables[name].batches(columns, size, rows):
            stretch = slice(*np.searchsorted(rows, [first, first + len(batch)]))
            yield batch, stretch, rows[stretch] - first

    def take(
        self, name: RecordName, columns: Sequence[str], rows: Array, width: int = 1
    ) -> pa.Table:
        """These rows, in the order given."""
        if not len(rows):
            return arrow_schema(name).empty_table().select(columns)
        order = np.argsort(rows)
        found = self.scan(name, columns, rows[order], width)
        table = pa.Table.from_batches([batch.take(arrow(places)) for batch, _, places in found])
        return table.take(arrow(np.argsort(order)))

    @cached_property
    def rejected(self) -> pa.Table:
        return self.table("rejected", ["learner_id", "kind", "reason"])

    def rejected_as(self, reason: str) -> Array:
        """The rows of `rejected/` that have this reason."""
        return np.flatnonzero(codes_in(self.rejected["reason"], pa.array([reason])) == 0)

    def _read_summary(self) -> dict[str, Any]:
        try:
            summary = json.loads(read_file(self.folder, "summary.json"))
        except (FileNotFoundError, NotADirectoryError):
            raise InputError(
                f"{self.folder} holds no finished replay: it has no summary.json"
            ) from None
        except (json.JSONDecodeError, UnicodeDecodeError):
            summary = None
        if not isinstance(summary, dict) or summary.get("format_version") != 1:
            raise InputError(
                f"{self.folder}/summary.json is damaged, or is not from this release's replay"
            )
        return summary


def codes_in(column: pa.ChunkedArray | pa.Array, names: pa.Array) -> Array:
    """The place of each text in `names`, or -1."""
    coded = whole(column.dictionary_encode())
    places = numbers(pc.index_in(coded.dictionary, names).fill_null(-1))
    return np.append(places, -1)[numbers(coded.indices.fill_null(-1))]

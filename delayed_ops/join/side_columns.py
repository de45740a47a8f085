"""The columns of stored rows that the compiled join does not read, such as `point`."""

import numpy as np
import pyarrow as pa

from delayed_ops.tables.arrays import Array, arrow, concat


class SideColumns:
    """An append-only table that is read by row number, at a cost that its size hardly changes."""

    def __init__(self) -> None:
        self._parts: list[tuple[int, pa.Table]] = []  # with the number of each one's first row

    def append(self, first_row: int, table: pa.Table) -> None:
        """Rows that are never appended read as null."""
        if not table.num_columns:
            return
        # Merging parts of like size keeps their number logarithmic.
        while self._parts:
            start, last = self._parts[-1]
            if len(last) > 2 * len(table) or last.nbytes > 2**26:
                break
            gap = last.take(pa.nulls(first_row - start - len(last), pa.int64()))
            first_row, table = start, concat([last, gap, table]).combine_chunks()
            self._parts.pop()
        self._parts.append((first_row, table))

    def take(self, rows: Array) -> dict[str, pa.ChunkedArray]:
        """A negative row number gives nulls."""
        if not self._parts:
            return {}
        pieces, places, taken = [], np.full(len(rows), -1), 0
        for start, part in self._parts:
            inside = np.flatnonzero((rows >= start) & (rows < start + len(part)))
            pieces.append(part.take(arrow(rows[inside] - start)))
            places[inside] = taken + np.arange(len(inside))
            taken += len(inside)
        table = concat(pieces).take(arrow(places, valid=places >= 0))
        return dict(zip(table.column_names, table.columns, strict=True))

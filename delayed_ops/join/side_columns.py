"""The columns of stored rows that the compiled join does not read, such as `point`."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa

from delayed_ops.tables.arrays import Array, arrow, concat, nulls, whole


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

    def frozen(self) -> "SideColumns":
        """A copy that later rows do not change."""
        copy = SideColumns()
        copy._parts = list(self._parts)
        return copy

    def take(self, rows: Array, names: Collection[str] | None = None) -> dict[str, pa.ChunkedArray]:
        """Those of the columns `names` that any row has. A negative row number gives nulls."""
        found, places, taken = [], np.full(len(rows), -1), 0
        for start, part in self._parts:
            if wanted := [name for name in part.column_names if names is None or name in names]:
                inside = np.flatnonzero((rows >= start) & (rows < start + len(part)))
                found.append(part.select(wanted).take(arrow(rows[inside] - start)))
                places[inside] = taken + np.arange(len(inside))
                taken += len(inside)
        if not found:
            return {}
        table = concat(found)
        if taken < len(rows) or (places[1:] < places[:-1]).any():
            table = table.take(arrow(places, valid=places >= 0))
        return dict(zip(table.column_names, table.columns, strict=True))


def of_either(
    name: str, decisions: SideColumns, decision_rows: Array, losses: SideColumns, loss_rows: Array
) -> pa.Array | None:
    """The decision's value or, where that is null, the loss's. None where neither has any."""
    taken = decisions.take(decision_rows, [name]), losses.take(loss_rows, [name])
    sides = [side[name] for side in taken if side]
    if len(sides) < 2:
        return whole(sides[0]) if sides else None
    both, count = concat([pa.table({name: side}) for side in sides])[name], len(decision_rows)
    return whole(both.take(arrow(np.arange(count) + count * nulls(whole(sides[0])))))

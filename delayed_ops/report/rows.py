"""Where the rows went, and why some were rejected."""

from typing import Any

import numpy as np
import pyarrow as pa

from delayed_ops.evaluation.codes import Codes, both
from delayed_ops.evaluation.run import Run
from delayed_ops.tables.arrays import arrow

Row = dict[str, Any]


def rejections(run: Run) -> list[Row]:
    """For each kind of row and reason, the most common first: the count, and the first such row."""
    found: dict[int, Row] = {}
    names = Codes(pa.string())
    for table in run.rejected():
        groups = both(names.add(table["kind"]), names.add(table["reason"]))
        keys, firsts, counts = np.unique(groups, return_index=True, return_counts=True)
        for key, row, count in zip(
            keys, table.take(arrow(firsts)).to_pylist(), counts, strict=True
        ):
            found.setdefault(key, row | {"count": 0})["count"] += int(count)
    return sorted(found.values(), key=lambda row: (-row["count"], row["kind"], row["reason"]))


def fates(run: Run, rejected: list[Row], applied: dict[str, int]) -> dict[str, Row]:
    """The counts of each kind of row. Those that cannot be known are left out."""
    if run.is_one_replay:
        return {plural: run.summary[plural] for plural in applied}
    counts = {}
    for kind, plural in (("decision", "decisions"), ("loss", "losses")):
        counts[plural] = {"applied": applied[plural]}
        if not (run.is_stream or run.narrowed):
            counts[plural]["pending"] = run.summary[plural]["pending"]
        counts[plural]["rejected"] = sum(row["count"] for row in rejected if row["kind"] == kind)
    return counts

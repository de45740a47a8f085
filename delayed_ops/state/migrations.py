"""Bringing what an earlier release stored up to the current format, as it is read.

Each function takes the format version that the data was written in. A learner's own numbers are
migrated by the learner: see `ArmLearner.upgrade`.
"""

from typing import Any

import pyarrow as pa

_RENAMED_IN_2 = {
    "frontier": "done_until",
    "first_frontier": "first_done_until",
    "sealed": "late_until",
    "horizon": "watermark",
}


def header(stored: dict[str, Any], version: int) -> dict[str, Any]:
    """A blob's header."""
    if version < 2:
        stored = _renamed(stored)
        for name in stored.keys() & {"header", "known"}:  # the DoFns' own records
            stored[name] = _renamed(stored[name])
    return stored


def table(stored: pa.Table, version: int) -> pa.Table:
    """A blob's table."""
    if version < 2 and "unpublished" in stored.column_names:  # the learners
        stored = stored.append_column("version", stored["updates"])
    return stored


def manifest(stored: dict[str, Any], version: int) -> dict[str, Any]:
    if version < 2:
        stored = _renamed(stored)
        # Format 1 wrote the default range out, so only another one is known to have been given.
        stored["settings"]["clip"] = stored["settings"]["range"] != [0, 1]
    return stored


def _renamed(stored: dict[str, Any]) -> dict[str, Any]:
    return {_RENAMED_IN_2.get(name, name): value for name, value in stored.items()}

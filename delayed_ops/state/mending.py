"""Mending a state whose cut was thrown forward by one stray time.

In format 1 a loss up to 30 days ahead moved the cut. Every row since then was taken for a late one,
and waits in the state for that time to come.
"""

import numpy as np
import pyarrow as pa

from delayed_ops.join.cut import cut_of
from delayed_ops.state.folder import Manifest
from delayed_ops.state.snapshot import Snapshot
from delayed_ops.tables.arrays import numbers
from delayed_ops.tables.events import HANDLED_AT


def is_harmed(manifest: Manifest) -> bool:
    cut, latest = manifest.cut, manifest.latest_losses
    return manifest.inputs.get("format") == 1 and cut in latest and cut_of(latest) < cut


def rewound(snapshot: Snapshot, manifest: Manifest) -> Snapshot:
    """The state with its clock set back, so that the waiting rows are handled at their own times.

    The windows that the stray time closed too early stay closed.
    """
    tables, cut = dict(snapshot.tables), cut_of(manifest.latest_losses)
    for name in tables.keys() & {"waiting_decision", "waiting_loss"}:
        tables[name] = list(map(_on_time, tables[name]))
        cut = min(cut, *(int(np.min(numbers(rows["event_time"]))) - 1 for rows in tables[name]))
    return Snapshot(cut, cut, tables)


def _on_time(rows: pa.Table) -> pa.Table:
    return rows.drop_columns([HANDLED_AT] if HANDLED_AT in rows.column_names else [])

"""The tables of checked rows that the core passes around and stores.

Decisions have `learner_id`, `decision_id` and `event_time`, and losses VALUE too. A loss is
anonymous where its `decision_id` is null. Every other column is left out where no row has it.
`learner_id` and `arm` are dictionary-encoded.
"""

import numpy as np
import pyarrow as pa

from delayed_ops.tables.arrays import Array, arrow, numbers

VALUE = "value"
HANDLED_AT = "_handled_at"  # of a late row: the tick that stands in for its time
DEFAULTED = "_defaulted"  # an anonymous loss whose null value took `missing`
LOGGED_ID = "_logged_id"  # the decision_id that a loss had, in a run where all are anonymous
EXTRA = "_extra"  # a further copy of a loss that names no learner, which is not counted
PRELOADED = "_preloaded"  # a loss that came with a starting state, which a source may send again

# The compiled join reads these. The others, such as `point`, are looked up when needed.
JOINED_COLUMNS = frozenset(
    ["learner_id", "decision_id", "event_time", "arm", "probability", "probe", VALUE]
) | {HANDLED_AT, DEFAULTED, EXTRA, PRELOADED}


def instants(events: pa.Table) -> Array:
    """When each row is handled."""
    times = events["event_time"]
    if HANDLED_AT in events.column_names:
        times = events[HANDLED_AT].fill_null(times)
    return numbers(times)


def as_preloaded(losses: pa.Table) -> pa.Table:
    return with_column(losses, PRELOADED, arrow(np.ones(len(losses), bool)))


def with_column(events: pa.Table, name: str, column: pa.Array) -> pa.Table:
    others = [other for other in events.column_names if other != name]
    return events.select(others).append_column(name, column)

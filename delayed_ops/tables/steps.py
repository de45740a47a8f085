"""What the join tells the learners: each thing that happened to a decision, in order."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from delayed_ops.tables.arrays import Array

# A step's `update` is the number of its update within these steps, or one of the following.
OPENED = -1  # a decision took a real slot
ATTACHED = -2  # a loss joined its decision
NO_LOSS = -3  # a window closed without a loss, and so without an update
INCOMPLETE = -4  # the same, with losses for some of the probes

# `row` is the decision's, or for an anonymous loss the complement (~) of the loss's.
STEP = np.dtype(
    [
        ("time", "i8"),
        ("probability", "f8"),  # as logged, or NaN
        ("learner", "i4"),
        ("arm", "i4"),
        ("update", "i4"),
        ("row", "i4"),
    ],
    align=True,
)
# `before` and `after` are the combined loss so far on either side of the step, or NaN while the
# decision has none. An anonymous loss is `decided` at its own time, in real slot 0.
PROGRESS = np.dtype(
    [("decided", "i8"), ("real_slot", "i8"), ("before", "f8"), ("after", "f8")], align=True
)


class Names(NamedTuple):
    """The text of each code."""

    learners: pa.Array
    arms: pa.Array


@dataclass(frozen=True)
class Steps:
    """One stretch of the join. It stays valid while the join goes on, on another thread.

    Only a model that `watches_open` gets ATTACHED steps, and `progress`.
    """

    records: Array  # of STEP
    progress: Array  # of PROGRESS, beside each record
    losses: Array  # as the learner sees them: a row for each update, a column for each probe
    lags: Array  # of each update, and -1 for an anonymous loss
    until: int  # all is done up to and including this time
    names: Names
    # `column(name, rows)` gives a column that rides along, such as `point`, for the `row`s of
    # some records. It is None where no row at all has it.
    column: Callable[[str, Array], pa.Array | None]
    decided: Array  # of each update, its decision's time; anything for an anonymous loss

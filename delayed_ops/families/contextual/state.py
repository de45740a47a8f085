"""What one contextual learner knows, as the arrays that the compiled loop works on.

Its weights belong to the crosses of a context's *terms* with a candidate's. A term is a category,
a scaled number or the constant 1. Frequent terms have a *slot*: a column for the context's, a
block for the candidate's. A block has a weight for each column, with their full covariance. A
*rare* term has a row, with an independent weight for each slot of the other side.
"""

from typing import NamedTuple

import numpy as np

from delayed_ops.serving.contextual import CONSTANT, CONSTANT_KEY
from delayed_ops.tables.arrays import Array

STAGES = 8  # the ages at which open decisions are taken to have failed
AGE_BUCKETS = 64
FIRST_TUNING = 32  # decisions
SAMPLE_ROWS, SAMPLE_WORDS = 512, 1 << 17

CLOCK = np.dtype(
    [
        ("decisions", "i8"),  # with anonymous losses
        ("next_tuning", "i8"),
        ("sample_stride", "i8"),
        ("sample_rows", "i8"),
        ("sample_words", "i8"),
        ("rare_rows", "i8", 2),  # in use, of the context and of the arms
        ("arms", "i8"),
        # Real slots: that of `open[0]`, the oldest that is open, the next, and each stage's next.
        ("first_slot", "i8"),
        ("oldest_slot", "i8"),
        ("next_slot", "i8"),
        ("stage_slots", "i8", STAGES),
        ("stage_ages", "f8", STAGES),
        ("open_words", "i8"),
        ("arrivals", "f8", AGE_BUCKETS),
        ("squared_error", "f8"),
        ("inner_variance", "f8"),  # the sum of y(1 − y), which is 0 for clicks
        ("examples", "i8"),
        ("usual", "f8"),  # the recent mean prediction
        ("fallen", "f8"),  # the evidence for each of two kinds of change
        ("flattened", "f8"),
        ("kernel_scale", "f8"),
    ],
    align=True,
)
# A field, or a category with a slot. `group` indexes the priors. A number becomes
# (asinh((x − centre) / width) − shift) × gain, and has no gain until its scale is known.
# A category's value is its `shift`: 1, or −1 for the second of two arms, which share a block.
TERM = np.dtype(
    [
        ("key", "i8"),
        ("group", "i4"),
        ("slot", "i4"),
        ("centre", "f8"),
        ("width", "f8"),
        ("shift", "f8"),
        ("gain", "f8"),
    ],
    align=True,
)
RARE = np.dtype([("key", "i8"), ("field", "i8"), ("row", "i8"), ("last_taught", "i8")], align=True)
PRECISION, PULL = range(2)
# `share` is a category's, in the latest sample. `last_seen` counts tunings.
SLOT = np.dtype([("key", "i8"), ("group", "i4"), ("last_seen", "i4"), ("share", "f8")], align=True)
# `code` is the join's. `share` counts how often the learner would have chosen the arm of late.
KNOWN_ARM = np.dtype(
    [("hash", "i8"), ("last_served", "i8"), ("share", "f8"), ("code", "i8")], align=True
)
SCORES = (
    "learned_probability",
    "predicted_loss",
    "learned_predicted_loss",
    "uniform_predicted_loss",
)
# `taught` is the reward that the weights have been given for it so far, or NaN.
OPEN = np.dtype(
    [
        ("time", "i8"),
        ("start", "i8"),  # of its example, in `open_words`
        ("taught", "f8"),
        ("scores", "f8", len(SCORES)),
        ("stage", "i4"),
        ("closed", "i4"),
    ],
    align=True,
)


class Rare(NamedTuple):
    """One side's rare terms."""

    table: Array  # a hash table of RARE, twice as long as `evidence`
    # By row and slot, what the data alone say of a weight: a precision, and that times the mean.
    evidence: Array


class State(NamedTuple):
    clock: Array
    context_terms: Array  # hash tables of TERM. Key 0 is a free place.
    arm_terms: Array
    columns: Array  # of SLOT
    blocks: Array
    priors: Array  # the variance of a weight, by its context's group and its arm's
    means: Array  # a row for each block
    covariances: Array
    # Kernels measure how near the context's numbers are to some centres, a column for each.
    kernel_inputs: Array
    kernel_columns: Array
    centres: Array  # a row for each input
    rare_context: Rare
    rare_arms: Rare
    arms: Array  # of KNOWN_ARM, by hash
    sample: Array  # recent rows end to end, each after its length
    open: Array
    open_words: Array


def new_state() -> State:
    clock = np.zeros(1, CLOCK)
    for name in ("first_slot", "oldest_slot", "next_slot", "stage_slots", "sample_stride"):
        clock[name] = 1
    clock["next_tuning"], clock["stage_ages"] = FIRST_TUNING, np.inf
    constant = np.array([(CONSTANT_KEY, CONSTANT, 0, 0.0)], SLOT)
    return State(
        clock=clock,
        context_terms=np.zeros(1, TERM),
        arm_terms=np.zeros(1, TERM),
        columns=constant,
        blocks=constant.copy(),
        priors=np.zeros((0, 0)),
        means=np.zeros((1, 1)),
        covariances=np.zeros((1, 1, 1)),
        kernel_inputs=np.zeros(0, np.int64),
        kernel_columns=np.zeros(0, np.int64),
        centres=np.zeros((0, 0)),
        rare_context=Rare(np.zeros(64, RARE), np.zeros((32, 1, 2), np.float32)),
        rare_arms=Rare(np.zeros(64, RARE), np.zeros((32, 1, 2), np.float32)),
        arms=np.zeros(0, KNOWN_ARM),
        sample=np.zeros(0, np.int64),
        open=np.zeros(0, OPEN),
        open_words=np.zeros(0, np.int64),
    )

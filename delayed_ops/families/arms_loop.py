"""The compiled loop that takes an `ArmLearner` through the join's steps."""

from typing import Any, NamedTuple

import numpy as np
from numba.types import boolean, float64, int32, int64, void

from delayed_ops.compiled import caller_of, compiled_in_place, inlined
from delayed_ops.families.roster import Places
from delayed_ops.families.tables import STATE, VECTOR, Memory, addresses_of
from delayed_ops.learners import base
from delayed_ops.tables import steps as told
from delayed_ops.tables.arrays import Array
from delayed_ops.times import SECOND

FUNCTIONS = {
    "start": void(*STATE),
    "add_arm": void(*STATE),
    "decide": void(*STATE, int64, float64),
    "update": void(*STATE, int64, float64, float64, int64),
    "policy": void(*STATE, VECTOR),
    "observe": void(*STATE, int64, int64, float64, int32[::1], *[float64] * 4),
    "scored_policy": boolean(*STATE, VECTOR, float64[:, ::1]),
}
_start, _add_arm, _decide, _update, _policy, _observe, _scored_policy = map(
    caller_of, FUNCTIONS.values()
)


def defines(algorithm: base.ArmLearner, name: str) -> bool:
    return getattr(type(algorithm), name) is not getattr(base.ArmLearner, name)


def arm_addresses(algorithm: base.ArmLearner) -> Array:
    """Of the FUNCTIONS, with 0 for those that this algorithm does without."""
    unused = {"decide", "update"} if defines(algorithm, "observe") else {"observe"}
    unused.add("policy" if defines(algorithm, "scored_policy") else "scored_policy")
    used = {name: signature for name, signature in FUNCTIONS.items() if name not in unused}
    addresses = dict(zip(used, addresses_of(algorithm, used), strict=True))
    return np.array([addresses.get(name, 0) for name in FUNCTIONS], np.int64)


class Lessons(NamedTuple):
    """The arrays of a `Steps`."""

    records: Array
    progress: Array
    losses: Array
    lags: Array
    decided: Array


class Published(NamedTuple):
    publications: Array
    sizes: Array
    crowded: Array  # whether the learner has more arms than fit
    scored: Array  # whether it has rows in `scores`
    probabilities: Array  # of each, end to end
    arms: Array  # beside each probability
    scores: Array
    scratch: Array  # room for one learner's scores


@inlined
def _state(memory: Memory, learner: int) -> Any:
    extent = memory.extents[learner]
    table = memory.pool[extent.start : extent.start + extent.size]
    return memory.params, memory.shared[learner], table


@compiled_in_place
def teach(
    addresses: Array,
    memory: Memory,
    crowded: Array,
    first_new: int,
    out: Published,
    lessons: Lessons,
    places: Places,
) -> tuple[int, int]:
    """Return how many probabilities were written, and how many rows of scores."""
    for learner in range(first_new, len(memory.shared)):
        _start(addresses[0], _state(memory, learner))
    done = written = scored = retired = 0
    for number in range(len(out.publications) + 1):
        publishes = number < len(out.publications)
        stop = out.publications[number].position if publishes else len(lessons.records)
        for position in range(done, stop):
            step, row = lessons.records[position], places.rows[position]
            extent = memory.extents[step.learner]
            if retired < len(places.retired) and places.retired[retired, 0] == position:
                retired = _retire(memory, extent, places.retired, retired)
                crowded[step.learner] = False
            if row < 0:
                crowded[step.learner] |= step.update == told.OPENED or step.row < 0
                continue
            if row == extent.size:
                memory.labels[extent.start + row] = step.arm
                extent.size += 1
                _add_arm(addresses[1], _state(memory, step.learner))
            _take_step(addresses, _state(memory, step.learner), lessons, places, position)
        done = stop
        if publishes:
            learner = out.publications[number].learner
            params, shared, table = _state(memory, learner)
            size = out.sizes[number] = len(table)
            chances, scores = out.probabilities[written : written + size], out.scratch[:size]
            out.crowded[number], out.scored[number] = crowded[learner], False
            if size and addresses[6]:
                state = params, shared, table, chances, scores
                out.scored[number] = _scored_policy(addresses[6], state)
            elif size:
                _policy(addresses[4], (params, shared, table, chances))
            for row in range(size):
                out.arms[written + row] = memory.labels[memory.extents[learner].start + row]
            written += size
            for row in range(size * out.scored[number]):
                for column in range(3):
                    out.scores[scored, column] = scores[row, column]
                scored += 1
    return written, scored


@inlined
def _take_step(addresses: Array, state: Any, lessons: Lessons, places: Places, at: int) -> None:
    step, row = lessons.records[at], np.int64(places.rows[at])
    params, shared, table = state
    if not addresses[5]:
        if step.update == told.OPENED:
            _decide(addresses[2], (params, shared, table, row, step.probability))
        elif step.update >= 0:
            loss, lag = lessons.losses[step.update, 0], lessons.lags[step.update]
            _update(addresses[3], (params, shared, table, row, loss, step.probability, lag))
        return
    if step.update < told.ATTACHED:  # skipped for want of a loss
        return
    event = base.OPENED if step.update == told.OPENED else base.ATTACHED
    age, before, after = 0.0, np.nan, np.nan
    if len(lessons.progress):
        progress = lessons.progress[at]
        age, before, after = (
            (step.time - progress.decided) / SECOND,
            progress.before,
            progress.after,
        )
        event = base.CLOSED if step.update >= 0 else event
    elif step.update >= 0 and step.row >= 0:
        age = (step.time - lessons.decided[step.update]) / SECOND
    if step.update >= 0:
        after = lessons.losses[step.update, 0]
        event = base.ANONYMOUS if step.row < 0 else event
    first, last = (places.offsets[at], places.offsets[at + 1]) if len(places.offsets) else (0, 0)
    offered, chance, now = places.offered[first:last], step.probability, step.time / SECOND
    _observe(
        addresses[5], (params, shared, table, event, row, chance, offered, now, age, before, after)
    )


@compiled_in_place
def _retire(memory: Memory, extent: Any, retired: Array, at: int) -> int:
    """Close up the rows that leave at one step. Return the place in `retired` after them."""
    position, kept = retired[at, 0], extent.start
    for row in range(extent.start, extent.start + extent.size):
        if (
            at < len(retired)
            and retired[at, 0] == position
            and retired[at, 1] == row - extent.start
        ):
            at += 1
            continue
        memory.labels[kept] = memory.labels[row]
        for column in range(memory.pool.shape[1]):
            memory.pool[kept, column] = memory.pool[row, column]
        kept += 1
    memory.pool[kept : extent.start + extent.size] = 0.0
    extent.size = kept - extent.start
    return at


@compiled_in_place
def lift(sizes: Array, chances: Array, least: Array) -> None:
    """`serving.shares.with_min_share` for many policies end to end, in place."""
    start = 0
    for size in sizes:
        scale, lifted = 1.0, 0
        while True:
            low, left, rest = 0, 1.0, 0.0
            for at in range(start, start + size):
                if chances[at] * scale < least[at]:
                    low, left = low + 1, left - least[at]
                else:
                    rest += chances[at]
            if low <= lifted or rest == 0:
                break
            lifted, scale = low, left / rest
        for at in range(start, start + size):
            chances[at] = max(chances[at] * scale, least[at])
        start += size

"""The compiled loop that takes an `ArmLearner` through the join's steps."""

from typing import Any, NamedTuple

from numba.types import float64, int64, void

from delayed_ops.compiled import caller_of, compiled_in_place, inlined
from delayed_ops.families.tables import STATE, VECTOR, Memory
from delayed_ops.tables.arrays import Array
from delayed_ops.tables.steps import OPENED

FUNCTIONS = {
    "start": void(*STATE),
    "add_arm": void(*STATE),
    "decide": void(*STATE, int64, float64),
    "update": void(*STATE, int64, float64, float64, int64),
    "policy": void(*STATE, VECTOR),
}
_start, _add_arm, _decide, _update, _policy = map(caller_of, FUNCTIONS.values())


class Published(NamedTuple):
    publications: Array
    sizes: Array
    probabilities: Array  # of each, end to end
    arms: Array  # beside each probability


@compiled_in_place
def number_new_arms(steps: Array, pairs: Array, row_of_pair: Array, sizes: Array) -> None:
    for position in range(len(steps)):
        if row_of_pair[pairs[position]] < 0:
            row_of_pair[pairs[position]] = sizes[steps[position].learner]
            sizes[steps[position].learner] += 1


@inlined
def _state(memory: Memory, learner: int) -> Any:
    extent = memory.extents[learner]
    table = memory.pool[extent.start : extent.start + extent.size]
    return memory.params, memory.shared[learner], table


@compiled_in_place
def teach(
    addresses: Array,
    memory: Memory,
    first_new: int,
    out: Published,
    steps: Array,
    losses: Array,
    lags: Array,
    rows: Array,
) -> int:
    """`rows` is empty where the arms are fixed. Return how many probabilities were written."""
    start, add_arm, decide, update, policy = addresses
    for learner in range(first_new, len(memory.shared)):
        _start(start, _state(memory, learner))
    done = written = 0
    for number in range(len(out.publications) + 1):
        publishes = number < len(out.publications)
        stop = out.publications[number].position if publishes else len(steps)
        for position in range(done, stop):
            step = steps[position]
            row, extent = rows[position] if len(rows) else step.arm, memory.extents[step.learner]
            if row == extent.size:
                memory.labels[extent.start + row] = step.arm
                extent.size += 1
                _add_arm(add_arm, _state(memory, step.learner))
            params, shared, table = _state(memory, step.learner)
            if step.update == OPENED:
                _decide(decide, (params, shared, table, row, step.probability))
            elif step.update >= 0:
                loss, lag = losses[step.update, 0], lags[step.update]
                _update(update, (params, shared, table, row, loss, step.probability, lag))
        done = stop
        if publishes:
            learner = out.publications[number].learner
            params, shared, table = _state(memory, learner)
            size = out.sizes[number] = len(table)
            if size:
                _policy(
                    policy, (params, shared, table, out.probabilities[written : written + size])
                )
            for row in range(size):
                out.arms[written + row] = memory.labels[memory.extents[learner].start + row]
            written += size
    return written

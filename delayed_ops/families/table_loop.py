"""The compiled loops that drive an algorithm for many learners at once.

`plan` goes through the join's steps first, to find how much room they need and where policies
are published. Then `teach_arms` or `teach_points` calls the algorithm's functions. Those come
as addresses, so the loops are compiled once for all algorithms, and can be kept on disk.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba.types import float64, int64, void

from delayed_ops.compiled import caller_of, compiled, compiled_in_place, inlined
from delayed_ops.learners import ConvexLearner
from delayed_ops.tables.arrays import Array

# A learner's table is the rows of the pool from `start` on: `size` in use, `planned` after the
# current steps, `capacity` reserved. `dirty` means updated since its last tick.
ACCOUNT = np.dtype(
    [
        ("start", "i8"),
        ("version", "i8"),
        ("size", "i4"),
        ("planned", "i4"),
        ("capacity", "i4"),
        ("dirty", "?"),
    ],
    align=True,
)
# A policy to write before the step at `position`.
PUBLICATION = np.dtype(
    [("as_of", "i8"), ("version", "i8"), ("position", "i4"), ("learner", "i4"), ("size", "i4")],
    align=True,
)
# The tick at which the `dirty` learners are published.
AGENDA = np.dtype([("tick", "i8"), ("dirty", "i8")], align=True)


class Memory(NamedTuple):
    params: Array
    accounts: Array
    shared: Array
    pool: Array
    pool_arms: Array  # the code of the arm in each row of the pool


class Published(NamedTuple):
    publications: Array
    numbers: Array  # the probabilities or the point of each, end to end
    arms: Array  # beside each probability
    deltas: Array


@compiled_in_place
def plan(
    steps: Array,
    pairs: Array,
    row_of_pair: Array,
    accounts: Array,
    dirty: Array,
    agendas: Array,
    spacing: int,
    until: int,
    publications: Array,
) -> int:
    """Turn each of `pairs`, a code of (learner, arm), into that arm's row in the learner's table,
    and fill `publications`. Return their number. `pairs` is empty where the arms are fixed."""
    agenda, published = agendas[0], 0
    for position in range(len(steps) + 1):
        now = steps[position].time if position < len(steps) else until + 1
        if agenda.dirty and now > agenda.tick:
            for learner in dirty[: agenda.dirty]:
                account, publication = accounts[learner], publications[published]
                publication.as_of, publication.version = agenda.tick, account.version
                publication.position, publication.learner = position, learner
                publication.size = account.planned
                account.dirty = False
                published += 1
            agenda.dirty = 0
        if position == len(steps):
            break
        step = steps[position]
        account = accounts[step.learner]
        if len(pairs):
            if row_of_pair[pairs[position]] < 0:
                row_of_pair[pairs[position]] = account.planned
                account.planned += 1
            pairs[position] = row_of_pair[pairs[position]]
        if step.update >= 0:
            account.version += 1
            if not account.dirty:
                account.dirty = True
                dirty[agenda.dirty] = step.learner
                agenda.dirty += 1
                agenda.tick = (now + spacing - 1) // spacing * spacing
    return published


_VECTOR = float64[::1]
_STATE = (_VECTOR, _VECTOR, float64[:, ::1])
_ARM_FUNCTIONS = {
    "start": void(*_STATE),
    "add_arm": void(*_STATE),
    "decide": void(*_STATE, int64, float64),
    "update": void(*_STATE, int64, float64, float64, int64),
    "policy": void(*_STATE, _VECTOR),
}
_POINT_FUNCTIONS = {
    "start": void(*_STATE),
    "update": void(*_STATE, _VECTOR, _VECTOR, float64, int64),
    "policy": float64(*_STATE, _VECTOR),
}
_call_start, _call_add_arm, _call_decide, _call_update, _call_policy = map(
    caller_of, _ARM_FUNCTIONS.values()
)
_, _call_point_update, _call_point_policy = map(caller_of, _POINT_FUNCTIONS.values())


@inlined
def _table(memory: Memory, learner: int) -> Array:
    account = memory.accounts[learner]
    return memory.pool[account.start : account.start + account.size]


@compiled_in_place
def teach_arms(
    addresses: Array,
    memory: Memory,
    first_new: int,
    out: Published,
    steps: Array,
    losses: Array,
    lags: Array,
    rows: Array,
) -> None:
    start, add_arm, decide, update, policy = addresses
    params, shared = memory.params, memory.shared
    for learner in range(first_new, len(shared)):
        _call_start(start, (params, shared[learner], _table(memory, learner)))
    published = written = 0
    for position in range(len(steps) + 1):
        while (
            published < len(out.publications) and out.publications[published].position == position
        ):
            learner = out.publications[published].learner
            account = memory.accounts[learner]
            probabilities = out.numbers[written : written + account.size]
            if account.size:
                _call_policy(
                    policy, (params, shared[learner], _table(memory, learner), probabilities)
                )
            for row in range(account.size):
                out.arms[written + row] = memory.pool_arms[account.start + row]
            written += account.size
            published += 1
        if position == len(steps):
            break
        step = steps[position]
        learner, row = step.learner, rows[position] if len(rows) else step.arm
        account = memory.accounts[learner]
        if row == account.size:
            memory.pool_arms[account.start + row] = step.arm
            account.size += 1
            _call_add_arm(add_arm, (params, shared[learner], _table(memory, learner)))
        table = _table(memory, learner)
        if step.update < 0:
            _call_decide(decide, (params, shared[learner], table, row, step.probability))
        else:
            loss, lag = losses[step.update, 0], lags[step.update]
            _call_update(update, (params, shared[learner], table, row, loss, step.probability, lag))


@compiled_in_place
def teach_points(
    addresses: Array,
    memory: Memory,
    first_new: int,
    out: Published,
    steps: Array,
    losses: Array,
    lags: Array,
    points: Array,
    deltas: Array,
) -> None:
    start, update, policy = addresses
    params, shared, dimensions = memory.params, memory.shared, points.shape[1]
    for learner in range(first_new, len(shared)):
        _call_start(start, (params, shared[learner], _table(memory, learner)))
    published = 0
    for position in range(len(steps) + 1):
        while (
            published < len(out.publications) and out.publications[published].position == position
        ):
            learner = out.publications[published].learner
            point = out.numbers[published * dimensions : (published + 1) * dimensions]
            out.deltas[published] = _call_point_policy(
                policy, (params, shared[learner], _table(memory, learner), point)
            )
            published += 1
        if position < len(steps) and steps[position].update >= 0:
            learner, at = steps[position].learner, steps[position].update
            table = _table(memory, learner)
            _call_point_update(
                update,
                (params, shared[learner], table, losses[at], points[at], deltas[at], lags[at]),
            )


@cache
def compile_algorithm(algorithm: Any) -> tuple[Array, list[Any]]:
    """The addresses of its functions, and the functions, which must live as long as those."""
    signatures = _POINT_FUNCTIONS if issubclass(algorithm, ConvexLearner) else _ARM_FUNCTIONS
    build = compiled if algorithm.allocates else compiled_in_place
    functions: list[Any] = [build(getattr(algorithm, name)) for name in signatures]
    addresses = []
    for function, signature in zip(functions, signatures.values(), strict=True):
        function.compile(signature)
        code = function.overloads[signature.args]
        addresses.append(code.library.get_pointer_to_function(code.fndesc.llvm_func_name))
    return np.array(addresses, np.int64), functions

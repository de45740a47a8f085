"""The default arm learner: exponential weights on how surely each arm trails the leader.

It takes a loss to be `level + the arm's mean + noise`. A step only adds to its arm's sums. The
work that visits every arm is done once a *block* of about 3K steps, so it is O(1) amortised.
docs/learners.md explains the rule.

| file        | what it does                                                   |
| ----------- | -------------------------------------------------------------- |
| layout.py   | names each stored number, and holds the fitted constants       |
| choosing.py | turns the sums into scores, and the scores into probabilities  |
| changes.py  | follows the level, and rechecks the arms that trail            |
| bias.py     | corrects for arms that met other customers than their rivals   |
| absence.py  | fades the arms that are no longer on offer                     |
| ../delay.py | weighs open decisions by their age                             |
"""

import copy
import math

import numba
import numpy as np

from delayed_ops.compiled import inlined
from delayed_ops.errors import SettingsError
from delayed_ops.learners import delay
from delayed_ops.learners.adaptive_dexp3 import absence, bias, changes, choosing
from delayed_ops.learners.adaptive_dexp3 import layout as at
from delayed_ops.learners.base import ANONYMOUS, ATTACHED, OPENED, ArmLearner, Floats, Rows
from delayed_ops.learners.params import positive


class AdaptiveDexp3(ArmLearner):
    """A heuristic that needs no tuning, and has no proof.

    Args:
        floor: The share of decisions that is spread over all arms whatever their losses.

    >>> from delayed_ops import Config
    >>> Config(params={"floor": 0.01}).algorithm.params[0].item()
    0.01
    """

    shared_size, row_size = at.SHARED_SIZE, at.ROW_SIZE
    state_version, oldest_state_version = 2, 1
    allocates = False
    retires_arms = True
    modules = (at, absence, bias, changes, choosing, delay)

    def __init__(self, floor: float = 3e-5) -> None:
        if positive("floor", floor) >= 1:
            raise SettingsError(f"param floor is a share, below 1, not {floor!r}")
        self.params = np.array([floor, 0.0, 0.0, *at.Constants()])

    def given_silence(self, window: float, missing: float) -> "AdaptiveDexp3":
        learner = copy.deepcopy(self)
        learner.params[[at.WINDOW, at.MISSING]] = window, missing
        learner.shared_size += delay.SHARED_SIZE
        learner.row_size += delay.ROW_SIZE
        return learner

    def upgrade(self, version: int, shared: Floats, table: Floats) -> tuple[Floats, Floats]:
        """Version 1 began each row with COUNT, MEAN and SQUARES too, and had its level at 8."""
        new_shared, new_table = np.zeros(self.shared_size), np.zeros((len(table), self.row_size))
        new_table[:, : at.SQUARES + 1] = table[:, :3]
        new_table[:, at.MEAN] += (shared[8] - self.params[at.MISSING]) * (table[:, 0] > 0)
        new_table[:, [at.ODDS, at.LAST_SEEN, at.SPACING, at.MISSED]] = table[:, [7, 9, 10, 11]]
        new_shared[[at.DECISIONS, at.ROLL_CALL, at.VARIANCE, at.AGE]] = shared[[1, 1, 4, 12]]
        new_shared[[at.RESIDUAL_SQUARES, at.RESIDUAL_CUBES]] = shared[[4, 5]]
        return new_shared, new_table

    @staticmethod
    def add_arm(params: Floats, shared: Floats, table: Floats) -> None:
        absence.note_new_arm(shared, table)

    @staticmethod
    def observe(
        params: Floats,
        shared: Floats,
        table: Floats,
        event: int,
        arm: int,
        probability: float,
        offered: Rows,
        now: float,
        age: float,
        before: float,
        after: float,
    ) -> None:
        waits, has_loss = at.counts_silence(params), event in (ATTACHED, ANONYMOUS)
        # The losses of an instant come sorted, so a block never ends inside one.
        if waits or has_loss:
            if now > shared[at.CLOCK] and shared[at.FILL] >= _block_size(table):
                _close_block(params, shared, table)
            shared[at.CLOCK] = now
        if event in (OPENED, ANONYMOUS):
            absence.note_decision(shared, table, arm, offered)
        if event == ATTACHED and not waits and changes.is_outdated(shared, table, arm, age, after):
            return
        if has_loss:
            first = math.isnan(before)
            new = 1.0 if event == ANONYMOUS or (first and not waits) else 0.0
            old = 0.0 if first else before - params[at.MISSING]
            value = after - params[at.MISSING]
            _add_value(shared, table, arm, new, old, value)
            bias.note(shared, table, arm, probability, offered, new, value - old)
            if waits and event == ATTACHED:
                delay.note_outcome(table, arm, age, params[at.WINDOW], min(abs(value - old), 1.0))
                shared[at.UNRIPE] += 8
        elif waits and event == OPENED:
            delay.note_decision(shared, table, arm, now)
            bias.note(shared, table, arm, probability, offered, 1.0, 0.0)
            shared[at.FILL] += 1
            shared[at.UNRIPE] += 1
        if waits and _is_time_to_ripen(params, shared, table):
            _ripen(params, shared, table)

    @staticmethod
    def scored_policy(
        params: Floats, shared: Floats, table: Floats, out: Floats, scores: Floats
    ) -> bool:
        leader = choosing.score(params, shared, table, scores)[0]
        choosing.weigh(table, scores, leader, out)
        # With little known, the probabilities still rank the arms, and the row stays small.
        known = shared[at.OFFERS] > 0 or shared[at.AGE] + shared[at.FILL] > 10 * len(table)
        return known and len(table) > 2


@inlined
def _block_size(table: Floats) -> int:
    return 24 + 3 * len(table)


@inlined
def _add_value(
    shared: Floats, table: Floats, arm: int, new: float, old: float, value: float
) -> None:
    """Replace a decision's `old` value. It is `new` (1), or is counted in another way (0)."""
    table[arm, at.BLOCK_COUNT] += new
    table[arm, at.BLOCK_SUM] += value - old
    table[arm, at.BLOCK_SQUARES] += value**2 - old**2
    shared[at.FILL] += 1
    if table[arm, at.COUNT] > 0:
        residual = abs(value - shared[at.LEVEL] - table[arm, at.MEAN])
        shared[at.RESIDUAL_SQUARES] += residual**2
        shared[at.RESIDUAL_CUBES] += residual**3


@inlined
def _is_time_to_ripen(params: Floats, shared: Floats, table: Floats) -> bool:
    """Once a block, and sooner while the learner is young or where its steps are far apart."""
    if shared[at.UNRIPE] >= min(_block_size(table), 8 + shared[at.DECISIONS] / 8):
        return True
    waited = shared[at.CLOCK] - shared[at.RIPENED_AT]
    return shared[at.DECISIONS] >= 8 and waited > params[at.WINDOW] / 32


@at.part
def _ripen(params: Floats, shared: Floats, table: Floats) -> None:
    """Count the open decisions by as much of their outcomes as should have come."""
    shared[at.UNRIPE], shared[at.RIPENED_AT] = 0.0, shared[at.CLOCK]
    delay.ripen(shared, table, shared[at.CLOCK], params[at.WINDOW], params[at.POOLING])
    for arm in range(len(table)):
        known, revised = table[arm, at.COUNT], table[arm, delay.REVISED]
        earlier = table[arm, delay.EXPOSURE] - table[arm, delay.RIPENED] - revised
        # A new view of the delays is no news of the arm, so it changes the past and not the block.
        held = known + table[arm, at.BLOCK_COUNT]
        factor = max(1 + revised / max(held, earlier, 1e-6), 0.01)
        mean = shared[at.LEVEL] + table[arm, at.MEAN]
        table[arm, at.COUNT] *= factor
        table[arm, at.MEAN] += mean / factor - mean
        table[arm, at.SQUARES] += known * mean**2 * (1 - 1 / factor)
        table[arm, at.BLOCK_COUNT] = table[arm, at.BLOCK_COUNT] * factor + table[arm, delay.RIPENED]


@numba.njit(error_model="numpy", _nrt=True)
def _close_block(params: Floats, shared: Floats, table: Floats) -> None:
    _review(params, shared, table, np.empty((len(table), 3)), np.empty(len(table)))


@at.part
def _review(params: Floats, shared: Floats, table: Floats, scores: Floats, shares: Floats) -> None:
    """Look for changes in the block, and then take it into the sums."""
    if at.counts_silence(params) and shared[at.UNRIPE] > 0:
        _ripen(params, shared, table)
    pooled = choosing.score(params, shared, table, scores)
    leader, shared[at.VARIANCE], shared[at.CENTRE], shared[at.PRIOR_COUNT] = pooled
    choosing.weigh(table, scores, leader, shares)
    absence.call_roll(shared, table, shares)
    move = changes.follow_level(params, shared, table)
    changes.recheck(params, shared, table, scores, leader)
    if move > 0:
        changes.doubt_all(params, shared, table, move, leader)
    for arm in range(len(table)):
        count, mean, squares = choosing.with_block(shared, table, arm)
        table[arm, at.COUNT], table[arm, at.MEAN], table[arm, at.SQUARES] = count, mean, squares
        table[arm, at.BLOCK_COUNT] = table[arm, at.BLOCK_SUM] = table[arm, at.BLOCK_SQUARES] = 0.0
    shared[at.FILL] = shared[at.UNRIPE] = 0.0
    shared[at.RESIDUAL_SQUARES] *= 0.999
    shared[at.RESIDUAL_CUBES] *= 0.999

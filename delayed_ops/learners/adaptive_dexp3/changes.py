"""Following change: in the level that all arms share, and in an arm that is hardly served."""

import math

from delayed_ops.compiled import inlined
from delayed_ops.learners import delay
from delayed_ops.learners.adaptive_dexp3 import bias
from delayed_ops.learners.adaptive_dexp3 import layout as at
from delayed_ops.learners.adaptive_dexp3.choosing import LOSS
from delayed_ops.learners.base import Floats

_MEMORY = 2_000_000  # decisions, over which changes are counted
_SPELL = 1.0  # open decisions are a spell where they would tell the gap by one standard error
_CONVICTION = 0.3  # the odds at which an arm's past is dropped


@inlined
def _block_residual(shared: Floats, table: Floats, arm: int) -> tuple[float, float]:
    """How far the block's values are from what was expected: a sum, and its count.

    Both are discounted as far as the arm's mean is itself unsure, down to 0 for a new arm.
    """
    count, known = table[arm, at.BLOCK_COUNT], table[arm, at.COUNT]
    residual = table[arm, at.BLOCK_SUM] - count * (shared[at.LEVEL] + table[arm, at.MEAN])
    sure = known / (known + count + 1)
    return sure * residual, sure * count


@inlined
def is_outdated(shared: Floats, table: Floats, arm: int, age: float, loss: float) -> bool:
    """After a jump of the level, late losses from before it would skew the arms served then."""
    decided = shared[at.CLOCK] - age
    if decided < shared[at.JUMPED_AT]:
        return True
    shared[at.LATEST_DECISION] = max(shared[at.LATEST_DECISION], decided)
    shared[at.USUAL_AGE] += (age - shared[at.USUAL_AGE]) / 256
    fresh = age < shared[at.USUAL_AGE]
    shared[at.FRESH_COUNT] += fresh
    shared[at.FRESH_SUM] += fresh * (loss - shared[at.LEVEL] - table[arm, at.MEAN])
    return False


@at.part
def follow_level(params: Floats, shared: Floats, table: Floats) -> float:
    """Test whether all arms' values have moved over the last 1, 4, 16... blocks.

    Return the move, or 0. The level takes it, so that it changes no arm's rank.
    """
    total = count = noise = 0.0
    for arm in range(len(table)):
        residual, weight = _block_residual(shared, table, arm)
        total, count = total + residual, count + weight
        own = max(shared[at.VARIANCE], table[arm, at.SQUARES] / (table[arm, at.COUNT] + 1))
        timing = at.counts_silence(params) * (shared[at.LEVEL] + table[arm, at.MEAN]) ** 2
        noise += weight * (own + timing)
    off = total + count * (shared[at.LEVEL] - shared[at.CALM])
    move, worth, fading = 0.0, 0.0, 1.0
    for scale in range(at.SCALES):
        kept, fading = 1 - fading, fading / 4
        deviation = shared[at.DEVIATIONS + scale] * kept + off
        counted = shared[at.DEVIATION_COUNTS + scale] * kept + count
        variance = shared[at.DEVIATION_VARIANCES + scale] * kept**2 + noise
        shared[at.DEVIATIONS + scale], shared[at.DEVIATION_COUNTS + scale] = deviation, counted
        shared[at.DEVIATION_VARIANCES + scale] = variance
        clear = at.beyond_chance(shared, deviation, variance, params[at.MOVE_EVIDENCE])
        if clear and move == 0 and counted >= max(abs(deviation), 1.0):
            move, worth = deviation / counted, counted / 4
    # A move that the slow losses lead is no jump: it comes from outcomes that take longer.
    fresh_lead = shared[at.FRESH_SUM] - shared[at.FRESH_COUNT] * total / (count + at.TINY)
    shared[at.FRESH_COUNT] = shared[at.FRESH_SUM] = 0.0
    if move**2 > params[at.JUMP] * shared[at.VARIANCE] and fresh_lead * move > 0:
        shared[at.JUMPED_AT] = shared[at.LATEST_DECISION]
    if move != 0:
        shared[at.LEVEL] = shared[at.CALM] = shared[at.CALM] + move
        shared[at.LEVEL_COUNT] = shared[at.CALM_COUNT] = worth
        for cell in range(at.DEVIATIONS, at.SHARED_SIZE):
            shared[cell] = 0.0
    elif shared[at.LEVEL_COUNT] > 0:  # Until it first moves, the level is 0 by definition.
        shared[at.CALM_COUNT] += count
        shared[at.CALM] += off / shared[at.CALM_COUNT]
        shared[at.LEVEL_COUNT] = (
            min(
                shared[at.LEVEL_COUNT],
                params[at.LEVEL_MEMORY] * shared[at.AGE] / (1 + shared[at.FALLS]),
            )
            + count
        )
        shared[at.LEVEL] += total / shared[at.LEVEL_COUNT]
    return move


@at.part
def doubt_all(params: Floats, shared: Floats, table: Floats, move: float, leader: int) -> None:
    """A fall of the level may be the leader's alone. Only serving the others can show it."""
    shared[at.CHANGES] += shared[at.FALLS] > 0 and shared[at.LEADER] != leader
    shared[at.FALLS] += 1
    shared[at.LEADER] = leader
    chance = min((1 + shared[at.CHANGES]) / shared[at.FALLS], 1.0) ** params[at.DOUBT_POWER]
    best, usual = table[leader, at.MEAN], 0.0
    for arm in range(len(table)):
        usual += (table[arm, at.MEAN] - best) ** 2 * (table[arm, at.COUNT] > 0) / len(table)
    for arm in range(len(table)):
        most = params[at.DOUBT_LIMIT] * max((table[arm, at.MEAN] - best) ** 2, usual)
        added = params[at.DOUBT] * chance * min(move**2, most) / shared[at.VARIANCE]
        _forget(table, arm, 1 / (1 + table[arm, at.COUNT] * added))


@at.part
def recheck(params: Floats, shared: Floats, table: Floats, scores: Floats, leader: int) -> None:
    """Shiryaev's odds of a change, for each arm: time raises them, and poor values lower them."""
    size = 0.0
    for arm in range(len(table)):
        size += table[arm, at.BLOCK_COUNT]
    shared[at.AGE] += size
    if shared[at.AGE] > _MEMORY:
        kept = _MEMORY / shared[at.AGE]
        for counter in (at.AGE, at.FALLS, at.CHANGES):
            shared[counter] *= kept
    rate = (1 + params[at.HAZARD_PER_CHANGE] * shared[at.CHANGES]) / (
        1 + len(table) / params[at.HAZARD_ARMS]
    )
    hazard = params[at.HAZARD] * rate**2 * (1e5 / (shared[at.AGE] + 1000)) ** 0.3
    for arm in range(len(table)):
        gap, odds = max(scores[arm, LOSS], 0.0), table[arm, at.ODDS]
        own = max(shared[at.VARIANCE], table[arm, at.SQUARES] / (table[arm, at.COUNT] + 1))
        residual, count = _block_residual(shared, table, arm)
        if gap > 0 and (count > 0 or residual != 0):
            gain = params[at.OVERTAKE] * gap
            noise = own + params[at.HEAVY_TAIL] * gain**2
            odds *= math.exp(min(-gain * (residual + count * gain / 2) / noise, 5.0))
        distance = gap**2 / (own + params[at.HEAVY_TAIL] * gap**2)
        # Outcomes of an earlier spell, should they come all at once, must not pass for a change.
        if not (at.counts_silence(params) and table[arm, delay.YOUNG] * distance > _SPELL):
            odds += size * hazard / (1 + params[at.HAZARD_DISTANCE] * distance)
        if odds > _CONVICTION and arm != leader:
            odds = 0.0
            _forget(table, arm, 1 / (1 + table[arm, at.COUNT] * distance))
            table[arm, at.MEAN] -= gap
        table[arm, at.ODDS] = odds
    table[leader, at.ODDS] = 0.0


@inlined
def _forget(table: Floats, arm: int, kept: float) -> None:
    table[arm, at.COUNT] *= kept
    table[arm, at.SQUARES] *= kept
    bias.forget(table, arm, kept)

"""Where the learner keeps each of its numbers, and the constants that were fitted."""

from typing import NamedTuple

import numba

from delayed_ops.compiled import F, inlined
from delayed_ops.learners.base import Floats


class Constants(NamedTuple):
    """Fitted by `python -m benchmarks.fitting`. `benchmarks.ablation` shows what each earns."""

    greed: float = 0.9  # scales z, the gap to the leader in standard errors
    greed_power: float = 0.15  # and so does (arms / 10) to this power
    heavy_tail: float = 0.6  # the part of an arm's squared gap that is added to its variance
    prior: float = 0.23  # how far means are drawn together: 1 is empirical Bayes in full
    prior_trust: float = 0.03  # how far that makes an arm seem known
    pending_trust: float = 0.005  # and how far its open decisions do
    pooling: float = 8.0  # outcomes after which an arm's own delays count as much as all arms'
    move_evidence: float = 10.0  # the log likelihood ratio at which the level has moved
    jump: float = 0.2  # a move is a jump if its square is this part of a value's variance
    doubt: float = 0.5  # the part of a move's square that is added to each arm's variance
    doubt_of_gain: float = 0.05  # scales that, where losses fell
    doubt_power: float = 1.5  # and so does the share of moves that changed the leader, to this
    catch_up: float = 0.3
    hazard: float = 2e-8  # the chance in each decision that a trailing arm overtakes unseen
    hazard_per_change: float = 2.5
    hazard_distance: float = 8.0  # an arm that is far behind is less likely to overtake
    overtake: float = 2.5  # the gain that a recheck looks for, in gaps
    conviction: float = 0.3  # the odds at which an arm's past is dropped


# params: three settings, and then the constants.
FLOOR, WINDOW, MISSING = range(3)
(
    GREED,
    GREED_POWER,
    HEAVY_TAIL,
    PRIOR,
    PRIOR_TRUST,
    PENDING_TRUST,
    POOLING,
    MOVE_EVIDENCE,
    JUMP,
    DOUBT,
    DOUBT_OF_GAIN,
    DOUBT_POWER,
    CATCH_UP,
    HAZARD,
    HAZARD_PER_CHANGE,
    HAZARD_DISTANCE,
    OVERTAKE,
    CONVICTION,
) = range(3, 3 + len(Constants._fields))

# The table. A value is a loss, less `missing` where there is one.
COUNT, MEAN, SQUARES = range(3)  # of the values less the level, up to the last block
BLOCK_COUNT, BLOCK_SUM, BLOCK_SQUARES = range(3, 6)  # of the values since
ODDS = 6  # that the arm has overtaken the leader unseen
LAST_SEEN, SPACING, MISSED = range(7, 10)  # absence.py
LOGGED, LOGGED_SUM, WEIGHTS, WEIGHTED_SUM, SQUARED_WEIGHTS, PEERS, PEER_SUM = range(
    10, 17
)  # bias.py
ROW_SIZE = 17

# The shared numbers.
CLOCK, DECISIONS, FILL, RIPENED_AT, UNRIPE, SHARPNESS = range(6)
VARIANCE, PRIOR_COUNT = range(6, 8)  # as of the last block
RESIDUAL_SQUARES, RESIDUAL_CUBES = range(8, 10)
ROLL_CALL, OFFERS, OFFERED_AT, OFFER_SUM = range(10, 14)
LEVEL, LEVEL_COUNT, AGE, FALLS, CHANGES, LEADER = range(14, 20)  # changes.py
USUAL_AGE, FRESH_COUNT, FRESH_SUM, LATEST_DECISION, JUMPED_AT = range(20, 25)
SCALES = 6
DEVIATIONS, DEVIATION_COUNTS, DEVIATION_VARIANCES, SHARED_SIZE = range(25, 26 + 3 * SCALES, SCALES)

TINY = 1e-30
LEAST_VARIANCE = 1e-14  # below this, differences are rounding


def part(function: F) -> F:
    """Compile a function that allocates nothing. Its callers keep the machine code on disk."""
    return numba.njit(error_model="numpy", _nrt=False)(function)


@inlined
def counts_silence(params: Floats) -> bool:
    """Whether a decision without a loss will count as `missing`, so that its age is evidence."""
    return params[WINDOW] > 0


@inlined
def beyond_chance(shared: Floats, total: float, variance: float, evidence: float) -> bool:
    """A bound like Bernstein's: the second term allows for rare, large values such as clicks."""
    skew = shared[RESIDUAL_CUBES] / (shared[RESIDUAL_SQUARES] + TINY)
    excess = abs(total) - evidence * skew / 6 - 1e-9
    return excess > 0 and excess**2 > 2 * evidence * variance

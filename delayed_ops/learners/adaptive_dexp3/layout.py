"""Where the learner keeps each of its numbers, and the constants that were fitted."""

from typing import NamedTuple

import numba

from delayed_ops.compiled import F, inlined
from delayed_ops.learners.base import Floats


class Constants(NamedTuple):
    """Fitted by `python -m benchmarks.fitting`. `benchmarks.ablation` shows what each earns."""

    # choosing.py
    greed: float = 1.1  # scales z, the gap to the leader in standard errors
    heavy_tail: float = 0.62  # the part of an arm's squared gap that is added to its variance
    prior: float = 0.6  # how far means are drawn together: 1 is empirical Bayes in full
    # ../delay.py
    pooling: float = 12.0  # outcomes after which an arm's own delays count as much as all arms'
    # bias.py
    weighing: float = 9.4  # the log likelihood ratio at which logged probabilities matter
    audience: float = 0.12  # the odds that an arm which is not always offered meets other customers
    # changes.py
    move_evidence: float = 17.0  # the log likelihood ratio at which the level has moved
    level_memory: float = 0.028  # as a part of the usual time between its falls
    jump: float = 0.37  # a move is a jump if its square is this part of a value's variance
    doubt: float = 1.3  # the part of a move's square that is added to each arm's variance
    doubt_limit: float = 0.53  # a move counts up to this part of the squared gaps
    doubt_power: float = 1.8  # of the share of falls that changed the leader, which scales doubt
    hazard: float = 1.9e-8  # the chance in each decision that a trailing arm overtakes unseen
    hazard_per_change: float = 2.9
    hazard_distance: float = 2.1  # an arm that is far behind is less likely to overtake
    hazard_arms: float = 26.0  # more arms than this share the rechecks of so many
    overtake: float = 1.7  # the gain that a recheck looks for, in gaps


# params: three settings, and then the constants.
FLOOR, WINDOW, MISSING = range(3)
GREED, HEAVY_TAIL, PRIOR, POOLING, WEIGHING, AUDIENCE = range(3, 9)
MOVE_EVIDENCE, LEVEL_MEMORY, JUMP, DOUBT, DOUBT_LIMIT, DOUBT_POWER = range(9, 15)
HAZARD, HAZARD_PER_CHANGE, HAZARD_DISTANCE, HAZARD_ARMS, OVERTAKE = range(15, 20)

# The table. A value is a loss, less `missing` where there is one.
COUNT, MEAN, SQUARES = range(3)  # of the values less the level, up to the last block
BLOCK_COUNT, BLOCK_SUM, BLOCK_SQUARES = range(3, 6)  # of the values since
ODDS = 6  # that the arm has overtaken the leader unseen
LAST_SEEN, SPACING, MISSED, PRESENT = range(7, 11)  # absence.py
LOGGED, LOGGED_SUM, WEIGHTS, WEIGHTED_SUM, SQUARED_WEIGHTS = range(11, 16)  # bias.py
PEERS, PEER_SUM, ROW_SIZE = range(16, 19)

# The shared numbers.
CLOCK, DECISIONS, FILL, RIPENED_AT, UNRIPE = range(5)
VARIANCE, CENTRE, PRIOR_COUNT = range(5, 8)  # as of the last block
RESIDUAL_SQUARES, RESIDUAL_CUBES = range(8, 10)
ROLL_CALL, OFFERED_AT = range(10, 12)  # absence.py
OFFERS, OFFER_SUM = range(12, 14)  # bias.py
LEVEL, LEVEL_COUNT, AGE, FALLS, CHANGES, LEADER = range(14, 20)  # changes.py, as are the rest
USUAL_AGE, FRESH_COUNT, FRESH_SUM, LATEST_DECISION, JUMPED_AT = range(20, 25)
CALM, CALM_COUNT = range(25, 27)
SCALES = 7
DEVIATIONS, DEVIATION_COUNTS, DEVIATION_VARIANCES, SHARED_SIZE = range(27, 28 + 3 * SCALES, SCALES)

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

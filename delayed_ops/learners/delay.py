"""How many outcomes the open decisions should have shown by now, where silence counts as `missing`.

A decision whose outcomes come with a share F(age) of their weight by its age counts as F(age) of a
decision: its *exposure* (Chapelle, KDD 2014; Vernade, Cappé and Perchet, UAI 2017). F is learned
for bands of age that double up to the window. Each arm has its own, drawn towards that of all.

No decision is stored. An arm keeps its running number of decisions at a few past times, the
*marks*, and the number that have reached some age is interpolated between those.

The functions take one learner's `shared` numbers and a `table` with a row for each arm. The last
SHARED_SIZE and ROW_SIZE numbers of these are this module's, and start as zeros. Times are seconds.
"""

import math

from delayed_ops.compiled import compiled_in_place, inlined
from delayed_ops.learners.base import Floats

BANDS, MARKS = 14, 10
SHARED_SIZE, ROW_SIZE = 2 * MARKS + 6 * BANDS, MARKS + BANDS + 5

# shared. The last mark is the present. The final four are scratch: where each band's age falls
# among the marks, now and at the last `ripen`.
_TIMES, _TOTALS = -SHARED_SIZE, MARKS - SHARED_SIZE
_SHARES, _REACHED, _MARK, _PART, _OLD_MARK, _OLD_PART = range(-6 * BANDS, 0, BANDS)
# table
_DECISIONS, _OUTCOMES = -ROW_SIZE, MARKS - ROW_SIZE
_DECIDED = _DECISIONS + MARKS - 1
YOUNG = -5  # the arm's decisions that have not been through the last band
EXPOSURE = -4  # of all the arm's decisions
RIPENED = -3  # how much of that the last `ripen` added for the time that passed
REVISED = -2  # and how much it added because F has changed
_SQUARES = -1  # of the outcomes' weights


@inlined
def note_decision(shared: Floats, table: Floats, arm: int, now: float) -> None:
    if shared[_TOTALS + MARKS - 1] == 0:
        for mark in range(MARKS):
            shared[_TIMES + mark] = now
    shared[_TOTALS + MARKS - 1] += 1
    table[arm, _DECIDED] += 1


@inlined
def note_outcome(table: Floats, arm: int, age: float, window: float, weight: float) -> None:
    """`weight` is how far the outcome moved its decision's loss, from 0 to 1."""
    halvings = BANDS if age <= 0 else -math.frexp(age / window)[1]
    table[arm, _OUTCOMES + BANDS - 1 - min(max(halvings, 0), BANDS - 1)] += weight
    table[arm, _SQUARES] += weight**2


@inlined
def pending(table: Floats, arm: int) -> float:
    """The part of the arm's decisions that has not shown its outcomes yet."""
    return max(table[arm, _DECIDED] - table[arm, EXPOSURE], 0.0)


@compiled_in_place
def share_by(shared: Floats, age: float, window: float) -> float:
    """F(age) for all arms together, as of the last `ripen`."""
    total = 0.0
    for band in range(BANDS):
        end = window * 0.5 ** (BANDS - 1 - band)
        total += shared[_SHARES + band] * min(max(2 * age / end - 1, 0.0), 1.0)
    return total


@compiled_in_place
def ripen(shared: Floats, table: Floats, now: float, window: float, pooling: float) -> None:
    """Bring EXPOSURE, RIPENED and REVISED up to `now`, in O(arms).

    An arm's own delays count as much as all arms' once it has had `pooling` outcomes.
    """
    before = shared[_TIMES + MARKS - 2]
    shared[_TIMES + MARKS - 1] = now
    for band in range(BANDS):
        for places, time, last in ((_MARK, now, MARKS - 1), (_OLD_MARK, before, MARKS - 2)):
            place = _place(shared, _decided_by(shared, time, window, band), last)
            shared[places + band], shared[places + BANDS + band] = place
    _fit_shares(shared, table)
    for arm in range(len(table)):
        _expose(shared, table, arm, pooling)
    _add_mark(shared, table, now, window)


@inlined
def _decided_by(shared: Floats, now: float, window: float, band: int) -> float:
    """The decisions up to this time count as having been through the band."""
    start = width = window * 0.5 ** (BANDS - band) * (band > 0)
    inside = now - shared[_TIMES] - start  # the first decision's way into the band
    if 0 < inside < width:
        return shared[_TIMES] + inside**2 / (2 * width)
    return now - start - width / 2


@inlined
def _place(shared: Floats, time: float, last: int) -> tuple[int, float]:
    """The mark before this time, and the part of the way to the next."""
    if time >= shared[_TIMES + last]:
        return last - 1, 1.0
    mark = last - 1
    while mark > 0 and shared[_TIMES + mark] > time:
        mark -= 1
    start, end = shared[_TIMES + mark], shared[_TIMES + mark + 1]
    return mark, (time - start) / (end - start) if time > start else 0.0


@inlined
def _reached(shared: Floats, table: Floats, arm: int, places: int, band: int) -> float:
    """How many of the arm's decisions are old enough for this band."""
    column, way = _DECISIONS + int(shared[places + band]), shared[places + BANDS + band]
    return table[arm, column] + way * (table[arm, column + 1] - table[arm, column])


@compiled_in_place
def _fit_shares(shared: Floats, table: Floats) -> None:
    """One round of fitting outcomes = decisions that reached the band × arm's rate × its share."""
    everything = squares = 1e-100
    for band in range(BANDS):
        shared[_SHARES + band] = shared[_REACHED + band] = 0.0
    for arm in range(len(table)):
        outcomes = 0.0
        for band in range(BANDS):
            outcomes += table[arm, _OUTCOMES + band]
        rate = outcomes / max(table[arm, EXPOSURE], outcomes, 1e-9)
        everything, squares = everything + outcomes, squares + table[arm, _SQUARES]
        for band in range(BANDS):
            shared[_SHARES + band] += table[arm, _OUTCOMES + band]
            shared[_REACHED + band] += rate * _reached(shared, table, arm, _MARK, band)
    # A band that few decisions have reached is taken to be like the one before it.
    usual = squares / everything
    share, total = 1 / BANDS, 0.0
    for band in range(BANDS):
        prior = usual * BANDS
        share = (shared[_SHARES + band] + prior * share) / (shared[_REACHED + band] + prior)
        shared[_SHARES + band] = share
        total += share
    for band in range(BANDS):
        shared[_SHARES + band] /= total


@inlined
def _expose(shared: Floats, table: Floats, arm: int, pooling: float) -> None:
    outcomes = common = 1e-100
    for band in range(BANDS):
        outcomes += table[arm, _OUTCOMES + band]
        common += shared[_SHARES + band] * _reached(shared, table, arm, _MARK, band)
    prior = pooling * (table[arm, _SQUARES] + 1e-100) / outcomes
    rate = outcomes / max(common, outcomes)
    total = exposure = earlier = 0.0
    for band in range(BANDS):
        reached = _reached(shared, table, arm, _MARK, band)
        seen = table[arm, _OUTCOMES + band] + prior * shared[_SHARES + band]
        share = seen / (reached * rate + prior)
        total, exposure = total + share, exposure + share * reached
        earlier += share * _reached(shared, table, arm, _OLD_MARK, band)
    # A decision that has shown an outcome counts in full, however young it is.
    exposure = max(exposure / total, min(outcomes, table[arm, _DECIDED]))
    earlier = min(earlier / total, exposure)
    table[arm, RIPENED], table[arm, REVISED] = exposure - earlier, earlier - table[arm, EXPOSURE]
    table[arm, EXPOSURE], table[arm, YOUNG] = exposure, table[arm, _DECIDED] - reached


@inlined
def _add_mark(shared: Floats, table: Floats, now: float, window: float) -> None:
    """Keep the present as a mark, in place of the one that is least missed."""
    # Ages by which hardly any outcome comes need not be told apart.
    soon, share = window * 0.5**BANDS, 0.0
    for band in range(BANDS):
        share += shared[_SHARES + band]
        soon *= 2 if share < 0.2 else 1
    dropped, least = 0, math.inf
    if shared[_TIMES + 1] > now - 2 * window:
        for mark in range(1, MARKS - 1):
            decisions = shared[_TOTALS + mark + 1] - shared[_TOTALS + mark - 1]
            span = min(shared[_TIMES + mark + 1] - shared[_TIMES + mark - 1], 2 * window)
            blur = decisions * span / (now - shared[_TIMES + mark] + soon) ** 2
            if blur < least:
                dropped, least = mark, blur
    for mark in range(dropped, MARKS - 1):
        shared[_TIMES + mark] = shared[_TIMES + mark + 1]
        shared[_TOTALS + mark] = shared[_TOTALS + mark + 1]
    for arm in range(len(table)):
        for mark in range(dropped, MARKS - 1):
            table[arm, _DECISIONS + mark] = table[arm, _DECISIONS + mark + 1]

"""Arms that are no longer on offer fade from the probabilities, and return as soon as they are."""

import math

from delayed_ops.compiled import inlined
from delayed_ops.learners.adaptive_dexp3 import layout as at
from delayed_ops.learners.base import Floats, Rows

PATIENCE = 8  # turns that an arm may miss


@inlined
def note_decision(shared: Floats, table: Floats, arm: int, offered: Rows) -> None:
    """No policy reads what this writes, until the next roll call."""
    shared[at.DECISIONS] += 1
    _note_seen(shared, table, arm)
    for other in offered:
        _note_seen(shared, table, other)
    if len(offered):
        shared[at.OFFERED_AT] = shared[at.DECISIONS]


@inlined
def note_new_arm(shared: Floats, table: Floats) -> None:
    table[-1, at.LAST_SEEN] = shared[at.OFFERED_AT] = shared[at.DECISIONS]


@inlined
def _note_seen(shared: Floats, table: Floats, arm: int) -> None:
    silence, spacing = shared[at.DECISIONS] - table[arm, at.LAST_SEEN], table[arm, at.SPACING]
    if silence > 0:
        # Long silences weigh more, so that an arm served in bursts is not taken for retired.
        table[arm, at.SPACING] += (silence - spacing) * silence / (silence + 4 * spacing)
        table[arm, at.LAST_SEEN] = shared[at.DECISIONS]


@inlined
def call_roll(shared: Floats, table: Floats, shares: Floats) -> None:
    """Count the turns that each arm missed, by the log's own habit and by the policy's `shares`.

    Where candidates are logged, an arm is seen whatever its share. And where new arms keep coming,
    old ones are likely to go. In both cases the habit alone counts.
    """
    since = shared[at.ROLL_CALL]
    for arm in range(len(table)):
        if table[arm, at.LAST_SEEN] > since:
            table[arm, at.MISSED] = 0.0
        table[arm, at.PRESENT] = 1 / max(table[arm, at.SPACING], 1.0)
        silence = shared[at.DECISIONS] - max(table[arm, at.LAST_SEEN], since)
        # An arm seen once or twice has no habit to speak of.
        spacing = min(table[arm, at.SPACING], len(table) * (1 + table[arm, at.COUNT]) ** 2)
        share = 1.0 if shared[at.OFFERED_AT] > since else shares[arm]
        table[arm, at.MISSED] += silence * min(share, 1 / max(spacing, 1.0))
    shared[at.ROLL_CALL] = shared[at.DECISIONS]


@inlined
def presence(table: Floats, arm: int) -> float:
    """1 until the arm has missed more turns than chance explains, and then ever less."""
    missed = table[arm, at.MISSED]
    return 1.0 if missed <= PATIENCE else math.exp(max(1 - missed / PATIENCE, -30.0))

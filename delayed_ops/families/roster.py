"""Which arms each learner has, and in which rows of its table.

It is worked out for a whole stretch of steps before any learner sees them, and from the steps
alone, because the schedule must know beforehand which decisions add an arm.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from delayed_ops import limits
from delayed_ops.compiled import compiled_in_place, inlined
from delayed_ops.tables.arrays import Array, Growing, arrow, lists, numbers, whole
from delayed_ops.tables.interner import ABSENT, Interner
from delayed_ops.tables.steps import OPENED, Steps
from delayed_ops.times import DAY

# An arm retires once it has been neither served nor offered for a window and then so long: with up
# to _FEW arms, with more, and once the learner is half-way to the limit.
_FEW, _WAIT_WITH_FEW, _WAIT_WITH_MANY, _WAIT_NEAR_LIMIT = 100, 90 * DAY, 7 * DAY, DAY
# A learner's clock stands still after a day without decisions, so that an outage retires nothing.
_LONGEST_PAUSE = DAY

# A learner's pairs are a list, in the order of their rows. `row` is ABSENT for one outside it.
_PAIR = np.dtype([("seen", "i8"), ("row", "i4"), ("next", "i4")], align=True)
_CLOCK = ("clock", "latest_decision", "unswept")
_LEARNER = np.dtype(
    [*((name, "i8") for name in _CLOCK), ("first", "i4"), ("last", "i4"), ("size", "i4")],
    align=True,
)


class Places(NamedTuple):
    """Where the arms of some steps are."""

    rows: Array  # of each step's arm, or ABSENT where the learner has no room for it
    offsets: Array  # step i's candidates are offered[offsets[i] : offsets[i + 1]]; or empty
    offered: Array  # rows, with only the arms that the learner has
    retired: Array  # the position of a step, and a row that leaves before it


class Roster:
    """With `fixed` arms, which have the first codes, a row is its arm's code."""

    def __init__(self, fixed: int, retires: bool, window: int) -> None:
        self._fixed, self._window = fixed, window if retires else -1
        self._pair_codes = Interner()  # of (learner, arm)
        self._pairs, self._learners = Growing(_PAIR, fill=-1), Growing(_LEARNER)
        self._names = Interner()  # a copy of the join's, which another thread adds to

    def place(self, steps: Steps, with_candidates: bool, changes: Array) -> tuple[Places, Array]:
        """Also give the most rows that each learner needs. Flag in `changes` each step that gives
        a learner an arm. Arms retire only at the steps that are flagged already."""
        records = steps.records
        offsets, codes = self._candidates(steps) if with_candidates else (_NONE, _NONE)
        if self._fixed:
            rows, retired = np.ascontiguousarray(records["arm"]), np.zeros((0, 2), np.int32)
            codes[codes >= self._fixed] = ABSENT
            _drop_absent(offsets, codes)
            return Places(rows, offsets, codes, retired), _NONE
        rows = self._pair_codes.number_codes(_pair(records["learner"], records["arm"]))
        if len(codes):
            owners = np.repeat(records["learner"], np.diff(offsets))
            codes = self._pair_codes.number_codes(_pair(owners, codes), add=False)
        self._pairs.grow_to(len(self._pair_codes))
        self._learners.grow_to(len(steps.names.learners))
        most = self._learners.values["size"].copy()
        room = (len(self._pairs) + len(records)) * (self._window >= 0)
        places = Places(rows, offsets, codes, np.empty((room, 2), np.int32))
        state = self._pairs.values, self._learners.values
        count = _place(records, changes, *state, self._window, limits.MAX_ARMS, places, most)
        _drop_absent(offsets, codes)
        return places._replace(retired=places.retired[:count]), most

    def lacks(self, learners: Array, arms: Array) -> Array:
        """Whether each learner is without the arm of this code."""
        if self._fixed:
            return np.zeros(len(learners), bool)
        pairs = self._pair_codes.number_codes(_pair(learners, arms), add=False)
        lacking = pairs == ABSENT
        lacking[~lacking] = self._pairs.values["row"][pairs[~lacking]] == ABSENT
        return lacking

    def export(self, sizes: Array, arms: Array) -> dict[str, pa.Array]:
        """`arms` are the codes of all learners' rows, end to end."""
        if self._window < 0:
            return {}
        owners = np.repeat(np.arange(len(sizes)), sizes)
        seen = self._pairs.values["seen"][self._pair_codes.number_codes(_pair(owners, arms))]
        clocks = {name: arrow(self._learners.values[name].copy()) for name in _CLOCK}
        return clocks | {"arms_seen": lists(sizes, arrow(seen))}

    def restore(self, learners: pa.Table, sizes: Array, arms: Array) -> None:
        owners, ends = np.repeat(np.arange(len(sizes)), sizes), np.cumsum(sizes)
        self._pair_codes.number_codes(_pair(owners, arms))
        pairs, own = self._pairs.grow_to(len(arms)), self._learners.grow_to(len(sizes))
        own["first"], own["last"], own["size"] = ends - sizes, ends - 1, sizes
        pairs["next"], pairs["seen"] = np.arange(1, len(arms) + 1), 0
        pairs["row"] = np.arange(len(arms)) - own["first"][owners]
        if "arms_seen" in learners.column_names:  # Format 1 has none, and its clocks start now.
            seen = whole(learners["arms_seen"])
            pairs["seen"][numbers(seen.is_valid())[owners]] = numbers(seen.flatten())
            for name in _CLOCK:
                own[name] = numbers(learners[name].fill_null(0))

    def _candidates(self, steps: Steps) -> tuple[Array, Array]:
        """The codes of the arms offered, for the steps that are more than a window's end."""
        records = steps.records
        closes = (records["update"] >= 0) & (records["row"] >= 0) & (len(steps.progress) > 0)
        if steps.column("candidates", records["row"][:0]) is None:
            return _NONE, _NONE
        offered: Any = steps.column("candidates", records["row"][~closes])
        if offered is None or offered.null_count == len(offered):
            return _NONE, _NONE
        self._names.codes(steps.names.arms[len(self._names) :])
        offsets = np.zeros(len(records) + 1, np.int32)
        offsets[1:][~closes] = numbers(pc.list_value_length(offered).fill_null(0))
        return offsets.cumsum(dtype=np.int32), self._names.codes(offered.flatten(), add=False)


_NONE = np.zeros(0, np.int32)


def _pair(learners: Array, arms: Array) -> Array:
    return learners.astype(np.int64) << 32 | arms


@compiled_in_place
def _place(
    steps: Array,
    changes: Array,
    pairs: Array,
    learners: Array,
    window: int,
    limit: int,
    places: Places,
    most: Array,
) -> int:
    """Turn the pairs' codes in `places` into rows. `window` is -1 where no arm retires."""
    retired = 0
    for position in range(len(steps)):
        step, code = steps[position], places.rows[position]
        learner, pair = learners[step.learner], pairs[code]
        decides = step.update == OPENED or step.row < 0
        if window >= 0 and decides:
            learner.clock += min(max(step.time - learner.latest_decision, 0), _LONGEST_PAUSE)
            learner.latest_decision, pair.seen = step.time, learner.clock
            learner.unswept += 1
        if changes[position] and learner.unswept > max(learner.size // 4, _FEW):
            wait = _WAIT_WITH_FEW if learner.size <= _FEW else _WAIT_WITH_MANY
            oldest = (
                learner.clock - window - (wait if 2 * learner.size < limit else _WAIT_NEAR_LIMIT)
            )
            retired = _sweep(pairs, learner, oldest, position, places.retired, retired)
        if decides and pair.row == ABSENT:
            changes[position] = True
            if learner.size < limit:
                _append(pairs, learner, code)
                most[step.learner] = max(most[step.learner], learner.size)
        places.rows[position] = pair.row
        if len(places.offsets):
            for item in range(places.offsets[position], places.offsets[position + 1]):
                if places.offered[item] != ABSENT:
                    other = pairs[places.offered[item]]
                    other.seen = learner.clock if decides else other.seen
                    places.offered[item] = other.row
    return retired


@inlined
def _append(pairs: Array, learner: Any, code: int) -> None:
    if learner.size:
        pairs[learner.last].next = code
    else:
        learner.first = code
    pairs[code].row, learner.last = learner.size, code
    learner.size += 1


@inlined
def _sweep(pairs: Array, learner: Any, oldest: int, position: int, out: Array, count: int) -> int:
    code, size = learner.first, learner.size
    learner.size = learner.unswept = 0
    for row in range(size):
        following = pairs[code].next
        if pairs[code].seen < oldest:
            pairs[code].row = ABSENT
            out[count, 0], out[count, 1] = position, row
            count += 1
        else:
            _append(pairs, learner, code)
        code = following
    return count


@compiled_in_place
def _drop_absent(offsets: Array, offered: Array) -> None:
    kept = start = 0
    for step in range(1, len(offsets)):
        for item in range(start, offsets[step]):
            if offered[item] != ABSENT:
                offered[kept] = offered[item]
                kept += 1
        start, offsets[step] = offsets[step], kept

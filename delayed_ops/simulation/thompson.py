"""Thompson sampling in its usual forms, to compare ours with. Their policies are slow."""

import copy
import math
from base64 import b64decode
from typing import Self

import numpy as np

from delayed_ops.compiled import compiled, inlined
from delayed_ops.learners import delay
from delayed_ops.learners.base import ANONYMOUS, ATTACHED, OPENED, ArmLearner, Floats, Rows
from delayed_ops.learners.params import positive
from delayed_ops.serving.policy import Policy
from delayed_ops.tables.arrays import Array

KEPT, IS_NORMAL, CORRECTS, WINDOW, SILENT_REWARD = range(5)  # params
STEPS = 0  # shared
COUNT, REWARD, SQUARES = range(3)  # table
_BLOCK = 50  # steps between one discount, or one look at the delays, and the next
_CELLS = 128


class Thompson(ArmLearner):
    """Each arm's chance of being the best, from Beta(1, 1) priors. It waits for each update.

    Serving these chances is the same as drawing from each posterior and taking the highest.
    Given a `memory`, evidence fades by a factor of e in that many decisions.
    """

    shared_size, row_size = 1, 3
    modules = (delay,)

    def __init__(self, memory: float | None = None) -> None:
        kept = 1.0 if memory is None else math.exp(-_BLOCK / positive("memory", memory))
        self.params = np.array([kept, 0.0, 0.0, 0.0, 0.0])

    @staticmethod
    def update(
        params: Floats,
        shared: Floats,
        table: Floats,
        arm: int,
        loss: float,
        probability: float,
        lag: int,
    ) -> None:
        table[arm, COUNT] += 1
        table[arm, REWARD] += 1 - loss
        table[arm, SQUARES] += (1 - loss) ** 2
        _count_step(params, shared, table)

    @staticmethod
    def scored_policy(
        params: Floats, shared: Floats, table: Floats, out: Floats, scores: Floats
    ) -> bool:
        """The scores are each posterior's mean loss and variance."""
        counts = table[:, COUNT].sum() + 1
        pooled = (table[:, SQUARES].sum() + 1e-6) / counts - (table[:, REWARD].sum() / counts) ** 2
        for arm in range(len(table)):
            wins, count = table[arm, REWARD], max(table[arm, COUNT], table[arm, REWARD])
            mean = (wins + 1) / (count + 2)
            variance = mean * (1 - mean) / (count + 3)
            if params[IS_NORMAL]:
                mean = wins / (count + 1e-3)
                own = (table[arm, SQUARES] - count * mean**2) / (count + 1)
                variance = max(own, pooled, 1e-12) / (count + 1e-3)
            scores[arm, 0], scores[arm, 1], scores[arm, 2] = 1 - mean, variance, 0.0
        _chances_of_highest(_posteriors_on_grid(scores, params[IS_NORMAL] > 0), out)
        return True


class DiscountedThompson(Thompson):
    def __init__(self, memory: float = 30_000) -> None:
        super().__init__(memory)


class NormalThompson(Thompson):
    """For amounts: normal posteriors, with the larger of the arm's variance and all arms'."""

    def __init__(self, memory: float | None = None) -> None:
        super().__init__(memory)
        self.params[IS_NORMAL] = 1


class PendingThompson(Thompson):
    """Counts an open decision as `missing` until its loss comes."""

    def given_silence(self, window: float, missing: float) -> Self:
        learner = copy.deepcopy(self)
        learner.params[[WINDOW, SILENT_REWARD]] = window, 1 - missing
        return learner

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
        waits, silent = params[WINDOW] > 0, params[SILENT_REWARD]
        corrects = waits and params[CORRECTS] > 0
        if event in (ATTACHED, ANONYMOUS):
            is_new = math.isnan(before) and (event == ANONYMOUS or not waits)
            change = 1 - after - (0.0 if is_new else silent if math.isnan(before) else 1 - before)
            table[arm, COUNT] += is_new
            table[arm, REWARD] += change
            if is_new:
                _count_step(params, shared, table)
            elif corrects:
                delay.note_outcome(table, arm, age, params[WINDOW], abs(change))
        elif event == OPENED and corrects:
            delay.note_decision(shared, table, arm, now)
            if _count_step(params, shared, table):
                _count_by_age(params, shared, table, now)
        elif event == OPENED and waits:
            table[arm, COUNT] += 1
            table[arm, REWARD] += silent
            _count_step(params, shared, table)


class CorrectedThompson(PendingThompson):
    """Counts an open decision by the share of outcomes that come by its age, over all arms."""

    shared_size, row_size = 1 + delay.SHARED_SIZE, 3 + delay.ROW_SIZE

    def __init__(self, memory: float | None = None) -> None:
        super().__init__(memory)
        self.params[CORRECTS] = 1


def highest_draws(policy: Policy, offered: Array, rng: np.random.Generator) -> Array:
    """Thompson sampling among each row of arms, which are named arm-N and padded with -1."""
    wins, rest = np.ones((2, max(offered.max(), len(policy.arms)) + 1))
    if policy.model:
        scores = np.frombuffer(b64decode(policy.model["scores"]), "<f4").reshape(-1, 3)
        arms = np.array([int(arm.removeprefix("arm-")) for arm in policy.arms])
        loss, variance, _ = scores[arms < len(wins)].astype(np.float64).T
        arms, count = arms[arms < len(wins)], np.maximum(loss * (1 - loss) / variance - 1, 2)
        wins[arms], rest[arms] = (1 - loss) * count + 1e-9, loss * count + 1e-9
    draws = np.where(offered >= 0, rng.beta(wins[offered], rest[offered]), -1)
    return offered[np.arange(len(offered)), draws.argmax(axis=1)]


@inlined
def _count_step(params: Floats, shared: Floats, table: Floats) -> bool:
    """Return whether this step ends a block."""
    shared[STEPS] += 1
    if shared[STEPS] < _BLOCK:
        return False
    shared[STEPS] = 0.0
    for arm in range(len(table) * (params[KEPT] < 1)):
        for column in (COUNT, REWARD, SQUARES):
            table[arm, column] *= params[KEPT]
    return True


@inlined
def _count_by_age(params: Floats, shared: Floats, table: Floats, now: float) -> None:
    delay.ripen(shared, table, now, params[WINDOW], 1e9)
    for arm in range(len(table)):
        added = max(table[arm, delay.RIPENED] + table[arm, delay.REVISED], -table[arm, COUNT])
        table[arm, COUNT] += added
        table[arm, REWARD] += added * params[SILENT_REWARD]


@compiled
def _chances_of_highest(mass: Floats, out: Floats) -> None:
    arms = len(mass)
    below = np.zeros(arms)
    out[:] = 0.0
    for cell in range(_CELLS):
        all_below, all_within, rise = 1.0, 1.0, 0.0
        for arm in range(arms):
            all_below *= below[arm]
            all_within *= below[arm] + mass[arm, cell]
            rise += mass[arm, cell] / (below[arm] + mass[arm, cell] / 2)
        # The chance that the highest draw is in this cell goes to the arms by their hazards.
        for arm in range(arms):
            hazard = mass[arm, cell] / (below[arm] + mass[arm, cell] / 2)
            out[arm] += (all_within - all_below) * hazard / rise
            below[arm] += mass[arm, cell]


@compiled
def _posteriors_on_grid(scores: Floats, is_normal: bool) -> Floats:
    """Each posterior's mass in cells of [0, 1] that are finest where the highest draw falls."""
    centre, width, surest = 0.5, 1.0, -math.inf
    for arm in range(len(scores)):
        mean, deviation = 1 - scores[arm, 0], math.sqrt(scores[arm, 1])
        if mean - 2 * deviation > surest:
            centre, width, surest = mean, deviation, mean - 2 * deviation
    first, last = math.asinh(-(centre + is_normal) / width), math.asinh((1 - centre) / width)
    rate, log_rate, log_rest, size = np.empty((4, _CELLS))
    for cell in range(_CELLS):
        stretch = math.sinh(first + (last - first) * (cell + 0.5) / _CELLS)
        rate[cell], size[cell] = centre + width * stretch, math.sqrt(1 + stretch**2)
        log_rate[cell], log_rest[cell] = math.log(abs(rate[cell])), math.log(1 - rate[cell])
    mass = np.empty((len(scores), _CELLS))
    for arm in range(len(scores)):
        mean, variance = 1 - scores[arm, 0], scores[arm, 1]
        count = mean * (1 - mean) / variance - 1
        peak, total = -math.inf, 0.0
        for cell in range(_CELLS):
            beta = (mean * count - 1) * log_rate[cell] + ((1 - mean) * count - 1) * log_rest[cell]
            mass[arm, cell] = -((rate[cell] - mean) ** 2) / variance / 2 if is_normal else beta
            peak = max(peak, mass[arm, cell])
        for cell in range(_CELLS):
            # The floor keeps every cell above 0, for the division by it.
            mass[arm, cell] = size[cell] * math.exp(max(mass[arm, cell] - peak, -50.0))
            total += mass[arm, cell]
        for cell in range(_CELLS):
            mass[arm, cell] /= total
    return mass

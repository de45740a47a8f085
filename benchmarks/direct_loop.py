"""An arm scenario's closed loop without `Engine`, for the thousands of runs that a mean needs.

It calls the learner's own compiled functions as `Engine` would, but no arm retires.
`check_against_engine` shows that the regret is the same.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from delayed_ops.compiled import caller_of, compiled, compiled_in_place, inlined
from delayed_ops.families.arms import algorithm_for
from delayed_ops.families.arms_loop import FUNCTIONS, arm_addresses
from delayed_ops.learners.base import ATTACHED, CLOSED, OPENED, ArmLearner, Floats
from delayed_ops.serving.arms import SLOPE
from delayed_ops.simulation import simulate
from delayed_ops.simulation.arm_world import ArmWorld
from delayed_ops.simulation.contestants import config_for
from delayed_ops.simulation.scenarios import LARGEST_AMOUNT, ArmScenario
from delayed_ops.simulation.thompson import Thompson
from delayed_ops.tables.arrays import Array

_start, _add_arm, _decide, _update, _policy, _observe, _scored_policy = map(
    caller_of, FUNCTIONS.values()
)


class Game(NamedTuple):
    """One seed of a scenario, with the arrays of its `ArmWorld`."""

    means: Array  # by role: a row for each slot, or for each of as many equal stretches
    least: Array  # of each row
    roles: Array
    pace: Array
    worth: Array
    draws: Array
    luck: Array
    delays: Array
    sizes: Array
    offered: Array
    old_chances: Array
    window: int  # or -1 where all outcomes are reported
    on_arrival: bool
    largest: float  # reward
    tick: int


def games(
    scenario: ArmScenario, seeds: Sequence[int], tick: int, stretch: int = 1, hashed: bool = False
) -> Iterator[Game]:
    """With a `stretch`, the means are held for that many slots at a time, which saves memory.

    `hashed` picks arms by `Policy`'s own hash, which is slow, in place of a generator.
    """
    slots = np.arange(0, scenario.horizon, stretch)
    means = scenario.means_at(slots)
    means = np.array(means if means.strides[0] else means[:1], order="C")
    least, config = means.min(axis=1), config_for(scenario, None, {}, np.zeros(0), tick)
    for seed in seeds:
        world, old = ArmWorld(scenario, [seed], config), np.arange(scenario.takeover)
        draws = (
            world.draws(0) if hashed else np.random.default_rng([seed, 2]).random(scenario.horizon)
        )
        yield Game(
            *(means, least, world.roles[0], world.pace, world.worth),
            *(draws, world.luck[0], world.delays[0], world.sizes[0]),
            offered=world.offered[0] if world.offered else np.zeros((0, 0), np.int32),
            old_chances=world.old_chances(0, old).copy() if len(old) else np.zeros((0, 0)),
            window=-1 if scenario.window is None else int(scenario.window),
            on_arrival=config.release == "arrival",
            largest=float(LARGEST_AMOUNT if scenario.amounts else 1),
            tick=tick,
        )


def contestant(scenario: ArmScenario, learner: str, params: Mapping[str, Any]) -> ArmLearner:
    return algorithm_for(config_for(scenario, learner, params, np.zeros(0), 1))


def play(algorithm: ArmLearner, game: Game) -> Floats:
    """The regret of each slot."""
    shared, table = np.zeros(algorithm.shared_size), np.zeros((len(game.roles), algorithm.row_size))
    samples = isinstance(algorithm, Thompson)
    return _play(arm_addresses(algorithm), algorithm.params, shared, table, game, samples)


def check_against_engine(scenario: ArmScenario, learners: Sequence[str], tick: int) -> None:
    for name in learners:
        direct = [
            play(contestant(scenario, name, {}), g).sum()
            for g in games(scenario, [0], tick, hashed=True)
        ]
        through_engine = simulate(scenario, name, seeds=[0], tick=tick).regret[:, -1]
        # Not exact, as the join takes the losses of one instant in another order.
        np.testing.assert_allclose(direct, through_engine, rtol=0.01, err_msg=name)


@compiled
def _play(
    addresses: Array, params: Floats, shared: Floats, pool: Floats, game: Any, samples: bool
) -> Floats:
    horizon, arms = len(game.draws), len(game.roles)
    np.random.seed(int(game.luck[0] * 2**31))
    whole = np.full((5, horizon), -1, np.int32)
    numbers, offers = (
        np.empty((3, horizon)),
        np.zeros((horizon, game.offered.shape[1] + 1), np.int32),
    )
    policy = np.full(arms, 1 / arms), np.empty(arms), np.empty((arms, 3))
    rows = np.full(arms, -1) if len(game.offered) else np.arange(arms)
    _loop(addresses, params, shared, pool, game, samples, whole, numbers, offers, policy, rows)
    return numbers[0]


@compiled_in_place
def _loop(addresses, params, shared, pool, game, samples, whole, numbers, offers, policy, rows):  # type: ignore[no-untyped-def]
    # The outcomes that come in a slot are a list, from `first` by `following` to `last`.
    served, first, last, following, before = whole[0], whole[1], whole[2], whole[3], whole[4]
    regret, logged, losses, (chances, edges, scores) = numbers[0], numbers[1], numbers[2], policy
    horizon, window, observes = len(game.draws), game.window, addresses[5] != 0
    size = 0 if len(game.offered) else len(pool)
    _start(addresses[0], (params, shared, pool[:size]))
    published, updates, scored, changed, nan = 0, 0, False, False, math.nan
    for slot in range(horizon):
        if slot % game.tick == 0 and (changed or slot == 0):
            if changed and addresses[6]:
                state = params, shared, pool[:size], chances[:size], scores[:size]
                scored = _scored_policy(addresses[6], state)
            elif changed:
                _policy(addresses[4], (params, shared, pool[:size], chances[:size]))
            published, changed, total = size, False, 0.0
            for row in range(size):
                total += chances[row]
                edges[row] = total
        stretch, draw = slot * len(game.means) // horizon, game.draws[slot]
        least = game.least[stretch]
        if len(game.offered):
            offered = game.offered[slot]
            arm, chance = _choose(offered, rows, published, policy, scored, samples, draw)
            if rows[arm] < 0:
                rows[arm], size, changed = size, size + 1, changed or observes
                _add_arm(addresses[1], (params, shared, pool[:size]))
            least = math.inf
            for other in offered:
                if other >= 0:
                    least = min(least, game.means[stretch, game.roles[other]])
        elif slot < len(game.old_chances):
            arm = 0
            while arm < size - 1 and draw >= game.old_chances[slot, arm]:
                arm, draw = arm + 1, draw - game.old_chances[slot, arm]
            chance = game.old_chances[slot, arm]
        else:
            arm = np.searchsorted(edges[: size - 1], draw, "right")
            chance = chances[arm]
        role, row, table, now = game.roles[arm], rows[arm], pool[:size], slot + 1e9
        mean, worth = game.means[stretch, role], game.worth[role]
        regret[slot] = (mean - least) * (slot >= len(game.old_chances))
        succeeds = game.luck[slot] >= 1 - (1 - mean) / worth
        served[slot], logged[slot], before[slot], losses[slot] = row, chance, updates, 1.0
        wait = np.rint(game.delays[slot] * game.pace[role])
        if slot + wait < horizon and (window < 0 or (succeeds and wait <= window)):
            losses[slot], due = (
                1 - succeeds * worth * game.sizes[slot] / game.largest,
                slot + int(wait),
            )
            if first[due] < 0:
                first[due] = slot
            else:
                following[last[due]] = slot
            last[due] = slot

        if observes:
            known = _known(game.offered, slot, rows, offers)
            _observe(
                addresses[5],
                (params, shared, table, OPENED, row, chance, known, now, 0.0, nan, nan),
            )
            changed |= window >= 0
        else:
            _decide(addresses[2], (params, shared, table, row, chance))
        past = first[slot]
        while past >= 0:
            row, chance, loss = np.int64(served[past]), logged[past], losses[past]
            if observes:
                known, age = _known(game.offered, past, rows, offers), float(slot - past)
                _observe(
                    addresses[5],
                    (params, shared, table, ATTACHED, row, chance, known, now, age, nan, loss),
                )
            elif game.on_arrival:
                _update(
                    addresses[3], (params, shared, table, row, loss, chance, updates - before[past])
                )
            changed |= observes or game.on_arrival
            updates += game.on_arrival
            past = following[past]
        past = slot - window
        if window >= 0 and past >= 0 and not (game.on_arrival and losses[past] < 1):
            row, chance, loss = np.int64(served[past]), logged[past], losses[past]
            if observes:
                known, age = offers[past, :0], float(window)
                _observe(
                    addresses[5],
                    (params, shared, table, CLOSED, row, chance, known, now, age, nan, loss),
                )
            else:
                _update(
                    addresses[3], (params, shared, table, row, loss, chance, updates - before[past])
                )
            changed, updates = True, updates + 1


@inlined
def _known(offered, slot, rows, offers):  # type: ignore[no-untyped-def]
    """The rows of a slot's candidates."""
    count = 0
    for place in range(offered.shape[1]):
        if offered[slot, place] >= 0 and rows[offered[slot, place]] >= 0:
            offers[slot, count] = rows[offered[slot, place]]
            count += 1
    return offers[slot, :count]


@compiled_in_place
def _choose(offered, rows, published, policy, scored, samples, draw):  # type: ignore[no-untyped-def]
    """As `Policy.choose`, or as Thompson sampling does. It gives the arm and its chance."""
    chances, weights, scores = policy
    count, known, leader, lowest = 0, 0, -1, math.inf
    for arm in offered:
        if arm >= 0:
            row, is_known, rank = rows[arm], 0 <= rows[arm] < published, math.inf
            count, known = count + 1, known + is_known
            if samples:
                loss, variance = (scores[row, 0], scores[row, 1]) if is_known else (0.5, 1 / 12)
                size = max(loss * (1 - loss) / variance - 1, 2.0)
                rank = np.random.beta(loss * size + 1e-9, (1 - loss) * size + 1e-9)
            elif is_known and scored:
                rank = scores[row, 0] + math.sqrt(scores[row, 1])
            if rank < lowest:
                leader, lowest = arm, rank
    if samples:
        return np.int64(leader), math.nan
    total = extra = 0.0
    by_score = scored and known < published
    for arm in offered:
        if arm >= 0 and 0 <= rows[arm] < published:
            row, best = rows[arm], rows[leader]
            weights[row] = chances[row]
            if by_score:
                z = max(scores[row, 0] - scores[best, 0], 0.0) / math.sqrt(
                    scores[row, 1] + scores[best, 1]
                )
                weights[row], extra = math.exp(-z * (SLOPE + z / 2)), extra + scores[row, 2]
            total += weights[row]
    chance = 0.0
    for arm in offered:
        if arm >= 0:
            chance = 1 / count
            if 0 <= rows[arm] < published:
                share = weights[rows[arm]] / total + (scores[rows[arm], 2] if by_score else 0.0)
                chance *= known * share / (1 + extra)
            if draw < chance:
                return np.int64(arm), chance
            draw -= chance
    return np.int64(offered[-1]), chance

"""An arm scenario's closed loop without `Engine`, for the thousands of runs that a mean needs.

It calls the learner as `Engine` would. `check_against_engine` shows that the regret is the same.
"""

from collections.abc import Callable, Sequence
from functools import cache

import numba
import numpy as np

from delayed_ops.compiled import compiled
from delayed_ops.learners.base import Floats
from delayed_ops.simulation import simulate
from delayed_ops.simulation.contestants import config_for
from delayed_ops.simulation.scenarios import ArmScenario
from delayed_ops.simulation.worlds import ArmWorld, drawn_delays


def regrets(
    scenario: ArmScenario, learners: Sequence[str], seeds: Sequence[int], tick: int
) -> dict[str, Floats]:
    """Each learner's regret at the end, for each seed."""
    world, slots = ArmWorld(scenario, seeds), np.arange(scenario.horizon)
    means = scenario.means_at(slots)
    least = means.min(axis=1)
    delays = np.array([drawn_delays(scenario, seed) for seed in seeds])
    algorithms = {name: config_for(scenario, name, {}, delays, tick).algorithm for name in learners}
    totals = {name: np.zeros(len(seeds)) for name in learners}
    for run, delay in enumerate(delays):
        unreported = delay > (np.inf if scenario.window is None else scenario.window)
        due = slots + (delay if scenario.window is None else float(scenario.window))
        order = due.argsort(kind="stable")
        updates_before = due[order].searchsorted(np.arange(scenario.horizon + 1))
        luck = np.where(unreported, -1.0, world.luck[run])
        play = (means, least, world.roles[run], world.draws[run], luck, order, updates_before, tick)
        for name, algorithm in algorithms.items():
            shared, table = (
                np.zeros(algorithm.shared_size),
                np.zeros((scenario.arms, algorithm.row_size)),
            )
            totals[name][run] = _loop(type(algorithm))(algorithm.params, shared, table, *play)
    return totals


def check_against_engine(scenario: ArmScenario, learners: Sequence[str], tick: int) -> None:
    for name, direct in regrets(scenario, learners, [0, 1], tick).items():
        through_engine = simulate(scenario, name, seeds=[0, 1], tick=tick).regret[:, -1]
        np.testing.assert_allclose(direct, through_engine, rtol=1e-9, err_msg=name)


@cache
def _loop(algorithm: type) -> Callable[..., float]:
    start, decide, update, policy = (
        compiled(getattr(algorithm, name)) for name in ("start", "decide", "update", "policy")
    )

    @numba.njit
    def play(params, shared, table, means, least, roles, draws, luck, order, before, tick):  # type: ignore[no-untyped-def]
        start(params, shared, table)
        chances = np.full(len(table), 1 / len(table))
        edges = chances[:-1].cumsum()
        arms, logged, regret = np.empty(len(draws), np.int64), np.empty(len(draws)), 0.0
        for slot in range(len(draws)):
            if slot % tick == 0 and slot > 0 and before[slot] > before[slot - tick]:
                policy(params, shared, table, chances)
                edges = chances[:-1].cumsum()
            arm = arms[slot] = np.searchsorted(edges, draws[slot], "right")
            logged[slot] = chances[arm]
            regret += means[slot, roles[arm]] - least[slot]
            decide(params, shared, table, arm, chances[arm])
            for updates in range(before[slot], before[slot + 1]):
                past = order[updates]
                loss = 1.0 if luck[past] < means[past, roles[arms[past]]] else 0.0
                update(
                    params, shared, table, arms[past], loss, logged[past], updates - before[past]
                )
        return regret

    return play

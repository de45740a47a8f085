"""Fit the constants of `adaptive-dexp3`: `python -m benchmarks.fitting`.

It starts from the constants in use, and prints better ones for `layout.py`. Each round plays one
problem twice with the same luck, with the constants' logarithms moved one way and the opposite way
(simultaneous perturbation: Spall, 1992). It lowers the geometric mean of the mean regrets.
It never plays the scenarios in HELD_OUT, nor the seeds of `benchmarks.regret`.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from benchmarks.direct_loop import Game, contestant, games, play
from delayed_ops.learners.adaptive_dexp3.layout import Constants
from delayed_ops.learners.base import ArmLearner
from delayed_ops.simulation import arm_scenarios, scenario
from delayed_ops.simulation.scenarios import ArmScenario

NUDGE, STEP = 0.3, 0.008


@dataclass
class Problem:
    name: str
    learner: ArmLearner
    game: Game

    def regret(self, constants: Constants, seed: int) -> float:
        self.learner.params[-len(constants) :] = constants
        draws, luck = np.random.default_rng(seed).random((2, len(self.game.draws)))
        return float(play(self.learner, self.game._replace(draws=draws, luck=luck)).sum())


def problems() -> Iterator[Problem]:
    """The scenarios that may be fitted to, with other sizes, gaps and ticks besides their own."""
    rng = np.random.default_rng(0)

    def varied(name: str, arms: int) -> ArmScenario:
        world = scenario(name, arms, int(rng.choice([50_000, 100_000, 150_000])))
        assert isinstance(world, ArmScenario)
        scale = rng.uniform(0.6, 1.1)
        return replace(world, mean_losses=lambda *at: 1 - scale * (1 - world.mean_losses(*at)))

    worlds = [scenario(name, arms) for name in arm_scenarios.CLASSIC for arms in (2, 10, 50)]
    worlds += [varied(name, int(rng.choice([3, 5, 20]))) for name in arm_scenarios.CLASSIC]
    for name in arm_scenarios.CONVERSIONS:
        worlds += [scenario(name), scenario(name), varied(name, 3), varied(name, 10)]
    worlds += [scenario(name) for name in arm_scenarios.OFFERS for _ in range(2)]
    worlds += [
        scenario(name)
        for name in ("slow-best", "slow-best", "premium", "evening", "broken", "amounts")
    ]
    for world in worlds:
        assert isinstance(world, ArmScenario)
        stretch = 1 if world.name == "premium" else 20  # its customers differ from slot to slot
        [game] = games(world, [0], int(rng.choice([100, 100, 300])), stretch)
        yield Problem(world.name, contestant(world, "adaptive-dexp3", {}), game)


def fit(rounds: int, seed: int) -> Constants:
    rng, tried = np.random.default_rng(seed), list(problems())
    logs, path = np.log(Constants()), []
    usual = [np.mean([problem.regret(Constants(), n) for n in range(6)]) for problem in tried]
    for done in range(rounds):
        which, luck = done % len(tried), int(rng.integers(2**30))
        way = rng.choice([-1.0, 1.0], len(logs))
        up, down = (
            tried[which].regret(Constants(*np.exp(logs + sign * NUDGE * way)), luck)
            for sign in (1, -1)
        )
        logs = logs - STEP * way * np.clip((up - down) / usual[which], -4, 4) / (2 * NUDGE)
        usual[which] += ((up + down) / 2 - usual[which]) / 12
        path.append(logs)
        if done % 500 == 0:
            print(
                done,
                f"{np.exp(np.log(usual).mean()):.0f}",
                *(f"{c:.2g}" for c in np.exp(logs)),
                flush=True,
            )
    return Constants(*np.exp(np.mean(path[rounds // 2 :], axis=0)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=6000)
    parser.add_argument("--seed", type=int, default=0)
    for constant, value in fit(**vars(parser.parse_args()))._asdict().items():
        print(f"{constant} = {value:.2g}")

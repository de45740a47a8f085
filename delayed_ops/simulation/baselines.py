"""The usual bandit rules, as learners, so that they meet the same delays and ticks as ours.

They are for comparison. thompson.py has more.
"""

import math

import numpy as np

from delayed_ops.compiled import inlined
from delayed_ops.learners.base import ArmLearner, Floats

COUNT, REWARD = range(2)  # the table of EpsilonGreedy
WEIGHT, CHANCE = range(2)  # the table of Exp3


class Exp3(ArmLearner):
    """river's `bandit.Exp3`, which divides a reward by the arm's chance at the latest decision."""

    row_size = 2

    def __init__(self, gamma: float = 0.05) -> None:
        self.params = np.array([gamma], dtype=np.float64)

    @staticmethod
    def start(params: Floats, shared: Floats, table: Floats) -> None:
        for arm in range(len(table)):
            table[arm, WEIGHT] = table[arm, CHANCE] = 1 / len(table)

    @staticmethod
    def add_arm(params: Floats, shared: Floats, table: Floats) -> None:
        table[-1, WEIGHT] = table[-1, CHANCE] = 1 / len(table)

    @staticmethod
    def decide(params: Floats, shared: Floats, table: Floats, arm: int, probability: float) -> None:
        # Scaling the weights to a sum of 1 changes no chance, and they cannot overflow.
        scale = 1 / table[:, WEIGHT].sum()
        for other in range(len(table)):
            table[other, WEIGHT] *= scale
            table[other, CHANCE] = _mixed(table[other, WEIGHT], params[0], len(table))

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
        table[arm, WEIGHT] *= math.exp(params[0] * (1 - loss) / table[arm, CHANCE] / len(table))

    @staticmethod
    def policy(params: Floats, shared: Floats, table: Floats, out: Floats) -> None:
        total = table[:, WEIGHT].sum()
        for arm in range(len(table)):
            out[arm] = _mixed(table[arm, WEIGHT] / total, params[0], len(table))


class EpsilonGreedy(ArmLearner):
    """The best mean reward so far, or with chance ε any arm. Tied arms share alike."""

    row_size = 2

    def __init__(self, epsilon: float = 0.05) -> None:
        self.params = np.array([epsilon], dtype=np.float64)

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

    @staticmethod
    def policy(params: Floats, shared: Floats, table: Floats, out: Floats) -> None:
        best, ties = -1.0, 0
        for arm in range(len(table)):
            out[arm] = table[arm, REWARD] / max(table[arm, COUNT], 1)
            if out[arm] > best:
                best, ties = out[arm], 0
            ties += out[arm] == best
        for arm in range(len(table)):
            out[arm] = _mixed((out[arm] == best) / ties, params[0], len(table))


@inlined
def _mixed(share: float, uniform_part: float, arms: int) -> float:
    return (1 - uniform_part) * share + uniform_part / arms

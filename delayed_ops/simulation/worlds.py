"""A scenario being played, once for each seed: what is served, and what comes of it.

All that is random is drawn from the seed alone, so every learner meets the same luck.
Arrays have a row for each seed.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from delayed_ops.config import Config
from delayed_ops.learners.base import Floats
from delayed_ops.runtime.engine import Engine
from delayed_ops.serving.policy import Policy
from delayed_ops.simulation.scenarios import ConvexScenario, Scenario, Slots

Columns = dict[str, pa.Array | NDArray]
_LUCK, _DELAYS = range(2)  # a seed's independent streams


def learner_id(seed: int) -> str:
    return f"seed-{seed}"


def drawn_delays(scenario: Scenario, seed: int) -> Floats:
    return scenario.delays(np.random.default_rng([seed, _DELAYS]), scenario.horizon)


class World(ABC):
    def __init__(self, scenario: Scenario, seeds: Sequence[int]) -> None:
        # An arm's own pace scales a slot's delay when it is served.
        self.delays = np.array([drawn_delays(scenario, seed) for seed in seeds])
        self._rngs = [np.random.default_rng([seed, _LUCK]) for seed in seeds]

    @abstractmethod
    def adopt(self, runs: Slots, policies: pa.Table) -> None:
        """Serve these policies from now on. `runs` are the positions of their seeds."""

    @abstractmethod
    def serve(self, slots: Slots) -> tuple[Columns, Floats]:
        """Decide these slots for each seed in turn. Also give each decision's regret."""

    @abstractmethod
    def outcomes(self, runs: Slots, slots: Slots) -> tuple[Slots, Slots, Columns]:
        """The loss rows of these decisions, with the run and slot of each row."""


class ConvexWorld(World):
    def __init__(self, scenario: ConvexScenario, seeds: Sequence[int], config: Config) -> None:
        super().__init__(scenario, seeds)
        self._scenario, self._probes = scenario, config.family.probes
        # Two directions at right angles, in whose plane the best point turns.
        axes = np.array([rng.normal(size=(scenario.dimensions, 2)) for rng in self._rngs])
        self._plane = np.linalg.qr(axes).Q * np.sign(axes[:, :1, :1])
        shape = (scenario.horizon, self._probes)
        self._losses = np.array([rng.normal(0, scenario.noise, shape) for rng in self._rngs])
        self._policies = [Engine(config).first_policy(learner_id(seed)) for seed in seeds]

    def adopt(self, runs: Slots, policies: pa.Table) -> None:
        for run, row in zip(runs, policies.to_pylist(), strict=True):
            self._policies[run] = Policy.from_record(row)

    def serve(self, slots: Slots) -> tuple[Columns, Floats]:
        scenario = self._scenario
        angles = math.tau * scenario.turns * slots / scenario.horizon
        turn = np.array([np.cos(angles), np.sin(angles)])[: self._plane.shape[-1]]
        best = scenario.distance * (self._plane @ turn).transpose(0, 2, 1)
        # With probes every slot has the same points. A single point is drawn for each.
        ids = slots.tolist()[: 1 if self._probes > 1 else None]
        choices = [[policy.choose(slot) for slot in ids] for policy in self._policies]
        points = np.array([[choice.points for choice in own] for own in choices])
        values = scenario.shape(points - best[:, :, None])
        self._losses[:, slots] += values
        served = np.broadcast_to(points[:, :, 0], best.shape).ravel()
        offsets = np.arange(0, len(served) + 1, scenario.dimensions, dtype=np.int32)
        columns: Columns = {"point": pa.ListArray.from_arrays(offsets, served)}
        if self._probes > 1:
            columns["delta"] = np.array([own[0].delta for own in choices]).repeat(len(slots))
        # Every probe is served to somebody, and the best point's loss is 0.
        return columns, values.mean(axis=-1)

    def outcomes(self, runs: Slots, slots: Slots) -> tuple[Slots, Slots, Columns]:
        columns: Columns = {"loss": self._losses[runs, slots].ravel()}
        if self._probes > 1:
            columns["probe"] = np.tile(np.arange(self._probes), len(runs))
        return runs.repeat(self._probes), slots.repeat(self._probes), columns

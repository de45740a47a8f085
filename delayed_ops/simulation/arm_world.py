"""A scenario with arms being played. Arrays have a row for each seed."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from delayed_ops.config import Config
from delayed_ops.learners.base import Floats
from delayed_ops.serving.policy import Policy, draw
from delayed_ops.serving.shares import with_min_share
from delayed_ops.simulation.scenarios import ArmScenario, Slots
from delayed_ops.simulation.thompson import Thompson, highest_draws
from delayed_ops.simulation.worlds import Columns, World, learner_id
from delayed_ops.tables.arrays import labelled, lists


class ArmWorld(World):
    """Arm `a` plays the scenario's arm `roles[a]`, and fails where `luck` is low."""

    def __init__(self, scenario: ArmScenario, seeds: Sequence[int], config: Config) -> None:
        super().__init__(scenario, seeds)
        arms, horizon = scenario.arms, scenario.horizon
        self._scenario, self._names = scenario, scenario.arm_names
        self._name_array = pa.array(self._names)
        self.roles = np.array([rng.permutation(arms) for rng in self._rngs])
        self.luck = np.array([rng.random(horizon) for rng in self._rngs])
        self.pace = (
            scenario.pace(arms) if scenario.pace else np.ones(arms)
        )  # by role, as is `worth`
        self.sizes, self.worth = np.ones(self.luck.shape), np.ones(arms)
        self.offered: list[Slots] = []  # in rising order, after the padding
        for run, rng in enumerate(self._rngs):
            if scenario.amounts:
                self.sizes[run], self.worth = scenario.amounts(rng, horizon, arms)
            if scenario.offers:
                arm_of_role = np.append(self.roles[run].argsort(), -1).astype(np.int32)
                self.offered.append(np.sort(arm_of_role[scenario.offers(rng, horizon, arms)]))
        self._samples = isinstance(config.algorithm, Thompson)
        self._policies = [Policy(learner_id(seed), min_share=config.min_share) for seed in seeds]
        first = with_min_share(self._names, [1 / arms] * arms, self._policies[0].min_share)
        self._chances = np.tile(first, (len(seeds), 1))
        self._rewards = np.zeros(self.luck.shape)

    def draws(self, run: int) -> Floats:
        """The number with which `Policy` picks in each slot."""
        return _policy_draws(self._policies[run].learner_id, self._scenario.horizon)

    def final_means(self, run: int) -> Floats:
        """Each arm's mean loss in the last slot."""
        return self._scenario.means_at(np.array([self._scenario.horizon - 1]))[0, self.roles[run]]

    def old_chances(self, run: int, slots: Slots) -> Floats:
        scenario: Any = self._scenario
        return scenario.old_policy(slots[:, None], scenario.horizon, scenario.arms)[
            :, self.roles[run]
        ]

    def adopt(self, runs: Slots, policies: pa.Table) -> None:
        if self.offered:
            for run, row in zip(runs, policies.to_pylist(), strict=True):
                self._policies[run] = Policy.from_record(row)
        else:
            chances = policies["probabilities"].combine_chunks().flatten().to_numpy()
            self._chances[runs] = chances.reshape(len(runs), -1)

    def serve(self, slots: Slots) -> tuple[Columns, Floats]:
        choose = self._choose_among_offered if self.offered else self._choose
        arms, chances = map(
            np.array, zip(*(choose(run, slots) for run in range(len(self.roles))), strict=True)
        )
        runs, each = np.arange(len(arms))[:, None], np.arange(len(slots))
        means, roles = self._scenario.means_at(slots), self.roles[runs, arms]
        served, worth = means[each, roles], self.worth[roles]
        succeeds = self.luck[:, slots] >= 1 - (1 - served) / worth
        self._rewards[:, slots] = succeeds * worth * self.sizes[:, slots]
        self.delays[:, slots] = np.rint(self.delays[:, slots] * self.pace[roles])
        columns: Columns = {
            "arm": labelled(arms.ravel(), self._name_array),
            "probability": pa.array(chances.ravel(), from_pandas=True),
        }
        if self.offered:
            offered = np.array([own[slots] for own in self.offered])
            theirs = means[each[:, None], self.roles[runs[:, None], offered]]
            least = np.where(offered >= 0, theirs, np.inf).min(axis=-1)
            names = self._name_array.take(offered[offered >= 0])
            columns["candidates"] = lists((offered >= 0).sum(axis=-1).ravel(), names)
        else:
            least = means.min(axis=1)
        return columns, (served - least) * (slots >= self._scenario.takeover)

    def outcomes(self, runs: Slots, slots: Slots) -> tuple[Slots, Slots, Columns]:
        rewards = self._rewards[runs, slots]
        if self._scenario.window is None:
            return runs, slots, {"loss": 1 - rewards}
        return runs[rewards > 0], slots[rewards > 0], {"reward": rewards[rewards > 0]}

    def _choose(self, run: int, slots: Slots) -> tuple[Slots, Floats]:
        draws, chances = self.draws(run)[slots], self._chances[run]
        arms = chances[:-1].cumsum().searchsorted(draws, "right")
        logged = chances[arms]
        if old := np.count_nonzero(slots < self._scenario.takeover):
            theirs = self.old_chances(run, slots[:old])
            arms[:old] = (theirs[:, :-1].cumsum(axis=1) <= draws[:old, None]).sum(axis=1)
            logged[:old] = theirs[np.arange(old), arms[:old]]
        return arms, logged

    def _choose_among_offered(self, run: int, slots: Slots) -> tuple[Slots, Floats]:
        policy, offered = self._policies[run], self.offered[run][slots]
        if self._samples:
            return highest_draws(policy, offered, self._rngs[run]), np.full(len(slots), np.nan)
        choices = [
            policy.choose(slot, [self._names[arm] for arm in arms if arm >= 0])
            for slot, arms in zip(slots.tolist(), offered.tolist(), strict=True)
        ]
        arms = [int(str(choice.arm).removeprefix("arm-")) for choice in choices]
        return np.array(arms), np.array([choice.probability for choice in choices])


@lru_cache(maxsize=64)
def _policy_draws(learner: str, horizon: int) -> Floats:
    return np.array([draw(learner, str(slot)) for slot in range(horizon)])

"""Made-up A/B tests in a closed loop, for checking `compare`. Each repetition is one learner.

A test has 30 days of visitors, and its server takes a new policy every 6 hours. A conversion is
reported after 2 hours on average, and the window is a day.
"""

import json
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np
import pyarrow as pa

from delayed_ops import Config, Engine, Policy
from delayed_ops.io.latest_policies import LatestPolicies
from delayed_ops.io.sink import write_part
from delayed_ops.records import TIMESTAMP
from delayed_ops.tables.arrays import lists
from delayed_ops.times import DAY, to_datetime

START, DAYS, STEPS_A_DAY, MEAN_DELAY = 1_767_225_600_000_000, 30, 4, DAY / 12
CONTROL_SHARE = 0.1


@dataclass(frozen=True)
class Test:
    __test__ = False

    rates: tuple[float, ...]  # the control's first
    # `even`; `thompson` or `ours`, with the control's share held; `greedy`, which is `ours`
    # without that; `contextual`, which is told who is loyal; `by segment`, which gives most loyal
    # visitors the last arm and the others the control; or `by offer`, which offers the last arm to
    # loyal visitors alone.
    server: str = "even"
    visitors: int = 30_000
    growth: float = 1  # of all rates, from the first day to the last
    loyal: float = 0  # half the visitors convert this share more, and the others this share less
    amounts: bool = False  # lognormal, with a median of 40
    logs_probability: bool = True
    min_share: float | None = None  # for every arm, under `greedy` and `contextual`
    every: int = 3  # the days between looks

    @property
    def arms(self) -> list[str]:
        return ["control", *(f"arm-{k}" for k in range(1, len(self.rates)))]

    @property
    def looks(self) -> list[datetime]:
        return [to_datetime(START + day * DAY) for day in range(self.every, DAYS + 1, self.every)]

    def run(self, folder: Path, repetitions: int, seed: int) -> Path:
        """Leave the outputs in `folder`, as a stream would."""
        rng, names = np.random.default_rng(seed), pa.array(map(str, range(repetitions)))
        config = Config(
            window=86_400,
            outcome="reward",
            arms=self.arms,
            range=(0, 500) if self.amounts else None,
            context=["loyal"] if self.server == "contextual" else [],
            publish_every=86_400 / STEPS_A_DAY,
            min_share={"control": CONTROL_SHARE} if self.server == "ours" else self.min_share,
        )
        engine, steps, size = Engine(config), [], self.visitors // (DAYS * STEPS_A_DAY)
        policy = np.full((2, repetitions, len(self.arms)), 1 / len(self.arms))  # by loyalty
        wins, trials = np.zeros(policy.shape)
        learners = np.tile(np.arange(repetitions), size)
        for step in range(DAYS * STEPS_A_DAY):
            start, end = (START + DAY * s // STEPS_A_DAY for s in (step, step + 1))
            times = np.sort(rng.integers(start + 1, end, len(learners)))
            loyal = rng.random(len(times)) < 0.5
            chances = self._chances(policy[1 * loyal, learners], loyal)
            arms = (chances.cumsum(1)[:, :-1] < rng.random((len(times), 1))).sum(1)
            rates = np.take(self.rates, arms) * np.where(loyal, 1 + self.loyal, 1 - self.loyal)
            won = rng.random(len(arms)) < rates * self.growth ** ((times - START) / DAY / DAYS)
            keys = {
                "learner_id": names.take(learners),
                "decision_id": step * len(arms) + np.arange(len(arms)),
            }
            decisions = keys | {
                "event_time": pa.array(times, TIMESTAMP),
                "arm": pa.array(self.arms).take(arms),
                "loyal": loyal,
            }
            if self.logs_probability:
                decisions["probability"] = chances[np.arange(len(arms)), arms]
            if self.server == "by offer":
                offered = pa.array(self.arms).take(np.nonzero(chances)[1])
                decisions["candidates"] = lists((chances > 0).sum(1), offered)
            losses = keys | {
                "event_time": pa.array(
                    times + rng.exponential(MEAN_DELAY, len(arms)).astype(int), TIMESTAMP
                ),
                "reward": 40 * rng.lognormal(size=len(arms)) if self.amounts else 1.0 * won,
            }
            rows = pa.table(decisions), pa.table(losses).filter(won)
            steps.append(engine.advance(*rows, until=to_datetime(end)))
            if self.server == "thompson":
                np.add.at(trials, (learners, arms), 1)
                np.add.at(wins, (learners, arms), won)
                policy[:] = _thompson(wins, trials, rng)
            elif self.server in ("ours", "greedy", "contextual"):
                for row in steps[-1].policies.to_pylist():
                    served = Policy.from_record(row)
                    for kind in (0, 1):
                        shares = served.probabilities_for(self.arms, {"loyal": bool(kind)})
                        policy[kind, int(row["learner_id"])] = [shares[arm] for arm in self.arms]
        steps.append(engine.advance(until=to_datetime(end + DAY)))
        return save(folder, config, steps)

    def _chances(self, policy: np.ndarray, loyal: np.ndarray) -> np.ndarray:
        if self.server == "by segment":
            policy = policy * 0.15
            policy[np.arange(len(loyal)), np.where(loyal, -1, 0)] += 0.85
        elif self.server == "by offer":
            policy[~loyal, -1] = 0
        return policy / policy.sum(1, keepdims=True)


def _thompson(wins: np.ndarray, trials: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    best = rng.beta(1 + wins, 1 + trials - wins, (200, *wins.shape)).argmax(2)
    shares = (best[..., None] == np.arange(wins.shape[1])).mean(0) + 1e-3
    control = np.maximum(shares[:, :1] / shares.sum(1, keepdims=True), CONTROL_SHARE)
    return np.hstack([control, (1 - control) * shares[:, 1:] / shares[:, 1:].sum(1, keepdims=True)])


def save(folder: Path, config: Config, steps: list) -> Path:
    """An `Engine`'s steps as a stream's folder."""
    latest = LatestPolicies(folder)
    for record in ("slots", "policies", "rejected"):
        write_part(str(folder), record, [getattr(step, record) for step in steps], "parquet")
    for step in steps:
        latest.add(step.policies)
    latest.write()
    summary = {"format_version": 2, "stream": True, "format": "parquet"}
    summary |= {"family": config.algorithm.family, "settings": config.to_json()}
    (folder / "summary.json").write_text(json.dumps(summary))
    return folder

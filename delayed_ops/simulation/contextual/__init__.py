"""Closed-loop simulation of requests that have a context, and of arms that have features."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.parquet as pq

from delayed_ops.errors import SettingsError
from delayed_ops.simulation.comparison import Comparison
from delayed_ops.simulation.contextual.loop import EnginePlayer, History, play, whole_logs
from delayed_ops.simulation.contextual.worlds import SCENARIOS, World

__all__ = ["SCENARIOS", "compare_contextual", "write_logs"]

HORIZON = 30_000


class _Named(NamedTuple):
    name: str
    horizon: int


def compare_contextual(
    scenario: str,
    learners: Sequence[str] | None = None,
    params: Mapping[str, Any] | None = None,
    *,
    horizon: int | None = None,
    seeds: Sequence[int] = range(5),
    tick: int = 500,
    logs: Path | None = None,
) -> Comparison:
    """Run each learner on the same seeds. `params` are the first's, and so are the `logs`."""
    named: Any = _Named(scenario, HORIZON if horizon is None else horizon)
    if min(named.horizon, tick, len(seeds)) < 1 or min(seeds) < 0:
        raise SettingsError(
            "horizon, tick and the number of seeds are 1 or more, and seeds 0 or more"
        )
    names = list(dict.fromkeys(learners or ("contextual", "adaptive-dexp3")))
    ends = np.append(np.arange(tick, named.horizon, tick), named.horizon)
    regret: dict[str, list[Any]] = {name: [] for name in names}
    for seed in seeds:
        world = SCENARIOS[scenario](named.horizon, np.random.default_rng(seed))
        players = [
            EnginePlayer(world, tick, learner=name, params=params if name == names[0] else {})
            for name in names
        ]
        for name, player in zip(names, players, strict=True):
            regrets, history = play(world, player, tick, seed)
            regret[name].append(regrets.cumsum()[ends - 1])
            if logs and (name, seed) == (names[0], seeds[0]):
                write_logs(world, history, player.start, logs)
    return Comparison(named, ends, {name: np.array(runs) for name, runs in regret.items()})


def write_logs(world: World, history: History, start: int, folder: Path) -> tuple[Path, Path]:
    """Give the paths of the decisions and of the losses."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = folder / "decisions.parquet", folder / "losses.parquet"
    for table, path in zip(whole_logs(world, history, start), paths, strict=True):
        pq.write_table(table, path)
    return paths

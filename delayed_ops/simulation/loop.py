"""The closed loop: serve the latest policy for a tick, feed `Engine`, and take the next."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from delayed_ops.config import Config
from delayed_ops.errors import SettingsError
from delayed_ops.learners.base import Floats
from delayed_ops.records import TIMESTAMP
from delayed_ops.runtime.engine import Engine
from delayed_ops.serving.shares import MinShare
from delayed_ops.simulation.arm_world import ArmWorld
from delayed_ops.simulation.contestants import config_for
from delayed_ops.simulation.scenarios import ArmScenario, ConvexScenario, Slots
from delayed_ops.simulation.worlds import Columns, ConvexWorld, World, drawn_delays, learner_id
from delayed_ops.times import SECOND, tick_at_or_after, to_datetime, to_micros

TICK = 500
_FIRST_DAY = to_micros(datetime(2026, 1, 1))


@dataclass(frozen=True)
class Run:
    """One learner in one scenario. Each seed is a learner id of its own, `seed-N`."""

    config: Config
    world: World
    until: datetime  # the last decision's time, and the cut
    slots: Slots  # the number of decisions at the end of each tick
    regret: Floats  # up to each of those, with a row for each seed
    # What went in and came out, or None without `keep_logs`.
    decisions: pa.Table | None
    losses: pa.Table | None
    policies: pa.Table | None


def simulate(
    scenario: ArmScenario | ConvexScenario,
    learner: str | None = None,
    params: Mapping[str, Any] | None = None,
    *,
    seeds: Sequence[int] = (0,),
    tick: int = TICK,
    min_share: MinShare = None,
    keep_logs: bool = False,
) -> Run:
    """Make a decision in each slot, with a new policy every `tick` decisions.

    Regret is the mean loss served less the least there was in each slot, so luck is left out.
    """
    if not seeds or min(seeds) < 0 or len(set(seeds)) < len(seeds):
        raise SettingsError("a simulation needs one seed or more: whole numbers from 0, none twice")
    if tick < 1:
        raise SettingsError(f"tick is 1 decision or more, not {tick!r}")
    delays = np.array([drawn_delays(scenario, seed) for seed in seeds])
    config = config_for(scenario, learner, params or {}, delays, tick, min_share)
    world = (
        ArmWorld(scenario, seeds, config)
        if isinstance(scenario, ArmScenario)
        else ConvexWorld(scenario, seeds, config)
    )
    engine, names = Engine(config), pa.array(map(learner_id, seeds))
    length = scenario.slot_seconds * SECOND
    start = tick_at_or_after(_FIRST_DAY, config.tick_micros) + length
    ends = np.append(np.arange(tick, scenario.horizon, tick), scenario.horizon)
    coming: list[list[Slots]] = [[] for _ in ends]  # for each tick, rows of run and slot

    def rows(runs: Slots, slots: Slots, at: Slots, columns: Columns) -> pa.Table:
        keys = {
            "learner_id": pa.DictionaryArray.from_arrays(runs.astype(np.int32), names),
            "decision_id": pa.array(slots).cast(pa.string()),
            "event_time": pa.array(start + at * length, TIMESTAMP),
        }
        return pa.table(keys | columns)

    regrets, kept = [], []
    for end, arriving in zip(ends, coming, strict=True):
        slots = np.arange((end - 1) // tick * tick, end)
        columns, regret = world.serve(slots)
        runs, slots = np.arange(len(seeds)).repeat(len(slots)), np.tile(slots, len(seeds))
        decisions = rows(runs, slots, slots, columns)
        _file_by_tick(coming, runs, slots, slots + world.delays[runs, slots], tick, ends[-1])
        runs, slots, columns = world.outcomes(*np.hstack([np.zeros((2, 0), int), *arriving]))
        arriving.clear()
        losses = rows(runs, slots, slots + world.delays[runs, slots].astype(np.int64), columns)
        until = to_datetime(start + (end - 1) * length)
        policies = engine.advance(decisions, losses, until).policies
        if len(policies):
            world.adopt(pc.index_in(policies["learner_id"], names).to_numpy(), policies)
        regrets.append(regret.sum(axis=1))
        if keep_logs:
            kept.append((decisions, losses, policies))
    logs = [pa.concat_tables(tables) for tables in zip(*kept, strict=True)] or [None] * 3
    return Run(config, world, until, ends, np.cumsum(regrets, axis=0).T, *logs)


def _file_by_tick(
    coming: list[list[Slots]], runs: Slots, slots: Slots, arrivals: Floats, tick: int, horizon: int
) -> None:
    due = np.flatnonzero(arrivals < horizon)
    due = due[arrivals[due].argsort(kind="stable")]
    ticks, firsts = np.unique(arrivals[due].astype(np.int64) // tick, return_index=True)
    parts = np.hsplit(np.array([runs[due], slots[due]]), firsts[1:])
    for number, part in zip(ticks, parts, strict=False):
        coming[number].append(part)

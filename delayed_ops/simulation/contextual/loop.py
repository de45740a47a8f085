"""The closed loop for a `World`, and our own learners as players in it."""

from datetime import datetime
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from delayed_ops.config import Config
from delayed_ops.records import TIMESTAMP
from delayed_ops.runtime.engine import Engine
from delayed_ops.serving.policy import Policy
from delayed_ops.simulation.contextual.worlds import World
from delayed_ops.tables.arrays import Array, lists
from delayed_ops.times import SECOND, tick_at_or_after, to_datetime, to_micros

FIRST_DAY = to_micros(datetime(2026, 1, 1))


class History(NamedTuple):
    """For each request: the place of the arm served among those offered, and what came of it."""

    choices: Array
    probabilities: Array
    successes: Array  # those within the window, where there is one


class Player(Protocol):
    def chances(self, requests: range) -> Array:
        """A row for each request, beside `World.offered`."""

    def learn(self, served: range, reported: Array, history: History) -> None:
        """Take a tick's decisions, and the requests whose outcomes came during it."""


def play(world: World, player: Player, tick: int, seed: int) -> tuple[Array, History]:
    """Give the regret of each request: the best rate on offer, less the rate served."""
    draws, luck = np.random.default_rng([seed, 1]).random((2, world.horizon))
    history = History(*(np.zeros(world.horizon, kind) for kind in (np.int64, float, bool)))
    in_time = world.delays <= (world.window or np.inf)
    arrivals = np.arange(world.horizon) + world.delays
    order = arrivals.argsort(kind="stable")
    arrivals = arrivals[order]
    for start in range(0, world.horizon, tick):
        served = range(start, min(start + tick, world.horizon))
        rows, chances = np.asarray(served), player.chances(served)
        edges = chances.cumsum(axis=1)
        choices = (edges[:, :-1] <= draws[rows, None] * edges[:, -1:]).sum(axis=1)
        history.choices[rows] = choices
        history.probabilities[rows] = chances[rows - start, choices]
        history.successes[rows] = (luck[rows] < world.rates[rows, choices]) & in_time[rows]
        came = order[slice(*arrivals.searchsorted([start, served.stop]))]
        player.learn(served, came[history.successes[came]] if world.window else came, history)
    served_rates = world.rates[np.arange(world.horizon), history.choices]
    return world.rates.max(axis=1) - served_rates, history


def served_at_random(world: World, seed: int) -> History:
    random, width = np.random.default_rng([seed, 2]), world.offered.shape[1]
    choices = random.integers(width, size=world.horizon)
    successes = random.random(world.horizon) < world.rates[np.arange(world.horizon), choices]
    in_time = world.delays <= (world.window or np.inf)
    return History(choices, np.full(world.horizon, 1 / width), successes & in_time)


def whole_logs(world: World, history: History, start: int) -> tuple[pa.Table, pa.Table]:
    """All the decisions, and in their order of arrival the outcomes that came before the last."""
    arrivals = np.arange(world.horizon) + world.delays
    came = np.flatnonzero((arrivals < world.horizon) & (history.successes | (world.window is None)))
    came = came[arrivals[came].argsort(kind="stable")]
    decisions = decision_rows(world, range(world.horizon), history, start)
    return decisions, outcome_rows(world, came, history, start)


def decision_rows(world: World, requests: range, history: History, start: int) -> pa.Table:
    """As a server logs them. `start` is the time of the first request."""
    rows, offered = np.asarray(requests), world.offered[requests.start : requests.stop]
    items = world.items.to_struct_array().combine_chunks().take(offered.ravel())
    return pa.table(
        {
            "decision_id": pa.array(rows).cast(pa.string()),
            "event_time": pa.array(start + rows * SECOND, TIMESTAMP),
            "arm": world.items["arm"].take(world.offered[rows, history.choices[rows]]),
            "probability": history.probabilities[rows],
            "context": world.contexts.slice(requests.start, len(rows)).to_struct_array(),
            "candidates": lists(np.full(len(rows), offered.shape[1]), items),
        }
    )


def outcome_rows(world: World, requests: Array, history: History, start: int) -> pa.Table:
    successes = history.successes[requests].astype(float)
    return pa.table(
        {
            "decision_id": pa.array(requests).cast(pa.string()),
            "event_time": pa.array(start + (requests + world.delays[requests]) * SECOND, TIMESTAMP),
            **({"reward": successes} if world.window else {"loss": 1 - successes}),
        }
    )


class EnginePlayer:
    """Learns in an `Engine`, and serves its newest `Policy`."""

    def __init__(self, world: World, tick: int, **settings: Any) -> None:
        self._world, self._policy = world, Policy()
        self.config = Config(**world.settings, publish_every=tick, **settings)
        self.start = tick_at_or_after(FIRST_DAY, self.config.tick_micros) + SECOND
        self._engine = Engine(self.config)
        self._arms = [(item.pop("arm"), item) for item in world.items.to_pylist()]

    def chances(self, requests: range) -> Array:
        world, rows = self._world, []
        contexts = world.contexts.slice(requests.start, len(requests)).to_pylist()
        for request, context in zip(requests, contexts, strict=True):
            arms = dict(self._arms[item] for item in world.offered[request].tolist())
            chances = self._policy.probabilities_for(arms, context)
            rows.append([chances[arm] for arm in arms])
        return np.array(rows)

    def learn(self, served: range, reported: Array, history: History) -> None:
        step = self._engine.advance(
            decision_rows(self._world, served, history, self.start),
            outcome_rows(self._world, reported, history, self.start),
            to_datetime(self.start + served[-1] * SECOND),
        )
        if len(step.policies):
            self._policy = Policy.from_record(step.policies.to_pylist()[-1])

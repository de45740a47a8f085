"""Small logs for the contextual learner, served at random."""

from datetime import UTC, datetime, timedelta

import numpy as np

from delayed_ops.simulation.contextual.loop import decision_rows, outcome_rows, play
from delayed_ops.simulation.contextual.worlds import SCENARIOS
from delayed_ops.times import to_micros

START = datetime(2026, 1, 1, tzinfo=UTC)


def at(seconds):
    return START + timedelta(seconds=seconds)


class Uniform:
    def __init__(self, world):
        self.width = world.offered.shape[1]

    def chances(self, requests):
        return np.full((len(requests), self.width), 1 / self.width)

    def learn(self, served, reported, history):
        pass


def random_log(scenario="catalogue-clicks", size=1500, seed=0):
    """The decisions, the outcomes and their `Config` arguments. There is a decision a second."""
    world = SCENARIOS[scenario](size, np.random.default_rng(seed))
    history, start = play(world, Uniform(world), size, seed)[1], to_micros(START)
    came = history.successes | (world.window is None)
    came &= np.arange(size) + world.delays < size
    decisions = decision_rows(world, range(size), history, start)
    outcomes = outcome_rows(world, np.flatnonzero(came), history, start)
    return decisions, outcomes, world.settings | {"learner": "contextual"}

"""Small logs for the contextual learner, served at random."""

from datetime import UTC, datetime, timedelta

import numpy as np

from delayed_ops.simulation.contextual.loop import served_at_random, whole_logs
from delayed_ops.simulation.contextual.worlds import SCENARIOS
from delayed_ops.times import to_micros

START = datetime(2026, 1, 1, tzinfo=UTC)


def at(seconds):
    return START + timedelta(seconds=seconds)


def random_log(scenario="catalogue-clicks", size=1500, seed=0):
    """The decisions, the outcomes and their `Config` arguments. There is a decision a second."""
    world = SCENARIOS[scenario](size, np.random.default_rng(seed))
    decisions, outcomes = whole_logs(world, served_at_random(world, seed), to_micros(START))
    return decisions, outcomes, world.settings | {"learner": "contextual"}

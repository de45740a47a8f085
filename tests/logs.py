"""Seeded random logs that are small, and crowded with ties, repeats and wrong rows."""

import math
import random
from dataclasses import dataclass

import pyarrow as pa

from delayed_ops import Config
from delayed_ops.records import arrow_schema
from tests import compare
from tests.model import Model

START = 1_767_225_600_000_000  # 2026-01-01
SECOND = 1_000_000
DEXP3 = {"learner": "dexp3", "params": {"eta": 0.05, "delta1": 6.0, "delta2": 0.05}}
ARMS = ["a", "b", "é", "Z"]


def at(seconds):
    return compare.moment(START + round(seconds * SECOND))


def decision(name, seconds, arm="a", learner="shop", **more):
    row = {"learner_id": learner, "decision_id": name, "event_time": at(seconds), "arm": arm}
    return row | {"probability": 0.5} | more


def loss(name, seconds, value=0.5, learner="shop", outcome="loss", **more):
    row = {"learner_id": learner, "decision_id": name, "event_time": at(seconds), outcome: value}
    return row | more


def table(rows, name):
    columns = {column for row in rows for column in row}
    schema = pa.schema([field for field in arrow_schema(name) if field.name in columns])
    return pa.Table.from_pylist(rows, schema) if rows else None


@dataclass
class Log:
    config: Config
    decisions: list
    losses: list

    def replayed(self, until=None):
        model = Model(self.config)
        model.add(compare.plain(self.decisions), compare.plain(self.losses))
        model.advance(until)
        model.finish()
        return model


def random_config(rng, **fixed):
    settings = {
        "window": rng.choice([0, 3, 10, 10, 25]),
        "outcome": rng.choice(["loss", "reward"]),
        "combine": rng.choice(["first"] * 4 + ["last", "sum", "mean", "min", "max"]),
        "publish_every": rng.choice([1, 7, 15]),
        "lateness": rng.choice([0, 5]),
        "key_groups": rng.choice([1, 2, 5]),
    }
    if settings["combine"] == "first":
        settings["release"] = rng.choice(["arrival", "arrival", "close"])
    if rng.random() < 0.25 and fixed.get("window", 0) is not None:
        domain = rng.choice([{"lower": [0, -1], "upper": [1, 1]}, {"center": [2], "radius": 0.5}])
        settings |= {"learner": "dbgd", "params": {"eta": 0.03, "delta": 0.1} | domain}
        settings["missing"] = [None, 0.5][settings["publish_every"] == 7]
    else:
        settings |= {
            "learner": "dexp3",
            "params": DEXP3["params"] | {"propensity": rng.choice(["logged", "arrival"])},
            "arms": rng.choice([None, ARMS]),
            "range": rng.choice([(0, 1) if settings["combine"] == "sum" else None, (-1, 2)]),
            "missing": rng.choice(["skip", 0, 0.75]),
        }
    return Config(**settings | fixed)


def random_log(seed, size=60, **fixed):
    rng = random.Random(seed)
    config = random_config(rng, **fixed)
    learners = ["shop", "mail", "ünï", "7"][: rng.randint(1, 4)]
    grain = rng.choice([1, 1, 5, 0.001])
    prefix = rng.choice(["d", "decision-with-a-long-prefix-"])

    def when(low, high):
        return round(rng.uniform(low, high) / grain) * grain

    def arm_and_chance():
        arm = rng.choice(ARMS * 8 + ["retired"])
        return {"arm": arm, "probability": rng.choice([None, 0.1, 0.5, 1.0])}

    def outcome(name, time, learner, **more):
        value, loss_id = rng.choice([0, 0.25, 0.5, 1]), rng.choice([None, None, "x", "y", ""])
        return loss(name, time, value, learner, config.outcome, loss_id=loss_id, **more)

    decisions, losses = [], []
    for _ in range(size):
        learner, time = rng.choice(learners), when(0, 60)
        name = f"{prefix}{rng.randrange(size)}{rng.choice(['', 'é', '-and-a-long-tail'])}"
        own = (
            {"delta": rng.choice([None, 0.05])} if not config.family.has_arms else arm_and_chance()
        )
        decisions.append(decision(name, time, None, learner, probability=None) | own)
        for probe in range(config.family.probes):
            for _ in range(rng.choice([0, 1, 1, 1, 1, 2, 3])):
                delay = when(-4, 12) if rng.random() < 0.7 else rng.choice([0, config.window or 0])
                own = {"probe": probe} if not config.family.has_arms else {}
                losses.append(outcome(name, time + delay, learner, **own))
        if config.family.has_arms and rng.random() < 0.3:
            losses.append(outcome(None, when(0, 60), learner, **arm_and_chance()))

    for rows in (decisions, losses):
        rows += [dict(row) for row in rng.sample(rows, len(rows) // 8)]
        for row in rng.sample(rows, len(rows) // 12):
            wrong = [("learner_id", ""), ("decision_id", None), ("probability", 1.5)]
            if rows is losses:
                wrong += [(config.outcome, value) for value in (None, math.nan, math.inf, 7)]
            row.update([rng.choice(wrong)])
        rng.shuffle(rows)
    return Log(config, decisions, losses)


def assert_as_model(model, slots, policies, rejected):
    compare.assert_same_slots(slots, model.slots)
    compare.assert_same_policies(policies, model.policies)
    compare.assert_same_rejected(rejected, model.rejected)

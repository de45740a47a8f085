"""A made-up log, and what one process learns from it."""

import random
from datetime import UTC, datetime, timedelta

import pyarrow as pa

from delayed_ops import Config, Engine
from tests.compare import plain

# An idle partition's watermark goes on to the present, so an old log is sent before the job starts.
LONG_AGO = datetime(2026, 1, 1, tzinfo=UTC)
SETTINGS = ["--outcome=loss", "--window=2", "--missing=1", "--publish-every=1", "--key-groups=4"]
CONFIG = Config(window=2, missing=1, publish_every=1, key_groups=4)
# The paper's learner, as its policies are the same in every release.
DEXP3_PARAMS = {"eta": 0.1, "delta1": 0.01, "delta2": 0.01}
DEXP3 = ["--learner=dexp3", *(f"--param={name}={value}" for name, value in DEXP3_PARAMS.items())]


def make_log(start, decisions, spacing=0.01, learners=5):
    """A tenth of the decisions get no loss. Both lists are in time order."""
    chance, log = random.Random(1), {"decisions": [], "losses": []}
    for number in range(decisions):
        time = start + timedelta(seconds=number * spacing)
        names = {"learner_id": f"l{chance.randrange(learners)}", "decision_id": f"d{number}"}
        served = {"event_time": time, "arm": chance.choice("abcd"), "probability": 0.25}
        log["decisions"].append(names | served)
        if chance.random() < 0.9:
            known = time + timedelta(milliseconds=chance.randrange(1500))
            log["losses"].append(names | {"event_time": known, "loss": chance.random()})
    log["losses"].sort(key=lambda row: row["event_time"])
    return log


def learned(log, config=CONFIG):
    """The engine, and its step up to the latest loss."""
    engine = Engine(config)
    tables = (pa.Table.from_pylist(log[name]) for name in ("decisions", "losses"))
    return engine, engine.advance(*tables, until=log["losses"][-1]["event_time"])


def distinct(rows):
    """Without the rows that repeat another in every column."""
    return list({tuple(row.items()): row for row in plain(rows)}.values())

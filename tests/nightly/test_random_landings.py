"""However the files land, the nights together give what one run over the files would.

The variable LANDINGS sets the number of seeds.
"""

import os
import random
import shutil
from dataclasses import replace

import pyarrow.parquet as pq
import pytest

from delayed_ops import Config, Engine
from tests import compare
from tests.logs import START, Log, random_log
from tests.nightly.nights import Nights, counting, flags_of

NIGHTS = 5


def variant(seed, kind):
    log = random_log(seed, **({"window": None} if kind == "joined" else {}))
    if kind == "joined":
        return Log(log.config, [], [row | {"arm": row.get("arm", "a")} for row in log.losses])
    if kind == "adaptive" and log.config.family.has_arms:
        log.config = Config(window=10, outcome=log.config.outcome, missing=0, publish_every=7)
    elif kind == "adaptive":
        domain = {n: v for n, v in log.config.params.items() if n not in ("eta", "delta")}
        log.config = replace(log.config, learner="adaptive-dbgd", params=domain)
    return log


def night_of(row, rng):
    """Mostly its own, and else a later one."""
    own = int((compare.micros(row["event_time"]) - START) / 15e6)
    return min(NIGHTS - 1, max(own, 0) + rng.choice([0] * 12 + [1, 1, 2]))


def disturb(nights, kind, rows, night, rng):
    """Land tonight's rows in one of the ways that exports have, and shuffle the earlier files."""
    held = nights.files[kind]
    if held and rng.random() < 0.3:  # a partition is written again, with more rows
        name, some = rng.choice(sorted(held)), rng.randrange(len(rows) + 1)
        earlier = nights.remove(kind, name)
        nights.land(kind, rng.choice([name, f"again-{night}"]), earlier + rows[:some])
        rows = rows[some:]
    if held and rng.random() < 0.3:  # the export overlaps another
        other = held[rng.choice(sorted(held))]
        rows = rows + other[len(other) // 2 :]
    if len(held) > 1 and rng.random() < 0.3:
        names = rng.sample(sorted(held), 2)
        nights.land(kind, f"compacted-{night}", [r for n in names for r in nights.remove(kind, n)])
    if held and rng.random() < 0.3:
        name = rng.choice(sorted(held))
        shutil.copy(nights.path(kind, name), nights.path(kind, f"copy-{night}"))
        held[f"copy-{night}"] = held[name]
        if rng.random() < 0.5:
            nights.remove(kind, name)
    nights.land(kind, f"night-{night}", rows)


def rows_on_disk(nights, kind):
    distinct = {nights.path(kind, n).read_bytes(): rows for n, rows in nights.files[kind].items()}
    return [row for rows in distinct.values() for row in rows]


@pytest.mark.parametrize("seed", range(int(os.environ.get("LANDINGS", 2))))
@pytest.mark.parametrize("kind", ["paper", "joined", "adaptive"])
def test_random_landings(kind, seed, tmp_path):
    seed += {"paper": 1000, "joined": 2000, "adaptive": 3000}[kind]
    log, rng = variant(seed, kind), random.Random(seed)
    nights = Nights(tmp_path, flags_of(log.config))
    landing = {
        name: [(night_of(row, rng), row) for row in rows]
        for name, rows in (("decisions", log.decisions), ("losses", log.losses))
    }
    for night in range(NIGHTS):
        for name, rows in landing.items():
            disturb(nights, name, [row for when, row in rows if when == night], night, rng)
        summary = nights.run(status=(0, 3))
        assert "before_cut" not in summary["rejected"]

        stands = Log(log.config, *(rows_on_disk(nights, name) for name in landing))
        if kind == "adaptive":
            engine = Engine(log.config)
            step = engine.advance(stands.decisions, stands.losses)
            slots, policies = step.slots, step.policies.to_pylist() + engine.policies().to_pylist()
        else:
            model = stands.replayed()
            slots, policies = model.slots, model.policies
        compare.assert_same_slots(counting(nights.runs[-1], "slots"), slots)
        compare.assert_same_policies(counting(nights.runs[-1], "policies"), policies)


def test_losses_without_a_learner_join_in_every_learner(tmp_path):
    nights = Nights(tmp_path)
    for day in range(3):
        for learner in ("shop", "mail", "news"):
            nights.land_day(day, learner=learner, every=1800)
            path = nights.path("losses", f"{day}{learner}")
            if day and (day, learner) != (1, "news"):
                pq.write_table(pq.read_table(path).drop_columns("learner_id"), path)
        assert nights.run()["rejected"] == {}
    nights.run(inputs=[])
    nights.assert_as(nights.long_run())
    assert sum(slot["value"] for slot in counting(nights.runs[-1], "slots")) > 200

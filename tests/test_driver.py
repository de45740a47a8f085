"""A stream without Beam against the naive model, with restarts from its journal."""

import random

import pytest

from delayed_ops.columns import from_rows
from delayed_ops.runtime import journal
from delayed_ops.runtime.driver import Driver
from delayed_ops.state import codec
from delayed_ops.tables.arrays import as_rows
from delayed_ops.tables.output import TABLES, Output
from tests.logs import SECOND, random_log
from tests.test_streams import assert_as_replay, random_script


@pytest.mark.parametrize("seed", range(700, 730))
def test_a_stream_that_is_rebuilt_at_any_step_gives_what_a_replay_gives(seed, tiny_thresholds):
    log, rng = random_log(seed, size=40), random.Random(seed)
    driver, outputs, step = Driver(log.config), [intake := Output()], 1
    entries = [(0, blob) for blob in codec.from_snapshot(driver.shard.snapshot())]
    for event in random_script(log, rng):
        if isinstance(event, list):
            for kind in {kind for kind, _ in event}:
                batch = from_rows([row for of, row in event if of == kind], kind, log.config)
                rows = driver.check(kind, batch, intake)
                driver.add(kind, rows, intake.tally)
                entries += [(step, blob) for blob in journal.row_blobs(kind, rows)]
            continue
        # The script's watermark is the time of the earliest row to come, plus the lateness.
        watermark = round(event * SECOND) - log.config.lateness_micros - 1
        outputs += driver.follow(watermark)
        entries.append((step, journal.step_blob(watermark, driver.cut)))
        step += 1
        if rng.random() < 0.3:
            rng.shuffle(entries)
            driver = journal.rebuild(log.config, entries, latest_losses=driver.latest_losses)
    outputs += [*driver.advance(), driver.final_output()]

    given = {
        name: [row for output in outputs for t in getattr(output, name) for row in as_rows(t)]
        for name in TABLES
    }
    assert_as_replay(given, log)

"""What a key keeps in Beam state, and how much of it a tick reads and writes."""

import random
from dataclasses import replace

import apache_beam as beam
import pyarrow as pa
import pytest

from delayed_ops import Engine, LearnFromDelayedLosses
from delayed_ops.errors import SettingsError
from delayed_ops.runtime import bag_journal, shard
from delayed_ops.state import codec
from delayed_ops.times import NEVER
from delayed_ops.transforms import WriteState, key_group, messages
from delayed_ops.transforms.cache import CACHE
from tests import compare
from tests.key_driver import KeyDriver
from tests.logs import at, random_log
from tests.running import run
from tests.steady_traffic import TICK, SteadyTraffic


def run_ticks(driver, traffic, numbers):
    sizes = []
    for number in numbers:
        decisions, losses, end = traffic.tick(number)
        driver.deliver(driver.packed(decisions, losses, end), end + TICK // 2)
        sizes.append(sum(driver.item_sizes))
    return sizes


def test_state_stays_level_over_a_hundred_windows():
    traffic = SteadyTraffic(per_tick=200, window_ticks=5)
    driver = KeyDriver(traffic.config)
    sizes = run_ticks(driver, traffic, range(500))
    assert max(sizes[-50:]) <= 1.1 * max(sizes[25:75])
    assert max(sizes) < 400 * 200 * 5  # bytes for each open decision


def test_state_shrinks_to_the_learners_once_nothing_is_open():
    traffic = SteadyTraffic(per_tick=5000, window_ticks=5)
    driver = KeyDriver(traffic.config)
    busy = run_ticks(driver, traffic, range(10))[-1]
    much_later = traffic.tick(30)[2]
    driver.deliver(driver.packed(None, None, much_later), much_later + TICK)
    assert sum(driver.item_sizes) < busy / 20


def test_bytes_moved_by_a_tick_do_not_grow_with_the_pending_rows():
    def bytes_a_tick(window_ticks):
        traffic = SteadyTraffic(per_tick=500, window_ticks=window_ticks)
        driver = KeyDriver(traffic.config)
        run_ticks(driver, traffic, range(window_ticks))
        before = driver.bytes_moved
        run_ticks(driver, traffic, range(window_ticks, window_ticks + 200))
        return (driver.bytes_moved - before) / 200

    assert bytes_a_tick(100) <= 1.5 * bytes_a_tick(10)


def test_no_state_item_passes_the_size_of_a_blob(monkeypatch):
    monkeypatch.setattr(codec, "MAX_BLOB_BYTES", 50_000)
    traffic = SteadyTraffic(per_tick=3000, window_ticks=5)
    driver = KeyDriver(traffic.config)
    for number in range(15):
        run_ticks(driver, traffic, [number])
        assert max(driver.item_sizes) < 55_000


def test_a_key_rebuilt_from_its_journal_gives_the_same_outputs():
    traffic = SteadyTraffic(per_tick=300, window_ticks=8)
    staying, moving = KeyDriver(traffic.config), KeyDriver(traffic.config)
    for number in range(30):
        decisions, losses, end = traffic.tick(number)
        elements = staying.packed(decisions, losses, end)
        CACHE.take((moving.plan.identity, "0"), None)
        kept, rebuilt = (
            [(name, sorted(map(str, t.to_pylist()))) for out in outputs for name, t in out.tables]
            for outputs in (
                driver.deliver(elements, end + TICK // 2) for driver in (staying, moving)
            )
        )
        assert rebuilt == kept
    assert kept


@pytest.mark.parametrize("change", [{"key_groups": 2}, {"window": 61}], ids=str)
def test_a_job_whose_settings_do_not_fit_its_beam_state_fails(change):
    traffic = SteadyTraffic(per_tick=20, window_ticks=2)
    driver = KeyDriver(traffic.config)
    run_ticks(driver, traffic, range(2))
    driver.plan = replace(driver.plan, config=replace(traffic.config, **change))
    with pytest.raises(SettingsError, match=f"{next(iter(change))} is .* but the state has"):
        run_ticks(driver, traffic, [2])


def test_a_running_key_ignores_a_starting_state():
    traffic = SteadyTraffic(per_tick=20, window_ticks=2)
    driver = KeyDriver(traffic.config)
    run_ticks(driver, traffic, range(2))
    learners = pa.table({"learner_id": ["0"], "real_slots": [7], "updates": [7]})
    driver.deliver(messages.by_key_group(1, "learners", learners), 0)
    assert driver.inbox.items == []


def rows_of(outputs):
    return sorted(
        (name, str(row)) for out in outputs for name, t in out.tables for row in t.to_pylist()
    )


@pytest.mark.parametrize("moves", [0, 0.3, 1])
def test_no_firing_writes_or_gives_more_than_a_step_however_much_is_pending(moves, monkeypatch):
    traffic, rng = SteadyTraffic(per_tick=400, window_ticks=10), random.Random(0)
    # Ten ticks on time, a backlog of twenty, and then on time again.
    ticks = [traffic.tick(number) for number in range(45)]
    deliveries = [(tick, 0 if 10 <= n < 30 else tick[2] + 5000) for n, tick in enumerate(ticks)]

    def feed(driver):
        return [
            out for tick, mark in deliveries for out in driver.deliver(driver.packed(*tick), mark)
        ]

    expected = rows_of(feed(KeyDriver(traffic.config)))
    monkeypatch.setattr(codec, "MAX_BLOB_BYTES", 20_000)
    monkeypatch.setattr(bag_journal, "_SNAPSHOT_BYTES_A_STEP", 40_000)
    monkeypatch.setattr(key_group, "_FIRING_BYTES", 40_000)
    monkeypatch.setattr(shard, "_STRETCH_ROWS", 200)
    monkeypatch.setattr(shard, "_SAMPLE_SPACING", 10)
    take = CACHE.take
    monkeypatch.setattr(CACHE, "take", lambda *a: None if rng.random() < moves else take(*a))
    driver = KeyDriver(traffic.config)

    assert rows_of(feed(driver)) == expected
    assert sum(driver.item_sizes) > 250_000 > 150_000 > max(driver.commits)
    assert sum(driver.item_sizes) < 400 * 400 * 10  # bytes for each open decision


def test_rows_after_a_replays_cut_go_to_the_state_and_never_to_the_driver(
    tmp_path, monkeypatch, tiny_thresholds
):
    log, taken, add = random_log(5, size=150, key_groups=2), [], shard.Shard.add
    cut = at(10)

    def build(pipeline):
        inputs = pipeline | "D" >> beam.Create(log.decisions), pipeline | beam.Create(log.losses)
        out = inputs | LearnFromDelayedLosses(log.config, until=cut)
        _ = out.state | WriteState(tmp_path)
        return out

    with monkeypatch.context() as patch:
        patch.setattr(shard.Shard, "add", lambda *args: taken.append(args[2]) or add(*args))
        first = run(build)["slots"]

    assert max(time for rows in taken for time in rows["event_time"].to_pylist()) <= cut
    later = Engine.load(tmp_path).advance().slots.to_pylist()
    compare.assert_same_slots(first + later, log.replayed().slots)


def test_the_end_that_an_earlier_launch_announced_does_not_stop_this_one():
    traffic = SteadyTraffic(per_tick=20, window_ticks=2)
    driver = KeyDriver(traffic.config)
    run_ticks(driver, traffic, range(3))
    old_end = messages.to_every_group(1, messages.END, 0, serial=NEVER, watermark=-1)
    stale, slots = list(old_end), []
    for serial, number in enumerate(range(3, 6), start=1):  # The tracker counts from 1 again.
        decisions, losses, end = traffic.tick(number)
        told = {"serial": serial, "watermark": -1, "read_until": NEVER}
        cut = messages.to_every_group(1, messages.CUT, end, launch=driver.plan.identity, **told)
        elements = [*stale, *cut, *stale, *driver.packed(decisions, losses, end)[1:]]
        outputs = driver.deliver(elements, end + TICK // 2)
        slots.append(sum(len(table) for output in outputs for table in output.slots))
    assert slots == [20, 20, 20]

"""What a key keeps in Beam state, and how much of it a tick reads and writes."""

from dataclasses import replace

import pyarrow as pa
import pytest

from delayed_ops.errors import SettingsError
from delayed_ops.state import codec
from delayed_ops.transforms import messages
from delayed_ops.transforms.cache import CACHE
from tests.key_driver import KeyDriver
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
        CACHE.take(moving.plan, "0", None)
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

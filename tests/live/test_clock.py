"""How far a stream may go. Times here are seconds."""

import numpy as np
import pytest
from delayed_ops.pipelines.live.clock import Clock, Seen

from delayed_ops import Config
from delayed_ops.times import SECOND

NOW = 1_800_000_000


class Timeline:
    def __init__(self):
        self.clock = Clock(Config(window=600, lateness=60), Seen())

    def at(self, now, decisions=(), losses=()):
        """The watermark and the cut, once these rows are read."""
        for kind, times in (("decision", decisions), ("loss", losses)):
            self.clock.observe(kind, np.array(times, np.int64) * SECOND, now * SECOND)
        return self.clock.watermark(now * SECOND) // SECOND, self.clock.cut // SECOND


def test_live_traffic_is_followed_at_the_lateness_even_when_it_stops():
    timeline = Timeline()
    for now in range(NOW, NOW + 200):
        rows = [now] if now < NOW + 100 else []
        assert timeline.at(now, rows, rows) == (now - 60, min(now, NOW + 99))


def test_an_old_backlog_is_whole_and_what_follows_it_waits_for_the_lateness():
    timeline = Timeline()
    assert timeline.at(NOW, [500], [1000]) == (1000, 1000)
    assert timeline.at(NOW + 1, [], [5000]) == (1000, 5000)
    assert timeline.at(NOW + 50) == (1000, 5000)  # Their decisions may still come.
    assert timeline.at(NOW + 51, [4000])[0] == 1000
    assert timeline.at(NOW + 54)[0] == 3940
    assert timeline.at(NOW + 71)[0] == 5010


@pytest.mark.parametrize("ahead", [1800, 10**8])
def test_losses_from_the_future_close_no_window_in_an_outage(ahead):
    timeline = Timeline()
    timeline.at(NOW, range(NOW - 50, NOW), [NOW - 5] + [NOW + ahead] * 1000)
    assert timeline.at(NOW + 1000, [NOW + 1000, NOW + ahead]) == (NOW + 935, NOW - 5)


def test_a_loss_from_the_future_counts_once_its_time_has_come():
    timeline = Timeline()
    assert timeline.at(NOW, [NOW], [NOW, NOW + 3])[1] == NOW
    assert timeline.at(NOW + 3)[1] == NOW + 3


def test_a_log_that_is_all_in_the_future_is_learned_as_a_replay_would():
    times = range(NOW + 10**6, NOW + 10**6 + 20)
    assert Timeline().at(NOW, times, times) == (times[-1], times[-1])

"""The cluster's Kafka reader on a mock broker, called as a runner calls it."""

import pickle
import time

import pytest
from apache_beam.io.watermark_estimators import ManualWatermarkEstimator
from apache_beam.runners.sdf_utils import RestrictionTrackerView, ThreadsafeRestrictionTracker
from delayed_ops.pipelines.live.kafka import KafkaTopic
from delayed_ops.pipelines.stream import kafka
from delayed_ops.pipelines.stream.decoding import Reading
from delayed_ops.pipelines.stream.drain import Drain

from delayed_ops import Config
from delayed_ops.columns import Layout
from delayed_ops.io.messages import MessageDecoder, message_format
from delayed_ops.transforms.intake import ReadUntil
from tests.live.brokers import Broker
from tests.logs import SECOND, START, loss


class Runner:
    def __init__(self, broker):
        format = message_format("json", None, "losses")
        decoder = MessageDecoder(format, "loss", Config(window=60), Layout())
        reading = Reading(decoder, lateness=5 * SECOND, drain=Drain("unused"))
        self._read = kafka._Read(KafkaTopic(broker.address, "losses", {}), reading, False)
        self.places, self.clock = kafka._Places(), ManualWatermarkEstimator(None)
        self.place = self.places.initial_restriction((0, 1))

    def turn(self):
        tracker = ThreadsafeRestrictionTracker(self.places.create_tracker(self.place))
        given = list(self._read.process((0, 1), RestrictionTrackerView(tracker), self.clock))
        self.place = pickle.loads(pickle.dumps((tracker.deferred_status() or [None])[0]))
        return [stamped.value for stamped in given]

    def next_ids(self):
        while not (given := self.turn()):
            pass
        return [name for part in given for name in part.batch.table["decision_id"].to_pylist()]


@pytest.fixture
def runner(monkeypatch):
    monkeypatch.setattr(kafka, "_SECONDS_A_TURN", 0)
    monkeypatch.setattr(kafka, "_BATCH_MESSAGES", 1)
    monkeypatch.setattr("delayed_ops.pipelines.live.kafka._MESSAGES_A_CALL", 20)
    broker = Broker()
    broker.send("losses", [loss(f"d{n}", 1e8 if n == 19 else n) for n in range(60)])
    yield Runner(broker)  # The broker lasts as long as this frame.


def test_a_turn_that_is_done_again_gives_the_same_rows_and_the_end_is_the_present(runner):
    ids, saved = runner.next_ids(), runner.place
    again = runner.next_ids()[0]
    runner.place = saved
    while len(ids) < 60:
        ids += runner.next_ids()
    assert ids == [f"d{n}" for n in range(60)] and again in ids[1:]
    assert runner.clock.current_watermark() > time.time() - 60


def test_a_drain_in_a_backlog_says_how_far_it_had_come_whatever_a_stray_time_says(runner):
    ids = runner.next_ids()
    runner.place = runner.places.truncate((0, 1), runner.place)
    assert len(ids) == 20
    assert runner.turn() == [ReadUntil(START + 9_500_000 - 5 * SECOND)]
    assert runner.place is None

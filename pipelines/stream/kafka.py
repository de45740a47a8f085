"""Kafka in the Python workers: a splittable DoFn that reads whole batches, and one that writes.

A reader's offsets are its restriction, so the runner's checkpoints and savepoints hold them.
"""

import logging
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import Any

import apache_beam as beam
import numpy as np
from apache_beam.io.iobase import RestrictionProgress, RestrictionTracker
from apache_beam.io.watermark_estimators import ManualWatermarkEstimator
from apache_beam.utils.timestamp import Duration, Timestamp
from confluent_kafka import Message
from delayed_ops.pipelines.live.kafka import KafkaPolicies, KafkaReader, KafkaTopic
from delayed_ops.pipelines.live.source import Unreachable, wall_clock
from delayed_ops.pipelines.stream.decoding import Decoded, Reading

from delayed_ops.tables.arrays import numbers
from delayed_ops.tables.batch import Batch
from delayed_ops.times import BEFORE_ALL
from delayed_ops.transforms.cache import CACHE
from delayed_ops.transforms.intake import ReadUntil
from delayed_ops.transforms.local import DoFn

_LOGGER = logging.getLogger(__name__)
_MOST_READERS = 32
_BATCH_MESSAGES, _BATCH_BYTES = 1 << 16, 16 << 20
_SECONDS_A_TURN = 1  # Offsets and the watermark reach the runner only between turns.
_ROWS_TO_TRUST = 10  # The median of fewer could be a stray time.
_PAUSE = Duration(0.05)

Share = tuple[int, int]  # (i, n): the partitions whose number modulo n is i
# A restriction. `position` is a KafkaReader's, and `token` that of the cached reader. With `stop`
# the reader is to end, and with `done` it has.
Place = dict[str, Any]


class ReadKafka(beam.PTransform):
    """Gives the operator's input. Each partition has a reader, and they share any added later."""

    def __init__(self, topic: KafkaTopic, reading: Reading, skip_lost: bool) -> None:
        super().__init__()
        self._topic, self._read = topic, _Read(topic, reading, skip_lost)

    def expand(self, begin: Any) -> Any:
        shares = begin | beam.Impulse() | "Share" >> beam.FlatMap(_shares, self._topic)
        return shares | "Poll" >> beam.ParDo(self._read)


def _shares(_: bytes, topic: KafkaTopic) -> list[Share]:
    reader = KafkaReader(topic, None)
    while True:
        try:
            reader.mark()
            break
        except Unreachable as error:
            _LOGGER.warning("waiting for %s: %s", *error.args)
    readers = min(len(reader.position or ()), _MOST_READERS)
    reader.close()
    return [(index, readers) for index in range(readers)]


class _Tracker(RestrictionTracker):
    def __init__(self, place: Place) -> None:
        self._place = place

    def current_restriction(self) -> Place:
        return self._place

    def current_progress(self) -> RestrictionProgress:
        return RestrictionProgress(completed=0, remaining=1 + self._place.get("unread", 0))

    def try_claim(self, place: Place) -> bool:
        if is_open := "done" not in self._place:
            self._place = place
        return is_open

    def try_split(self, fraction_of_remainder: float) -> tuple[Place, Place] | None:
        if fraction_of_remainder or "done" in self._place:
            return None
        rest, self._place = self._place, {"done": True}
        return self._place, rest

    def check_done(self) -> None:
        pass

    def is_bounded(self) -> bool:
        return not self._place.keys().isdisjoint(("stop", "done"))


class _Places(beam.RestrictionProvider):
    def initial_restriction(self, share: Share) -> Place:
        return {"position": None}

    def create_tracker(self, place: Place) -> _Tracker:
        return _Tracker(place)

    def restriction_size(self, share: Share, place: Place) -> int:
        return 1 + place.get("unread", 0)

    def truncate(self, share: Share, place: Place) -> Place:
        """Dataflow calls this at a drain."""
        return place | {"stop": True}


@dataclass
class _Progress:
    """A reader, and how far in event time it has come."""

    reader: KafkaReader
    marked_at: int = BEFORE_ALL
    reached: dict[int, int] = field(default_factory=dict)  # by partition

    @property
    def watermark(self) -> int:
        """A partition that is read to its end, or is empty, has come up to the present."""
        behind = (self.reached.get(number, BEFORE_ALL) for number in self.reader.unread)
        return min([self.marked_at, *behind])

    def take(self) -> list[Message]:
        reader, taken, size = self.reader, list[Message](), 0
        try:
            if not reader.unread:
                now = wall_clock()
                reader.mark()
                self.marked_at = now
            while len(taken) < _BATCH_MESSAGES and size < _BATCH_BYTES:
                if not (more := reader.consume()):
                    break
                taken += more
                size += len(more) * len(more[-1])
        except Unreachable as error:
            _LOGGER.warning("waiting for %s: %s", *error.args)
        return taken

    def note(self, partition: int, batch: Batch) -> None:
        times = numbers(batch.table["event_time"].drop_null())
        if len(times) >= _ROWS_TO_TRUST:
            self.reached[partition] = int(np.median(times))


class _Read(DoFn):
    def __init__(self, topic: KafkaTopic, reading: Reading, skip_lost: bool) -> None:
        self._topic, self._reading, self._skip_lost = topic, reading, skip_lost
        self._identity = uuid.uuid4().hex

    @beam.DoFn.unbounded_per_element()
    def process(
        self,
        share: Share,
        tracker: Any = beam.DoFn.RestrictionParam(_Places()),  # noqa: B008
        clock: Any = beam.DoFn.WatermarkEstimatorParam(  # noqa: B008
            ManualWatermarkEstimator.default_provider()  # noqa: B008
        ),
    ) -> Iterator[Any]:
        name, turn_ends = (self._identity, str(share)), time.monotonic() + _SECONDS_A_TURN
        while "done" not in (place := tracker.current_restriction()):
            progress = CACHE.take(name, place.get("token"))
            if (held := clock.current_watermark()) is None:
                clock.set_watermark(held := Timestamp(micros=BEFORE_ALL))
            if "stop" in place or self._reading.drain.has_begun():
                if tracker.try_claim({"done": True}):
                    until = max(BEFORE_ALL, held.micros - self._reading.lateness)
                    yield beam.window.TimestampedValue(ReadUntil(until), held)
                return
            progress = progress or _Progress(
                KafkaReader(self._topic, place["position"], share, self._skip_lost)
            )
            batches = list(self._decoded(progress))
            unread = sum(progress.reader.unread.values())
            place = {"position": progress.reader.position, "unread": unread}
            watermark = Timestamp(micros=progress.watermark)
            if not tracker.try_claim(place | {"token": CACHE.put(name, progress)}):
                return
            for batch in batches:
                yield beam.window.TimestampedValue(Decoded(batch), held)
            clock.set_watermark(max(held, watermark))
            if not unread or time.monotonic() > turn_ends:
                tracker.defer_remainder(None if unread else _PAUSE)
                return

    def _decoded(self, progress: _Progress) -> Iterator[Batch]:
        partition_of: Any = Message.partition
        for partition, group in groupby(sorted(progress.take(), key=partition_of), partition_of):
            messages = list(group)
            locate = partial(_locate, self._topic.name, messages)
            batch = self._reading.decode(list(map(Message.value, messages)), locate)
            progress.note(partition, batch)
            yield batch


def _locate(topic: str, messages: list[Message], index: int) -> str:
    return f"{topic} partition {messages[index].partition()} offset {messages[index].offset()}"


class WriteKafka(DoFn):
    """A bundle ends only once the topic has its messages."""

    def __init__(self, topic: KafkaTopic) -> None:
        self._topic = topic

    def setup(self) -> None:
        self._policies = KafkaPolicies(self._topic)

    def process(self, keyed: tuple[bytes, bytes]) -> None:
        self._policies.send([keyed])

    def finish_bundle(self) -> None:
        while not self._policies.wait(30):
            _LOGGER.warning("waiting for the topic %s: does it exist?", self._topic.name)

"""Kafka, through confluent-kafka. The caller keeps the offsets: none is committed to a group."""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    OFFSET_END,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)
from delayed_ops.pipelines.live.source import PolicyTopic, Unreachable

from delayed_ops.errors import InputError, SettingsError

_REQUEST_SECONDS = 3
# More at a time would not stay in the processor's cache.
_MESSAGES_A_CALL = 1 << 13
# The client's own log repeats itself while a broker is away. Its errors are reported instead.
_CLIENT = {"log_level": 0, "reconnect.backoff.max.ms": 1000}
_CONSUMER = _CLIENT | {
    "group.id": "delayed-ops",  # required, though no group is joined
    "isolation.level": "read_committed",
    "fetch.wait.max.ms": 100,
    "fetch.queue.backoff.ms": 10,  # The default pauses for a second when its queue is full.
}
_PRODUCER = _CLIENT | {"enable.idempotence": True, "message.timeout.ms": 0}
_REFUSALS = (
    KafkaError._AUTHENTICATION,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError._BAD_COMPRESSION,
    KafkaError._BAD_MSG,
    KafkaError._NOT_IMPLEMENTED,
)


@dataclass(frozen=True)
class KafkaTopic:
    brokers: str
    name: str
    settings: Mapping[str, str]  # the user's

    def client(self, kind: Any, defaults: Mapping[str, Any], fixed: Mapping[str, Any]) -> Any:
        try:
            return kind({**defaults, **self.settings, **fixed, "bootstrap.servers": self.brokers})
        except KafkaException as error:
            raise SettingsError(f"--kafka-config: {error.args[0].str()}") from None


class KafkaReader:
    """Reads a topic's partitions, those added later too, in any order.

    `mark` and `consume` raise Unreachable while the broker is away, and may be called again.

    Parameters:
        position: an earlier reader's, or None at a stream's first start.
        share: (i, n) to read only the partitions whose number modulo n is i.
        skip_lost: go on past messages that were deleted unread, which is otherwise an InputError.
        patience: the most seconds to wait for an open transaction.
    """

    def __init__(
        self,
        topic: KafkaTopic,
        position: Mapping[str, int] | None,
        share: tuple[int, int] = (0, 1),
        skip_lost: bool = False,
        patience: float | None = None,
    ) -> None:
        self._topic, self._share = topic, share
        self._skip_lost, self._patience = skip_lost, patience
        self._is_first_start = position is None
        self._next = {int(number): offset for number, offset in (position or {}).items()}
        self._ends: dict[int, int] = {}
        self._last_error: KafkaError | None = None
        self._moved_at = time.monotonic()
        fixed = {"enable.auto.commit": False, "auto.offset.reset": "error"}
        self._consumer = topic.client(Consumer, _CONSUMER, fixed | {"enable.partition.eof": True})
        # A connection of its own, so that its questions do not queue behind a fetch. The ends that
        # it sees include open transactions, whose rows must not be overtaken.
        fixed |= {"isolation.level": "read_uncommitted", "error_cb": self._remember}
        self._asker = topic.client(Consumer, _CONSUMER, fixed)

    @property
    def position(self) -> dict[str, int] | None:
        """Each partition's next offset, as JSON can hold it."""
        return None if self._is_first_start else {str(n): at for n, at in self._next.items()}

    @property
    def unread(self) -> dict[int, int]:
        """How far each partition is from its end at the last `mark`, if it is not there."""
        return {n: end - self._next[n] for n, end in self._ends.items() if end > self._next[n]}

    def mark(self) -> None:
        """Find the partitions, and where each ends now."""
        name, (index, readers) = self._topic.name, self._share
        with self._asking():
            topic = self._asker.list_topics(name, _REQUEST_SECONDS).topics[name]
            if error := topic.error:
                if error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART and not self._ends:
                    raise InputError(f"{self._topic.brokers} has no topic {name}")
                raise KafkaException(error)
            numbers = [number for number in topic.partitions if number % readers == index]
            ends = self._offsets(self._asker, numbers, OFFSET_END)
            new = [n for n, end in ends.items() if n not in self._ends or end < self._next[n]]
            if new or self._is_first_start:
                self._assign(new, ends)
        self._ends, self._moved_at = ends, time.monotonic()

    def consume(self) -> list[Message]:
        """Some thousands of messages at most, and none once nothing is `unread`."""
        if not (unread := self.unread):
            return []
        taken = self._consumer.consume(min(sum(unread.values()), _MESSAGES_A_CALL), 0.02)
        if any(map(Message.error, taken)):
            for event in (message for message in taken if message.error() is not None):
                self._handle(event)
            taken = [message for message in taken if message.error() is None]
        # These also pass transactions' markers, which are never handed over.
        for place in self._consumer.position(self._places(self._ends)):
            self._next[place.partition] = max(self._next[place.partition], place.offset)
        if self.unread != unread:
            self._moved_at = time.monotonic()
        elif not taken:
            self._find_why_stuck()
        return taken

    def peek(self) -> list[Message]:
        """The next messages, which stay unread."""
        self.mark()
        before, taken = dict(self._next), list[Message]()
        while self.unread and not taken:
            taken = self.consume()
        self._next, self._ends = before, {}  # so that the next `mark` assigns them again
        return taken

    def close(self) -> None:
        self._consumer.close()
        self._asker.close()

    def _handle(self, event: Any) -> None:
        error, number = event.error(), event.partition()
        if error.code() == KafkaError._PARTITION_EOF:
            self._next[number] = max(self._next[number], event.offset())
        elif error.fatal() or error.code() in _REFUSALS:
            raise InputError(f"cannot read the topic {self._topic.name}: {error.str()}")

    def _find_why_stuck(self) -> None:
        """The broker is away, the next messages have been deleted, or a transaction is open."""
        if (waited := time.monotonic() - self._moved_at) < 1:
            return
        with self._asking():
            ends = self._offsets(self._asker, self._ends, OFFSET_END)
            starts = self._offsets(self._asker, self._ends, OFFSET_BEGINNING)
            if lost := [n for n in ends if not starts[n] <= self._next[n] <= ends[n]]:
                self._assign(lost, ends)
                self._ends = ends
            elif self._patience is not None and waited > self._patience:
                self._ends = self._offsets(self._consumer, self._ends, OFFSET_END)

    def _assign(self, numbers: list[int], ends: dict[int, int]) -> None:
        starts = self._offsets(self._asker, numbers, OFFSET_BEGINNING)
        if self._is_first_start:
            self._next, self._is_first_start = self._first_offsets(starts, ends), False
        for number in numbers:
            # A partition added later is read from its first message, whenever we notice it.
            wanted = self._next.get(number, 0)
            if not starts[number] <= wanted <= ends[number]:
                self._report_lost(number, wanted, starts[number], ends[number])
                wanted = starts[number]
            self._next[number] = wanted
        places = [TopicPartition(self._topic.name, n, self._next[n]) for n in numbers]
        assigned = [place for place in self._consumer.assignment() if place.partition in numbers]
        self._consumer.incremental_unassign(assigned)
        self._consumer.incremental_assign(places)

    def _first_offsets(self, starts: dict[int, int], ends: dict[int, int]) -> dict[int, int]:
        settings = self._topic.settings
        offsets = dict(ends if settings.get("auto.offset.reset") == "latest" else starts)
        if "group.id" in settings and starts:
            committed = self._asker.committed(self._places(starts), 10 * _REQUEST_SECONDS)
            offsets |= {place.partition: place.offset for place in committed if place.offset >= 0}
        return offsets

    def _report_lost(self, number: int, wanted: int, start: int, end: int) -> None:
        where = f"{self._topic.name} partition {number}"
        if wanted < start:
            what = f"offsets {wanted} to {start - 1} of {where} were deleted before they were read"
        else:
            what = f"{where} ends at offset {end}, yet {wanted} were read: was it made anew?"
        if not self._skip_lost:
            raise InputError(
                f"{what}. Replay your logs and use --start-from, or give --skip-lost to go on "
                f"from offset {start}"
            )
        logging.getLogger(__name__).warning("%s. Going on from offset %d", what, start)

    def _places(self, numbers: Iterable[int], offset: int = OFFSET_END) -> list[TopicPartition]:
        return [TopicPartition(self._topic.name, number, offset) for number in numbers]

    def _offsets(self, client: Consumer, numbers: Iterable[int], which: int) -> dict[int, int]:
        if places := self._places(numbers, which):
            places = client.offsets_for_times(places, _REQUEST_SECONDS)
        for place in places:
            if place.error or place.offset < 0:
                raise KafkaException(place.error or KafkaError(KafkaError.LEADER_NOT_AVAILABLE))
        return {place.partition: place.offset for place in places}

    def _remember(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_error = error

    @contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            yield
        except KafkaException as failure:
            self._last_error = None
            self._asker.poll(0.1)  # The cause comes by a callback.
            error = self._last_error or failure.args[0]
            if error.code() in _REFUSALS:
                raise InputError(f"cannot read {self._topic.name}: {error.str()}") from None
            raise Unreachable(f"{self._topic.name} at {self._topic.brokers}", error.str()) from None


class KafkaPolicies(PolicyTopic):
    def __init__(self, topic: KafkaTopic) -> None:
        self._name = topic.name
        self._refusal: KafkaError | None = None
        fixed = {
            "delivery.report.only.error": True,
            "on_delivery": self._refused,
            "queue.buffering.max.messages": 0,  # no limit: a send waits for the one before
        }
        # Java's way to place a key, so a learner keeps its partition when a cluster takes over.
        self._producer = topic.client(Producer, _PRODUCER | {"partitioner": "murmur2"}, fixed)

    def send(self, messages: Iterable[tuple[bytes, bytes]]) -> None:
        try:
            for key, value in messages:
                self._producer.produce(self._name, value, key)
        except KafkaException as error:
            self._refused(error.args[0], None)

    def wait(self, seconds: float) -> bool:
        unsent = self._producer.flush(seconds)
        if self._refusal:
            raise InputError(f"cannot publish to the topic {self._name}: {self._refusal.str()}")
        return not unsent

    def _refused(self, error: KafkaError | None, _: Message | None) -> None:
        self._refusal = self._refusal or error

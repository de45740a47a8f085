"""A Kafka topic as a stream's source."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from confluent_kafka import Message
from delayed_ops.pipelines.live.checkpoint import Checkpoint
from delayed_ops.pipelines.live.kafka import KafkaReader, KafkaTopic
from delayed_ops.pipelines.live.messages import Messages
from delayed_ops.pipelines.live.source import Source, Unreachable

from delayed_ops.config import Config
from delayed_ops.tables.batch import Batch
from delayed_ops.threads import ahead

_BATCH_MESSAGES, _BATCH_BYTES = 1 << 16, 16 << 20
_BATCHES_A_READ = 12  # about a second's worth, as a commit and a stop wait for a read


@dataclass
class _Taken:
    """Plain lists take less memory than the messages do."""

    topic: str
    values: list[Any] = field(default_factory=list)
    partitions: list[Any] = field(default_factory=list)
    offsets: list[Any] = field(default_factory=list)

    def locate(self, row: int) -> str:
        return f"{self.topic} partition {self.partitions[row]} offset {self.offsets[row]}"


class KafkaSource(Source):
    """`options` are the `KafkaReader`'s."""

    def __init__(
        self, topic: KafkaTopic, messages: Messages, checkpoint: Checkpoint, **options: Any
    ) -> None:
        self._name, self._messages, self._checkpoint = topic.name, messages, checkpoint
        self._note = f"offsets of {messages.kind}"
        self._reader = KafkaReader(topic, checkpoint.get(self._note), **options)
        self._is_flowing = False

    def mark(self) -> None:
        self._reader.mark()
        self.lag = sum(self._reader.unread.values())

    def read(self, config: Config) -> Iterator[Batch]:
        """A thread takes the next messages while these are decoded."""
        self._is_flowing = True
        turns = takewhile(lambda _: self.lag and self._is_flowing, range(_BATCHES_A_READ))
        for taken in ahead(self._take, turns):
            if taken.values:
                yield self._messages.decode(taken.values, taken.locate, config)

    def outcomes(self) -> set[str] | None:
        return self._messages.outcomes([message.value() for message in self._reader.peek()])

    def save(self) -> None:
        self._checkpoint.put(self._note, self._reader.position)

    def close(self) -> None:
        self._reader.close()

    def _take(self, _: int) -> _Taken:
        taken, size = _Taken(self._name), 0
        while self._is_flowing and len(taken.values) < _BATCH_MESSAGES and size < _BATCH_BYTES:
            try:
                messages = self._reader.consume()
            except Unreachable:
                if not taken.values:
                    raise
                messages = []  # The position is already past those in hand.
            if messages:
                taken.values += map(Message.value, messages)
                taken.partitions += map(Message.partition, messages)
                taken.offsets += map(Message.offset, messages)
                size += len(messages) * len(taken.values[-1] or b"")
            self._is_flowing = bool(messages)
        self.lag = sum(self._reader.unread.values())
        return taken

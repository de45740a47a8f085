"""A Kafka topic as a stream's source."""

from collections.abc import Iterator
from typing import Any

from confluent_kafka import Message
from delayed_ops.pipelines.live.checkpoint import Checkpoint
from delayed_ops.pipelines.live.kafka import KafkaReader, KafkaTopic
from delayed_ops.pipelines.live.messages import Messages
from delayed_ops.pipelines.live.source import Source, Unreachable

from delayed_ops.config import Config
from delayed_ops.tables.batch import Batch

_BATCH_MESSAGES, _BATCH_BYTES = 1 << 16, 16 << 20


class KafkaSource(Source):
    """`options` are the `KafkaReader`'s."""

    def __init__(
        self, topic: KafkaTopic, messages: Messages, checkpoint: Checkpoint, **options: Any
    ) -> None:
        self._name, self._messages, self._checkpoint = topic.name, messages, checkpoint
        self._note = f"offsets of {messages.kind}"
        self._reader = KafkaReader(topic, checkpoint.get(self._note), **options)

    def mark(self) -> None:
        self._reader.mark()
        self.lag = sum(self._reader.unread.values())

    def read(self, config: Config) -> Iterator[Batch]:
        # Three plain lists take less memory than the messages, and less time to free.
        values: list[Any] = []
        partitions: list[Any] = []
        offsets: list[Any] = []
        size = 0
        while len(values) < _BATCH_MESSAGES and size < _BATCH_BYTES:
            try:
                taken = self._reader.consume()
            except Unreachable:
                if not values:
                    raise
                break  # The position is already past those in hand.
            if not taken:
                break
            values += map(Message.value, taken)
            partitions += map(Message.partition, taken)
            offsets += map(Message.offset, taken)
            size += len(taken) * len(values[-1] or b"")
        self.lag = sum(self._reader.unread.values())
        if values:
            yield self._messages.decode(
                values,
                lambda row: f"{self._name} partition {partitions[row]} offset {offsets[row]}",
                config,
            )

    def outcomes(self) -> set[str] | None:
        return self._messages.outcomes([message.value() for message in self._reader.peek()])

    def save(self) -> None:
        self._checkpoint.put(self._note, self._reader.position)

    def close(self) -> None:
        self._reader.close()

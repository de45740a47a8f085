"""From messages to the operator's input. No message can fail the job."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.timestamp import MAX_TIMESTAMP, Timestamp
from delayed_ops.pipelines.stream.drain import Drain

from delayed_ops.io.messages import MessageDecoder, RegistryError
from delayed_ops.tables.batch import PROBLEM, Batch, BatchSource
from delayed_ops.transforms.local import DoFn
from delayed_ops.transforms.metrics import NAMESPACE

Message = tuple[str, bytes]  # where it is in its topic, and what it holds
_BATCH_ROWS, _BATCH_BYTES = 1 << 15, 8 << 20
_SECONDS_BEFORE_RETRY = 5


@dataclass
class Reading:
    """What a step that reads one input needs."""

    decoder: MessageDecoder
    lateness: int  # microseconds
    drain: Drain

    def decode(self, values: Sequence[bytes | None], locate: Callable[[int], str]) -> Batch:
        """It waits for a schema registry that is away."""
        while True:
            try:
                batch = self.decoder.decode(values, locate)
                break
            except RegistryError as error:
                logging.getLogger(__name__).warning("waiting, as %s", error)
                time.sleep(_SECONDS_BEFORE_RETRY)
        if PROBLEM in batch.table.column_names:
            unreadable = len(batch.table) - batch.table[PROBLEM].null_count
            Metrics.counter(NAMESPACE, "unreadable_messages").inc(unreadable)
        return batch


@dataclass
class Decoded(BatchSource):
    batch: Batch

    def read(self) -> Iterator[Batch]:
        yield self.batch

    def __reduce__(self) -> Any:
        """It stays in its stage. Beam pickles a sample only to weigh it."""
        return Decoded, (Batch(self.batch.table),)


class Decode(DoFn):
    """Batches within a bundle only, and stamps a batch with its earliest message's time."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading

    def start_bundle(self) -> None:
        self._messages: list[Message] = []
        self._bytes = 0
        self._earliest = MAX_TIMESTAMP.micros

    def process(self, message: Message, timestamp: Timestamp = beam.DoFn.TimestampParam) -> Any:
        self._messages.append(message)
        self._bytes += len(message[1])
        if timestamp.micros < self._earliest:
            self._earliest = timestamp.micros
        if len(self._messages) < _BATCH_ROWS and self._bytes < _BATCH_BYTES:
            return ()
        return self.finish_bundle()

    def finish_bundle(self) -> list[Any]:
        messages, earliest = self._messages, Timestamp(micros=self._earliest)
        self.start_bundle()
        if not messages:
            return []
        places, values = zip(*messages, strict=True)
        batch = self._reading.decode(values, places.__getitem__)
        return [GlobalWindows.windowed_value(Decoded(batch), earliest)]

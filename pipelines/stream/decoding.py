"""From messages to the operator's input. No message can fail the job."""

from base64 import b64encode
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.timestamp import MAX_TIMESTAMP, Timestamp
from delayed_ops.pipelines.stream.formats import MessageFormat

from delayed_ops.columns import Layout, from_rows
from delayed_ops.config import Config
from delayed_ops.records import Kind
from delayed_ops.tables.batch import PROBLEM, Batch, BatchSource
from delayed_ops.transforms.local import DoFn
from delayed_ops.transforms.metrics import NAMESPACE

Message = tuple[str, bytes]  # where it is in its topic, and what it holds
_BATCH_ROWS, _BATCH_BYTES = 1 << 15, 8 << 20
_LONGEST_COMPLAINT = 200


@dataclass
class _Decoded(BatchSource):
    batch: Batch

    def read(self) -> Iterator[Batch]:
        yield self.batch


class Decode(DoFn):
    """Batches within a bundle only, and stamps a batch with its earliest message's time.

    A message that cannot be read becomes an `invalid` row whose detail ends with all its bytes.
    """

    def __init__(self, format: MessageFormat, kind: Kind, config: Config, layout: Layout) -> None:
        self._format, self._kind, self._config, self._layout = format, kind, config, layout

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
        return [GlobalWindows.windowed_value(_Decoded(self._batch(messages)), earliest)]

    def _batch(self, messages: list[Message]) -> Batch:
        records: list[dict[str, Any]] = []
        complaints: dict[int, str] = {}
        for row, (_, data) in enumerate(messages):
            try:
                records.append(self._format.decode(data))
            except Exception as error:
                records.append({"learner_id": None})
                complaints[row] = f"cannot be decoded as {self._format.name}: {_shown(error)}"
        try:
            table = self._convert(records).table
        except Exception:  # Some record spoils the batch: find which.
            for row, record in enumerate(records):
                try:
                    self._convert([record])
                except Exception as error:
                    records[row], complaints[row] = {"learner_id": None}, _shown(error)
            table = self._convert(records).table

        if PROBLEM in table.column_names:
            found = enumerate(table[PROBLEM].to_pylist())
            complaints = {row: problem for row, problem in found if problem} | complaints
            table = table.drop_columns(PROBLEM)
        if complaints:
            Metrics.counter(NAMESPACE, "unreadable_messages").inc(len(complaints))
            problems: list[str | None] = [None] * len(messages)
            for row, complaint in complaints.items():
                problems[row] = f"{complaint}; base64:{b64encode(messages[row][1]).decode()}"
            table = table.append_column(PROBLEM, [problems])
        return Batch(table, [place for place, _ in messages].__getitem__)

    def _convert(self, records: list[dict[str, Any]]) -> Batch:
        return from_rows(records, self._kind, self._config, self._layout)


def _shown(error: Exception) -> str:
    text = (str(error) or type(error).__name__)[:_LONGEST_COMPLAINT]
    return text.encode(errors="replace").decode()

"""The stream's tables as files: few enough to list, and soon enough to use.

Beam's file sinks group by window, which drops late rows' slots and a drain's outputs. Here the
rows wait in Beam state, so a checkpoint holds them until their file is written.
"""

import random
import time
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.coders import BytesCoder, VarIntCoder
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.transforms.userstate import (
    BagStateSpec,
    ReadModifyWriteStateSpec,
    TimerSpec,
    on_timer,
)

from delayed_ops.io import sink
from delayed_ops.records import RecordName, arrow_schema
from delayed_ops.state import codec
from delayed_ops.tables.output import Output
from delayed_ops.transforms.local import DoFn
from delayed_ops.transforms.plan import END_OF_INPUT


class WriteFiles(beam.PTransform):
    """Writes each table of the `Output`s to `folder/TABLE/part-*`, within `every` seconds."""

    def __init__(self, folder: str, format: str, every: float, shards: int = 1) -> None:
        super().__init__()
        self._writer, self._shards = _Write(folder, format, every), shards

    def expand(self, outputs: beam.PCollection) -> beam.PCollection:
        return (
            outputs
            | "ByTable" >> beam.FlatMap(_by_table, self._shards)
            | "Write" >> beam.ParDo(self._writer)
        )


def _by_table(output: Output, shards: int) -> Iterator[tuple[str, bytes]]:
    for name, table in output.tables:
        if len(table):
            yield f"{name} {random.randrange(shards)}", codec.pack(name, table)


def _with_all_columns(table: pa.Table, record: RecordName) -> pa.Table:
    """Rows in an earlier release's savepoint lack the columns that were added since."""
    for column in arrow_schema(record):
        if column.name not in table.column_names:
            table = table.append_column(column, pa.nulls(len(table), column.type))
    return table


class _Write(DoFn):
    WAITING = BagStateSpec("waiting", BytesCoder())
    SIZE = ReadModifyWriteStateSpec("size", VarIntCoder())
    CLOCK = TimerSpec("clock", TimeDomain.REAL_TIME)
    END = TimerSpec("end", TimeDomain.WATERMARK)

    def __init__(self, folder: str, format: str, every: float) -> None:
        self._folder, self._format, self._every = folder, format, every

    def process(
        self,
        element: tuple[str, bytes],
        waiting: Any = beam.DoFn.StateParam(WAITING),
        size: Any = beam.DoFn.StateParam(SIZE),
        clock: Any = beam.DoFn.TimerParam(CLOCK),
        end: Any = beam.DoFn.TimerParam(END),
    ) -> None:
        if not (before := size.read() or 0):
            clock.set(time.time() + self._every)
            end.set(END_OF_INPUT)
        waiting.add(element[1])
        size.write(before + len(element[1]))
        if size.read() >= sink.FILE_BYTES:
            self._write(waiting, size)

    @on_timer(CLOCK)
    def on_clock(
        self, waiting: Any = beam.DoFn.StateParam(WAITING), size: Any = beam.DoFn.StateParam(SIZE)
    ) -> None:
        self._write(waiting, size)

    @on_timer(END)
    def on_end(
        self,
        waiting: Any = beam.DoFn.StateParam(WAITING),
        size: Any = beam.DoFn.StateParam(SIZE),
        clock: Any = beam.DoFn.TimerParam(CLOCK),
    ) -> None:
        clock.clear()  # Flink's drain would wait for it for ever, and never fire it.
        self._write(waiting, size)

    def _write(self, waiting: Any, size: Any) -> None:
        if not (held := list(waiting.read())):
            return
        record, tables = codec.header_of(held[0])["kind"], list(map(codec.table_of, held))
        tables = [_with_all_columns(table, record) for table in tables]
        sink.write_part(self._folder, record, tables, self._format)
        waiting.clear()
        size.clear()

"""Policies on their way to servers: as messages, and in the file that `load_policies` reads."""

import json
import time
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.coders import BytesCoder, FloatCoder
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.transforms.userstate import (
    BagStateSpec,
    ReadModifyWriteStateSpec,
    TimerSpec,
    on_timer,
)
from delayed_ops.pipelines.stream.topics import Keyed

from delayed_ops.io.latest_policies import LatestPolicies
from delayed_ops.io.policy_messages import newest, policy_messages
from delayed_ops.records import arrow_schema
from delayed_ops.state import codec
from delayed_ops.tables.arrays import trimmed
from delayed_ops.tables.output import Output
from delayed_ops.transforms.local import DoFn
from delayed_ops.transforms.plan import END_OF_INPUT

_REPEAT_SECONDS = 3600  # A topic that is not compacted forgets a quiet learner.
_STARTING, _PUBLISHED = "starting", "published"


def encode_policies(output: Output, format: str) -> Iterator[Keyed]:
    return policy_messages(output.policies, format)


class KeepLatest(beam.PTransform):
    """Keeps the folder's file of latest policies, at most `every` seconds behind.

    It takes the operator's outputs and starting policies. It gives messages for the learners that
    are quiet: after a start from a state, and then hourly.
    """

    def __init__(self, folder: str, format: str, every: float) -> None:
        super().__init__()
        self._keeper = _Keep(folder, format, every)

    def expand(self, inputs: Any) -> Any:
        blobs = [
            outputs | kind.title() >> beam.FlatMap(_newest_blobs, kind)
            for kind, outputs in zip((_PUBLISHED, _STARTING), inputs, strict=True)
        ]
        return blobs | beam.Flatten() | "Keep" >> beam.ParDo(self._keeper).with_output_types(Keyed)


def _newest_blobs(output: Output, kind: str) -> Iterator[tuple[str, bytes]]:
    for table in output.policies:
        yield "latest", codec.pack(kind, trimmed(newest(table)))


class _Keep(DoFn):
    WAITING = BagStateSpec("waiting", BytesCoder())
    WRITE_AT = ReadModifyWriteStateSpec("write_at", FloatCoder())
    REPEAT_AT = ReadModifyWriteStateSpec("repeat_at", FloatCoder())
    CLOCK = TimerSpec("clock", TimeDomain.REAL_TIME)
    END = TimerSpec("end", TimeDomain.WATERMARK)

    def __init__(self, folder: str, format: str, every: float) -> None:
        self._folder, self._format, self._every = folder, format, every

    def process(
        self,
        element: tuple[str, bytes],
        waiting: Any = beam.DoFn.StateParam(WAITING),
        write_at: Any = beam.DoFn.StateParam(WRITE_AT),
        clock: Any = beam.DoFn.TimerParam(CLOCK),
        end: Any = beam.DoFn.TimerParam(END),
    ) -> None:
        waiting.add(element[1])
        is_starting = codec.header_of(element[1])["kind"] == _STARTING
        due = time.time() + (1 if is_starting else self._every)
        if due < (write_at.read() or float("inf")):
            write_at.write(due)
            clock.set(due)
        end.set(END_OF_INPUT)

    @on_timer(CLOCK)
    def on_clock(
        self,
        waiting: Any = beam.DoFn.StateParam(WAITING),
        write_at: Any = beam.DoFn.StateParam(WRITE_AT),
        repeat_at: Any = beam.DoFn.StateParam(REPEAT_AT),
        clock: Any = beam.DoFn.TimerParam(CLOCK),
    ) -> Iterator[Keyed]:
        now, due = time.time(), repeat_at.read()
        repeats = due is not None and now >= due
        if repeats or due is None:
            repeat_at.write(due := now + _REPEAT_SECONDS)
        write_at.clear()
        clock.set(due)
        yield from self._write(waiting, repeats)

    @on_timer(END)
    def on_end(
        self,
        waiting: Any = beam.DoFn.StateParam(WAITING),
        clock: Any = beam.DoFn.TimerParam(CLOCK),
    ) -> Iterator[Keyed]:
        clock.clear()  # Flink's drain would wait for it for ever, and never fire it.
        yield from self._write(waiting, False)

    def _write(self, waiting: Any, repeats: bool) -> Iterator[Keyed]:
        latest, learners = LatestPolicies(self._folder), {_STARTING: set(), _PUBLISHED: set[str]()}
        for blob in waiting.read():
            latest.add(table := codec.table_of(blob))
            learners[codec.header_of(blob)["kind"]].update(table["learner_id"].to_pylist())
        latest.write()
        waiting.clear()
        # A busy learner is left out: an older version must not follow its next one in the topic.
        quiet = [
            row | {"as_of": datetime.fromisoformat(row["as_of"])}
            for row in map(
                json.loads, latest.data.splitlines() if repeats or learners[_STARTING] else ()
            )
            if (repeats or row["learner_id"] in learners[_STARTING])
            and row["learner_id"] not in learners[_PUBLISHED]
        ]
        if quiet:
            table = pa.Table.from_pylist(quiet, arrow_schema("policies"))
            yield from policy_messages([table], self._format)

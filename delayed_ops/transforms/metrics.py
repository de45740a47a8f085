"""Beam metrics, worked out from the operator's outputs."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from apache_beam.metrics import Metrics

from delayed_ops.records import KINDS
from delayed_ops.tables.arrays import arrow
from delayed_ops.tables.output import Output
from delayed_ops.tables.tally import PLURAL
from delayed_ops.transforms.local import DoFn

NAMESPACE = "delayed_ops"
# A distribution takes one value a call, so a large batch gives evenly spaced rows.
_DELAYS_SAMPLED = 64


class Measure(DoFn):
    """Passes each `Output` on."""

    def process(self, output: Output) -> Iterator[Output]:
        tally = output.tally
        for name, count in tally.counts.items():
            Metrics.counter(NAMESPACE, name).inc(count)
        for kind in KINDS:
            # A counter that goes up and down, as gauges do not add up over keys and workers.
            taken = tally.rows(kind, "read") + tally.rows(kind, "carried")
            settled = tally.rows(kind, "applied") + tally.rejected(kind).total()
            if taken != settled:
                Metrics.counter(NAMESPACE, f"pending_{PLURAL[kind]}").inc(taken - settled)
        for slots in output.slots:
            _measure_delays(slots)
        yield output


def _measure_delays(slots: pa.Table) -> None:
    rows = np.linspace(0, len(slots) - 1, min(len(slots), _DELAYS_SAMPLED), dtype=np.int64)
    sample = slots.select(["delay", "decision_time", "loss_time"]).take(arrow(rows))
    in_slots = Metrics.distribution(NAMESPACE, "delay_slots")
    in_time = Metrics.distribution(NAMESPACE, "delay_ms")
    columns = (column.cast(pa.int64()).to_pylist() for column in sample.columns)
    for delay, decided, known in zip(*columns, strict=True):
        if delay is not None:
            in_slots.update(delay)
            if known is not None:
                in_time.update((known - decided) // 1000)

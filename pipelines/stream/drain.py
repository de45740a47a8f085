"""Telling the Kafka readers that Flink is draining the job.

At a drain, Flink ends its own sources and then waits for a splittable DoFn, which it tells nothing.
So the job has one of Flink's sources too. When that ends, a file appears, which the readers see.
"""

import time
from typing import Any

import apache_beam as beam
from apache_beam.io.flink.flink_streaming_impulse_source import FlinkStreamingImpulseSource
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.transforms.userstate import TimerSpec, on_timer

from delayed_ops.io import files
from delayed_ops.transforms.local import DoFn
from delayed_ops.transforms.plan import END_OF_INPUT

_SIGN = ".draining"
_SECONDS_BETWEEN_LOOKS = 2


class Drain:
    """`folder` is this launch's alone. Until `watch` is called, no drain ever begins."""

    def __init__(self, folder: str) -> None:
        self._folder, self._is_watched = folder, False
        self._has_begun, self._next_look = False, 0.0

    def watch(self, pipeline: beam.Pipeline) -> None:
        if not self._is_watched:
            self._is_watched = True
            pulse = pipeline | "Pulse" >> FlinkStreamingImpulseSource().set_interval_ms(1000)
            keyed = pulse | "KeyPulse" >> beam.Map(_keyed)
            _ = keyed | "WatchDrain" >> beam.ParDo(_SignAtEnd(self._folder))

    def has_begun(self) -> bool:
        if self._is_watched and time.monotonic() > self._next_look:
            self._has_begun = files.exists(files.inside(self._folder, _SIGN))
            self._next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
        return self._has_begun


def _keyed(pulse: bytes) -> tuple[str, bytes]:
    return "drain", pulse


class _SignAtEnd(DoFn):
    END = TimerSpec("end", TimeDomain.WATERMARK)

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def process(self, pulse: tuple[str, bytes], end: Any = beam.DoFn.TimerParam(END)) -> None:
        end.set(END_OF_INPUT)

    @on_timer(END)
    def on_end(self) -> None:
        files.write_file(self._folder, _SIGN, b"")

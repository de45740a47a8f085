"""A replay's input files as the pipeline's sources, and as rows for a look before it starts."""

import os
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
from delayed_ops.pipelines.replay.progress import PROGRESS

from delayed_ops.config import Config
from delayed_ops.io.inputs import Split
from delayed_ops.join.checks import Reading, ReplayedBatch, check
from delayed_ops.join.cut import latest_times
from delayed_ops.records import Kind
from delayed_ops.state import codec
from delayed_ops.tables.arrays import numbers
from delayed_ops.tables.batch import Batch, BatchSource
from delayed_ops.tables.output import Output
from delayed_ops.tables.tally import Tally
from delayed_ops.threads import Workers


@dataclass(frozen=True)
class Source(BatchSource):
    split: Split
    reading: Reading
    overflow_folder: str | None = None

    def read(self) -> Iterator[Batch]:
        set_aside = partial(_set_aside, self.overflow_folder) if self.overflow_folder else None
        for batch in self.split.read():
            yield ReplayedBatch(**vars(batch), reading=self.reading, set_aside=set_aside)
        PROGRESS.add("bytes", self.split.size)


class NoRows(BatchSource):
    """Stands for an input without files, so that the operator still sees the run end."""

    def read(self) -> Iterator[Batch]:
        return iter(())


def _set_aside(folder: str, rejected: pa.Table) -> str:
    with open(path := os.path.join(folder, f"{uuid.uuid4().hex}.rejected"), "wb") as file:
        file.write(codec.pack("rejected", rejected))
    return path


def sound_rows(splits: Sequence[Split], kind: Kind, config: Config) -> Iterator[pa.Table]:
    sources = (Source(split, Reading(again=True)) for split in splits)
    return (check(batch, kind, config, Output()) for source in sources for batch in source.read())


def survey(
    splits: dict[Kind, list[Split]], config: Config, too_old: int
) -> tuple[Tally, list[int]]:
    """Read the files for their spans, and for the times of the latest losses."""

    def read(kind: Kind, split: Split) -> tuple[Tally, list[int]]:
        output, latest = Output(), list[int]()
        for batch in Source(split, Reading(too_old)).read():
            rows = check(batch, kind, config, output)
            output.rejected.clear()
            if kind == "loss":
                latest = latest_times(latest, numbers(rows["event_time"]))
        return output.tally, latest

    workers, results = Workers[tuple[Tally, list[int]]](), []
    for kind, planned in splits.items():
        for split in planned:
            results += workers.submit(read, kind, split)
    tally, latest = Tally(), list[int]()
    for seen, times in results + workers.finish():
        tally.add(seen)
        latest = latest_times(latest, times)
    return tally, latest

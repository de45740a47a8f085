"""The replay's sink: workers write the tables to staged files, and say what they wrote."""

import json
import uuid
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from delayed_ops.io import files
from delayed_ops.io.sink import Sink, draft_of
from delayed_ops.state import codec
from delayed_ops.tables.arrays import arrow, decoded, numbers, whole
from delayed_ops.tables.output import Output
from delayed_ops.tables.tally import Tally
from delayed_ops.transforms.local import DoFn
from delayed_ops.transforms.receipts import GatherReceipts, Receipt, receipt

_RECEIPTS = "receipts.json"
_LOST_REASONS = ("invalid", "out_of_range", "before_cut", "unmatched_loss")
_LEARNERS_COUNTED = 100  # in each table, those with the most lost losses


@dataclass
class Staged:
    """What a pipeline gave. Only files of bundles that the runner committed are in it."""

    tally: Tally = field(default_factory=Tally)
    parts: list[str] = field(default_factory=list)  # paths, in a folder named for their table
    finals: list[str] = field(default_factory=list)  # paths of blobs with the final policies
    # Losses that no decision got, by "reason learner".
    lost: Counter[str] = field(default_factory=Counter)

    def add(self, other: "Staged") -> None:
        self.tally.add(other.tally)
        self.parts += other.parts
        self.finals += other.finals
        self.lost.update(other.lost)

    def final_policies(self) -> Iterator[pa.Table]:
        for path in self.finals:
            with files.open_file(path) as file:
                yield codec.table_of(file.read())

    @classmethod
    def read(cls, folder: str) -> "Staged":
        staged = cls()
        for told in json.loads(files.read_file(folder, _RECEIPTS)):
            staged.add(cls(**told | {"tally": Tally.from_json(told["tally"])}))
        return staged


class StageOutputs(beam.PTransform):
    """Without `is_last`, another pipeline goes on from this one, and gives the final policies."""

    def __init__(self, folder: str, format: str, is_last: bool) -> None:
        super().__init__()
        self._folder, self._write_tables = folder, _WriteTables(folder, format, is_last)

    def expand(self, outputs: beam.PCollection) -> beam.PCollection:
        return (
            outputs
            | "WriteTables" >> beam.ParDo(self._write_tables).with_output_types(Receipt)
            | "WriteReceipts" >> beam.ParDo(GatherReceipts(partial(_write_receipts, self._folder)))
        )


def _write_receipts(folder: str, receipts: list[dict[str, Any]]) -> None:
    files.write_file(folder, _RECEIPTS, json.dumps(receipts).encode())


class _WriteTables(DoFn):
    def __init__(self, folder: str, format: str, is_last: bool) -> None:
        self._folder, self._format, self._is_last = folder, format, is_last

    def start_bundle(self) -> None:
        self._staged, self._sink = Staged(), Sink(self._folder, self._format)

    def process(self, output: Output) -> None:
        self._staged.tally.add(output.tally)
        policies = [table for table in output.policies if self._keeps(table)]
        self._write(Output(output.slots, policies, output.rejected))
        while self._staged.tally.set_aside:
            with open(self._staged.tally.set_aside.pop(), "rb") as file:
                self._write(Output(rejected=[codec.table_of(file.read())]))

    def finish_bundle(self) -> Iterator[Any]:
        staged = self._staged
        staged.parts = [
            draft_of(self._folder, name) for name in (*staged.tally.drafts, *self._sink.flush())
        ]
        if staged != Staged():  # a bundle of timers alone must not set the timer again
            yield receipt(vars(staged) | {"tally": staged.tally.to_json()})

    def _keeps(self, policies: pa.Table) -> bool:
        if not (len(policies) and policies["final"][0].as_py()):
            return True
        if self._is_last:
            name = f"final-{uuid.uuid4().hex}"
            files.write_file(self._folder, name, codec.pack("policies", policies))
            self._staged.finals.append(files.inside(self._folder, name))
        return self._is_last

    def _write(self, output: Output) -> None:
        self._sink.add(output)
        for rejected in output.rejected:
            if len(rejected) and rejected["kind"][0].as_py() == "loss":
                self._count_lost(rejected)

    def _count_lost(self, losses: pa.Table) -> None:
        reasons = whole(decoded(losses.select(["reason"]))["reason"])
        for reason in set(reasons.unique().to_pylist()) & set(_LOST_REASONS):
            learners = whole(losses["learner_id"].filter(pc.equal(reasons, reason)))
            counted = learners.value_counts()
            most = np.argsort(-numbers(counted.field("counts")))[:_LEARNERS_COUNTED]
            for row in counted.take(arrow(most)).to_pylist():
                self._staged.lost[f"{reason} {row['values']}"] += row["counts"]

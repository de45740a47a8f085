"""The replay's sink: workers write the tables to staged files, and note what they wrote."""

import json
import uuid
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.io.filesystems import FileSystems
from delayed_ops.pipelines.replay.progress import PROGRESS

from delayed_ops.io.files import read_file, write_file
from delayed_ops.io.writers import open_writer
from delayed_ops.records import RecordName
from delayed_ops.tables.arrays import arrow, numbers, whole
from delayed_ops.tables.output import Output
from delayed_ops.tables.tally import Tally
from delayed_ops.threads import Workers
from delayed_ops.transforms.lean import LeanDoFn
from delayed_ops.transforms.notes import GatherNotes, Note, note

_LEDGER = "ledger.json"
_FILE_BYTES = 24 << 20  # in memory
_BUSIEST_LEARNERS = 10
_LEADING_ARMS = 3


@dataclass
class Ledger:
    """All that the summary needs. Only files of bundles that the runner committed are in it."""

    tally: Tally = field(default_factory=Tally)
    files: dict[str, list[str]] = field(default_factory=dict)
    examples: dict[str, str] = field(default_factory=dict)  # a detail for each "kind reason"
    learners: int = 0
    busiest: list[dict[str, Any]] = field(default_factory=list)  # final policies, shortened

    def add(self, other: "Ledger") -> None:
        self.tally.add(other.tally)
        for name, paths in other.files.items():
            self.files.setdefault(name, []).extend(paths)
        self.examples = other.examples | self.examples
        self.learners += other.learners
        self.busiest += other.busiest
        self.busiest.sort(key=lambda policy: (-policy["version"], policy["learner_id"]))
        del self.busiest[_BUSIEST_LEARNERS:]

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"tally": self.tally.to_json()}

    @classmethod
    def read(cls, staging: str) -> "Ledger":
        ledger = cls()
        for noted in json.loads(read_file(staging, _LEDGER)):
            ledger.add(cls(**noted | {"tally": Tally.from_json(noted["tally"])}))
        return ledger


class StageOutputs(beam.PTransform):
    def __init__(self, staging: str, format: str) -> None:
        super().__init__()
        self._staging, self._format = staging, format

    def expand(self, outputs: beam.PCollection) -> beam.PCollection:
        write_tables = beam.ParDo(_WriteTables(self._staging, self._format))
        return (
            outputs
            | "WriteTables" >> write_tables.with_output_types(Note)
            | "WriteLedger" >> beam.ParDo(GatherNotes(partial(_write_ledger, self._staging)))
        )


def _write_ledger(staging: str, notes: list[dict[str, Any]]) -> None:
    write_file(staging, _LEDGER, json.dumps(notes).encode())


class _WriteTables(LeanDoFn):
    def __init__(self, staging: str, format: str) -> None:
        self._staging, self._format = staging, format

    def start_bundle(self) -> None:
        self._ledger = Ledger()
        self._tables: dict[RecordName, list[pa.Table]] = defaultdict(list)
        self._sizes: dict[RecordName, int] = defaultdict(int)
        self._workers: Workers[None] = Workers()

    def process(self, output: Output) -> None:
        self._ledger.add(_noted(output))
        for name, table in output.tables:
            self._tables[name].append(table)
            self._sizes[name] += table.nbytes
            if self._sizes[name] >= _FILE_BYTES:
                self._write_file(name)

    def finish_bundle(self) -> Iterator[Any]:
        for name in list(self._tables):
            self._write_file(name)
        self._workers.finish()
        if self._ledger != Ledger():  # a bundle of timers alone must not set the timer again
            yield note(self._ledger.to_json())

    def _write_file(self, name: RecordName) -> None:
        path = FileSystems.join(self._staging, f"{uuid.uuid4().hex}.{self._format}")
        self._ledger.files.setdefault(name, []).append(path)
        del self._sizes[name]
        self._workers.submit(self._write, path, name, self._tables.pop(name))

    def _write(self, path: str, name: RecordName, tables: list[pa.Table]) -> None:
        writer = open_writer(path, self._format, tables[0].schema, name)
        for table in tables:
            writer.write(table)
        writer.close()
        PROGRESS.add(name, sum(map(len, tables)))


def _noted(output: Output) -> Ledger:
    noted = Ledger(output.tally)
    for rejected in output.rejected:
        reasons = whole(rejected["reason"]).dictionary_encode()
        firsts = np.unique(numbers(reasons.indices), return_index=True)[1]
        for row in rejected.select(["kind", "reason", "detail"]).take(arrow(firsts)).to_pylist():
            noted.examples[f"{row['kind']} {row['reason']}"] = row["detail"]
    for policies in output.policies:
        if len(policies) and policies["final"][0].as_py():
            noted.learners += len(policies)
            busiest = np.argsort(-numbers(policies["version"]))[:_BUSIEST_LEARNERS]
            noted.busiest += map(
                _shortened, policies.drop(["as_of"]).take(arrow(busiest)).to_pylist()
            )
    return noted


def _shortened(policy: dict[str, Any]) -> dict[str, Any]:
    shares = zip(policy["arms"] or (), policy["probabilities"] or (), strict=True)
    leading = sorted(shares, key=lambda share: -share[1])[:_LEADING_ARMS]
    return {name: policy[name] for name in ("learner_id", "version", "point")} | {"arms": leading}

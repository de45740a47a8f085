"""Made-up logs of many shapes, written as ordinary files."""

import io
from dataclasses import dataclass
from pathlib import Path

import fastavro
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from fastavro.write import Writer

from delayed_ops.io.writers import write_table
from delayed_ops.records import TIMESTAMP, RecordName
from delayed_ops.times import to_datetime

START = 1_767_225_600_000_000


@dataclass(frozen=True)
class Shape:
    events: int = 4_000_000
    learners: int = 100
    arms: int = 10
    # By default two million take a day, so a longer log has more windows and not fuller ones.
    decisions_a_second: float = 1e6 / 43_200
    mean_delay: float = 300
    window: int = 3600
    tick: int = 60
    nullable: bool = False  # every Avro field
    wrong_share: float = 0  # of the decisions, whose probability is then 0
    cut_at: float = 1  # the share of the log's time that comes before the cut
    skewed: bool = False  # learner i gets a share of 1/i
    click_rate: float | None = None  # given, only rewards are logged
    dimensions: int = 0  # given, the learner is convex
    codec: str = "null"
    files: int = 2
    extension: str = "avro"
    broken_every: int = 0  # given, every such line of a text file is cut short
    output_format: str = "parquet"

    @property
    def options(self) -> list[str]:
        options = [f"--window={self.window}", f"--publish-every={self.tick}"]
        options.append(f"--format={self.output_format}")
        if self.wrong_share:
            options.append("--max-invalid=1")
        if self.cut_at < 1:
            seconds = self.cut_at * self.events / 2 / self.decisions_a_second
            options.append(f"--until={to_datetime(START + int(seconds * 1e6)).isoformat()}")
        if self.dimensions:
            options += ["--learner=adaptive-dbgd", "--param=radius=1"]
            options += [f"--param=center={[0] * self.dimensions}"]
        return options

    def tables(self, seed: int) -> tuple[pa.Table, pa.Table]:
        """Decisions and losses, each in time order."""
        rng = np.random.default_rng(seed)
        losses_a_decision = self.click_rate or self.dimensions + 1
        count = round(self.events / (1 + losses_a_decision))
        shares = 1 / np.arange(1, self.learners + 1) if self.skewed else np.ones(self.learners)
        times = START + np.cumsum(rng.exponential(1e6 / self.decisions_a_second, count)).astype(
            np.int64
        )
        ids = pa.py_buffer(rng.bytes(16 * count).hex().encode())
        learners = rng.choice(self.learners, count, p=shares / shares.sum())
        decisions = pa.table(
            {
                "learner_id": _names("learner-", self.learners).take(learners),
                "decision_id": pa.Array.from_buffers(pa.binary(32), count, [None, ids]).cast("str"),
                "event_time": pa.array(times, TIMESTAMP),
            }
        )
        causes = np.arange(count)
        if self.dimensions:
            causes, probes = np.divmod(
                np.arange(count * (self.dimensions + 1)), self.dimensions + 1
            )
            own = {"probe": probes, "loss": rng.normal(1 + 0.01 * probes, 0.1)}
        else:
            arms = rng.integers(0, self.arms, count)
            chances = (rng.random(count) >= self.wrong_share) / self.arms
            decisions = decisions.append_column("arm", _names("arm-", self.arms).take(arms))
            decisions = decisions.append_column("probability", [chances])
            if self.click_rate:
                causes = np.flatnonzero(
                    rng.random(count) < self.click_rate * (0.5 + arms / self.arms)
                )
                own = {"reward": np.ones(len(causes))}
            else:
                own = {"loss": (rng.random(count) < 0.3 + 0.3 * arms / self.arms).astype(float)}
        known = times[causes] + rng.exponential(self.mean_delay * 1e6, len(causes)).astype(np.int64)
        named = {name: decisions[name].take(causes) for name in ("learner_id", "decision_id")}
        losses = pa.table(named | {"event_time": pa.array(known, TIMESTAMP)} | own)
        return decisions, losses.take(np.argsort(known))

    def write(self, folder: Path, seed: int) -> int:
        """Write `folder/decisions/` and `folder/losses/`, and return the number of events."""
        tables = self.tables(seed)
        for name, table in zip(("decisions", "losses"), tables, strict=True):
            (folder / name).mkdir(parents=True)
            rows = -(-len(table) // (self.files // 2))
            for start in range(0, len(table), rows):
                path = folder / name / f"{start:09}.{self.extension}"
                self._write_file(table.slice(start, rows), path, name)
        return sum(map(len, tables))

    def _write_file(self, table: pa.Table, path: Path, name: RecordName) -> None:
        if self.extension == "parquet":
            pq.write_table(table, path)
        elif self.nullable:
            _write_nullable(table, path)
        elif self.extension == "avro":
            write_table(table, str(path), "avro", name)
            _compress(path, self.codec)
        else:
            frame = pl.DataFrame(table)
            text = frame.write_csv() if self.extension == "csv" else frame.write_ndjson()
            lines = text.splitlines()
            if every := self.broken_every:
                lines[every::every] = [line[:30] for line in lines[every::every]]
            path.write_text("\n".join([*lines, ""]))


def _names(prefix: str, count: int) -> pa.Array:
    return pa.array([f"{prefix}{number}" for number in range(count)])


def _write_nullable(table: pa.Table, path: Path) -> None:
    """As Spark and BigQuery write Avro."""
    kinds = {TIMESTAMP: {"type": "long", "logicalType": "timestamp-micros"}, pa.float64(): "double"}
    fields = [{"name": f.name, "type": ["null", kinds.get(f.type, "string")]} for f in table.schema]
    table = table.set_column(2, "event_time", table["event_time"].cast(pa.int64()))
    rows = (row for batch in table.to_batches(1 << 16) for row in batch.to_pylist())
    with path.open("wb") as file:
        schema = {"type": "record", "name": "Event", "fields": fields}
        fastavro.writer(file, schema, rows, sync_interval=64_000)


def _compress(path: Path, codec: str) -> None:
    if codec != "null":
        blocks = fastavro.block_reader(io.BytesIO(path.read_bytes()))
        with path.open("wb") as file:
            writer = Writer(file, blocks.writer_schema, codec)
            for block in blocks:
                writer.write_block(block)

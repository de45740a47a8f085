"""Writing small logs with other libraries than ours, and reading them with ours."""

import csv
import json
from datetime import UTC, datetime, timedelta

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq

from delayed_ops.columns import Layout
from delayed_ops.config import Config
from delayed_ops.io import inputs
from delayed_ops.tables.batch import PROBLEM

CONFIG = Config(window=60)
START = datetime(2026, 1, 2, 10, tzinfo=UTC)
MICROS = {"type": "long", "logicalType": "timestamp-micros"}
DECISION_FIELDS = {
    "learner_id": "string",
    "decision_id": "string",
    "event_time": MICROS,
    "arm": "string",
    "probability": ["null", "double"],
}


def decisions(count, first=0):
    return [
        {
            "learner_id": f"café-{index % 3}",
            "decision_id": f"{index:03}",
            "event_time": START + timedelta(seconds=index, microseconds=index % 7),
            "arm": ["007", "7", 'a, "b"', "NA"][index % 4],
            "probability": None if index % 5 == 4 else 1 / (1 + index % 9),
        }
        for index in range(first, first + count)
    ]


def write_avro(path, rows, fields=DECISION_FIELDS, **options):
    declared = [{"name": name, "type": avro_type} for name, avro_type in fields.items()]
    with open(path, "wb") as stream:
        fastavro.writer(
            stream, {"type": "record", "name": "Row", "fields": declared}, rows, **options
        )
    return path


def write_log(path, rows, fields=DECISION_FIELDS):
    """In the format and the compression that the name says."""
    if path.suffix in (".gz", ".bz2", ".zst"):
        plain = write_log(path.with_suffix(""), rows, fields)
        with pa.output_stream(path) as stream:
            stream.write(plain.read_bytes())
        plain.unlink()
    elif path.suffix == ".avro":
        write_avro(path, rows, fields)
    elif path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row, default=datetime.isoformat) + "\n" for row in rows))
    else:
        with open(path, "w", newline="", encoding="utf-8") as stream:
            writer = csv.DictWriter(
                stream, rows[0], delimiter="\t" if path.suffix == ".tsv" else ","
            )
            writer.writeheader()
            writer.writerows(rows)
    return path


def splits(path, kind="decision", config=CONFIG, **layout):
    return inputs.plan(inputs.find_files([str(path)]), kind, config, Layout(**layout))


def batches(path, *args, **kwargs):
    return [batch for split in splits(path, *args, **kwargs) for batch in split.read()]


def read(path, *args, **kwargs):
    """The rows that could be read, and the place and problem of each other."""
    placed = [
        (batch.locate(index), row)
        for batch in batches(path, *args, **kwargs)
        for index, row in enumerate(batch.table.to_pylist())
    ]
    good, bad = [], {}
    for place, row in sorted(placed, key=lambda pair: _in_order(pair[0])):
        if problem := row.pop(PROBLEM, None):
            bad[place.removeprefix(f"{path} ")] = problem
        else:
            good.append(row)
    return good, bad


def _in_order(place):
    return [part.zfill(20) if part.isdigit() else part for part in place.split()]

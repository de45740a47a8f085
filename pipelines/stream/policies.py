"""Policies as messages, keyed by learner."""

import io
import json
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import fastavro
from delayed_ops.pipelines.stream.topics import Keyed

from delayed_ops.records import avro_schema
from delayed_ops.tables.arrays import as_rows
from delayed_ops.tables.output import Output
from delayed_ops.transforms.local import DoFn


class EncodePolicies(DoFn):
    """Catching up passes many ticks at once. Servers have no use for any but the newest."""

    def __init__(self, format: str) -> None:
        self._format = format

    def setup(self) -> None:
        self._schema = fastavro.parse_schema(avro_schema("policies"))

    def process(self, output: Output) -> Iterator[Keyed]:
        rows = [row for table in output.policies for row in as_rows(table)]
        rows.sort(key=lambda row: row["version"])
        for learner_id, row in {row["learner_id"]: row for row in rows}.items():
            yield learner_id.encode(), self._encode(row)

    def _encode(self, row: dict[str, Any]) -> bytes:
        if self._format == "json":
            return json.dumps(row, default=datetime.isoformat).encode()
        encoded = io.BytesIO()
        fastavro.schemaless_writer(encoded, self._schema, row)
        return encoded.getvalue()

"""Policies as messages, for both kinds of stream. `serving.messages` reads them back."""

import io
import json
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from delayed_ops.records import avro_schema
from delayed_ops.serving.messages import as_messages
from delayed_ops.tables.arrays import arrow, as_rows, numbers, whole


def newest(policies: pa.Table) -> pa.Table:
    """Each learner's row with the highest version, or the last of them."""
    learners = numbers(whole(policies["learner_id"]).dictionary_encode().indices)
    order = np.lexsort((numbers(policies["version"]), learners))
    return policies.take(arrow(order[np.diff(learners[order], append=-1) != 0]))


def policy_messages(tables: Iterable[pa.Table], format: str) -> Iterator[tuple[bytes, bytes]]:
    """Keys and values, in `json` or `avro`.

    Catching up passes many ticks at once. Servers have no use for any but the newest.
    """
    rows = [row for table in tables for row in as_rows(newest(table))]
    rows.sort(key=lambda row: row["version"])
    for learner_id, row in {row["learner_id"]: row for row in rows}.items():
        yield from as_messages(learner_id, row["version"], _encode(row, format))


def _encode(row: dict[str, Any], format: str) -> bytes:
    if format == "json":
        return json.dumps(row, default=datetime.isoformat).encode()
    import fastavro

    encoded = io.BytesIO()
    fastavro.schemaless_writer(encoded, _schema(), row)
    return encoded.getvalue()


@cache
def _schema() -> Any:
    import fastavro

    return fastavro.parse_schema(avro_schema("policies"))

"""Input from a program: Arrow tables, and rows as dicts, named tuples or Beam rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import pyarrow as pa

from delayed_ops.columns.layout import AS_NAMED, Layout
from delayed_ops.columns.names import Needs, sought
from delayed_ops.columns.paths import ABSENT, as_mapping
from delayed_ops.columns.raw import Raw, check_columns, to_batch
from delayed_ops.config import Config
from delayed_ops.errors import InputError
from delayed_ops.records import Kind
from delayed_ops.tables.arrays import whole
from delayed_ops.tables.batch import PROBLEM, Batch


def conform(
    table: pa.Table | pa.RecordBatch,
    kind: Kind,
    config: Config,
    layout: Layout = AS_NAMED,
    locate: Callable[[int], str] | None = None,
) -> Batch:
    """Give a table our names and types, and drop the columns that the run does not use.

    A cell that cannot be converted spoils only its row. A missing column, or one that cannot be
    read without a further option, raises InputError.
    """
    needs = Needs.of(kind, config)
    raw = raw_from(table.select(_checked_names(table.schema, needs, layout)), locate)
    if table.schema.get_field_index(PROBLEM) >= 0:  # It has been conformed before.
        problems = {row: text for row, text in enumerate(table[PROBLEM].to_pylist()) if text}
        raw = replace(raw, problems=problems)
    return to_batch(raw, needs, layout)


def from_rows(rows: Sequence[Any], kind: Kind, config: Config, layout: Layout = AS_NAMED) -> Batch:
    """Convert each row on its own: a bad one spoils no other, and a missing key is a null.

    Raises InputError only for a loss that has the other outcome column than `config.outcome`.
    Where no row's time or value can be read without an option, the doubt `needs_option` says so.
    """
    needs = Needs.of(kind, config)
    records: Sequence[Any] = rows
    problems = {}
    if set(map(type, rows)) != {dict}:
        records = [as_mapping(row) for row in rows]
        for index, record in enumerate(records):
            if record is None:
                problems[index] = f"the row is a {type(rows[index]).__name__}, not a record"
        records = [record or {} for record in records]
    columns = columns_of(records, sorted(sought(needs, layout).among(set().union(*records))))
    batch = to_batch(Raw(columns, len(rows), None, problems, "json"), needs, layout, strict=False)
    table = batch.table
    if PROBLEM in table.column_names and needs.wrong_outcome in table[PROBLEM].to_pylist():
        raise InputError(needs.wrong_outcome)
    return batch


def columns_of(records: Sequence[Any], keys: Sequence[str]) -> dict[str, list[Any]]:
    return {key: [record.get(key, ABSENT) for record in records] for key in keys}


def raw_from(table: pa.Table | pa.RecordBatch, locate: Callable[[int], str] | None = None) -> Raw:
    columns = dict(zip(table.column_names, map(whole, table.columns), strict=True))
    return Raw(columns, len(table), locate)


def sample_of(schema: pa.Schema) -> Raw:
    return Raw({field.name: pa.nulls(0, field.type) for field in schema}, 0)


@lru_cache(maxsize=64)
def _checked_names(schema: pa.Schema, needs: Needs, layout: Layout) -> list[str]:
    check_columns(sample_of(schema), needs, layout)
    return sought(needs, layout).among(schema.names)

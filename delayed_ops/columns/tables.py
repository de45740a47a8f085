"""Arrow tables as input."""

from collections.abc import Callable, Iterable
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from delayed_ops.columns.conversion import to_batch
from delayed_ops.columns.layout import AS_NAMED, Layout
from delayed_ops.columns.names import ANY_KEY, Needs, Path, Shape, refuse_repeats, roots, select
from delayed_ops.config import Config
from delayed_ops.records import Kind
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
    paths = select_from_schema(table.schema, needs, layout)
    problems = None
    if table.schema.get_field_index(PROBLEM) >= 0:  # It has been conformed before.
        problems = {row: text for row, text in enumerate(table[PROBLEM].to_pylist()) if text}
    return to_batch(columns_at(table, paths), needs, layout, locate, problems)


@lru_cache(maxsize=64)
def select_from_schema(schema: pa.Schema, needs: Needs, layout: Layout) -> dict[str, Path]:
    paths = select(shape_of(schema), needs, layout)
    refuse_repeats(schema.names, roots(paths))
    return paths


def shape_of(fields: Iterable[pa.Field]) -> Shape:
    shape: dict[str, Shape | None] = {}
    for field in fields:
        shape[field.name] = shape_of(field.type) if pa.types.is_struct(field.type) else None
        if pa.types.is_map(field.type) and pa.types.is_string(field.type.key_type):
            shape[field.name] = {ANY_KEY: None}
    return shape


def columns_at(table: pa.Table | pa.RecordBatch, paths: dict[str, Path]) -> dict[str, pa.Array]:
    columns = {}
    for name, (root, *steps) in paths.items():
        column = table.column(root)
        for step in steps:
            is_map = pa.types.is_map(column.type)
            column = (
                pc.map_lookup(column, step, "last") if is_map else pc.struct_field(column, [step])
            )
        columns[name] = column
    return columns

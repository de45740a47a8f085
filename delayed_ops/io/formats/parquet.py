"""Parquet input, divided by row group."""

from collections.abc import Iterator
from functools import partial
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from delayed_ops.columns.conversion import REPETITIVE_COLUMNS, to_batch
from delayed_ops.columns.layout import Layout
from delayed_ops.columns.names import Needs, Shape, roots
from delayed_ops.columns.tables import columns_at, select_from_schema, shape_of
from delayed_ops.errors import InputError
from delayed_ops.io.files import InputFile
from delayed_ops.io.formats.base import BATCH_ROWS, Part, is_compressed, open_seekable, part_by_part
from delayed_ops.tables.batch import Batch

_MISCOUNTED = "it is damaged: it holds another number of rows than its footer says"


def shape(file: InputFile, layout: Layout) -> Shape:
    with open_seekable(file) as stream:
        return shape_of(_open(stream).schema_arrow)


def divide(file: InputFile, needs: Needs, layout: Layout) -> list[Part]:
    with open_seekable(file) as stream:
        parquet = _open(stream)
    total, groups = parquet.metadata.num_rows, parquet.num_row_groups
    sizes = [parquet.metadata.row_group(group).num_rows for group in range(groups)]
    if sum(sizes) != total:
        raise InputError(_MISCOUNTED)
    if not total:
        return []
    select_from_schema(parquet.schema_arrow, needs, layout)
    if is_compressed(file):
        return [Part(file, file.size)]
    parts, start, rows = [], 0, 0
    for group, size in enumerate(sizes):
        rows += size
        if rows >= BATCH_ROWS // 2 or group == groups - 1:
            parts.append(Part(file, file.size * rows // total, start, group + 1))
            start, rows = group + 1, 0
    return parts


@part_by_part
def read(part: Part, needs: Needs, layout: Layout) -> Iterator[Batch]:
    with open_seekable(part.file) as stream:
        parquet = _open(stream)
        metadata = parquet.metadata
        paths = select_from_schema(parquet.schema_arrow, needs, layout)
        if metadata.num_rows >= BATCH_ROWS // 2:
            # Only at the top level: Arrow cannot read a dictionary inside a record in batches.
            flat = {column.path for column in parquet.schema if column.path == column.name}
            coded = flat & {paths[name][0] for name in REPETITIVE_COLUMNS if name in paths}
            parquet = _open(stream, metadata=metadata, read_dictionary=coded)
        groups = range(metadata.num_row_groups)[part.start : part.stop]
        done = sum(metadata.row_group(group).num_rows for group in range(part.start))
        expected = done + sum(metadata.row_group(group).num_rows for group in groups)
        for rows in parquet.iter_batches(BATCH_ROWS, groups, roots(paths), use_threads=False):
            rows.validate(full=True)  # The decoder does not check that text is UTF-8.
            locate = partial(_place, part.file.path, done)
            yield to_batch(columns_at(rows, paths), needs, layout, locate)
            done += len(rows)
        if done != expected:
            raise InputError(_MISCOUNTED)


def _open(stream: BinaryIO, **options: object) -> pq.ParquetFile:
    try:
        return pq.ParquetFile(
            stream,
            coerce_int96_timestamp_unit="us",
            page_checksum_verification=True,
            pre_buffer=False,
            buffer_size=1 << 20,
            **options,
        )
    except pa.ArrowInvalid:
        stream.seek(0)
        if not b"PAR1".startswith(stream.read(4)):
            raise InputError("it is not a Parquet file: it does not begin with PAR1") from None
        raise InputError("it is cut short or damaged: its Parquet footer cannot be read") from None


def _place(path: str, rows_before: int, row: int) -> str:
    return f"{path} row {rows_before + row + 1}"

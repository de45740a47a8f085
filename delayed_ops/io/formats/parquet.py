"""Parquet input, divided by row group."""

from collections.abc import Iterator
from functools import partial
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from delayed_ops.columns.layout import Layout
from delayed_ops.columns.names import Sought
from delayed_ops.columns.raw import Raw
from delayed_ops.columns.tables import raw_from, sample_of
from delayed_ops.errors import InputError
from delayed_ops.io.formats.base import (
    BATCH_BYTES,
    BATCH_ROWS,
    Log,
    Part,
    Piece,
    decoded_piece,
    end_to_end,
)

_MISCOUNTED = "it is damaged: it holds another number of rows than its footer says"

decode = end_to_end


def survey(log: Log, sought: Sought, layout: Layout) -> tuple[Raw, list[Part]]:
    with log.open_seekable() as stream:
        parquet = _open(stream)
    sought.among(parquet.schema_arrow.names)
    sample = sample_of(parquet.schema_arrow)
    total, groups = parquet.metadata.num_rows, parquet.num_row_groups
    sizes = [parquet.metadata.row_group(group).num_rows for group in range(groups)]
    if sum(sizes) != total:
        raise InputError(_MISCOUNTED)
    if log.compression or not total:
        return sample, [Part(log, log.file.size)] if total else []
    parts, start, rows = [], 0, 0
    for group, size in enumerate(sizes):
        rows += size
        if rows >= BATCH_ROWS // 2 or group == groups - 1:
            parts.append(Part(log, log.file.size * rows // total, start, group + 1))
            start, rows = group + 1, 0
    return sample, parts


def pieces(part: Part, sought: Sought, layout: Layout) -> Iterator[Piece]:
    with part.log.open_seekable() as stream:
        parquet = _open(stream)
        metadata, names = parquet.metadata, sought.among(parquet.schema_arrow.names)
        if metadata.num_rows >= BATCH_ROWS // 2:
            # Only at the top level: Arrow cannot read a dictionary inside a record in batches.
            flat = [column.path for column in parquet.schema if column.path == column.name]
            coded = sought.repetitive.among(flat)
            parquet = _open(stream, metadata=metadata, read_dictionary=coded)
        groups = range(metadata.num_row_groups)[part.start : part.stop]
        done = sum(metadata.row_group(group).num_rows for group in range(part.start))
        expected = done + sum(metadata.row_group(group).num_rows for group in groups)
        unpacked = sum(metadata.row_group(group).total_byte_size for group in groups)
        size = min(BATCH_ROWS, 1000 + (expected - done) * BATCH_BYTES // max(unpacked, 1))
        for rows in parquet.iter_batches(size, groups, names, use_threads=False):
            rows.validate(full=True)  # The decoder does not check that text is UTF-8.
            yield decoded_piece(raw_from(rows, partial(_place, part.file.path, done)))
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

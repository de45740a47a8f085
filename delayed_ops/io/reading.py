"""From files to raw rows, whatever their format."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from delayed_ops.columns.layout import Layout
from delayed_ops.columns.names import Sought
from delayed_ops.columns.paths import spellings
from delayed_ops.columns.raw import Raw
from delayed_ops.errors import InputError
from delayed_ops.io import formats
from delayed_ops.io.files import InputFile, blaming
from delayed_ops.io.finding import partitions
from delayed_ops.io.formats.base import BATCH_BYTES, BATCH_ROWS, Part, Piece
from delayed_ops.records import Kind
from delayed_ops.tables.arrays import arrow


def survey(file: InputFile, sought: Sought, kind: Kind, layout: Layout) -> tuple[Raw, list[Part]]:
    """A sample with the file's columns, and its parts. An empty file may have neither."""
    if not file.size:
        return Raw({}, 0), []
    with blaming(file.path):
        log = formats.identify(file, layout.of(kind).input_format)  # type: ignore[arg-type]
        sample, parts = formats.reader_for(log).survey(log, sought, layout)
    sample = replace(sample, files=((file.path, sample.size),))
    return _with_partitions(sample, partitions(file.path)), parts


def read(parts: Iterable[Part], sought: Sought, layout: Layout) -> Iterator[Raw]:
    """Small runs of rows are joined, because every later step has a cost for each."""
    waiting: dict[Any, list[tuple[Part, Piece]]] = {}
    rows = size = 0
    for part in parts:
        folders = tuple(sought.among(partitions(part.file.path)))
        for piece in _pieces(part, sought, layout):
            waiting.setdefault((part.log.format, folders, piece.key), []).append((part, piece))
            rows, size = rows + piece.rows, size + piece.size
            if rows >= BATCH_ROWS // 2 or size >= BATCH_BYTES // 4:
                yield from (_decode(alike, sought) for alike in waiting.values())
                waiting, rows, size = {}, 0, 0
    yield from (_decode(alike, sought) for alike in waiting.values())


def _pieces(part: Part, sought: Sought, layout: Layout) -> Iterator[Piece]:
    with blaming(part.file.path):
        yield from (p for p in formats.reader_for(part.log).pieces(part, sought, layout) if p.rows)


def _decode(alike: list[tuple[Part, Piece]], sought: Sought) -> Raw:
    first, pieces = alike[0][0], [piece for _, piece in alike]
    starts, locators = [0, *accumulate(p.rows for p in pieces)], [p.locate for p in pieces]

    def locate(row: int) -> str:
        index = bisect_right(starts, row) - 1
        return locators[index](row - starts[index])

    frame = Raw(
        {}, starts[-1], locate, files=tuple((p.file.path, piece.rows) for p, piece in alike)
    )
    try:
        with blaming(first.file.path):
            raw = formats.reader_for(first.log).decode(pieces, frame, sought)
    except InputError:
        for one in alike if len(alike) > 1 else ():  # to name the file at fault
            _decode([one], sought)
        raise
    return _with_partitions(raw, sought.among(partitions(first.file.path)))


def _with_partitions(raw: Raw, names: Iterable[str]) -> Raw:
    """A file's own column counts before a folder's."""
    for name in names:
        if not spellings(raw.columns, name):
            values = pa.array([partitions(path)[name] for path, _ in raw.files], pa.string())
            rows = np.repeat(np.arange(len(values)), [count for _, count in raw.files])
            raw = replace(raw, columns={**raw.columns, name: values.take(arrow(rows))})
    return raw

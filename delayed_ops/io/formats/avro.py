"""Avro input, divided by block."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import pairwise, starmap

from delayed_ops.columns.layout import Layout
from delayed_ops.columns.names import Needs, Shape
from delayed_ops.errors import InputError
from delayed_ops.io.files import InputFile, blaming
from delayed_ops.io.formats import avro_container as container
from delayed_ops.io.formats.avro_decoder import Decoder, decoder_for, shape_of
from delayed_ops.io.formats.base import (
    BATCH_ROWS,
    SPLIT_BYTES,
    Part,
    is_compressed,
    joined_locator,
    open_seekable,
    open_stream,
)
from delayed_ops.tables.batch import Batch

_BATCH_BYTES = 64 << 20


@dataclass
class _Run:
    """Consecutive blocks of one part, uncompressed."""

    part: Part
    records_before: int
    blocks: list[container.Block] = field(default_factory=list)
    records: int = 0
    size: int = 0


def shape(file: InputFile, layout: Layout) -> Shape:
    with open_stream(file) as stream:
        return shape_of(container.read_header(stream).schema)


def divide(file: InputFile, needs: Needs, layout: Layout) -> list[Part]:
    with open_stream(file) as stream:
        header = container.read_header(stream)
        if not is_compressed(file):
            container.check_ending(stream, header)
            if header.size == file.size:
                return []
    decoder_for(header.schema, needs, layout)
    return [Part(file, file.size)] if is_compressed(file) else _parts(file)


def read(parts: Iterable[Part], needs: Needs, layout: Layout) -> Iterator[Batch]:
    """Files of one schema are decoded together, so that many small ones cost little more."""
    waiting: dict[Decoder, list[_Run]] = {}
    records = size = 0
    for part in parts:
        for decoder, run in _runs(part, needs, layout):
            waiting.setdefault(decoder, []).append(run)
            records, size = records + run.records, size + run.size
            if records >= 1.5 * BATCH_ROWS or size >= _BATCH_BYTES:
                yield from starmap(_decode, waiting.items())
                waiting, records, size = {}, 0, 0
    yield from starmap(_decode, waiting.items())


def _runs(part: Part, needs: Needs, layout: Layout) -> Iterator[tuple[Decoder, _Run]]:
    with blaming(part.file.path), open_seekable(part.file) as stream:
        header = container.read_header(stream)
        run = _Run(part, 0)
        for packed in container.read_blocks(stream, header, part.start, part.stop):
            block = container.decompress(packed, header.codec)
            if not bool(block.data) <= block.records <= len(block.data):
                raise InputError("it is damaged: a block's count of records does not fit its size")
            run.blocks.append(block)
            run.records += block.records
            run.size += len(block.data)
            if run.records >= BATCH_ROWS // 20 or run.size >= _BATCH_BYTES:
                yield decoder_for(header.schema, needs, layout), run
                run = _Run(part, run.records_before + run.records)
        if run.size:
            yield decoder_for(header.schema, needs, layout), run


def _decode(decoder: Decoder, runs: list[_Run]) -> Batch:
    blocks = [block for run in runs for block in run.blocks]
    places = [partial(_place, run.part, run.records_before) for run in runs]
    try:
        with blaming(runs[0].part.file.path):
            return decoder.decode(blocks, joined_locator([run.records for run in runs], places))
    except InputError:
        if len(runs) > 1:
            for run in runs:  # One by one, to name the file at fault.
                _decode(decoder, [run])
        raise


def _parts(file: InputFile) -> list[Part]:
    count = -(-file.size // SPLIT_BYTES)
    edges = [file.size * index // count for index in range(count + 1)]
    return [Part(file, stop - start, start, stop) for start, stop in pairwise(edges)]


def _place(part: Part, records_before: int, row: int) -> str:
    return f"{part.file.path} record {_records_before(part) + records_before + row + 1}"


@lru_cache(maxsize=64)
def _records_before(part: Part) -> int:
    """Counted only once a row is rejected, because it means reading the earlier parts."""
    return sum(_records_in(other) for other in _parts(part.file) if other.start < part.start)


@lru_cache(maxsize=65_536)
def _records_in(part: Part) -> int:
    with part.file.open() as stream:
        blocks = container.read_blocks(stream, container.read_header(stream), part.start, part.stop)
        return sum(block.records for block in blocks)

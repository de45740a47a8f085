"""Avro files, divided by block."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import pairwise
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from delayed_ops.columns.layout import Layout
from delayed_ops.columns.names import Sought
from delayed_ops.columns.paths import simplified
from delayed_ops.columns.raw import Raw
from delayed_ops.errors import InputError
from delayed_ops.io.files import is_local
from delayed_ops.io.formats import avro_container as container
from delayed_ops.io.formats.avro_decoder import Decoder, decoder_for, padded
from delayed_ops.io.formats.avro_encoder import TRUE_NAME
from delayed_ops.io.formats.avro_scan import TOO_DEEP
from delayed_ops.io.formats.base import BATCH_BYTES, BATCH_ROWS, SPLIT_BYTES, Log, Part, Piece


def survey(log: Log, sought: Sought, layout: Layout) -> tuple[Raw, list[Part]]:
    with log.open() as stream:
        header = container.read_header(stream)
        if not log.compression:
            container.check_ending(stream, header, log.file.size)
    header = header._replace(schema=_shared(header.schema))
    sample = _sample(decoder_for(header.schema, sought))
    if log.compression:
        return sample, [Part(log, log.file.size, header=header)]
    return sample, _parts(log, header) if header.size < log.file.size else []


def pieces(part: Part, sought: Sought, layout: Layout) -> Iterator[Piece]:
    done = 0
    with part.log.open_seekable() as stream:
        for blocks, records, size in _runs(stream, part.header, part.start, part.stop):
            yield Piece(part.header.schema, blocks, records, size, partial(_place, part, done))
            done += records


def decode(pieces: Sequence[Piece], frame: Raw, sought: Sought) -> Raw:
    blocks = [block for piece in pieces for block in piece.content]
    return replace(frame, columns=_decode(decoder_for(pieces[0].key, sought), blocks))


def read_table(stream: BinaryIO, names: Sequence[str] | None = None) -> pa.Table:
    """A whole file that `writers` wrote, with those of the named columns that it has."""
    header = container.read_header(stream)
    true_names = {
        f["name"]: f.get(TRUE_NAME, f["name"]) for f in json.loads(header.schema)["fields"]
    }
    kept = [name for name in true_names if names is None or true_names[name] in names]
    decoder = decoder_for(header.schema, Sought(frozenset(map(simplified, kept))))
    batches = [_decode(decoder, blocks) for blocks, _, _ in _runs(stream, header, 0, None)]
    return pa.concat_tables(
        pa.table({true_names[name]: columns[name] for name in kept})
        for columns in batches or [decoder.sample()]
    )


def _runs(
    stream: BinaryIO, header: container.Header, start: int, stop: int | None
) -> Iterator[tuple[list[container.Block], int, int]]:
    """Blocks, uncompressed, with their records and bytes in all."""
    blocks: list[container.Block] = []
    records = size = 0
    for packed in container.read_blocks(stream, header, start, stop):
        block = container.decompress(packed, header.codec)
        if not bool(block.data) <= block.records <= len(block.data):
            raise InputError("it is damaged: a block's count of records does not fit its size")
        blocks.append(block)
        records, size = records + block.records, size + len(block.data)
        if records >= 1.5 * BATCH_ROWS or size >= BATCH_BYTES:
            yield blocks, records, size
            blocks, records, size = [], 0, 0
    if records:
        yield blocks, records, size


def _decode(decoder: Decoder, blocks: list[container.Block]) -> dict[str, pa.Array]:
    sizes, records = np.array([(len(block.data), block.records) for block in blocks]).T
    spans = np.column_stack([sizes.cumsum() - sizes, sizes.cumsum(), records])
    columns, verdicts = decoder.decode(padded([block.data for block in blocks]), spans)
    if TOO_DEEP in verdicts:
        raise InputError("a record in it is nested too deeply")
    if verdicts.any():
        raise InputError("it is damaged: a block's records do not fit its schema and its count")
    return columns


@lru_cache(maxsize=64)
def _shared(schema: bytes) -> bytes:
    """One copy for all the files that have it, in memory and in a pickle."""
    return schema


@lru_cache(maxsize=64)
def _sample(decoder: Decoder) -> Raw:
    return Raw(decoder.sample(), 0)


def _parts(log: Log, header: container.Header) -> list[Part]:
    count = -(-log.file.size // SPLIT_BYTES)
    edges = [log.file.size * index // count for index in range(count + 1)]
    return [Part(log, stop - start, start, stop, header) for start, stop in pairwise(edges)]


def _place(part: Part, records_before: int, row: int) -> str:
    path, number = part.file.path, records_before + row + 1
    if part.start and not is_local(path):  # Counting would download the earlier parts again.
        return f"{path} record {number} of the blocks from byte {part.start:,}"
    return f"{path} record {number + _records_before(part)}"


@lru_cache(maxsize=64)
def _records_before(part: Part) -> int:
    """Counted only once a row is rejected, because it means reading the earlier parts."""
    earlier = (other for other in _parts(part.log, part.header) if other.start < part.start)
    return sum(map(_records_in, earlier))


@lru_cache(maxsize=65_536)
def _records_in(part: Part) -> int:
    with part.file.open() as stream:
        blocks = container.read_blocks(stream, part.header, part.start, part.stop)
        return sum(block.records for block in blocks)

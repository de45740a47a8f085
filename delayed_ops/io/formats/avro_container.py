"""The framing of an Avro file: its header, its blocks and their codecs.

Avro's libraries neither start in mid-file nor notice every truncation.
"""

import bz2
import lzma
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO, NamedTuple

import cramjam

from delayed_ops.errors import InputError
from delayed_ops.io.fast_zlib import zlib

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAGIC = b"Obj\x01"
MAX_BLOCK_BYTES = 1 << 30  # uncompressed
MAX_HEADER_BYTES = 16 << 20
_SYNC_BYTES = 16
_READ_BYTES = 2 << 20
_LONGEST_PREFIX = 20  # a block's count and size
_UNPACKING_ERRORS: Any = (
    zlib.error,
    lzma.LZMAError,
    zstd.ZstdError,
    EOFError,
    cramjam.DecompressionError,
    OSError,
)
_CUT_SHORT = "it is cut short or damaged: it does not end with a whole Avro block"


class Header(NamedTuple):
    schema: bytes
    codec: str
    sync: bytes
    size: int


class Block(NamedTuple):
    records: int
    data: Any  # any buffer


def read_header(stream: BinaryIO) -> Header:
    data = stream.read(4096)
    if not data.startswith(MAGIC):
        raise InputError(
            "it is cut short"
            if MAGIC.startswith(data)
            else "it is not an Avro container file: it does not begin with Obj"
        )
    while True:
        try:
            return _parse_header(data)
        except IndexError:
            if len(data) >= MAX_HEADER_BYTES:
                raise InputError(
                    "its Avro header is damaged, or past the limit of 16 MiB"
                ) from None
            if not (more := stream.read(len(data))):
                raise InputError("it is cut short or damaged in its Avro header") from None
            data += more


def check_ending(stream: BinaryIO, header: Header, size: int) -> None:
    stream.seek(size - _SYNC_BYTES)
    if stream.read(_SYNC_BYTES) != header.sync:
        raise InputError(_CUT_SHORT)


def read_blocks(stream: BinaryIO, header: Header, start: int, stop: int | None) -> Iterator[Block]:
    """The blocks that begin in [start, stop), still compressed."""
    position = _next_block(stream, header, start)
    end = stream.seek(0, 2)
    stream.seek(position)
    data, at = b"", 0  # `data[at]` is the file's byte at `position`
    while position < min(stop or end, end):
        if len(data) - at < _LONGEST_PREFIX:
            data, at = data[at:] + stream.read(1 << 16), 0
        try:
            records, body = _read_long(data, at)
            size, body = _read_long(data, body)
        except IndexError:
            raise InputError(_CUT_SHORT) from None
        length = body - at + size + _SYNC_BYTES
        if records < 0 or not 0 <= size <= MAX_BLOCK_BYTES or position + length > end:
            raise InputError(f"it is cut short or damaged in the block at byte {position:,}")
        if at + length > len(data):
            # Small blocks are read many at a time, but little is read twice: it may be a download.
            ahead = min(_READ_BYTES, (stop or end) - position) * (length < _READ_BYTES // 16)
            stream.seek(position)
            data, body, at = stream.read(max(length, ahead) + _LONGEST_PREFIX), body - at, 0
        if not data.startswith(header.sync, body + size):
            raise InputError(f"it is damaged: the block at byte {position:,} has no end marker")
        yield Block(records, memoryview(data)[body : body + size])
        at += length
        position += length


def decompress(block: Block, codec: str) -> Block:
    if codec == "null":
        return block
    try:
        return Block(block.records, _CODECS[codec](block.data))
    except _UNPACKING_ERRORS as error:
        raise InputError(f"it is damaged: a {codec} block does not unpack ({error})") from None


def frame_header(schema: bytes, sync: bytes) -> bytes:
    """The start of an uncompressed Avro file."""
    entry = _long(11) + b"avro.schema" + _long(len(schema)) + schema
    return MAGIC + _long(1) + entry + _long(0) + sync


def frame_blocks(blocks: Iterable[Block], sync: bytes) -> Iterator[bytes]:
    for records, data in blocks:
        yield from (_long(records) + _long(len(data)), data, sync)


def _parse_header(data: bytes) -> Header:
    """Raises IndexError where `data` ends too soon."""
    items, at = [], len(MAGIC)
    while True:
        count, at = _read_long(data, at)
        if not count:
            break
        if count < 0:
            _, at = _read_long(data, at)  # the size of this run of entries
        for _ in range(2 * abs(count)):
            size, at = _read_long(data, at)
            items.append(data[at : at + abs(size)])
            at += abs(size)
    if len(data) < at + _SYNC_BYTES:
        raise IndexError
    metadata = dict(zip(items[::2], items[1::2], strict=True))
    codec = metadata.get(b"avro.codec", b"null").decode(errors="replace")
    if b"avro.schema" not in metadata:
        raise InputError("it is damaged: its Avro header has no schema")
    if codec not in _CODECS:
        raise InputError(f"its Avro codec {codec[:40]!r} is none of {', '.join(_CODECS)}")
    return Header(metadata[b"avro.schema"], codec, data[at : at + _SYNC_BYTES], at + _SYNC_BYTES)


def _next_block(stream: BinaryIO, header: Header, start: int) -> int:
    """Where the first block at or after `start` begins, or the end of the file."""
    if start <= header.size:
        return header.size
    position = stream.seek(start - _SYNC_BYTES)
    data = b""
    while more := stream.read(1 << 16):
        data = data[1 - _SYNC_BYTES :] + more
        position += len(more)
        if (found := data.find(header.sync)) >= 0:
            return position - len(data) + found + _SYNC_BYTES
    return position


def _read_long(data: bytes, at: int) -> tuple[int, int]:
    zigzag = 0
    for shift in range(0, 70, 7):
        byte = data[at]
        at += 1
        zigzag |= (byte & 127) << shift
        if byte < 128:
            return (zigzag >> 1) ^ -(zigzag & 1), at
    raise InputError("it is damaged: a length in it has no end")


def _long(count: int) -> bytes:
    zigzag, encoded = count << 1, bytearray()
    while zigzag > 127:
        encoded.append(zigzag & 127 | 128)
        zigzag >>= 7
    encoded.append(zigzag)
    return bytes(encoded)


def _bounded(make_decompressor: Callable[[], Any]) -> Callable[[Any], bytes]:
    def unpack(data: Any) -> bytes:
        decompressor = make_decompressor()
        unpacked = decompressor.decompress(data, MAX_BLOCK_BYTES)
        if not decompressor.eof:
            raise InputError("a block of it is cut short, or past the limit of 1 GiB")
        return unpacked

    return unpack


def _unsnap(data: Any) -> Any:
    if cramjam.snappy.decompress_raw_len(data[:-4]) > MAX_BLOCK_BYTES:
        raise InputError("a block of it is damaged, or past the limit of 1 GiB")
    unpacked = memoryview(cramjam.snappy.decompress_raw(data[:-4]))
    if zlib.crc32(unpacked).to_bytes(4, "big") != data[-4:]:
        raise InputError("it is damaged: a snappy block fails its checksum")
    return unpacked


_CODECS: dict[str, Callable[[Any], Any]] = {
    "null": bytes,
    "deflate": _bounded(lambda: zlib.decompressobj(-15)),
    "snappy": _unsnap,
    "zstandard": _bounded(zstd.ZstdDecompressor),
    "bzip2": _bounded(bz2.BZ2Decompressor),
    "xz": _bounded(lzma.LZMADecompressor),
}

"""What the text formats share: a file as chunks of whole lines, in bounded memory."""

import codecs
import io
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from delayed_ops.columns.layout import Layout
from delayed_ops.errors import InputError
from delayed_ops.io.formats.base import Part
from delayed_ops.tables.arrays import Array

MAX_LINE_CHARACTERS = 16 << 20
CHUNK_BYTES = 12 << 20
HEAD_BYTES = 1 << 20  # read to learn a file's columns


class Chunk(NamedTuple):
    lines: pa.Array  # Each ends with "\n", however it was saved.
    numbers: Array  # of the lines in the file
    ends_in_mid_line: bool = False  # It is the file's last line, which had no line break.


def read_text(part: Part, layout: Layout, size: int) -> Iterator[str]:
    encoding = codecs.lookup(layout.encoding).name
    decoder = io.IncrementalNewlineDecoder(
        codecs.getincrementaldecoder("utf-8-sig" if encoding == "utf-8" else encoding)(), True
    )
    done = 0
    with part.log.open() as stream:
        while True:
            data = stream.read(size)
            try:
                text = decoder.decode(data, final=not data)
                # Binary files and UTF-16 can pass as UTF-8.
                fault = 0 if not done and "\0" in text[:8] else None
            except UnicodeError as error:
                fault = done + getattr(error, "start", 0)
            if fault is not None:
                raise _not_text(part, fault, layout)
            yield text
            done += len(data)
            if not data:
                return


def read_chunks(part: Part, layout: Layout, size: int) -> Iterator[Chunk]:
    rest, line = "", 1
    for more in read_text(part, layout, size):
        text = rest + more
        end = text.rfind("\n") + 1
        if (text.find("\n") if end else len(text)) > MAX_LINE_CHARACTERS:
            raise InputError(f"line {line} is past the limit of 16 MiB")
        rest = text[end:]
        if end:
            yield (chunk := _chunk(text, line))
            line += len(chunk.lines)
    if rest.strip("\x1a"):  # Some Windows tools end a file with Ctrl-Z.
        yield _chunk(rest + "\n", line)._replace(ends_in_mid_line=True)


def locator(part: Part, numbers: Array | list[int]) -> Callable[[int], str]:
    return lambda row: f"{part.file.path} line {numbers[row]}"


def cut_short(line: int) -> InputError:
    return InputError(f"it is cut short: line {line}, its last, is not a whole row")


def _chunk(text: str, first: int) -> Chunk:
    data = text.encode()
    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
    offsets = np.append(0, ends + 1).astype(np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return Chunk(
        pa.Array.from_buffers(pa.string(), len(ends), buffers), first + np.arange(len(ends))
    )


def _not_text(part: Part, byte: int, layout: Layout) -> InputError:
    line = 1
    with part.log.open() as stream:
        for start in range(0, byte, HEAD_BYTES):
            line += stream.read(min(HEAD_BYTES, byte - start)).count(b"\n")
    return InputError(
        f"line {line} is not {layout.encoding.upper()} text: save the file as UTF-8, or name its"
        " encoding with --encoding, such as cp1252 or utf-16"
    )

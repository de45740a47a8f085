"""What the readers of all formats share."""

import os
import shutil
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from tempfile import TemporaryFile
from typing import BinaryIO, NamedTuple, Protocol

import pyarrow as pa

from delayed_ops.columns.layout import Layout
from delayed_ops.columns.names import Needs, Shape
from delayed_ops.errors import InputError
from delayed_ops.io.files import InputFile, blaming
from delayed_ops.tables.batch import Batch

BATCH_ROWS = 200_000
SPLIT_BYTES = 12 << 20
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}


class Part(NamedTuple):
    """A stretch of a file. Its format decides what `start` and `stop` count."""

    file: InputFile
    size: int  # bytes
    start: int = 0
    stop: int | None = None


class Reader(Protocol):
    """The functions of a format's module."""

    def shape(self, file: InputFile, layout: Layout) -> Shape:
        """The columns, as the file names them."""

    def divide(self, file: InputFile, needs: Needs, layout: Layout) -> list[Part]:
        """Parts that can be read apart, after the checks that are cheap."""

    def read(self, parts: Iterable[Part], needs: Needs, layout: Layout) -> Iterator[Batch]:
        """All the rows of the parts, or an InputError that names the file."""


def part_by_part(
    read_one: Callable[[Part, Needs, Layout], Iterator[Batch]],
) -> Callable[[Iterable[Part], Needs, Layout], Iterator[Batch]]:
    def read(parts: Iterable[Part], needs: Needs, layout: Layout) -> Iterator[Batch]:
        for part in parts:
            with blaming(part.file.path):
                yield from read_one(part, needs, layout)

    return read


def joined_locator(
    sizes: Iterable[int], locators: Sequence[Callable[[int], str]]
) -> Callable[[int], str]:
    """The `locate` of runs of rows put end to end."""
    starts = [0, *accumulate(sizes)]

    def locate(row: int) -> str:
        index = bisect_right(starts, row) - 1
        return locators[index](row - starts[index])

    return locate


def split_extension(path: str) -> tuple[str, str | None]:
    """The extension that tells the format, and the compression around it."""
    stem, extension = os.path.splitext(path.lower())
    if extension in _COMPRESSIONS:
        return os.path.splitext(stem)[1], _COMPRESSIONS[extension]
    return extension, None


def is_compressed(file: InputFile) -> bool:
    return split_extension(file.path)[1] is not None


@contextmanager
def open_stream(file: InputFile) -> Iterator[BinaryIO]:
    """The file's bytes, uncompressed. Arrow, unlike Beam, notices a stream that is cut short."""
    compression = split_extension(file.path)[1]
    with file.open() as stream:
        try:
            yield pa.CompressedInputStream(stream, compression) if compression else stream
        except OSError as error:
            if "Truncated compressed stream" in str(error):
                raise InputError(f"it is cut short: its {compression} data has no end") from None
            raise


@contextmanager
def open_seekable(file: InputFile) -> Iterator[BinaryIO]:
    with open_stream(file) as stream:
        if not is_compressed(file):
            yield stream
            return
        with TemporaryFile() as unpacked:
            shutil.copyfileobj(stream, unpacked)
            unpacked.seek(0)
            yield unpacked

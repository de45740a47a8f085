"""What the readers of all formats share."""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from tempfile import TemporaryFile
from typing import Any, BinaryIO, NamedTuple, Protocol

import pyarrow as pa

from delayed_ops.columns.layout import Layout
from delayed_ops.columns.names import Sought
from delayed_ops.columns.raw import Raw
from delayed_ops.errors import InputError
from delayed_ops.io.files import InputFile
from delayed_ops.tables.arrays import whole

BATCH_ROWS = 200_000
BATCH_BYTES = 32 << 20
SPLIT_BYTES = 12 << 20


class Log(NamedTuple):
    """A file whose format is known."""

    file: InputFile
    format: str
    compression: str | None = None

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """Its bytes, uncompressed. Arrow, unlike Beam, notices a stream that is cut short."""
        compression = self.compression
        with self.file.open() as stream:
            try:
                yield pa.CompressedInputStream(stream, compression) if compression else stream
            except OSError as error:
                if "Truncated compressed stream" in str(error):
                    raise InputError(
                        f"it is cut short: its {compression} data has no end"
                    ) from None
                raise

    @contextmanager
    def open_seekable(self) -> Iterator[BinaryIO]:
        with self.open() as stream:
            if not self.compression:
                yield stream
                return
            with TemporaryFile() as unpacked:
                shutil.copyfileobj(stream, unpacked)
                unpacked.seek(0)
                yield unpacked


class Part(NamedTuple):
    """A stretch of a file. `start` and `stop` count Avro's bytes or Parquet's row groups."""

    log: Log
    size: int  # bytes
    start: int = 0
    stop: int | None = None
    header: Any = None  # what its reader learned from the start of the file

    @property
    def file(self) -> InputFile:
        return self.log.file


class Piece(NamedTuple):
    """Rows not yet decoded. Pieces with one `key` are decoded together, whatever their files, so
    that many small files cost little more than a large one."""

    key: Any
    content: Any
    rows: int
    size: int  # bytes
    locate: Callable[[int], str]


class Reader(Protocol):
    """The functions of a format's module. The caller adds the file's name to their errors."""

    def survey(self, log: Log, sought: Sought, layout: Layout) -> tuple[Raw, list[Part]]:
        """A sample with the file's columns, and parts that can be read apart."""

    def pieces(self, part: Part, sought: Sought, layout: Layout) -> Iterator[Piece]:
        """All the part's rows."""

    def decode(self, pieces: Sequence[Piece], frame: Raw, sought: Sought) -> Raw:
        """Fill in the columns that are sought. `frame` has the rows' count, places and files."""


def decoded_piece(raw: Raw) -> Piece:
    """For a format that is decoded as it is read. Its `decode` is `end_to_end`."""
    columns: Mapping[str, pa.Array] = raw.columns
    shape = tuple((name, column.type) for name, column in columns.items())
    size = sum(column.get_total_buffer_size() for column in columns.values())
    return Piece(shape, raw, raw.size, size, raw.locate or str)


def end_to_end(pieces: Sequence[Piece], frame: Raw, sought: Sought) -> Raw:
    raws, start = [piece.content for piece in pieces], 0
    problems: dict[int, str] = {}
    for raw in raws:
        problems |= {start + row: problem for row, problem in raw.problems.items()}
        start += raw.size
    columns = {n: whole(pa.chunked_array(r.columns[n] for r in raws)) for n in raws[0].columns}
    return replace(frame, columns=columns, problems=problems, form=raws[0].form)

"""What the readers of all formats share."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryFile
from typing import Any, BinaryIO, NamedTuple, Protocol

import pyarrow as pa

from delayed_ops.columns.layout import Layout
from delayed_ops.columns.names import Sought
from delayed_ops.columns.raw import Raw
from delayed_ops.errors import InputError
from delayed_ops.io.files import InputFile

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


class Reader(Protocol):
    """The functions of a format's module. The caller adds the file's name to their errors."""

    def survey(self, log: Log, sought: Sought, layout: Layout) -> tuple[Raw, list[Part]]:
        """A sample with all the file's columns, and parts that can be read apart."""

    def read(self, part: Part, sought: Sought, layout: Layout) -> Iterator[Raw]:
        """All the part's rows, with the columns that are sought."""

"""The part of a file that is new and whole, while its writer may still be adding to it."""

import io
import json
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, BinaryIO

from delayed_ops.io.files import InputFile, open_file
from delayed_ops.io.formats import avro_container

_AVRO = b"Obj\x01"
_LOOKED_AT = 1 << 12
_LONGEST_LINE = 1 << 20  # A file with longer ones is taken only as a whole.


@dataclass(frozen=True)
class Stretch(InputFile):
    """It reads as a file of `size` bytes: `header`, and then the real file's from `start`."""

    header: bytes = b""
    start: int = 0

    def open(self) -> BinaryIO:
        return io.BufferedReader(_StretchStream(self))


class _StretchStream(io.RawIOBase):
    def __init__(self, stretch: Stretch) -> None:
        self._stretch, self._at = stretch, 0
        self._file: Any = open_file(stretch.path)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._stretch.size)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        header, room = self._stretch.header, memoryview(buffer)[: self._stretch.size - self._at]
        if self._at >= self._stretch.size:
            return 0
        if self._at < len(header):
            count = io.BytesIO(header[self._at :]).readinto(room)
        else:
            self._file.seek(self._stretch.start + self._at - len(header))
            count = self._file.readinto(room)
        self._at += count
        return count

    def close(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()
        super().close()


class Contents:
    """An open file. `header` is what added rows need before them, or None where it cannot grow."""

    def __init__(self, stream: BinaryIO, path: str) -> None:
        self._stream = stream
        self.header: bytes | None = None
        line = stream.readline(_LONGEST_LINE)
        if line.startswith(_AVRO):
            stream.seek(0)
            self.header = self._read(0, avro_container.read_header(stream).size)
        elif path.lower().endswith((".csv", ".tsv")):
            # UTF-16, and lines that end in a bare carriage return, have no ends that we could find.
            self.header = line if line.endswith(b"\n") and b"\0" not in line else None
        elif _is_json_object(line):
            self.header = b""

    def beginning(self) -> str:
        """A digest of the header and the first row, or none where the file cannot grow."""
        if self.header is None:
            return ""
        self._stream.seek(len(self.header))
        return _digest(self.header + self._stream.readline(_LOOKED_AT))

    def ends(self, size: int) -> str:
        """A digest of the first and the last of so many bytes."""
        start = self._read(0, min(size, _LOOKED_AT))
        return _digest(start + self._read(max(0, size - _LOOKED_AT), size))

    def whole_until(self, size: int, is_quiet: bool) -> int:
        """Where the rows end that the writer has finished."""
        if self.header is None or self.header.startswith(_AVRO):
            return size  # Their readers notice an end that is cut short.
        tail = self._read(max(0, size - _LOOKED_AT), size)
        if b"\n" not in tail:
            tail = self._read(max(0, size - _LONGEST_LINE), size)
        last_line = tail.rpartition(b"\n")[2]
        # A CSV file's last line need not end, so only time tells. Of JSON, only an object's
        # beginning can be the start of a row.
        is_open = last_line.lstrip().startswith(b"{") and not _is_json_object(last_line)
        return size - len(last_line) if (not is_quiet if self.header else is_open) else size

    def _read(self, start: int, stop: int) -> bytes:
        self._stream.seek(start)
        return self._stream.read(stop - start)


def _digest(data: bytes) -> str:
    return blake2b(data, digest_size=12).hexdigest()


def _is_json_object(line: bytes) -> bool:
    try:
        return isinstance(json.loads(line.decode("utf-8-sig", "replace")), dict)
    except (ValueError, RecursionError):
        return False

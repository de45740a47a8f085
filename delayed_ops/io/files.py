"""Finding and opening files, local or on any of Beam's file systems."""

import hashlib
import os
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from glob import escape
from pathlib import Path
from stat import S_ISREG
from typing import Any, BinaryIO

from delayed_ops.errors import DelayedOpsError, InputError
from delayed_ops.io import s3
from delayed_ops.io.fast_zlib import zlib

_CHECKSUM_CHUNK = 4 << 20
_HASHED_ENDS = 64 << 10
_LARGEST_DOWNLOADED_TWICE = 32 << 20
_AS_STORED = "uncompressed"  # or Beam would pack and unpack by the name's extension


@dataclass(frozen=True)
class InputFile:
    path: str
    size: int
    modified: float  # seconds since 1970

    def open(self) -> BinaryIO:
        return open_file(self.path)


def _beam() -> Any:
    """Importing Beam takes as long as evaluating a local run, which does not need it."""
    from apache_beam.io.filesystems import FileSystems

    if FileSystems._pipeline_options is None:  # Beam sets them only when a pipeline is made.
        FileSystems.set_options({})
    return FileSystems


def _options() -> Any:
    return _beam()._pipeline_options


def is_local(path: str) -> bool:
    return "://" not in path


def absolute(path: str | os.PathLike[str]) -> str:
    path = os.fspath(path)
    return os.path.realpath(os.path.expanduser(path)) if is_local(path) else path.rstrip("/")


def inside(folder: str, *names: str) -> str:
    return "/".join([folder.rstrip("/"), *names])


def exists(path: str) -> bool:
    """Whether there is such a file."""
    return stat(path) is not None


def stat(path: str) -> InputFile | None:
    if is_local(path):
        with suppress(OSError, ValueError):
            if S_ISREG((status := os.stat(path)).st_mode):
                return InputFile(path, status.st_size, status.st_mtime)
        return None
    if not s3.holds(path):
        return next(iter(match(escape(path))), None)
    with blaming(path):
        found = s3.stat(path, _options())
    return InputFile(path, *found) if found else None


def open_file(path: str) -> BinaryIO:
    if s3.holds(path):
        return s3.open_object(path, _options())
    return open(path, "rb") if is_local(path) else _beam().open(path, compression_type=_AS_STORED)


def create(path: str) -> BinaryIO:
    if s3.holds(path):
        return s3.create_object(path, _options())
    if not is_local(path):
        return _beam().create(path, compression_type=_AS_STORED)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return open(path, "wb")


def read_file(folder: str, name: str) -> bytes:
    path = inside(folder, name)
    # Each remote store has its own error for a missing file.
    if not (is_local(path) or exists(path)):
        raise FileNotFoundError(f"{path} does not exist")
    with open_file(path) as file:
        return file.read()


def write_file(folder: str, name: str, data: bytes) -> None:
    """The file appears whole or not at all."""
    path = inside(folder, name)
    draft = path if s3.holds(path) else inside(folder, f".{name}.{uuid.uuid4().hex}")
    with create(draft) as file:
        file.write(data)
    if draft != path:
        move({draft: path})


def move(moves: Mapping[str, str]) -> None:
    """Rename files, replacing any that have the new names."""
    for old, new in moves.items():
        if is_local(old):
            os.makedirs(os.path.dirname(new) or ".", exist_ok=True)
            os.replace(old, new)
        elif s3.holds(old):
            s3.move(old, new, _options())
        else:
            _beam().rename([old], [new])


def delete(paths: Sequence[str]) -> None:
    """Files only, and those that are still there. Beam would read a local [ or * as a pattern."""
    for path in paths:
        if is_local(path):
            with suppress(FileNotFoundError):
                os.remove(path)
        elif s3.holds(path):
            s3.delete(path, _options())
        elif exists(path):
            _beam().delete([path])


def match(pattern: str) -> list[InputFile]:
    with blaming(pattern):
        if s3.holds(pattern):
            fits = re.compile(_beam().get_filesystem(pattern).translate_pattern(pattern)).match
            listed = s3.listed(re.split(r"[*?[]", pattern)[0], _options())
            files = [InputFile(*found) for found in listed if fits(found[0])]
        else:
            found = _beam().match([pattern])[0].metadata_list
            files = [InputFile(m.path, m.size_in_bytes, m.last_updated_in_seconds) for m in found]
    # An object store marks a folder with an empty object.
    markers = ("/", "_$folder$")
    return sorted((f for f in files if not f.path.endswith(markers)), key=lambda file: file.path)


def paths_in(folder: str, pattern: str) -> list[str]:
    if is_local(folder):
        return sorted(map(str, Path(folder).glob(pattern)))
    return [file.path for file in match(inside(escape(folder), pattern.replace("**/*", "**")))]


def each_once(files: Sequence[InputFile]) -> list[InputFile]:
    """Without second names for one file, be they links or other spellings of its path."""
    first_names: dict[str, InputFile] = {}
    real_folder = cache(absolute)  # Following every file's whole path would be slow.
    for file in files:
        folder, name = os.path.split(file.path)
        is_link = os.path.islink(file.path)
        path = absolute(file.path) if is_link else inside(real_folder(folder), name)
        first_names.setdefault(path, file)
    return list(first_names.values())


def fingerprint(file: InputFile) -> str:
    """It is the same for files with the same bytes, but for a large remote one, whose store gives
    its own checksum. That may depend on how the file was uploaded.

    A CRC-32 is quick but short, so a hash of both ends goes with it.
    """
    with blaming(file.path):
        if not is_local(file.path) and file.size > _LARGEST_DOWNLOADED_TWICE:
            on_s3 = s3.holds(file.path)
            return s3.checksum(file.path, _options()) if on_s3 else str(_beam().checksum(file.path))
        checksum, start, end = 0, b"", b""
        with file.open() as stream:
            while chunk := stream.read(min(file.size, _CHECKSUM_CHUNK)):
                checksum = zlib.crc32(chunk, checksum)
                start = start or chunk[:_HASHED_ENDS]
                end = (end + chunk[-_HASHED_ENDS:])[-_HASHED_ENDS:]
    return f"{checksum:08x}{hashlib.sha256(start + end).hexdigest()[:24]}"


@contextmanager
def blaming(path: str) -> Iterator[None]:
    """Turn whatever a file system or a decoder raises into one InputError that names the file."""
    try:
        yield
    except DelayedOpsError as error:
        raise InputError(
            str(error) if str(error).startswith(path) else f"{path}: {error}"
        ) from None
    except MemoryError:
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0][:300]
        raise InputError(f"{path}: cannot be read: {cause or type(error).__name__}") from error

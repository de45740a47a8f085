"""Objects of S3, through the client that Beam's options describe.

Beam's own file system makes a new client for each call, which takes far longer than the call. It
also asks for all the rest of an object at each seek, so a file read in parts comes several times.
"""

import errno
import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from delayed_ops.errors import SettingsError

# A request is small after a seek, as for a header, and doubles while the reading goes on.
_FIRST_REQUEST, _LARGEST_REQUEST = 128 << 10, 2 << 20
_CLIENTS: list[tuple[Any, Any]] = []  # the latest options, with their client
_LOCK = threading.Lock()


def holds(path: str) -> bool:
    return path.startswith("s3://")


def stat(path: str, options: Any) -> tuple[int, float] | None:
    """The size and the time of the last change, or None where there is no such object."""
    client = _client(options)
    try:
        head = client.head_object(**_address(path))
    except client.exceptions.ClientError as error:
        if error.response["ResponseMetadata"]["HTTPStatusCode"] == 404:
            return None
        raise
    return head["ContentLength"], head["LastModified"].timestamp()


def listed(prefix: str, options: Any) -> Iterator[tuple[str, int, float]]:
    """The path, size and time of the last change of each object whose path starts so."""
    bucket, key = _address(prefix).values()
    pages = _client(options).get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=key)
    for item in (item for page in pages for item in page.get("Contents", ())):
        yield f"s3://{bucket}/{item['Key']}", item["Size"], item["LastModified"].timestamp()


def checksum(path: str, options: Any) -> str:
    return _client(options).head_object(**_address(path))["ETag"]


def move(old: str, new: str, options: Any) -> None:
    with _writing(new):
        _client(options).copy_object(CopySource=_address(old), **_address(new))
    delete(old, options)


def delete(path: str, options: Any) -> None:
    with _writing(path):
        _client(options).delete_object(**_address(path))


def open_object(path: str, options: Any) -> BinaryIO:
    if not (found := stat(path, options)):
        raise FileNotFoundError(f"{path} does not exist")
    return io.BufferedReader(_Download(_client(options), path, found[0]))


def create_object(path: str, options: Any) -> BinaryIO:
    """The object appears, whole, when the stream is closed."""
    return _Upload(_client(options), path)


def _client(options: Any) -> Any:
    from apache_beam.io.aws import s3io

    if not s3io.BOTO3_INSTALLED:
        raise SettingsError("s3:// needs Amazon's client: pip install 'apache-beam[aws]'")
    with _LOCK:
        if not _CLIENTS or _CLIENTS[0][0] is not options:
            _CLIENTS[:] = [(options, s3io.S3IO(options=options).client.client)]
        return _CLIENTS[0][1]


@contextmanager
def _writing(path: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise OSError(errno.EIO, f"{path} cannot be written: {error}") from error


def _address(path: str) -> dict[str, str]:
    bucket, _, key = path.removeprefix("s3://").partition("/")
    return {"Bucket": bucket, "Key": key}


class _Download(io.RawIOBase):
    def __init__(self, client: Any, path: str, size: int) -> None:
        self._client, self._path, self._size = client, path, size
        self._position = self._held_from = 0
        self._held = memoryview(b"")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readall(self) -> bytes:
        return bytes(self._take(self._size)) + bytes(self._take(self._size))

    def readinto(self, buffer: Any) -> int:
        data = self._take(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _take(self, wanted: int) -> memoryview:
        start = self._position - self._held_from
        if not 0 <= start < len(self._held) and self._position < self._size:
            ahead = min(2 * start, _LARGEST_REQUEST) if start == len(self._held) else 0
            last = self._position + max(wanted, ahead, _FIRST_REQUEST) - 1
            asked = _address(self._path) | {"Range": f"bytes={self._position}-{last}"}
            # Readers step back a little, to the start of a block that was cut in two.
            tail = bytes(self._held[-2 * _FIRST_REQUEST :]) if ahead else b""
            self._held = memoryview(tail + self._client.get_object(**asked)["Body"].read())
            self._held_from, start = self._position - len(tail), len(tail)
        data = self._held[start : start + wanted]
        self._position += len(data)
        return data


class _Upload(io.BytesIO):
    def __init__(self, client: Any, path: str) -> None:
        self._client, self._path = client, path

    def close(self) -> None:
        if not self.closed:
            data = self.getvalue()
            super().close()
            with _writing(self._path):
                self._client.put_object(Body=data, **_address(self._path))

    def __del__(self) -> None:
        """One that was never closed is unfinished, and must not appear."""

"""Two things that a local folder can do and an object store cannot."""

import ctypes
import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from delayed_ops.errors import SettingsError
from delayed_ops.io.files import is_local

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextmanager
def locked(folder: str) -> Iterator[bool]:
    """Keep other runs out until this one ends, however it ends. Give whether that was possible."""
    if not is_local(folder) or sys.platform == "win32":
        yield False
        return
    import fcntl

    os.makedirs(folder, exist_ok=True)
    handle = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.path.samestat(os.fstat(handle), os.stat(folder)):  # just exchanged
                raise BlockingIOError
            has_lock = True
        except BlockingIOError:
            raise SettingsError(f"another run is writing to {folder}: wait for it to end") from None
        except OSError:
            has_lock = False  # as on some network file systems
        yield has_lock
    finally:
        os.close(handle)


def exchange(one: str, other: str) -> None:
    """Give each folder the other's name, in one step. Only Linux has the call."""
    if not (rename := getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)):
        raise OSError(errno.ENOSYS, "folders cannot be exchanged")
    if rename(_AT_FDCWD, os.fsencode(one), _AT_FDCWD, os.fsencode(other), _RENAME_EXCHANGE):
        raise OSError(ctypes.get_errno(), "folders cannot be exchanged")

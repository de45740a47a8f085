"""Keeping a long local replay's checked rows out of memory.

A bounded run puts all its rows in Beam state before any timer fires, and the local engine's state
is in memory. So the rows go to a file, and the state gets a stub that says where they are. They
are read through a memory map, whose pages the system can drop at any time.
"""

import mmap
import os
import threading
import uuid
from weakref import WeakValueDictionary

import pyarrow as pa

from delayed_ops.state import codec

# A map lasts while some table looks into it.
_MAPS: WeakValueDictionary[str, mmap.mmap] = WeakValueDictionary()


class Overflow:
    """One file in a local folder. It must be whole before the first of its stubs is opened."""

    def __init__(self, folder: str) -> None:
        self._path = os.path.join(folder, f"{uuid.uuid4().hex}.rows")
        self._lock = threading.Lock()

    def stub_for(self, blob: bytes) -> bytes:
        with self._lock, open(self._path, "ab") as file:
            place = self._path, file.tell(), len(blob)
            file.write(blob)
        return codec.pack(**codec.header_of(blob), overflow=place)


def table_of(blob: bytes) -> pa.Table:
    """The rows of a blob, or of a stub."""
    if not (place := codec.header_of(blob).get("overflow")):
        return codec.table_of(blob)
    path, start, length = place
    if (mapped := _MAPS.get(path)) is None:
        with open(path, "rb") as file:
            mapped = _MAPS[path] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    release()
    return codec.table_of(memoryview(mapped)[start : start + length])


def release() -> None:
    """Hand back the pages read so far. One that is needed again is read again."""
    if hasattr(mmap, "MADV_DONTNEED"):  # not on Windows
        for mapped in list(_MAPS.values()):
            mapped.madvise(mmap.MADV_DONTNEED)

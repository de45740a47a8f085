"""The unit of all state: a small JSON header and, in most, an Arrow table.

    "DOPS" | format version, u16 | unused, u16 | header length, u32 | header | Arrow IPC stream

Numbers are little-endian. The header is padded with spaces so that the table starts at a
multiple of 8. Its `kind` says what the blob is.
"""

import io
import json
import struct
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from delayed_ops.errors import StateError
from delayed_ops.state import migrations
from delayed_ops.state.snapshot import Snapshot
from delayed_ops.tables.arrays import trimmed

FORMAT_VERSION = 2
# Dataflow allows 80 MB in one value. A blob passes this size only where one row does.
MAX_BLOB_BYTES = 8 << 20

# A saved state is one RUN blob and some snapshots. A snapshot is a CLOCK blob, which counts
# its tables, and blobs of the kinds in `Snapshot.tables`.
RUN, CLOCK = "run", "clock"

_MAGIC = b"DOPS"
_PREFIX = struct.Struct("<4sHxxI")
_WRITE_OPTIONS = pa.ipc.IpcWriteOptions(unify_dictionaries=True, use_threads=False)


def pack(kind: str, table: pa.Table | None = None, **header: Any) -> bytes:
    text = json.dumps({"kind": kind, **header}).encode()
    text += b" " * (-(_PREFIX.size + len(text)) % 8)
    start = _PREFIX.pack(_MAGIC, FORMAT_VERSION, len(text)) + text
    if table is None:
        return start
    sink = io.BytesIO()
    sink.write(start)
    with pa.ipc.new_stream(sink, table.schema, options=_WRITE_OPTIONS) as writer:
        writer.write_table(table)
    return sink.getvalue()


def header_of(blob: bytes) -> dict[str, Any]:
    try:
        header = json.loads(blob[_PREFIX.size : _table_start(blob)])
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise StateError(f"the state is damaged: {error}") from None
    return migrations.header(header, _PREFIX.unpack_from(blob)[1])


def table_of(blob: bytes | memoryview) -> pa.Table:
    """Without a copy: the table keeps the blob alive."""
    try:
        table = pa.ipc.open_stream(pa.py_buffer(blob)[_table_start(blob) :]).read_all()
    except (pa.ArrowException, OSError) as error:
        raise StateError(f"the state is damaged: {error}") from None
    return migrations.table(table, _PREFIX.unpack_from(blob)[1])


def _table_start(blob: bytes | memoryview) -> int:
    if len(blob) < _PREFIX.size or blob[: len(_MAGIC)] != _MAGIC:
        raise StateError("the state is damaged, or was not written by delayed-ops")
    _, version, header_length = _PREFIX.unpack_from(blob)
    check_version(version)
    return _PREFIX.size + header_length


def check_version(version: int) -> None:
    if version not in range(1, FORMAT_VERSION + 1):
        raise StateError(
            f"the state has format version {version}, and this release reads up to version "
            f"{FORMAT_VERSION}: upgrade delayed-ops"
        )


def bounded(table: pa.Table) -> Iterator[pa.Table]:
    """The rows in order, in parts that each fit in a blob. An empty table gives none."""
    if len(table) > 1 and (parts := min(len(table), -(-table.nbytes // MAX_BLOB_BYTES))) > 1:
        rows = -(-len(table) // parts)
        for start in range(0, len(table), rows):
            yield from bounded(trimmed(table.slice(start, rows)))
    elif len(table):
        yield table


def from_snapshot(snapshot: Snapshot) -> list[bytes]:
    tables = [
        pack(name, part)
        for name, tables in snapshot.tables.items()
        for table in tables
        for part in bounded(trimmed(table.combine_chunks()))
    ]
    clock = pack(
        CLOCK, done_until=snapshot.done_until, late_until=snapshot.late_until, tables=len(tables)
    )
    return [clock, *tables]


def to_snapshot(blobs: Iterable[bytes]) -> Snapshot:
    """Merge the blobs of any snapshots of different learners, in any order."""
    snapshot = Snapshot()
    for blob in blobs:
        header = header_of(blob)
        if header["kind"] == CLOCK:
            snapshot.done_until = max(snapshot.done_until, header["done_until"])
            snapshot.late_until = max(snapshot.late_until, header["late_until"])
        else:
            snapshot.tables.setdefault(header["kind"], []).append(table_of(blob))
    return snapshot

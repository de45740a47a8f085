"""The one way in which output tables become files, for a replay and for both kinds of stream.

A file is first a hidden draft, which no reader sees, and is then published under its name.
"""

import uuid
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq

from delayed_ops.io import files
from delayed_ops.io.writers import Writer, open_writer, write_table
from delayed_ops.records import RecordName, arrow_schema
from delayed_ops.tables.arrays import concat
from delayed_ops.tables.output import Output
from delayed_ops.threads import Workers

FILE_BYTES = 24 << 20  # in memory
_WRITE_BYTES = 4 << 20


def unique_name(prefix: str) -> str:
    """It sorts by time, and is never given twice, so no retry or restart replaces anything."""
    return f"{prefix}-{datetime.now(UTC):%Y%m%dT%H%M%S%fZ}-{uuid.uuid4().hex}"


def write_part(folder: str, record: RecordName, tables: Sequence[pa.Table], format: str) -> str:
    """Write the tables as one new file. Return its name within the folder: `slots/part-…`."""
    name = _new_name(record, format)
    _write(draft_of(folder, name), record, tables, format)
    publish(folder, [name])
    return name


def draft_of(folder: str, name: str) -> str:
    return files.inside(folder, name.replace("/", "/."))


def publish(folder: str, names: Iterable[str]) -> None:
    """Give drafts their names. It may be called again after a crash."""
    moves = {draft_of(folder, name): files.inside(folder, name) for name in names}
    files.move({draft: path for draft, path in moves.items() if files.exists(draft)})


def discard_drafts(folder: str) -> None:
    """Remove what a writer that has stopped did not publish."""
    files.delete(files.paths_in(folder, "*/.part-*Z-*"))


def unify_parts(paths: Sequence[str], record: RecordName) -> None:
    """Rewrite the Parquet files whose carried columns differ in type from the others'.

    Programs that read a folder of them take the first file's types for all.
    """
    schemas = []
    for path in paths:
        with files.open_file(path) as file:
            schemas.append(pq.read_schema(file))
    common = concat([schema.empty_table() for schema in dict.fromkeys(schemas)])
    for path, schema in zip(paths, schemas, strict=True):
        if schema != common.schema:
            with files.open_file(path) as file:
                rows = pq.read_table(file)
            _write(path, record, [concat([common, rows])], "parquet")


class Sink:
    """Writes outputs to drafts of a good size, on a thread, and holds few rows meanwhile.

    Carried columns may be absent from some tables, or differ in type. Where tables cannot share a
    file's types, a new file begins.
    """

    def __init__(self, folder: str, format: str) -> None:
        self._folder, self._format = folder, format
        self._tables: dict[RecordName, list[pa.Table]] = defaultdict(list)
        self._sizes: Counter[RecordName] = Counter()
        self._drafts: dict[RecordName, _Draft] = {}
        self._names: list[str] = []
        self._thread: Workers[None] = Workers(1)

    def add(self, output: Output) -> None:
        for record, table in output.tables:
            if len(table):
                self._tables[record].append(table)
                self._sizes[record] += table.nbytes
                if self._sizes[record] >= _WRITE_BYTES:
                    self._hand_over(record)

    def flush(self) -> list[str]:
        """Finish the drafts of all that was added since the last call, and return their names."""
        for record in list(self._tables):
            self._hand_over(record)
        thread, self._thread = self._thread, Workers(1)
        thread.finish()
        while self._drafts:
            self._drafts.popitem()[1].writer.close()
        names, self._names = self._names, []
        return names

    def _hand_over(self, record: RecordName) -> None:
        tables, size = self._tables.pop(record), self._sizes.pop(record)
        self._thread.submit(self._append, record, tables, size)

    def _append(self, record: RecordName, tables: list[pa.Table], size: int) -> None:
        table, draft = concat(tables), self._drafts.get(record)
        if not draft or draft.size >= FILE_BYTES or draft.schema != table.schema:
            if draft:
                draft.writer.close()
            self._names.append(_new_name(record, self._format))
            path = draft_of(self._folder, self._names[-1])
            writer = open_writer(path, self._format, table.schema, record)
            draft = self._drafts[record] = _Draft(writer, table.schema)
        draft.writer.write(table)
        draft.size += size


@dataclass
class _Draft:
    writer: Writer
    schema: pa.Schema
    size: int = 0


def _new_name(record: RecordName, format: str) -> str:
    return f"{record}/{unique_name('part')}.{format}"


def _write(path: str, record: RecordName, tables: Sequence[pa.Table], format: str) -> None:
    tables = tables or [arrow_schema(record).empty_table()]
    write_table(concat(list(tables)), path, format, record)

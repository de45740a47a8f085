"""All that a stream needs to go on after a kill, in one SQLite file.

There is always one open transaction. So the sources' positions, the rows read, the learners'
journal and the outputs are committed together or not at all. SQLite's lock keeps a second process
out, and ends with the process that holds it.
"""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from delayed_ops.errors import SettingsError, StateError
from delayed_ops.state import codec

CHECKPOINT = "checkpoint.sqlite"
_SET_UP = """
PRAGMA page_size = 16384;
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = TRUNCATE;
PRAGMA synchronous = FULL;
PRAGMA secure_delete = OFF;
BEGIN EXCLUSIVE;
CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, json TEXT);
"""


class Checkpoint:
    """Each part of the stream has tables of its own, or a note: a small JSON value."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self.execute, self.execute_many = database.execute, database.executemany
        self._notes = dict(self.execute("SELECT name, json FROM notes"))
        codec.check_version(self.get("format_version", codec.FORMAT_VERSION))
        self.put("format_version", codec.FORMAT_VERSION)

    def get(self, name: str, default: Any = None) -> Any:
        return json.loads(self._notes[name]) if name in self._notes else default

    def put(self, name: str, value: Any) -> None:
        if (text := json.dumps(value)) != self._notes.get(name):  # An idle stream writes nothing.
            self.execute("REPLACE INTO notes VALUES (?, ?)", (name, text))
            self._notes[name] = text

    def clear(self) -> None:
        for (table,) in self.execute(
            "SELECT name FROM sqlite_master WHERE type = 'table'"
        ).fetchall():
            self.execute(f"DELETE FROM {table}")
        self._notes.clear()
        self.put("format_version", codec.FORMAT_VERSION)

    def commit(self) -> None:
        self.execute("COMMIT")
        self.execute("BEGIN")

    def shrink(self) -> None:
        """Right after a commit, give back the room that a backlog took."""
        self._database.executescript("PRAGMA incremental_vacuum; BEGIN;")


@contextmanager
def open_checkpoint(folder: Path) -> Iterator[Checkpoint]:
    """What the block has not committed is dropped."""
    path = folder / CHECKPOINT
    try:
        with closing(sqlite3.connect(path, timeout=1, isolation_level=None)) as database:
            database.executescript(_SET_UP)
            yield Checkpoint(database)
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            raise SettingsError(
                f"another stream is running on {folder}: stop it, or choose another --output"
            ) from None
        raise StateError(f"cannot use the checkpoint {path}: {error}") from error

"""The stream's folder: its tables, each row exactly once, its summary and its state.

Until a row has a file it waits in the checkpoint. A file is written as a hidden draft, named in the
commit that drops its rows from there, and published after that commit.
"""

import json
import math
import os
import time
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa
from delayed_ops.pipelines.live.account import Account
from delayed_ops.pipelines.live.checkpoint import Checkpoint

from delayed_ops.io import files, sink
from delayed_ops.io.history import SUMMARY
from delayed_ops.io.writers import write_table
from delayed_ops.records import RecordName, arrow_schema
from delayed_ops.state import codec
from delayed_ops.state.files_read import FileRead
from delayed_ops.state.saving import save_state
from delayed_ops.tables.arrays import concat
from delayed_ops.tables.output import TABLES, Output

_WORTH_A_FILE = sink.FILE_BYTES // 2
_MOST_HELD = 3 * sink.FILE_BYTES


class Results:
    """`inputs` goes into the state's manifest."""

    def __init__(
        self,
        folder: str,
        checkpoint: Checkpoint,
        write_every: float,
        account: Account,
        inputs: dict[str, Any],
    ) -> None:
        self._folder, self._checkpoint, self._write_every = folder, checkpoint, write_every
        self.account, self._inputs, self._format = account, inputs, account.format
        self._sink = sink.Sink(folder, self._format)
        self._unsaved: list[Output] = []
        self._held_bytes, self._files_due = 0, math.inf
        self._drafts: list[str] | None = checkpoint.get("drafts", [])
        sink.publish(folder, self._drafts or ())
        sink.discard_drafts(folder)
        # A start that read nothing may have had another format.
        for name in ("slots/part-empty", "rejected/part-empty", "policies/part-final"):
            found = files.paths_in(folder, f"{name}.*")
            files.delete([path for path in found if not path.endswith(self._format)])
        checkpoint.execute("CREATE TABLE IF NOT EXISTS outputs (blob BLOB)")
        for (blob,) in checkpoint.execute("SELECT blob FROM outputs"):
            getattr(output := Output(), codec.header_of(blob)["kind"]).append(codec.table_of(blob))
            self._hold(output)

    @property
    def is_full(self) -> bool:
        return self._held_bytes >= _MOST_HELD

    def add(self, output: Output) -> None:
        self.account.add(output)
        if output.tables:
            self._unsaved.append(output)
            self._hold(output)

    def save(self, with_files: bool) -> None:
        checkpoint, unsaved, self._unsaved = self._checkpoint, self._unsaved, []
        self.account.save()
        if with_files or self._held_bytes >= _WORTH_A_FILE or time.monotonic() >= self._files_due:
            self._drafts, self._held_bytes, self._files_due = self._sink.flush(), 0, math.inf
            for name in self._drafts:
                _to_disk(sink.draft_of(self._folder, name))
            checkpoint.put("drafts", self._drafts)
            checkpoint.execute("DELETE FROM outputs")
            return
        for name, table in (named for output in unsaved for named in output.tables):
            for rows in codec.bounded(table):
                checkpoint.execute("INSERT INTO outputs VALUES (?)", (codec.pack(name, rows),))

    def committed(self, cut: int) -> None:
        if self._drafts is None:
            return
        sink.publish(self._folder, self._drafts)
        self._drafts, summary = None, self.account.summary(cut)
        files.write_file(self._folder, SUMMARY, json.dumps(summary, indent=2).encode() + b"\n")

    def finish(self, final: Output, state: Iterable[bytes], record: Sequence[FileRead]) -> None:
        """Each stop replaces the `final` policies and the state of the stop before."""
        self._replace("policies", "final", final.policies)
        for table in TABLES:  # so that each reads as a table
            if not files.paths_in(files.inside(self._folder, table), "part-*"):
                self._replace(table, "empty", [])
        save_state(files.inside(self._folder, "state"), state, self._inputs, record)

    def _replace(self, record: RecordName, name: str, tables: list[pa.Table]) -> None:
        name = f"{record}/part-{name}.{self._format}"
        rows = concat(tables or [arrow_schema(record).empty_table()])
        write_table(rows, sink.draft_of(self._folder, name), self._format, record)
        sink.publish(self._folder, [name])

    def _hold(self, output: Output) -> None:
        self._sink.add(output)
        self._held_bytes += output.nbytes
        self._files_due = min(self._files_due, time.monotonic() + self._write_every)


def _to_disk(path: str) -> None:
    """After a power cut, the checkpoint must not name a file that was never written."""
    with open(path, "rb+") as file:
        os.fsync(file)

"""The stream's folder: its tables, each row exactly once, its summary and its state.

Until a row has a file it waits in the checkpoint. A file is written as a hidden draft, named in the
commit that drops its rows from there, and published after that commit.
"""

import json
import math
import os
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa
from delayed_ops.pipelines.live.checkpoint import Checkpoint
from delayed_ops.pipelines.live.status import pending, say

from delayed_ops.io import files, sink
from delayed_ops.io.history import SUMMARY, iso
from delayed_ops.io.writers import write_table
from delayed_ops.records import KINDS, RecordName, arrow_schema
from delayed_ops.state import codec
from delayed_ops.state.files_read import FileRead
from delayed_ops.state.saving import save_state
from delayed_ops.tables.arrays import concat
from delayed_ops.tables.output import TABLES, Output
from delayed_ops.tables.tally import Tally

_WORTH_A_FILE = sink.FILE_BYTES // 2
_MOST_HELD = 3 * sink.FILE_BYTES
_WORTH_A_WARNING = ("invalid", "unknown_arm", "out_of_range")


class Results:
    """`summary` is the part of summary.json that never changes, and `inputs` is the state's."""

    def __init__(
        self,
        folder: str,
        checkpoint: Checkpoint,
        write_every: float,
        summary: dict[str, Any],
        inputs: dict[str, Any],
    ) -> None:
        self._folder, self._checkpoint, self._write_every = folder, checkpoint, write_every
        self._summary, self._inputs, self._format = summary, inputs, summary["format"]
        self._tally = Tally(Counter(checkpoint.get("counts", {})))
        self._sink = sink.Sink(folder, self._format)
        self._unsaved: list[Output] = []
        self._held_bytes, self._files_due = 0, math.inf
        self._drafts: list[str] | None = checkpoint.get("drafts", [])
        self._said: set[str] = set()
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

    def tally(self) -> Tally:
        """A copy of the counts since the folder's first start."""
        return Tally(self._tally.counts.copy())

    def add(self, output: Output) -> None:
        self._tally.counts.update(output.tally.counts)
        self._warn(output)
        if output.tables:
            self._unsaved.append(output)
            self._hold(output)

    def save(self, with_files: bool) -> None:
        checkpoint, unsaved, self._unsaved = self._checkpoint, self._unsaved, []
        checkpoint.put("counts", self._tally.counts)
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
        self._drafts, tally = None, self.tally()
        for kind in KINDS:
            tally.count(kind, "pending", pending(tally, kind))
        summary = self._summary | tally.summary() | {"cut": iso(cut)}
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

    def _warn(self, output: Output) -> None:
        """Once for each kind of trouble. The counts and rejected/ have the rest."""
        tally = output.tally
        troubles = dict(tally.doubts)
        for learner, why in tally.withheld.items():
            troubles["withheld"] = f"no policy was published for learner {learner!r}: {why}"
        for table in filter(len, output.rejected):
            kind, reason, detail = (table[name][0].as_py() for name in ("kind", "reason", "detail"))
            if reason in _WORTH_A_WARNING:
                troubles[f"{kind} {reason}"] = f"a {kind} is rejected as {reason}: {detail[:300]}"
        for name in sorted(troubles.keys() - self._said):
            say(troubles[name])
        self._said |= troubles.keys()


def _to_disk(path: str) -> None:
    """After a power cut, the checkpoint must not name a file that was never written."""
    with open(path, "rb+") as file:
        os.fsync(file)

"""Checked rows that the learners have not reached, kept in the checkpoint and given by time.

It is an external sort, so a backlog in any order takes disk and not memory.
"""

from collections.abc import Iterator

import pyarrow as pa
from delayed_ops.pipelines.live.checkpoint import Checkpoint

from delayed_ops.join.waiting import in_time_order
from delayed_ops.records import KINDS, Kind
from delayed_ops.state import codec
from delayed_ops.tables.arrays import concat, numbers, trimmed
from delayed_ops.tables.events import instants
from delayed_ops.times import NEVER

# Rows are sorted a run at a time, and stored in blobs. Of a backlog in no order at all, one blob
# of each run is in memory. In a backlog that is about sorted, the runs hardly overlap.
_RUN_BYTES = 24 << 20
_BLOB_ROWS = 1 << 13


class Inbox:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._sql = checkpoint.execute
        self._sql("CREATE TABLE IF NOT EXISTS inbox (earliest INTEGER, blob BLOB)")
        self._sql("CREATE INDEX IF NOT EXISTS inbox_by_time ON inbox (earliest)")
        self._unsorted: dict[Kind, list[pa.Table]] = {kind: [] for kind in KINDS}
        self._unsorted_bytes = 0
        self.earliest = self._earliest_stored()

    def add(self, kind: Kind, rows: pa.Table) -> None:
        if len(rows):
            self._unsorted[kind].append(rows)
            self._unsorted_bytes += rows.nbytes
            self.earliest = min(self.earliest, int(numbers(rows["event_time"]).min()))
        if self._unsorted_bytes >= _RUN_BYTES:
            self.save()

    def take(self, through: int, size: int) -> list[bytes]:
        """Remove the earliest blobs that begin by `through`, up to about `size` bytes.

        Afterwards every row before `earliest` has been taken, and some later ones.
        """
        if self.earliest > through:
            return []
        self.save()
        blobs = []
        while self.earliest <= through and size > 0:
            first = "SELECT rowid, blob FROM inbox ORDER BY earliest LIMIT 1"
            number, blob = self._sql(first).fetchone()
            self._sql("DELETE FROM inbox WHERE rowid = ?", (number,))
            blobs.append(blob)
            self.earliest, size = self._earliest_stored(), size - len(blob)
        return blobs

    def blobs(self) -> Iterator[bytes]:
        """All that was saved, without removing it."""
        return (blob for (blob,) in self._sql("SELECT blob FROM inbox"))

    def __len__(self) -> int:
        return self._sql("SELECT count(*) FROM inbox").fetchone()[0]

    def save(self) -> None:
        for kind, tables in self._unsorted.items():
            if not tables:
                continue
            run, _ = in_time_order(concat(tables).combine_chunks())
            tables.clear()
            for start in range(0, len(run), _BLOB_ROWS):
                for rows in codec.bounded(trimmed(run.slice(start, _BLOB_ROWS))):
                    entry = int(instants(rows)[0]), codec.pack(kind, rows)
                    self._sql("INSERT INTO inbox VALUES (?, ?)", entry)
        self._unsorted_bytes = 0

    def _earliest_stored(self) -> int:
        return self._sql("SELECT coalesce(min(earliest), ?) FROM inbox", (NEVER,)).fetchone()[0]

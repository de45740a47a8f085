"""A stream's driver in storage: a snapshot, and a journal of what was done since.

A step appends only its new rows and one line, so it costs what they cost. After a retry, a move or
a restart, the driver is rebuilt by doing the journal again. A fresh snapshot replaces both once
they are twice what is open, which keeps storage and rebuilds bounded.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any

import pyarrow as pa

from delayed_ops.config import Config
from delayed_ops.records import KINDS, Kind
from delayed_ops.runtime.driver import Driver
from delayed_ops.state import codec
from delayed_ops.tables.tally import Tally

# Entries are (step, blob), so that they may be stored in any order. The snapshot's step is 0.
Entry = tuple[int, bytes]

# Doing a step again takes about as long as reading this many rows.
ROWS_PER_STEP = 64


@dataclass
class Journal:
    """How much is stored. Keep these two numbers with the entries."""

    step: int = 0  # the next one; 0 until there is a snapshot
    stored_rows: int = 0

    def record(
        self, driver: Driver, added: Sequence[bytes], rows: int, watermark: int, cut: int
    ) -> tuple[bool, list[Entry]]:
        """Record a step that is done: `added` blobs of so many `rows`, then one `follow`.

        Return whether the earlier entries are to be dropped, and the entries to store.
        """
        self.stored_rows += rows + ROWS_PER_STEP
        replaces = not self.step or is_overgrown(self.stored_rows, driver)
        if replaces:
            self.step, self.stored_rows = 0, driver.shard.size
            blobs = codec.from_snapshot(driver.shard.snapshot())
        else:
            blobs = [*added, step_blob(watermark, cut)]
        self.step += 1
        return replaces, [(self.step - 1, blob) for blob in blobs]


def is_overgrown(stored_rows: int, driver: Driver) -> bool:
    return stored_rows > 2 * driver.shard.size + 4 * ROWS_PER_STEP


def row_blobs(kind: Kind, rows: pa.Table) -> list[bytes]:
    return [codec.pack(kind, part) for part in codec.bounded(rows)]


def step_blob(watermark: int, cut: int) -> bytes:
    return codec.pack("move", watermark=watermark, cut=cut)


def holds_rows(blob: bytes) -> bool:
    return codec.header_of(blob)["kind"] in KINDS


def rebuild(config: Config, entries: Iterable[Entry], **options: Any) -> Driver:
    """The driver after the last step. `options` are the `Driver`'s, as they were then."""
    steps = groupby(sorted(entries, key=itemgetter(0)), itemgetter(0))
    snapshot, *later = ([blob for _, blob in step] for _, step in steps)
    driver = Driver(config, codec.to_snapshot(snapshot), **options)
    for blobs in later:
        for blob in filter(holds_rows, blobs):
            driver.shard.add(codec.header_of(blob)["kind"], codec.table_of(blob), Tally())
        (line,) = (codec.header_of(blob) for blob in blobs if not holds_rows(blob))
        for _ in driver.follow(line["watermark"], line["cut"]):
            pass  # These outputs were committed when the entry was.
    return driver

"""A stream's driver in storage: a snapshot, and a journal of what was done since.

A step appends only its new rows and one line, so it costs what they cost. After a retry, a move or
a restart, the driver is rebuilt by doing the journal again. A fresh snapshot replaces both once
they are twice what is open, which keeps storage and rebuilds bounded.
"""

from collections.abc import Iterable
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


def is_overgrown(stored_rows: int, driver: Driver) -> bool:
    return stored_rows > 2 * driver.shard.size + 4 * ROWS_PER_STEP


def row_blobs(kind: Kind, rows: pa.Table) -> list[bytes]:
    return [codec.pack(kind, part) for part in codec.bounded(rows)]


def step_blob(watermark: int, cut: int) -> bytes:
    return codec.pack("move", watermark=watermark, cut=cut)


def holds_rows(blob: bytes) -> bool:
    return codec.header_of(blob)["kind"] in KINDS


def add_rows(driver: Driver, blobs: Iterable[bytes], tally: Tally) -> int:
    """Return how many rows they had. The driver's cut does not move."""
    rows = 0
    for blob in blobs:
        table = codec.table_of(blob)
        driver.shard.add(codec.header_of(blob)["kind"], table, tally)
        rows += len(table)
    return rows


def rebuild(config: Config, entries: Iterable[Entry], **options: Any) -> Driver:
    """The driver after the last step. `options` are the `Driver`'s, as they were then."""
    entries = list(entries)
    snapshot = codec.to_snapshot(blob for step, blob in entries if step <= 0)
    driver = Driver(config, snapshot, **options)
    redo(driver, (entry for entry in entries if entry[0] > 0))
    return driver


def redo(driver: Driver, entries: Iterable[Entry]) -> None:
    for _, step in groupby(sorted(entries, key=itemgetter(0)), itemgetter(0)):
        blobs = [blob for _, blob in step]
        add_rows(driver, filter(holds_rows, blobs), Tally())
        (line,) = (codec.header_of(blob) for blob in blobs if not holds_rows(blob))
        for _ in driver.follow(line["watermark"], line["cut"]):
            pass  # These outputs were committed when the entry was.

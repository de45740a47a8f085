"""The journal in two bags, for a store that caps what one commit may write, as Dataflow does.

Rows are stored as they arrive, not by the step that takes them. A large snapshot is written a part
at each step. It goes into the second bag, and so do the steps after it. Once it is whole, the first
bag is emptied, and the two change places.
"""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Protocol

from delayed_ops.config import Config
from delayed_ops.runtime import journal
from delayed_ops.runtime.driver import Driver, as_stream_start, clock_blob
from delayed_ops.state import codec

_SNAPSHOT_BYTES_A_STEP = 16 << 20


class Bag(Protocol):
    def add(self, entry: journal.Entry) -> None: ...
    def read(self) -> Iterable[journal.Entry]: ...
    def clear(self) -> None: ...


@dataclass(kw_only=True)
class Index(journal.Journal):
    """What is in the bags. A snapshot's entries have its mark, which is not above 0, for a step."""

    bag: int = 0  # the one that has a whole snapshot
    mark: int = 0  # of that snapshot
    draft_mark: int = 0  # of the one that is being written to the other bag, or 0
    draft_blobs: int = 0  # how many of its blobs are written


@dataclass
class Loaded:
    driver: Driver
    draft: list[bytes] = field(default_factory=list)  # the blobs that are still to be written


class BagJournal:
    def __init__(self, index: Index, bags: Sequence[Bag]) -> None:
        self._index, self._bags = index, bags

    def add(self, blob: bytes) -> None:
        """Store rows for the next step or, before the first, a table of the starting state."""
        if journal.holds_rows(blob):
            self._open_bag.add((max(1, self._index.step), blob))
        else:
            kind = codec.header_of(blob)["kind"]
            self._open_bag.add((0, codec.pack(kind, as_stream_start(kind, codec.table_of(blob)))))

    def begin(self, driver: Driver) -> None:
        """Before the first step: the starting state's tables become the first snapshot."""
        shard = driver.shard
        self._open_bag.add((0, clock_blob(shard, tables=0)))
        self._index.step, self._index.stored_rows = 1, shard.size

    def end_step(self, loaded: Loaded, rows: int, watermark: int, cut: int) -> None:
        """Record a step that took so many of the added `rows`, and then did one `follow`."""
        index = self._index
        self._open_bag.add((index.step, journal.step_blob(watermark, cut)))
        index.step += 1
        index.stored_rows += rows + journal.ROWS_PER_STEP
        if not index.draft_mark and journal.is_overgrown(index.stored_rows, loaded.driver):
            index.stored_rows = loaded.driver.shard.size
            blobs = codec.from_snapshot(loaded.driver.shard.snapshot())
            if sum(map(len, blobs)) > _SNAPSHOT_BYTES_A_STEP:
                loaded.draft = self._start_draft(blobs)
            else:
                self._open_bag.clear()
                for blob in blobs:
                    self._open_bag.add((index.mark, blob))
        if index.draft_mark:
            self._write_some(loaded.draft)

    def load(self, config: Config, join_only: bool) -> Loaded:
        """The driver after the last step, without the rows that were added since."""
        index = self._index
        # Sorted, so that each worker comes to the same snapshot, and can go on with another's.
        entries = sorted(self._done(self._bags[index.bag], index.mark))
        loaded = Loaded(journal.rebuild(config, entries, join_only=join_only))
        if index.draft_mark:
            loaded.draft = self._start_draft(codec.from_snapshot(loaded.driver.shard.snapshot()))
            journal.redo(loaded.driver, self._done(self._open_bag, None))
        return loaded

    @property
    def _open_bag(self) -> Bag:
        return self._bags[self._index.bag ^ bool(self._index.draft_mark)]

    def _done(self, bag: Bag, mark: int | None) -> Iterable[journal.Entry]:
        return (
            entry for entry in bag.read() if 0 < entry[0] < self._index.step or entry[0] == mark
        )

    def _start_draft(self, blobs: list[bytes]) -> list[bytes]:
        """Blobs that are stored already count only if they are of the very same snapshot."""
        index = self._index
        mark = -1 - reduce(lambda checksum, blob: zlib.crc32(blob, checksum), blobs, 0)
        if mark != index.draft_mark:
            index.draft_mark, index.draft_blobs = mark, 0
        return blobs[index.draft_blobs :]

    def _write_some(self, draft: list[bytes]) -> None:
        index, written = self._index, 0
        while draft and written < _SNAPSHOT_BYTES_A_STEP:
            written += len(draft[0])
            self._open_bag.add((index.draft_mark, draft.pop(0)))
            index.draft_blobs += 1
        if not draft:
            self._bags[index.bag].clear()
            index.bag, index.mark, index.draft_mark = 1 - index.bag, index.draft_mark, 0

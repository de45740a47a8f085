"""A key group's shard as Beam state: a snapshot, and a journal of what was done since.

A firing appends only its new rows and one line, so it costs what they cost. The shard itself
stays in the worker's memory under a token that the key's state also holds. After a retry or a
move the two differ, and the shard is rebuilt by doing the journal again. A fresh snapshot
replaces both once they are twice what is open, which keeps state and rebuilds bounded.
"""

import threading
import time
import uuid
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

from delayed_ops.records import KINDS
from delayed_ops.runtime.shard import Shard
from delayed_ops.state import codec
from delayed_ops.tables import events
from delayed_ops.tables.output import Output
from delayed_ops.tables.tally import Tally
from delayed_ops.times import SECOND
from delayed_ops.transforms import overflow
from delayed_ops.transforms.plan import Plan

# Entries are (step, blob), since a bag keeps no order. The snapshot's step is 0.
Entry = tuple[int, bytes]

_MOVE = "move"
# Doing a firing again takes about as long as reading this many rows.
ROWS_PER_MOVE = 64


def move_blob(watermark: int, cut: int) -> bytes:
    return codec.pack(_MOVE, watermark=watermark, cut=cut)


def holds_rows(blob: bytes) -> bool:
    return codec.header_of(blob)["kind"] in KINDS


def add_rows(shard: Shard, arrived: Iterable[bytes], tally: Tally) -> int:
    """Return how many rows these blobs had."""
    rows = 0
    for blob in arrived:
        table = overflow.table_of(blob)
        shard.add(codec.header_of(blob)["kind"], table, tally)
        rows += len(table)
    return rows


def move(shard: Shard, watermark: int, cut: int) -> Iterator[Output]:
    """Go as far as a stream may, once every row up to `watermark` has come."""
    yield from shard.advance(min(watermark, cut))
    if watermark > cut:
        while (tick := shard.late_loss_instant()) <= watermark:
            yield from shard.advance(tick)
        yield shard.publish_early(watermark)


def rebuild(plan: Plan, entries: Iterable[Entry]) -> Shard:
    steps = groupby(sorted(entries, key=itemgetter(0)), itemgetter(0))
    snapshot, *firings = ([blob for _, blob in step] for _, step in steps)
    shard = Shard(plan.config, codec.to_snapshot(snapshot), plan.join_only)
    for firing in firings:
        add_rows(shard, filter(holds_rows, firing), Tally())
        (line,) = (codec.header_of(blob) for blob in firing if not holds_rows(blob))
        for _ in move(shard, line["watermark"], line["cut"]):
            pass  # These outputs were committed when the entry was.
    return shard


def first_shard(plan: Plan, arrived: list[bytes], done_until: int) -> Shard:
    """A key's shard before its first rows: empty, or its part of the starting state."""
    start = codec.to_snapshot(blob for blob in arrived if not holds_rows(blob))
    start.done_until, start.late_until = done_until, max(done_until, plan.start_late_until)
    if plan.streaming and "waiting_loss" in start.tables:
        start.tables["waiting_loss"] = list(map(events.as_preloaded, start.tables["waiting_loss"]))
    return Shard(plan.config, start, plan.join_only)


class ShardCache:
    """The shards in this process, or their `Ending`s. One is out of the cache while a firing
    changes it, so a failure leaves nothing half-done behind."""

    def __init__(self) -> None:
        self._entries: dict[tuple[str, str], tuple[str, Any, float]] = {}
        self._lock = threading.Lock()

    def take(self, plan: Plan, key: str, token: str | None) -> Any:
        with self._lock:
            entry = self._entries.pop((plan.identity, key), None)
        return entry[1] if entry and entry[0] == token else None

    def put(self, plan: Plan, key: str, shard: Any) -> str:
        token, now = uuid.uuid4().hex, time.monotonic()
        # A key that has moved to another worker never asks for its shard again.
        expiry = now + max(900, 10 * plan.config.tick_micros / SECOND)
        with self._lock:
            self._entries[plan.identity, key] = token, shard, expiry
            while self._entries[oldest := next(iter(self._entries))][2] < now:
                del self._entries[oldest]
        return token


CACHE = ShardCache()

"""The outputs of a folder and of the runs behind it, read as those of one long run."""

import os
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import cached_property
from itertools import repeat, takewhile
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from delayed_ops.errors import InputError, SettingsError
from delayed_ops.evaluation.repeats import SeenSlots, distinct_rows
from delayed_ops.io import history
from delayed_ops.io.latest_policies import read_latest
from delayed_ops.io.outputs import read_json_lines, scan
from delayed_ops.records import RecordName, arrow_schema
from delayed_ops.tables.arrays import Array, arrow, concat, decoded, numbers
from delayed_ops.tables.output import TABLES
from delayed_ops.threads import ahead
from delayed_ops.times import BEFORE_ALL, NEVER, SECOND, to_micros

_BATCH_BYTES = 8 << 20


class Run:
    """A replay's folder with the runs that it was resumed from, or a stream's folder so far.

    Args:
        folder: The `--output` of a replay or a stream, local or remote.
        since: Leave out the decisions before this time. Without a zone it is UTC.
        until: Leave out the decisions at or after this time.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> None:
        self.folder = os.path.expanduser(folder).rstrip("/") or "/"
        self.since = BEFORE_ALL if since is None else to_micros(since)
        self.until = NEVER if until is None else to_micros(until)
        if since and until and self.since >= self.until:
            raise SettingsError(f"since ({since}) is not before until ({until})")
        self.narrowed = bool(since or until)
        self.history = history.history(self.folder)
        newest = self.history.runs[-1]
        self.summary: dict[str, Any] = newest.summary
        if self.summary["format_version"] not in range(1, history.SUMMARY_VERSION + 1):
            raise InputError(f"{self.folder} is from a later release: upgrade delayed-ops")
        self.settings: dict[str, Any] = self.summary["settings"]
        self.window = round((self.settings["window"] or 0) * SECOND)
        self.is_stream = newest.is_stream
        # A stream's files may lag behind its summary, so its cut is taken from its slots.
        self.cut = None if self.is_stream else newest.cut
        self.pending = None if self.is_stream else self.summary["decisions"]["pending"]
        # Listed once, so that every pass sees the same files of a running stream.
        self._paths = [{name: run.paths(name) for name in TABLES} for run in self.history.runs]

    @property
    def problems(self) -> list[str]:
        return self.summary.get("problems", [])

    @property
    def is_one_replay(self) -> bool:
        """Then `summary` has the counts of all that is covered."""
        return len(self.history.runs) == 1 and not (self.is_stream or self.narrowed)

    @property
    def lacks_start(self) -> bool:
        """Whether there may be earlier runs that are not at hand. Format 1 does not say."""
        oldest = self.history.runs[0]
        unknown = oldest.summary["format_version"] == 1 and not self.narrowed
        return bool(self.history.missing) or oldest.since != BEFORE_ALL or unknown

    def slots(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        """In no order. They also have `event_time`, `decision_time` and `time`: when each was
        decided or, for an anonymous loss, when it came."""
        for table in self._rows("slots", [*columns, "event_time", "decision_time"]):
            times = pc.coalesce(table["decision_time"], table["event_time"])
            table = table.append_column("time", arrow(numbers(times)))
            if len(table := self._narrow(table, numbers(times))):
                yield table

    def policies(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        """Those published at ticks before `until`, in no order. They also have `as_of`."""
        for table in self._rows("policies", [*columns, "as_of", "final"]):
            yield _where(table, ~numbers(table["final"]) & (numbers(table["as_of"]) < self.until))

    def rejected(self) -> Iterator[pa.Table]:
        for table in self._rows("rejected", arrow_schema("rejected").names):
            times = table["event_time"].cast(pa.int64()).fill_null(BEFORE_ALL - 1)
            yield self._narrow(table, numbers(times))

    @cached_property
    def latest_policies(self) -> pa.Table:
        schema = arrow_schema("policies")
        if self.is_stream and not self._paths[-1]["policies"]:
            return schema.empty_table()
        return read_json_lines(read_latest(self.folder), schema)

    def _narrow(self, table: pa.Table, times: Array) -> pa.Table:
        if not self.narrowed:
            return table
        return _where(table, (self.since <= times) & (times < self.until))

    def _rows(self, name: RecordName, columns: Sequence[str]) -> Iterator[pa.Table]:
        """The next batch is read while one is used."""
        batches = _gathered(
            table
            for run, paths in zip(self.history.runs, self._paths, strict=True)
            for table in _rows_of(run, paths[name], name, list(dict.fromkeys(columns)))
        )
        read = ahead(lambda _: next(batches, None), repeat(None))
        return takewhile(lambda table: table is not None, read)


def _rows_of(
    run: history.Run, paths: list[str], name: RecordName, columns: list[str]
) -> Iterator[pa.Table]:
    if not run.is_stream:
        if not paths:
            raise InputError(f"{run.folder} is incomplete: {name}/ has no part-* file")
        tables = scan(paths, name, columns)
    elif name == "slots":
        # Where a recovery wrote a slot again, the later file has what the learner went on from.
        keyed = list(dict.fromkeys([*columns, "learner_id", "virtual_slot"]))
        seen = SeenSlots()
        tables = (
            _where(table, seen.add(table)).select(columns)
            for table in _gathered(scan(paths[::-1], name, keyed))
        )
    else:  # A repeated policy does no harm.
        tables = scan(paths, name, columns)
        tables = distinct_rows(_gathered(tables)) if name == "rejected" else tables
    count = 0
    for table in tables:
        count += len(table)
        yield _where(table, run.counting(name, table))
    if name == "slots" and not run.is_stream and count != run.summary["updates"]:
        raise InputError(f"{run.folder}: slots/ lacks files, or has another run's")


def _gathered(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Small files are put together, as each batch has a cost of its own."""
    held, size = [], 0
    for table in filter(len, tables):
        held.append(table)
        if (size := size + table.nbytes) >= _BATCH_BYTES:
            yield _joined(held)
            held, size = [], 0
    if held:
        yield _joined(held)


def _joined(tables: list[pa.Table]) -> pa.Table:
    alike = all(table.schema == tables[0].schema for table in tables)
    return concat(tables if alike else list(map(decoded, tables)))


def _where(table: pa.Table, kept: Array) -> pa.Table:
    return table if np.all(kept) else table.filter(arrow(kept))

"""The runs behind an output folder: the folder's own, the one that it resumed, and so on.

Each `summary.json` has the run's name (`run`), a link to the run that it resumed (`previous`) and
the instant that it went on from (`since`). A run that went back replaces what the earlier ones hold
after that instant, so the stretches that count fit together as one long run.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa

from delayed_ops.errors import InputError
from delayed_ops.io import files
from delayed_ops.records import RecordName
from delayed_ops.tables.arrays import Array, filled, numbers, whole
from delayed_ops.times import BEFORE_ALL, NEVER, SECOND, to_datetime, to_micros

SUMMARY = "summary.json"
SUMMARY_VERSION = 2
# The join gives these reasons when the row's window closes, and this one at the row's own time.
_AT_CLOSE, _AT_ONCE = ("no_loss", "unmatched_loss", "incomplete_probes"), "duplicate_"


@dataclass(frozen=True)
class Run:
    """One folder. Its slots and policies count up to and including `until`."""

    folder: str
    summary: dict[str, Any]
    until: int = NEVER

    @classmethod
    def at(cls, folder: str) -> "Run | None":
        """None where the folder has no summary, or one that is not ours."""
        try:
            data = files.read_file(folder, SUMMARY)
            summary = json.loads(data)
        except (FileNotFoundError, NotADirectoryError, json.JSONDecodeError, UnicodeDecodeError):
            return None
        if not (isinstance(summary, dict) and {"format_version", "settings"} <= summary.keys()):
            return None
        # Format 1 gave runs no names, and a stream's summary changes as it runs.
        unnamed = "stream" if summary.get("stream") else hashlib.sha256(data).hexdigest()[:32]
        return cls(folder, {"run": unnamed} | summary)

    @property
    def name(self) -> str:
        return self.summary["run"]

    @property
    def is_stream(self) -> bool:
        return bool(self.summary.get("stream"))

    @property
    def since(self) -> int:
        return _micros(self.summary.get("since"))

    @property
    def cut(self) -> int:
        return _micros(self.summary.get("cut"))

    def paths(self, record: RecordName) -> list[str]:
        """The table's files. While `--overwrite` swaps them, the folder holds two runs' files."""
        if (names := self.summary.get("files")) is not None:
            return [files.inside(self.folder, n) for n in names if n.startswith(f"{record}/part-")]
        found = files.paths_in(files.inside(self.folder, record), "part-*")
        return [path for path in found if path.endswith((".parquet", ".avro", ".jsonl"))]

    def counting(self, record: RecordName, table: pa.Table | pa.RecordBatch) -> Array:
        """Which rows no later run has replaced.

        It reads `as_of` of policies, `event_time` of slots, and that and `reason` of rejected rows.
        A row that is wrong in itself is reported once, by the run that first read it.
        """
        if self.until == NEVER:
            return np.ones(len(table), bool)
        column = whole(table["as_of" if record == "policies" else "event_time"])
        times = numbers(filled(column.view(pa.int64()), BEFORE_ALL))
        if record != "rejected":
            return times <= self.until
        window = round((self.summary["settings"]["window"] or 0) * SECOND)
        reasons = whole(table["reason"]).dictionary_encode()
        waits = [
            window if reason in _AT_CLOSE else 0 if reason.startswith(_AT_ONCE) else -NEVER
            for reason in reasons.dictionary.to_pylist()
        ]
        return times + np.array(waits, np.int64)[numbers(reasons.indices)] <= self.until

    def link_from(self, folder: str) -> dict[str, str]:
        """The `previous` of a run in `folder` that resumes this one."""
        here, there = files.absolute(self.folder), files.absolute(folder)
        link = {"run": self.name, "folder": here}
        if files.is_local(here) and files.is_local(there) and here[:2] == there[:2]:  # one drive
            link["relative"] = os.path.relpath(here, there)
        return link


@dataclass(frozen=True)
class History:
    runs: list[Run]  # the oldest first
    # Where an earlier run was, if it has gone. All up to the first run's `since` is then lacking.
    missing: str | None = None


def history(folder: str | os.PathLike[str]) -> History:
    """The runs behind a replay's or a stream's folder, as far back as they are still there."""
    if not (newest := Run.at(os.path.expanduser(folder))):
        raise InputError(f"{folder} holds no finished run: it has no {SUMMARY} of ours")
    runs = list(going_back(newest))
    link = runs[-1].summary.get("previous")
    is_whole = any(run.since == BEFORE_ALL for run in runs)
    return History(runs[::-1], link["folder"] if link and not is_whole else None)


def going_back(run: Run) -> Iterator[Run]:
    """This run and then the earlier ones, each read only when it is asked for."""
    seen, neighbours = set(), _Neighbours()
    while run.folder not in seen:
        yield run
        seen.add(run.folder)
        if not (link := run.summary.get("previous")):
            return
        if not (earlier := _follow(link, run.folder) or neighbours.find(link, run.folder)):
            return
        run = replace(earlier, until=min(run.until, run.since))


def iso(micros: int) -> str | None:
    """A time as a summary has it."""
    return None if micros == BEFORE_ALL else to_datetime(micros).isoformat()


def _micros(text: str | None) -> int:
    return to_micros(datetime.fromisoformat(text)) if text else BEFORE_ALL


def _follow(link: dict[str, str], folder: str) -> Run | None:
    """The relative path comes first, so that runs which are moved or copied together stay so."""
    places = [link["folder"]]
    if "relative" in link and files.is_local(folder):
        places.insert(0, os.path.normpath(os.path.join(files.absolute(folder), link["relative"])))
    runs = filter(None, map(Run.at, places))
    return next((run for run in runs if run.name == link["run"]), None)


class _Neighbours:
    """Finds a run that has been renamed, among the folders beside the one that names it."""

    def __init__(self) -> None:
        self._by_parent: dict[str, dict[str, Run]] = {}

    def find(self, link: dict[str, str], folder: str) -> Run | None:
        parent = os.path.dirname(files.absolute(folder))
        if parent not in self._by_parent:
            self._by_parent[parent] = {run.name: run for run in _runs_in(parent)}
        return None if link["run"] == "stream" else self._by_parent[parent].get(link["run"])


def _runs_in(parent: str) -> Iterator[Run]:
    # On an object store, a pattern would list every file under the parent.
    for path in files.paths_in(parent, f"*/{SUMMARY}") if files.is_local(parent) else ():
        try:
            yield from filter(None, [Run.at(os.path.dirname(path))])
        except OSError:
            continue  # someone else's

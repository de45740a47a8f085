"""Choosing the state that a resumed run starts from, when rows come from before the cut.

A state holds, as waiting rows, all that its files have after its own cut. So from an earlier state
a run reads only the files that came since, unless one of the state's own has been replaced. Then
the waiting rows are dropped, and every file that reaches past that cut is read again.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from delayed_ops.pipelines.replay.input_files import Content, InputFiles
from delayed_ops.pipelines.replay.replacements import Replacements

from delayed_ops.errors import StateError
from delayed_ops.io import files
from delayed_ops.io.history import Run, going_back
from delayed_ops.records import KINDS, Kind
from delayed_ops.state import mending
from delayed_ops.state.files_read import FileRead, read_record
from delayed_ops.state.folder import Manifest
from delayed_ops.state.saving import (
    load_manifest,
    load_snapshot,
    manifest_of,
    open_state,
    own_manifest,
)
from delayed_ops.state.snapshot import Snapshot
from delayed_ops.tables.arrays import numbers
from delayed_ops.times import BEFORE_ALL


@dataclass(frozen=True)
class State:
    folder: str
    manifest: Manifest
    name: str = ""  # of its manifest, where the folder holds more than one state

    @property
    def path(self) -> str:
        return files.inside(self.folder, self.name) if self.name else self.folder

    def is_whole(self) -> bool:
        return all(files.exists(files.inside(self.folder, name)) for name in self.manifest.files)


@dataclass(frozen=True)
class Start:
    """Where a run starts, and what it reads besides the new files."""

    state: State | None = None  # None for the very beginning
    since: int = BEFORE_ALL
    keeps_waiting_rows: bool = True
    again: Sequence[FileRead] = ()
    # The new files' rows up to these times are `before_cut`.
    refused_until: dict[Kind, int] = field(default_factory=lambda: dict.fromkeys(KINDS, BEFORE_ALL))


class Resumed:
    """The state that `--resume` names."""

    def __init__(self, folder: str) -> None:
        folder, manifest = open_state(folder)
        parent, name = os.path.split(folder)
        self.run = Run.at(parent if name == "state" else folder)
        self.state = State(folder, manifest, _own_name(folder, manifest))
        self.is_harmed, self.cut = mending.is_harmed(manifest), manifest.cut
        self.record = read_record(self.state.folder, manifest.inputs)
        # Rows that an Engine or a stream took in cannot be read again. They go up to this time.
        self.other_rows_until: int = manifest.inputs.get("other_rows_until", BEFORE_ALL)
        if "other_rows_until" not in manifest.inputs:
            self._look_into_state(is_replay=name == "state" and "files" in manifest.inputs)

    def earlier_states(self) -> Iterator[State | None]:
        """This one and then, the latest first, those that no later run has replaced."""
        if not self.is_harmed:
            yield self.state
        if self.run and self.state.manifest.inputs.get("run") == self.run.name:
            for run in going_back(self.run):
                for state in _states_of(run):
                    if state.manifest.cut <= run.until and state != self.state:
                        yield state
        yield None

    def _look_into_state(self, is_replay: bool) -> None:
        snapshot = load_snapshot(self.state.folder, self.state.manifest)
        last = _latest_time(snapshot)
        self.record = [e._replace(last=min(e.last, last)) for e in self.record]
        if not (is_replay and self.run and not self.run.is_stream):
            self.other_rows_until = last
        if self.is_harmed:
            self.cut = mending.rewound(snapshot, self.state.manifest).done_until


def choose_start(
    resumed: Resumed,
    given: InputFiles,
    replaced: Replacements,
    late: tuple[int, int],
    too_old: int,
    are_joined: bool,
) -> Start:
    """Go back to before the `late` rows, which lie between two times, or as far as is possible.

    `are_joined` says that equal rows are separate events, so that none may be read twice.
    """
    alive: dict[Content, list[FileRead]] = {}
    for entry in [*given.given, *given.not_given()]:
        if entry not in replaced.whole:
            alive.setdefault(given.content(entry), []).append(entry)
    doubled = set(map(given.content, replaced.partial)) if are_joined else set()

    best = None
    for state in resumed.earlier_states():
        since = state.manifest.cut if state else BEFORE_ALL
        if since >= late[1]:
            continue
        needed = {content for content, entries in alive.items() if entries[0].last > since}
        held = _contents_after(state, resumed, given)
        if state and held <= needed - doubled:
            keeps, again = True, _located(needed - held, alive)
        else:
            keeps, again = False, _located(needed, alive)
        if again is not None and (keeps or since >= resumed.other_rows_until):
            best = Start(state, since, keeps, again)
            if since < late[0]:
                break
    best = best or Start(resumed.state, resumed.cut)

    refused_until = {}
    for kind in KINDS:
        gone = [entry.last for entry in replaced.whole | replaced.partial if entry.kind == kind]
        # Rows that stand in for earlier ones count however old they are, or both would be lost.
        stands_in = any(e.kind == kind and e.first <= too_old for e in replaced.whole)
        refused_until[kind] = best.since if stands_in else max(best.since, too_old)
        if are_joined and best.keeps_waiting_rows and best.state == resumed.state:
            refused_until[kind] = max(refused_until[kind], *gone, BEFORE_ALL)
    return replace(best, refused_until=refused_until)


def _own_name(folder: str, manifest: Manifest) -> str:
    """It stays this state's, whatever an `--overwrite` does to `manifest.json`."""
    name = own_manifest(manifest.inputs.get("run", ""))
    return name if files.exists(files.inside(folder, name)) else ""


def _states_of(run: Run) -> Iterator[State]:
    """Its final state, and the checkpoint before that. A team may have deleted either."""
    folder = files.inside(run.folder, "state")
    try:
        manifest = manifest_of(run)
        if manifest.inputs.get("run") != run.name and "files" not in manifest.inputs:
            return  # a stream's, or an Engine has saved over it
        states = (
            []
            if mending.is_harmed(manifest)
            else [State(folder, manifest, _own_name(folder, manifest))]
        )
        if "checkpoint" in manifest.inputs:
            name = own_manifest(f"{run.name}-checkpoint")
            states.append(State(folder, load_manifest(folder, name), name))
    except StateError:
        return
    yield from filter(State.is_whole, states)


def _contents_after(state: State | None, resumed: Resumed, given: InputFiles) -> set[Content]:
    """The files that the state's waiting rows may be from."""
    if state is None:
        return set()
    if state == resumed.state:
        record = resumed.record
    else:
        # Format 1 noted no times, but the later record has a bound for each of its files.
        last = {given.content(entry): entry.last for entry in resumed.record if entry.rows < 0}
        record = [
            entry._replace(last=last.get(given.content(entry), entry.last))
            if entry.rows < 0
            else entry
            for entry in read_record(state.folder, state.manifest.inputs)
        ]
    return {given.content(entry) for entry in record if entry.last > state.manifest.cut}


def _located(contents: set[Content], alive: dict[Content, list[FileRead]]) -> list[FileRead] | None:
    """One file for each, or None where some can no longer be read."""
    found = []
    for content in contents:
        if not (entry := next(filter(_is_unchanged, alive[content]), None)):
            return None
        found.append(entry)
    return sorted(found)


def _is_unchanged(entry: FileRead) -> bool:
    file = files.stat(entry.path)
    if file is None or file.size != entry.size:
        return False
    return file.modified == entry.modified or files.fingerprint(file).startswith(entry.fingerprint)


def _latest_time(snapshot: Snapshot) -> int:
    waiting = [rows for kind in KINDS for rows in snapshot.tables.get(f"waiting_{kind}", ())]
    return max([snapshot.done_until, *(int(numbers(rows["event_time"]).max()) for rows in waiting)])

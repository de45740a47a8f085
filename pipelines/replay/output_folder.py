"""A replay's output folder. Workers write to a staging area in it, and `commit` moves their
files into place, so a run that stops half-way leaves no results and can be run again."""

import json
import os
import shutil
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from apache_beam.io.filesystems import FileSystems

from delayed_ops.errors import SettingsError
from delayed_ops.io.files import is_local, write_file
from delayed_ops.io.writers import write_table
from delayed_ops.records import arrow_schema
from delayed_ops.state.folder import MANIFEST, Manifest
from delayed_ops.tables.output import TABLES

SUMMARY = "summary.json"
_STAGING = ".unfinished"
_RESULTS = (*TABLES, "state", "report.html")


def absolute(path: str) -> str:
    return os.path.realpath(os.path.expanduser(path)) if is_local(path) else path.rstrip("/")


class OutputFolder:
    def __init__(self, path: str, overwrite: bool, resumed_state: str | None) -> None:
        self.path, self._overwrite = absolute(path), overwrite
        if is_local(path) and os.path.isfile(self.path):
            raise SettingsError(f"--output {path} is a file, not a folder")
        if resumed_state:
            state = absolute(resumed_state)
            if self.path == state or f"{state}/".startswith(
                tuple(f"{self._at(n)}/" for n in _RESULTS)
            ):
                raise SettingsError(
                    f"--output {path} holds the state to resume: choose another folder"
                )
        self._refuse_earlier_run()
        self.staging = FileSystems.join(self.path, _STAGING, uuid.uuid4().hex)
        self.staged_state = FileSystems.join(self.staging, "state")

    def begin(self) -> None:
        """Fail now, and not after all the work, where the folder cannot be written."""
        if is_local(self.path):
            os.makedirs(self.staging)

    def commit(
        self,
        staged: Mapping[str, Sequence[str]],
        format: str,
        state: Manifest,
        summary: dict[str, Any],
    ) -> None:
        self._refuse_earlier_run()
        # The summary goes first and comes last: a folder that has one is whole.
        self._delete(SUMMARY, *_RESULTS)
        moves = {}
        for name in (*TABLES, "state"):
            if is_local(self.path):
                os.makedirs(self._at(name))
        for name in TABLES:
            for number, path in enumerate(staged.get(name, ())):
                moves[path] = self._at(name, f"part-{number:05}.{format}")
            if not staged.get(name):  # so that the folder still reads as a table
                empty = arrow_schema(name).empty_table()
                write_table(empty, self._at(name, f"part-00000.{format}"), format, name)
        for part in state.parts:
            moves[FileSystems.join(self.staged_state, part)] = self._at("state", part)
        FileSystems.rename(list(moves), list(moves.values()))
        write_file(self._at("state"), MANIFEST, state.encode())
        write_file(self.path, SUMMARY, json.dumps(summary, indent=2).encode() + b"\n")
        self._delete(_STAGING)

    def abandon(self) -> None:
        """Remove what a failed run has staged."""
        self._delete(FileSystems.join(_STAGING, FileSystems.split(self.staging)[1]))
        staging = self._at(_STAGING)
        # Beside the results of a killed run, the staging area is what lets them be replaced.
        half_committed = not self._holds(SUMMARY) and any(map(self._holds, _RESULTS))
        if os.path.isdir(staging) and not os.listdir(staging) and not half_committed:
            os.rmdir(staging)

    def _refuse_earlier_run(self) -> None:
        if self._overwrite:
            return
        was_killed = self._holds(_STAGING) and not self._holds(SUMMARY)
        if not was_killed and (found := [n for n in (SUMMARY, *_RESULTS) if self._holds(n)]):
            raise SettingsError(
                f"{self.path} holds an earlier run ({found[0]}): "
                "choose another --output, or replace it with --overwrite"
            )

    def _at(self, *names: str) -> str:
        return FileSystems.join(self.path, *names)

    def _holds(self, name: str) -> bool:
        return bool(self._paths_of(name))

    def _paths_of(self, name: str) -> list[str]:
        if FileSystems.exists(path := self._at(name)):
            return [path]
        # An object store has no folders, only files with a common prefix.
        below = [] if is_local(path) else FileSystems.match([f"{path}/**"])[0].metadata_list
        return [file.path for file in below]

    def _delete(self, *names: str) -> None:
        for name in names:
            if paths := self._paths_of(name):
                if is_local(paths[0]):
                    # Beam would read a [ or * in the path as a pattern.
                    (shutil.rmtree if os.path.isdir(paths[0]) else os.remove)(paths[0])
                else:
                    FileSystems.delete(paths)

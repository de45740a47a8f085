"""A replay's output folder, which holds one whole result at every moment once it has held any.

Workers write to a staging area in it. `summary.json` lists the result's files, so a commit puts the
new files beside the old, replaces the summary, and then removes the old. Where it can, it exchanges
the whole folder instead, which a program that lists `slots/` cannot see half done either.
"""

import json
import os
import re
import shutil
import time
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from glob import escape
from typing import Any

from delayed_ops.pipelines.replay import folder_calls

from delayed_ops.errors import SettingsError, StateError
from delayed_ops.io import files
from delayed_ops.io.history import SUMMARY, Run
from delayed_ops.serving.loading import LATEST_POLICIES
from delayed_ops.state.folder import MANIFEST
from delayed_ops.state.saving import load_manifest
from delayed_ops.tables.output import TABLES

_STAGING, _JOURNAL, _REPORT = ".unfinished", "commit.json", "report.html"
_FOLDERS = (*TABLES, "state")
# A summary's list is not trusted to lead anywhere else.
_RESULT_FILE = rf"({'|'.join(_FOLDERS)})/(part|files|manifest)[\w.-]+|{LATEST_POLICIES}|{_REPORT}"
_PART = rf"({'|'.join(TABLES)})/part-\d{{5}}(-[0-9a-f]{{8}})?\.(parquet|avro|jsonl)"
# The files whose names are the same in every result. They are replaced just after the summary.
_REPLACED = (f"state/{MANIFEST}", LATEST_POLICIES)
_SECONDS_A_COMMIT_MAY_TAKE = 3600


class OutputFolder:
    def __init__(self, path: str, overwrite: bool, resumed_state: str | None) -> None:
        self.path, self._overwrite, self._is_locked = files.absolute(path), overwrite, False
        self.run_name = uuid.uuid4().hex
        self.staging = self._at(_STAGING, self.run_name)
        if os.path.isfile(self.path):
            raise SettingsError(f"--output {path} is a file, not a folder")
        ours = tuple(f"{self._at(name)}/" for name in _FOLDERS)
        if resumed_state and (resumed_state == self.path or f"{resumed_state}/".startswith(ours)):
            raise SettingsError(f"--output {path} holds the state to resume: choose another folder")
        self._earlier = self._earlier_result()

    def refuse_inputs(self, paths: Iterable[str]) -> None:
        if self._earlier and (doomed := sorted(set(paths) & set(map(self._at, self._earlier)))):
            raise SettingsError(
                f"--overwrite would remove the input {doomed[0]}: choose another --output"
            )

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Fail now, and not after all the work, where the folder is busy or cannot be written."""
        is_new = files.is_local(self.path) and not os.path.exists(self.path)
        with folder_calls.locked(self.path) as self._is_locked:
            self._earlier = self._earlier_result()
            if files.is_local(self.path):
                os.makedirs(self.staging)
            try:
                yield
            finally:
                self._clean_up()
                if is_new and not os.listdir(self.path):
                    os.rmdir(self.path)

    def commit(self, staged: Mapping[str, str], summary: dict[str, Any]) -> None:
        """`staged` has the path of each file by the name that it is to have."""
        earlier = self._earlier = self._earlier_result()
        if files.exists(self._at(MANIFEST)):  # an Engine's, which is older than this result
            with suppress(StateError):
                summary["supersedes"] = min(load_manifest(self.path).parts)
        if self._is_locked and earlier and self._exchange(staged, summary):
            return
        taken = self._listed()
        moves = {self._unless_taken(name, taken): path for name, path in staged.items()}
        files.write_file(self.staging, _JOURNAL, json.dumps([*earlier, *moves]).encode())
        first = [name for name in moves if not (earlier and name in _REPLACED)]
        files.move({moves[name]: self._at(name) for name in first})
        files.write_file(self.path, SUMMARY, _encoded(summary, moves))
        files.move({moves[name]: self._at(name) for name in moves.keys() - first})

    def _exchange(self, staged: Mapping[str, str], summary: dict[str, Any]) -> bool:
        """Only where all in the folder is ours, and this process is not in it."""
        ours = {SUMMARY, _STAGING, *_FOLDERS, *self._earlier}
        is_ours = ours.issuperset([*os.listdir(self.path), *self._listed()])
        has_links = any(os.path.islink(self._at(name)) for name in _FOLDERS)
        if not is_ours or has_links or f"{os.getcwd()}/".startswith(f"{self.path}/"):
            return False
        spare = f"{self._spare_prefix}{self.run_name}"
        try:
            os.mkdir(spare)
            shutil.copystat(self.path, spare)
            for name, path in staged.items():
                os.makedirs(os.path.dirname(files.inside(spare, name)), exist_ok=True)
                os.link(path, files.inside(spare, name))
            files.write_file(spare, SUMMARY, _encoded(summary, staged))
            folder_calls.exchange(spare, self.path)
        except OSError:
            return False
        self._is_locked = False  # The lock went with the old folder.
        shutil.rmtree(spare, ignore_errors=True)
        return True

    @property
    def _spare_prefix(self) -> str:
        parent, name = os.path.split(self.path)
        return os.path.join(parent, f".{name}{_STAGING}-")

    def _earlier_result(self) -> list[str]:
        """The files here that a replay wrote. It raises where they may not be replaced."""
        run, listed = Run.at(self.path), self._listed()
        if run and run.is_stream:
            raise SettingsError(f"{self.path} is a stream's folder: choose another --output")
        unfinished = {name for path in self._journals() for name in _read_journal(path)}
        ours = unfinished | set(run.summary.get("files", ()) if run else ())
        with suppress(StateError):
            state = load_manifest(self._at("state"))
            ours |= {f"state/{name}" for name in (MANIFEST, *state.files)}
        if (run and "files" not in run.summary) or (not run and f"state/{MANIFEST}" in ours):
            ours |= {name for name in listed if re.fullmatch(_PART, name)}
            ours |= {f"state/{MANIFEST}", LATEST_POLICIES}
        if run and files.exists(self._at(_REPORT)):
            with files.open_file(self._at(_REPORT)) as report:
                ours |= {_REPORT} if b"delayed-ops" in report.read(2048) else set()

        for name in (SUMMARY, *_REPLACED, *_FOLDERS):
            if not (name in ours or (run and name == SUMMARY)) and files.exists(self._at(name)):
                raise SettingsError(
                    f"{self._at(name)} is not from a replay, and stays: choose another --output"
                )
        others = [SUMMARY] if run else sorted(listed - unfinished)
        others += [_REPORT] if files.exists(self._at(_REPORT)) else []
        if others and not self._overwrite:
            raise SettingsError(
                f"{self.path} holds {'an earlier run' if run else others[0]}: "
                "choose another --output, or write there all the same with --overwrite"
            )
        return sorted(name for name in ours if re.fullmatch(_RESULT_FILE, name))

    def _listed(self) -> set[str]:
        paths = (path for name in _FOLDERS for path in files.paths_in(self._at(name), "*"))
        return {os.path.relpath(path, self.path).replace(os.sep, "/") for path in paths}

    def _unless_taken(self, name: str, taken: set[str]) -> str:
        """Without a lock, another run may be about to take it."""
        if not re.fullmatch(_PART, name) or (self._is_locked and name not in taken):
            return name
        return name.replace(".", f"-{self.run_name[:8]}.")

    def _journals(self) -> list[str]:
        return files.paths_in(self._at(_STAGING), f"*/{_JOURNAL}")

    def _clean_up(self) -> None:
        """Remove what is no part of the standing result: this run's, and that of killed runs."""
        run = Run.at(self.path)
        standing = set(run.summary.get("files", self._earlier) if run else ())
        if run and run.name != self.run_name:
            standing.add(_REPORT)
        if run and "files" not in run.summary:  # format 1, which this run failed to replace
            standing = {name for name in standing if not re.search(r"\d{5}-", name)}
        for journal in self._journals():
            if self._is_over(journal):
                names = {n for n in _read_journal(journal) if re.fullmatch(_RESULT_FILE, n)}
                files.delete([*map(self._at, names - standing), journal])
        if not files.is_local(self.path):
            files.delete(files.paths_in(self.staging, "**/*"))
            return
        leftovers = [self.staging]
        if self._is_locked:
            parent, prefix = os.path.split(self._spare_prefix)
            leftovers += files.paths_in(self._at(_STAGING), "[0-9a-f]" * 32)
            leftovers += files.paths_in(parent, escape(prefix) + "[0-9a-f]" * 32)
        for folder in leftovers:
            shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):
            os.rmdir(self._at(_STAGING))

    def _is_over(self, journal: str) -> bool:
        if self._is_locked or self.run_name in journal:
            return True
        file = files.stat(journal)
        return file is not None and file.modified < time.time() - _SECONDS_A_COMMIT_MAY_TAKE

    def _at(self, *names: str) -> str:
        return files.inside(self.path, *names)


def _read_journal(path: str) -> list[str]:
    with suppress(FileNotFoundError):
        return json.loads(files.read_file(*os.path.split(path)))
    return []


def _encoded(summary: dict[str, Any], names: Collection[str]) -> bytes:
    summary["files"] = sorted(names)
    return json.dumps(summary, indent=2).encode() + b"\n"

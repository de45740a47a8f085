"""The record of input files in a replay's state, by which a resumed run reads no file twice."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from delayed_ops.pipelines.replay.output_folder import absolute

from delayed_ops.errors import InputError
from delayed_ops.io.inputs import InputFile, find_files, fingerprint
from delayed_ops.records import Kind

Entry = dict[str, Any]


class FilesRead:
    def __init__(self, patterns: Mapping[Kind, Sequence[str]], earlier: Sequence[Entry]) -> None:
        self._earlier = list(earlier)
        self._by_name: dict[tuple[str, str], list[Entry]] = {}
        for entry in earlier:
            self._by_name.setdefault((entry["kind"], os.path.basename(entry["path"])), []).append(
                entry
            )
        self.new: dict[Kind, list[InputFile]] = {
            kind: [file for file in find_files(patterns.get(kind, ())) if self._is_new(kind, file)]
            for kind in ("decision", "loss")
        }

    def start_record(self) -> Future[list[Entry]]:
        """A checksum reads the whole file, so they are taken while the job starts up."""
        background = ThreadPoolExecutor(1)
        record = background.submit(self._record)
        background.shutdown(wait=False)
        return record

    def _record(self) -> list[Entry]:
        added = [_entry(kind, file) for kind, files in self.new.items() for file in files]
        return self._earlier + added

    def _is_new(self, kind: Kind, file: InputFile) -> bool:
        if not self._earlier:
            return True
        path = absolute(file.path)
        # By name and not by path, because a folder of logs may have been moved since.
        namesakes = self._by_name.get((kind, os.path.basename(path)), [])
        same_path = [entry for entry in namesakes if entry["path"] == path]
        if any(
            (entry["size"], entry["modified"]) == (file.size, file.modified) for entry in same_path
        ):
            return False
        alike = [entry for entry in same_path or namesakes if entry["size"] == file.size]
        if alike and fingerprint(file) in {entry["fingerprint"] for entry in alike}:
            return False
        if same_path:
            raise InputError(
                f"{file.path} has changed since the resumed run read it: "
                "put new rows in new files, or replay from the start"
            )
        return True


def _entry(kind: Kind, file: InputFile) -> Entry:
    return {
        "kind": kind,
        **vars(file),
        "path": absolute(file.path),
        "fingerprint": fingerprint(file),
    }

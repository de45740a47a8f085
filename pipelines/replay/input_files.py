"""Which of the files that a run is given are new, and the record of them all that it leaves."""

import json
import os
import re
import uuid
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from delayed_ops.columns import Layout
from delayed_ops.config import Config
from delayed_ops.io import files, inputs
from delayed_ops.io.files import InputFile
from delayed_ops.records import KINDS, Kind, arrow_schema
from delayed_ops.state.files_read import FileRead
from delayed_ops.tables.spans import Span
from delayed_ops.times import BEFORE_ALL, NEVER

# Files with the same content give the same rows.
Content = tuple[Kind, int, str, tuple[tuple[str, object], ...]]
_NO_ROWS = 0, NEVER, BEFORE_ALL, ""
_CHECKSUM_DIGITS = 8  # all that format 1 kept of a fingerprint


class InputFiles:
    """`columns` are the names that count where a `name=value` folder gives them."""

    def __init__(
        self,
        found: Mapping[Kind, Sequence[InputFile]],
        earlier: Sequence[FileRead],
        columns: Collection[str],
    ) -> None:
        self.earlier, self._columns = list(earlier), columns
        self._fingerprint, self._real_folder = cache(files.fingerprint), cache(files.absolute)
        self.new: dict[Kind, list[InputFile]] = {kind: [] for kind in KINDS}
        self._copies: list[tuple[Kind, InputFile, InputFile]] = []  # each with its new original
        self.given: list[FileRead] = []  # those read earlier, as they are named now

        by_name = {entry[:4]: entry for entry in earlier}
        unknown = []
        for kind in KINDS:
            for file in found[kind]:
                if entry := by_name.get((kind, self.path_of(file), file.size, file.modified)):
                    self.given.append(entry)
                else:
                    unknown.append((kind, file))
        self._sort_out(unknown)

    @property
    def copies(self) -> int:
        return len(self._copies)

    def path_of(self, file: InputFile) -> str:
        folder, name = os.path.split(file.path)
        return files.inside(self._real_folder(folder), name)

    def content(self, entry: FileRead) -> Content:
        return entry.kind, entry.size, entry.fingerprint, self._partitions(entry.path)

    def not_given(self) -> list[FileRead]:
        """The files read earlier that have since changed or gone, or are no longer asked for."""
        named = set(self.given)
        others = [entry for entry in self.earlier if entry not in named]
        contents = set(map(self.content, self.given)) if others else set()
        return [entry for entry in others if self.content(entry) not in contents]

    def start_fingerprints(self) -> None:
        """Each reads a whole file, so they are taken while the job starts up."""
        background = ThreadPoolExecutor(1)
        new = [file for kind in KINDS for file in self.new[kind]]
        self._taken = background.submit(lambda: list(map(self._fingerprint, new)))
        background.shutdown(wait=False)

    def record(
        self, spans: Mapping[str, Span], layout: int, replaced: Collection[FileRead]
    ) -> list[FileRead]:
        self._taken.result()
        added = {
            (kind, file): self._entry(kind, file, spans.get(f"{kind} {file.path}"), layout)
            for kind in KINDS
            for file in self.new[kind]
        }
        copies = [self._renamed(added[kind, first], copy) for kind, copy, first in self._copies]
        kept = [entry for entry in self.not_given() if entry not in replaced]
        return [*kept, *self.given, *added.values(), *copies]

    def _sort_out(self, unknown: list[tuple[Kind, InputFile]]) -> None:
        """Only a file whose size is another's can be a copy, so few need a checksum first."""
        sizes = Counter((kind, file.size) for kind, file in unknown)
        read = defaultdict(list)
        for entry in self.earlier:
            if (entry.kind, entry.size) in sizes:
                read[entry.kind, entry.size, entry.fingerprint[:_CHECKSUM_DIGITS]].append(entry)
        sizes.update((kind, size) for kind, size, _ in read)
        originals: dict[Content, InputFile] = {}
        for kind, file in unknown:
            if sizes[kind, file.size] > 1:
                fingerprint, partitions = self._fingerprint(file), self._partitions(file.path)
                alike = [
                    entry
                    for entry in read.get((kind, file.size, fingerprint[:_CHECKSUM_DIGITS]), ())
                    if fingerprint.startswith(entry.fingerprint)
                    and self._partitions(entry.path) == partitions
                ]
                if alike:
                    self.given.append(self._renamed(alike[0], file))
                    continue
                first = originals.setdefault((kind, file.size, fingerprint, partitions), file)
                if first is not file:
                    self._copies.append((kind, file, first))
                    continue
            self.new[kind].append(file)

    def _partitions(self, path: str) -> tuple[tuple[str, object], ...]:
        given = inputs.partitions(path).items() if "=" in path else ()
        return tuple((name, value) for name, value in given if _plain(name) in self._columns)

    def _renamed(self, entry: FileRead, file: InputFile) -> FileRead:
        return entry._replace(path=self.path_of(file), modified=file.modified)

    def _entry(self, kind: Kind, file: InputFile, span: Span | None, layout: int) -> FileRead:
        fingerprint = self._fingerprint(file)
        if files.is_local(file.path) and (now := files.stat(file.path)) and now != file:
            # The rows may be older than the checksum. The next run takes the file for rewritten.
            fingerprint = f"changing-{uuid.uuid4().hex}"
        rows = (span.rows, span.first, span.last, json.dumps(span.sample)) if span else _NO_ROWS
        return FileRead(
            kind, self.path_of(file), file.size, file.modified, fingerprint, *rows, layout
        )


def columns_in_use(layout: Layout, settings: Mapping[str, object]) -> set[str]:
    """Ours, and every word of the options that can name one."""
    ours = [*arrow_schema("decisions").names, *arrow_schema("losses").names, "reward"]
    options = [
        vars(layout),
        *(settings.get(name, getattr(Config, name)) for name in ("carry", "context")),
    ]
    words = re.findall(r"\w+", json.dumps(options, ensure_ascii=False))
    return set(map(_plain, [*ours, *words]))


def _plain(name: str) -> str:
    return name.casefold().replace("_", "").strip()

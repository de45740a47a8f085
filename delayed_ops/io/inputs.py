"""From patterns to files, and from files to splits that workers read."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from glob import escape
from itertools import groupby

import pyarrow as pa
from apache_beam.io.filesystems import FileSystems

from delayed_ops.columns.layout import AS_NAMED, Layout
from delayed_ops.columns.names import Needs, find, find_ours
from delayed_ops.config import Config
from delayed_ops.errors import InputError
from delayed_ops.io import formats
from delayed_ops.io.files import InputFile, blaming, each_once, fingerprint, is_local, match
from delayed_ops.io.formats.base import BATCH_ROWS, SPLIT_BYTES, Part, joined_locator
from delayed_ops.records import Kind
from delayed_ops.tables.batch import Batch, BatchSource

__all__ = [
    "InputFile",
    "Split",
    "check_fields",
    "column_names",
    "find_files",
    "fingerprint",
    "plan",
]

_HIDDEN_NAME = r"(?<![^/\\])[._][^/\\=]*(?![^/\\])"  # but not a partition such as _day=3


@dataclass(frozen=True)
class Split(BatchSource):
    """A stretch of one large file, or many small files."""

    parts: tuple[Part, ...]
    needs: Needs
    layout: Layout

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    def read(self) -> Iterator[Batch]:
        return _gathered(self._read_parts())

    def _read_parts(self) -> Iterator[Batch]:
        for reader, parts in groupby(self.parts, lambda part: formats.reader_for(part.file.path)):
            yield from reader.read(parts, self.needs, self.layout)


def find_files(patterns: Sequence[str]) -> list[InputFile]:
    """The files that the patterns name, each once. A folder stands for the logs under it."""
    files = []
    for pattern in [patterns] if isinstance(patterns, str) else map(os.fspath, patterns):
        found = _expand(pattern)
        if not found:
            hint = ": the folder holds no .avro, .parquet, .jsonl or .csv file"
            raise InputError(f"no file matches {pattern}{hint if os.path.isdir(pattern) else ''}")
        files += found
    return each_once(files)


def column_names(file: InputFile, layout: Layout = AS_NAMED, kind: Kind | None = None) -> list[str]:
    """The file's columns, under our names where they have one. An empty file may have none."""
    with blaming(file.path):
        shape = formats.reader_for(file.path).shape(file, layout) if file.size else {}
        ours = find_ours(shape, layout, kind)
    return [*ours, *(name for name in shape if name not in ours and (name,) not in ours.values())]


def check_fields(files: Sequence[InputFile], layout: Layout) -> None:
    """Refuse a `--field` whose column is in no file: a slip would silently drop an optional one."""
    unseen = {name: ours for ours, names in layout.renames(None).items() for name in names}
    columns: dict[str, None] = {}
    for file in files:
        if unseen and file.size:
            with blaming(file.path):
                shape = formats.reader_for(file.path).shape(file, layout)
                unseen = {name: ours for name, ours in unseen.items() if not find(shape, name)}
            columns |= dict.fromkeys(shape)
    if unseen and columns:
        name, ours = next(iter(unseen.items()))
        raise InputError(
            f"--field {ours}={name}: {files[0].path} has no column {name}, nor has any other"
            f" input. The columns there are: {', '.join(columns)[:2000]}"
        )


def plan(
    files: Sequence[InputFile], kind: Kind, config: Config, layout: Layout = AS_NAMED
) -> list[Split]:
    """Check what is cheap to check in each file, and divide the reading into like amounts."""
    needs = Needs.of(kind, config)
    packs: list[list[Part]] = []
    room = 0
    for file in files:
        with blaming(file.path):
            reader = formats.reader_for(file.path)
            parts = reader.divide(file, needs, layout) if file.size else []
        for part in parts:
            if part.size > room:
                packs.append([])
                room = SPLIT_BYTES
            packs[-1].append(part)
            room -= part.size
    return [Split(tuple(pack), needs, layout) for pack in packs]


def _expand(pattern: str) -> list[InputFile]:
    if is_local(pattern):
        pattern = os.path.expanduser(pattern)
        if os.path.isfile(pattern):  # Its name may hold [ or *.
            return [InputFile(pattern, os.path.getsize(pattern), os.path.getmtime(pattern))]
        if os.path.isdir(pattern):
            return _logs_under(escape(pattern))
    found = [] if pattern.endswith("/") else match(pattern)
    return [file for file in found if _is_wanted(file, pattern)] or _logs_under(pattern)


def _logs_under(folders: str) -> list[InputFile]:
    found = match(FileSystems.join(folders, "**"))
    return [file for file in found if formats.is_log(file.path) and _is_wanted(file, folders)]


def _is_wanted(file: InputFile, pattern: str) -> bool:
    """`_SUCCESS`, `.part-0.crc`, `_temporary/` and the like count only where they are asked for."""
    asked, hidden = (re.findall(_HIDDEN_NAME, path) for path in (pattern, file.path))
    return all(any(fnmatchcase(name, wish) for wish in asked) for name in hidden)


def _gathered(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Join small batches, because every later step has a cost for each."""
    waiting: dict[pa.Schema, list[Batch]] = {}
    rows = 0
    for batch in batches:
        if len(batch.table):
            waiting.setdefault(batch.table.schema, []).append(batch)
            rows += len(batch.table)
        if rows >= BATCH_ROWS // 2:
            yield from map(_joined, waiting.values())
            waiting, rows = {}, 0
    yield from map(_joined, waiting.values())


def _joined(batches: list[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    sizes = [len(batch.table) for batch in batches]
    locate = joined_locator(sizes, [batch.locate or str for batch in batches])
    return Batch(pa.concat_tables(batch.table for batch in batches).combine_chunks(), locate)

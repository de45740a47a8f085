"""From patterns and folders to the files of a log."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from glob import escape, glob
from urllib.parse import unquote

from delayed_ops.errors import InputError
from delayed_ops.io import files
from delayed_ops.io.files import InputFile, inside, is_local

_HIDDEN_NAME = r"(?<![^/\\])[._][^/\\=]*(?![^/\\])"  # but not a partition such as _day=3
_PARTITION = re.compile(r"(?<![^/\\])([^/\\=]+)=([^/\\]*)(?=[/\\])")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# The folders of these tables keep files whose rows were since changed or deleted.
_TABLE_MARKS = {
    "Delta": "_delta_log/*.json",
    "Iceberg": "metadata/*.metadata.json*",
    "Hudi": ".hoodie/hoodie.properties",
}
_MOST_FOLDERS_UP = 4


def find_files(patterns: Sequence[str], required: bool = True) -> list[InputFile]:
    """The files that the patterns name, each once. A folder stands for all files under it."""
    found = []
    for pattern in [patterns] if isinstance(patterns, str) else map(os.fspath, patterns):
        if not (more := _expand(pattern)) and required:
            hint = ": the folder is empty, but for names that begin with _ or ."
            raise InputError(f"no file matches {pattern}{hint if os.path.isdir(pattern) else ''}")
        found += more
    return files.each_once(found)


def partitions(path: str) -> dict[str, str | None]:
    """The columns that the `name=value` folders above a file give it."""
    pairs = ((unquote(name), unquote(value)) for name, value in _PARTITION.findall(path))
    return {name: None if value == _NULL_PARTITION else value for name, value in pairs}


def _expand(pattern: str) -> list[InputFile]:
    found = []
    if is_local(pattern):
        pattern = os.path.expanduser(pattern)
        if file := files.stat(pattern):  # Its name may hold [ or *.
            return [file]
        pattern = escape(pattern) if os.path.isdir(pattern) else pattern
    if not pattern.endswith("/"):
        found = _match(pattern)
    if not found or re.search(r"(?<!\*)\*$", pattern):  # `logs/*` may match files and folders.
        found += _match(inside(pattern, "**"))
    return _current(found)


def _match(pattern: str) -> list[InputFile]:
    """`_SUCCESS`, `.part-0.crc`, `_temporary/` and the like count only where they are asked for."""
    if is_local(pattern):  # without Beam, which is slow to import
        # Beam's ** also crosses folders where it is part of a name, and Python's does not.
        partial = r"(?<=[^/\\])\*\*|\*\*(?=[^/\\])"
        forms = {re.sub(partial, stars, pattern) for stars in ("*", "*/**/*")}
        paths = {path for form in forms for path in glob(form, recursive=True, include_hidden=True)}
        found = [file for path in sorted(paths) if (file := _stat(path))]
    else:
        found = files.match(pattern)
    asked = re.findall(_HIDDEN_NAME, pattern)

    def is_asked_for(name: str) -> bool:
        return any(fnmatchcase(name, wish) for wish in asked)

    return [f for f in found if all(map(is_asked_for, re.findall(_HIDDEN_NAME, f.path)))]


def _stat(path: str) -> InputFile | None:
    with suppress(FileNotFoundError):  # A watched folder changes while it is listed.
        return files.stat(path)
    return None


def _current(found: list[InputFile]) -> list[InputFile]:
    """Without the files that a Delta table has superseded. Other such tables are refused."""
    folders = {os.path.dirname(_real(f.path)) for f in found if f.path.endswith(".parquet")}
    for root in sorted({root for folder in folders for root in _possible_roots(folder)}):
        if (kind := _table_at(root)) == "Delta":
            live, within = _live_files(root), inside(root, "").replace("\\", "/")
            pairs = ((file, _real(file.path).replace("\\", "/")) for file in found)
            found = [file for file, path in pairs if path in live or not path.startswith(within)]
        elif kind:
            raise InputError(
                f"{root} is an Apache {kind} table, whose folder also holds rows that were changed"
                " or deleted: export the table to plain Parquet files"
            )
    return found


def _real(path: str) -> str:
    return os.path.abspath(path) if is_local(path) else path


def _possible_roots(folder: str) -> Iterator[str]:
    """Not the folders of a partition or a date: there are many, and each is a call to a store."""
    tries = 0
    while tries < _MOST_FOLDERS_UP and (name := os.path.basename(folder)) and name[-1] != ":":
        if "=" not in name and not re.fullmatch(r"[\d-]+", name):
            tries += 1
            yield folder
        folder = os.path.dirname(folder)


def _table_at(folder: str) -> str | None:
    for kind, mark in _TABLE_MARKS.items():
        with suppress(InputError):  # The folders above the input need not be ours to list.
            if files.paths_in(folder, mark):
                return kind
    return None


def _live_files(root: str) -> set[str]:
    try:
        from deltalake import DeltaTable
    except ImportError:
        raise InputError(
            f"{root} is a Delta table: to read it, pip install 'delayed-ops[delta]'"
        ) from None
    with files.blaming(f"{root} (a Delta table)"):
        table = DeltaTable(root)
        mapping = table.metadata().configuration.get("delta.columnMapping.mode", "none")
        may_hide_rows = "deletionVectors" in (table.protocol().reader_features or ())
        if mapping != "none" or (may_hide_rows and table.deletion_vectors().read_all().num_rows):
            raise InputError(
                "it has deletion vectors or column mapping, which its Parquet files do not show:"
                " export it to plain Parquet files"
            )
        paths = table.get_add_actions().column("path").to_pylist()
    return {inside(root, unquote(path)).replace("\\", "/") for path in paths}

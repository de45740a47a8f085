"""From files to splits that workers read."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import pyarrow as pa

from delayed_ops.columns.expressions import Expression, condition_in, expression_in
from delayed_ops.columns.layout import AS_NAMED, INPUT_NAMES, OUR_COLUMNS, Layout
from delayed_ops.columns.names import Needs, Sought, listed, sought
from delayed_ops.columns.paths import look_up, spellings
from delayed_ops.columns.raw import Finder, Raw, check_columns, to_batch
from delayed_ops.config import Config
from delayed_ops.errors import InputError
from delayed_ops.io import formats
from delayed_ops.io.files import InputFile, blaming, fingerprint
from delayed_ops.io.finding import find_files, partitions
from delayed_ops.io.formats.base import BATCH_BYTES, BATCH_ROWS, SPLIT_BYTES, Part
from delayed_ops.records import Kind
from delayed_ops.tables.batch import Batch, BatchSource

__all__ = [
    "InputFile",
    "Split",
    "check_fields",
    "column_names",
    "find_files",
    "fingerprint",
    "partitions",
    "plan",
]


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
        wanted, layout = sought(self.needs, self.layout), self.layout
        for raw in _gathered(raw for part in self.parts for raw in _read(part, wanted, layout)):
            try:
                batch = to_batch(raw, self.needs, layout)
            except InputError as error:  # It names a file already if it names a row.
                if not any(str(error).startswith(path) for path, _ in raw.files):
                    raise InputError(f"{raw.files[0][0]}: {error}") from None
                raise
            yield batch


def column_names(file: InputFile, layout: Layout = AS_NAMED, kind: Kind = "loss") -> list[str]:
    """Those of our columns that the file has, by whatever name. An empty file may have none."""
    sample, parts = _survey(file, Sought.of(OUR_COLUMNS, kind, layout), kind, layout)
    finder = Finder(sample, kind, layout)
    with blaming(file.path):
        found = {name: finder.ours(name) for name in OUR_COLUMNS if sample.columns or parts}
    return [name for name, column in found.items() if column and not column.is_empty]


def check_fields(files: Mapping[Kind, Sequence[InputFile]], layout: Layout) -> None:
    """Refuse a name that is in no file: a slip would silently drop an optional column."""
    if not isinstance(files, Mapping):
        files = {"decision": files, "loss": files}
    for kind in files:
        if where := layout.where(kind):
            option = f"--{INPUT_NAMES[kind]}-where"
            _require(option, [condition_in(where).names], {kind: files[kind]}, layout)
    for ours, names in layout.fields.items():
        scope = ours.rpartition(".")[0]
        chosen = {kind: files[kind] for kind in files if scope in ("", INPUT_NAMES[kind])}
        for theirs in [names] if isinstance(names, str) else names:
            sql = expression_in(theirs)
            readings = [[theirs], *([sql.names] if isinstance(sql, Expression) else [])]
            note = f" Nor is it SQL: {sql}." if sql and isinstance(sql, str) else ""
            _require(f"--field {ours}={theirs}", readings, chosen, layout, note)


def plan(
    files: Sequence[InputFile], kind: Kind, config: Config, layout: Layout = AS_NAMED
) -> list[Split]:
    """Check what is cheap to check in each file, and divide the reading into like amounts."""
    needs = Needs.of(kind, config)
    if kind == "decision" or not needs.joined:
        for name in needs.context:
            if name not in OUR_COLUMNS:
                _require(f"--context {name}", [[name]], {kind: files}, layout)
    packs: list[list[Part]] = []
    room, passed = 0, set()
    for file in files:
        sample, parts = _survey(file, sought(needs, layout), kind, layout)
        shape = tuple(
            (name, getattr(column, "type", None)) for name, column in sample.columns.items()
        )
        if parts and (sample.size or shape not in passed):
            with blaming(file.path):
                check_columns(sample, needs, layout)
            passed.add(shape)
        for part in parts:
            if part.size > room:
                packs.append([])
                room = SPLIT_BYTES
            packs[-1].append(part)
            room -= part.size
    return [Split(tuple(pack), needs, layout) for pack in packs]


def _survey(file: InputFile, wanted: Sought, kind: Kind, layout: Layout) -> tuple[Raw, list[Part]]:
    if not file.size:
        return Raw({}, 0), []
    with blaming(file.path):
        log = formats.identify(file, layout.of(kind).input_format)  # type: ignore[arg-type]
        sample, parts = formats.reader_for(log).survey(log, wanted, layout)
    return _with_partitions(sample, partitions(file.path)), parts


def _read(part: Part, wanted: Sought, layout: Layout) -> Iterator[Raw]:
    path = part.file.path
    folders = partitions(path)
    folders = {name: folders[name] for name in wanted.among(folders)}
    with blaming(path):
        for raw in formats.reader_for(part.log).read(part, wanted, layout):
            yield replace(_with_partitions(raw, folders), files=((path, raw.size),))


def _with_partitions(raw: Raw, folders: Mapping[str, str | None]) -> Raw:
    added = {
        name: pa.repeat(pa.scalar(value, pa.string()), raw.size)
        for name, value in folders.items()
        if not spellings(raw.columns, name)
    }
    return replace(raw, columns={**raw.columns, **added}) if added else raw


def _require(
    option: str,
    readings: list[list[str]],
    files: Mapping[Kind, Sequence[InputFile]],
    layout: Layout,
    note: str = "",
) -> None:
    """Refuse the option unless, for one of its readings, one input has all the names."""
    there = []
    for kind in files:
        unseen, columns = [set(names) for names in readings], {}
        wanted = Sought.of([name for names in readings for name in names], kind, layout)
        for file in files[kind] if all(unseen) else ():
            sample, parts = _survey(file, wanted, kind, layout)
            with blaming(file.path):
                unseen = [
                    {n for n in names if not _has(n, sample, parts, wanted, layout)}
                    for names in unseen
                ]
            columns |= sample.columns if parts else {}
            if not all(unseen):
                break
        if not all(unseen):
            return
        if columns:
            lacking = min(unseen[-1])
            there += [f"The {INPUT_NAMES[kind]} ({files[kind][0].path}) have: {listed(columns)}."]
    if there:
        raise InputError(f"{option}: no file has a column {lacking}.{note} {' '.join(there)}")


def _has(name: str, sample: Raw, parts: list[Part], wanted: Sought, layout: Layout) -> bool:
    found = look_up(sample.columns, name)
    if found and found.absent is None:
        return True
    if found or sample.form == "json":  # Only the rows can tell.
        raws = (raw for part in parts for raw in _read(part, wanted, layout) if raw.size)
        return any((found := look_up(raw.columns, name)) and not found.is_empty for raw in raws)
    return False


def _gathered(raws: Iterable[Raw]) -> Iterator[Raw]:
    """Join small runs of rows, because every later step has a cost for each."""
    waiting: dict[Any, list[Raw]] = {}
    rows = size = 0
    for raw in raws:
        if raw.size or raw.filtered:
            columns: Mapping[str, pa.Array] = raw.columns
            shape = (raw.form, *((name, column.type) for name, column in columns.items()))
            waiting.setdefault(shape, []).append(raw)
            rows += raw.size
            size += sum(column.get_total_buffer_size() for column in columns.values())
        if rows >= BATCH_ROWS // 2 or size >= BATCH_BYTES // 2:
            yield from map(_joined, waiting.values())
            waiting, rows, size = {}, 0, 0
    yield from map(_joined, waiting.values())


def _joined(raws: list[Raw]) -> Raw:
    if len(raws) == 1:
        return raws[0]
    starts, locators = (
        [0, *accumulate(raw.size for raw in raws)],
        [raw.locate or str for raw in raws],
    )

    def locate(row: int) -> str:
        index = bisect_right(starts, row) - 1
        return locators[index](row - starts[index])

    return Raw(
        {name: pa.concat_arrays([raw.columns[name] for raw in raws]) for name in raws[0].columns},
        starts[-1],
        locate,
        {
            start + row: p
            for start, raw in zip(starts, raws, strict=False)
            for row, p in raw.problems.items()
        },
        raws[0].form,
        sum(raw.filtered for raw in raws),
        tuple(run for raw in raws for run in raw.files),
    )

"""From files to splits that workers read."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from delayed_ops.columns.expressions import Expression, condition_in, expression_in
from delayed_ops.columns.layout import AS_NAMED, INPUT_NAMES, OUR_COLUMNS, Layout
from delayed_ops.columns.names import Needs, Sought, listed, sought
from delayed_ops.columns.paths import look_up
from delayed_ops.columns.raw import Finder, Raw, check_columns, to_batch
from delayed_ops.config import Config
from delayed_ops.errors import InputError
from delayed_ops.io.files import InputFile, blaming, fingerprint
from delayed_ops.io.finding import find_files, partitions
from delayed_ops.io.formats.base import SPLIT_BYTES, Part
from delayed_ops.io.reading import read, survey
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
        for raw in read(self.parts, wanted, layout):
            try:
                batch = to_batch(raw, self.needs, layout)
            except InputError as error:  # It names a file already if it names a row.
                if not any(str(error).startswith(path) for path, _ in raw.files):
                    raise InputError(f"{raw.files[0][0]}: {error}") from None
                raise
            yield batch


def column_names(file: InputFile, layout: Layout = AS_NAMED, kind: Kind = "loss") -> list[str]:
    """Those of our columns that the file has, by whatever name. An empty file may have none."""
    wanted = Sought.of(OUR_COLUMNS, kind, layout)
    sample, parts = survey(file, wanted, kind, layout)

    def names_in(raw: Raw) -> list[str]:
        found = map(Finder(raw, kind, layout).ours, OUR_COLUMNS)
        return [
            n for n, there in zip(OUR_COLUMNS, found, strict=True) if there and not there.is_empty
        ]

    with blaming(file.path):
        names = names_in(sample) if sample.columns else []
        if kind == "loss" and parts and not {"loss", "reward"}.intersection(names):
            deeper = names_in(_deeper(sample, parts, wanted, layout))
            names += [name for name in deeper if name in ("loss", "reward")]
    return names


def check_fields(files: Mapping[Kind, Sequence[InputFile]], layout: Layout) -> None:
    """Refuse a name that is in no file: a slip would silently drop an optional column."""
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
        sample, parts = survey(file, sought(needs, layout), kind, layout)
        shape = tuple(
            (name, getattr(column, "type", None)) for name, column in sample.columns.items()
        )
        if parts and shape not in passed:
            with blaming(file.path):
                try:
                    check_columns(sample, needs, layout)
                except InputError:
                    check_columns(
                        _deeper(sample, parts, sought(needs, layout), layout), needs, layout
                    )
            passed.add(shape)
        for part in parts:
            if part.size > room:
                packs.append([])
                room = SPLIT_BYTES
            packs[-1].append(part)
            room -= part.size
    return [Split(tuple(pack), needs, layout) for pack in packs]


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
        unseen = [set(names) for names in readings]
        columns: dict[str, Any] = {}
        wanted = Sought.of([name for names in readings for name in names], kind, layout)
        for file in files[kind] if all(unseen) else ():
            sample, parts = survey(file, wanted, kind, layout)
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
    if found and (found.absent is None or not found.absent.all()):
        return True
    if found or sample.form == "json":  # Only the rows can tell.
        raws = (raw for raw in read(parts, wanted, layout) if raw.size)
        return any((found := look_up(raw.columns, name)) and not found.is_empty for raw in raws)
    return False


def _deeper(sample: Raw, parts: list[Part], wanted: Sought, layout: Layout) -> Raw:
    """A sample of JSON may lack a key that later rows have."""
    if sample.form != "json":
        return sample
    raw = next(read(parts, wanted, layout), sample)
    return replace(
        raw, columns=dict.fromkeys(sample.columns, pa.nulls(raw.size)) | dict(raw.columns)
    )

"""Rows as any source gives them, and the one way from there to a `Batch`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from delayed_ops.columns import features, json_text
from delayed_ops.columns.conversion import TARGETS, Converted, convert
from delayed_ops.columns.doubts import doubts_about
from delayed_ops.columns.expressions import Expression, condition_in, expression_in
from delayed_ops.columns.layout import INPUT_NAMES, Layout
from delayed_ops.columns.names import Needs, listed, missing_columns
from delayed_ops.columns.paths import Column, Found, first_present, look_up, simplified
from delayed_ops.errors import InputError
from delayed_ops.records import DEFAULT_LEARNER, Kind
from delayed_ops.tables.arrays import Array, arrow, labelled, nulls, numbers
from delayed_ops.tables.batch import PROBLEM, UNNAMED, Batch

_OF_ANONYMOUS = ("arm", "probability", "candidates")  # A loss that names its decision needs none.


@dataclass(frozen=True)
class Raw:
    """Columns under the log's own names, in whatever types it has."""

    columns: Mapping[str, Column]
    size: int
    locate: Callable[[int], str] | None = None
    problems: Mapping[int, str] = field(default_factory=dict)  # of rows already known to be bad
    # "csv" has only text. In "json" and Python's rows, any row may bring a key or lack it.
    form: Literal["typed", "csv", "json"] = "typed"
    filtered: int = 0
    files: tuple[tuple[str, int], ...] = ()  # as in a Batch

    def only(self, keep: Array) -> "Raw":
        """The other rows count as filtered."""
        if keep.all():
            return self
        rows = np.flatnonzero(keep)
        return replace(self.at(rows), filtered=self.filtered + self.size - len(rows))

    def at(self, rows: Array) -> "Raw":
        """`rows` are sorted."""
        counts = np.diff(rows.searchsorted(np.cumsum([0, *(count for _, count in self.files)])))
        locate, bad = self.locate, np.flatnonzero(np.isin(rows, list(self.problems))).tolist()
        return replace(
            self,
            columns={
                name: [cells[r] for r in rows]
                if isinstance(cells, list)
                else cells.take(arrow(rows))
                for name, cells in self.columns.items()
            },
            size=len(rows),
            locate=locate and (lambda row: locate(int(rows[row]))),
            problems={row: self.problems[rows[row]] for row in bad},
            files=tuple((path, int(n)) for (path, _), n in zip(self.files, counts, strict=True)),
        )


class Finder:
    """Finds our columns in one input's rows, and notes what is wrong with single rows."""

    def __init__(self, raw: Raw, kind: Kind, layout: Layout, strict: bool = False) -> None:
        self.raw, self._kind, self._layout, self._strict = raw, kind, layout.of(kind), strict
        self._renames = layout.renames(kind)
        self.problems = dict(raw.problems)
        self.doubts: dict[str, str] = {}

    def ours(self, name: str) -> Found | None:
        if not self._renames:
            return look_up(self.raw.columns, name)
        options = {t: found for t in self._renames.get(name, ()) if (found := self.theirs(t))}
        present = [theirs for theirs, found in options.items() if not found.is_empty]
        if self._strict and len(present) > 1 and options[present[0]].absent is None:
            raise InputError(
                f"both {present[0]} and {present[1]} are there to be {name}:"
                f" choose with --field {INPUT_NAMES[self._kind]}.{name}=COLUMN"
            )
        # A rename for both inputs leaves our own name to rows that lack theirs.
        taken = {simplified(theirs) for names in self._renames.values() for theirs in names}
        is_open = f"{INPUT_NAMES[self._kind]}.{name}" not in self._layout.fields
        settled = any(found.absent is None for found in options.values())
        if is_open and not settled and simplified(name) not in taken:
            options |= {"": own} if (own := look_up(self.raw.columns, name)) else {}
        return first_present(list(options.values())) if options else None

    def theirs(self, name: str) -> Found | None:
        if found := look_up(self.raw.columns, name):
            return found
        expression = None if name.upper() == "NULL" else expression_in(name)  # as if it had none
        return self._evaluate(expression) if isinstance(expression, Expression) else None

    def meets(self, condition: str) -> Array:
        """A row that cannot be read is kept, to be rejected."""
        expression = condition_in(condition)
        if (found := self._evaluate(expression, condition=True)) is None:
            lacking = [name for name in expression.names if not look_up(self.raw.columns, name)]
            raise InputError(
                f"--{INPUT_NAMES[self._kind]}-where: there is no column {lacking[0]}. Text goes in"
                f" 'single quotes'. The columns there are: {listed(self.raw.columns)}"
            )
        keep = numbers(found.column.fill_null(False)).copy()  # type: ignore[union-attr]
        keep[list(self.problems)] = True
        return keep

    def note(self, converted: Converted, spared: Array | None = None) -> pa.Array:
        """`spared` flags the rows that have no use for this column."""
        problems = {r: p for r, p in converted.problems.items() if spared is None or not spared[r]}
        if (row := converted.needs_option) is not None and row in problems:
            if self._strict:
                raise InputError(self.place(row) + converted.problems[row])
            if converted.array.null_count == len(converted.array):
                self.doubts["needs_option"] = self.place(row) + converted.problems[row]
        self.problems = problems | self.problems
        return converted.array

    def place(self, row: int) -> str:
        return f"{self.raw.locate(row)}: " if self.raw.locate else ""

    def _evaluate(self, expression: Expression, condition: bool = False) -> Found | None:
        raw, inputs = self.raw, []
        for name in expression.names:
            if not (found := look_up(raw.columns, name)) and raw.form != "json":
                return None
            inputs.append(found or Found(pa.nulls(raw.size, pa.string()), np.ones(raw.size, bool)))
        columns = dict(zip(expression.names, (found.column for found in inputs), strict=True))
        values = self.note(expression.evaluate(columns, raw.size, self._layout, condition))
        lacks = [found.absent for found in inputs if found.absent is not None]
        if not inputs or len(lacks) < len(inputs):
            return Found(values)
        return Found(values, np.all([nulls(values), *lacks], axis=0))


def check_columns(sample: Raw, needs: Needs, layout: Layout) -> None:
    """Refuse an input that lacks a column. `sample` has all its columns, and maybe some rows."""
    finder = Finder(sample, needs.kind, layout, strict=True)
    if where := layout.where(needs.kind):
        finder.meets(where)

    def has(name: str) -> bool:
        # With a condition, the sample may hold no row of this input.
        found = finder.ours(name)
        return bool(found and not found.is_empty) or bool(where and sample.form == "json")

    missing = [name for name in needs.required if not has(name)]
    if needs.outcome in missing and has(needs.other_outcome):
        raise InputError(needs.wrong_outcome)
    if not (missing or has("decision_id") or has("arm")):
        missing = ["decision_id"]
    if missing:
        raise missing_columns(missing, listed(sample.columns), needs.kind, layout)


def to_batch(raw: Raw, needs: Needs, layout: Layout, strict: bool = True) -> Batch:
    """A cell that cannot be read spoils only its row. Where a whole column wants an option, that
    raises InputError if `strict`."""
    return converted(filtered(raw, needs.kind, layout, strict), needs, layout, strict)


def filtered(raw: Raw, kind: Kind, layout: Layout, strict: bool) -> Raw:
    if not (where := layout.where(kind)):
        return raw
    finder = Finder(raw, kind, layout, strict)
    keep = finder.meets(where)
    return replace(raw, problems=finder.problems).only(keep)


def converted(raw: Raw, needs: Needs, layout: Layout, strict: bool) -> Batch:
    finder, layout = Finder(raw, needs.kind, layout, strict), layout.of(needs.kind)
    found = {name: there for name in needs.used if (there := finder.ours(name))}
    if needs.kind == "loss":
        _check_outcome(finder, needs, found.get(needs.outcome))
    columns = {}
    if "learner_id" not in found:
        default = pa.repeat(DEFAULT_LEARNER, 1)
        columns["learner_id"] = labelled(np.zeros(raw.size, np.int32), default)
    for name, (column, _) in found.items():
        can_join = needs.kind == "loss" and needs.joined and "decision_id" in columns
        spared = ~nulls(columns["decision_id"]) if can_join and name in _OF_ANONYMOUS else None
        if name == "candidates":
            names, logged = features.candidates(column, layout)
            columns[name] = finder.note(names, spared)
            if "candidate_features" in needs.own.names and logged.null_count < raw.size:
                columns["candidate_features"] = logged
        elif name in TARGETS:
            column = _typed(column)
            columns[name] = finder.note(convert(name, column, layout), spared)
            for doubt, row, complaint in doubts_about(name, column, columns[name], layout):
                finder.doubts.setdefault(doubt, finder.place(int(row)) + complaint)
        else:
            columns[name] = features.records(column)
    for name in (*needs.required, *(() if "arm" in columns else ("decision_id",))):
        if name not in columns and name in TARGETS:
            columns[name] = pa.nulls(raw.size, TARGETS[name].type)
    for name in needs.context:
        if there := finder.ours(name):
            columns[f"context.{name}"] = features.feature(there.column, layout, raw.form == "csv")
    for name in (*layout.carry, *needs.carry):
        if name not in columns and (there := finder.ours(name)):
            columns[name] = features.carried(_typed(there.column))

    columns |= _learners(columns["learner_id"], found.get("learner_id"), needs, layout)
    if finder.problems:
        codes = np.full(raw.size, -1)
        codes[list(finder.problems)] = np.arange(len(finder.problems))
        texts = pa.array([text.encode(errors="replace") for text in finder.problems.values()])
        columns[PROBLEM] = texts.cast(pa.string()).take(arrow(codes, valid=codes >= 0))
    table = pa.Table.from_arrays(list(columns.values()), list(columns))
    return Batch(table, raw.locate, raw.filtered, finder.doubts, raw.files)


def _typed(column: Column) -> Column:
    is_json = not isinstance(column, list) and column.type == json_text.JSON
    return json_text.typed(column) if is_json else column


def _check_outcome(finder: Finder, needs: Needs, outcome: Found | None) -> None:
    """A row with the other outcome column would pass for one whose value is null."""
    lacks = np.ones(finder.raw.size, bool) if outcome is None else outcome.absent
    if lacks is not None and (other := finder.ours(needs.other_outcome)):
        wrong = lacks if other.absent is None else lacks & ~other.absent
        finder.problems |= dict.fromkeys(np.flatnonzero(wrong).tolist(), needs.wrong_outcome)


def _learners(
    names: pa.Array, found: Found | None, needs: Needs, layout: Layout
) -> dict[str, pa.Array]:
    """Rows without the column are the default learner's, and such a loss may be any learner's."""
    unnamed = found.absent if found else np.ones(len(names), bool)
    joins = needs.kind == "loss" and needs.joined
    # A record that lacks the last step of a path has a null there, and is rejected for it.
    is_path = found and "." in "".join(layout.renames(needs.kind).get("learner_id", ()))
    if unnamed is None or not unnamed.any() or (is_path and not joins):
        return {}
    if found:
        names = pc.if_else(arrow(unnamed), DEFAULT_LEARNER, names.cast(pa.string()))
    return {"learner_id": names} | ({UNNAMED: arrow(unnamed)} if joins else {})

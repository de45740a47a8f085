"""Python values as input: dicts, named tuples and Beam rows."""

from collections.abc import Mapping, Sequence
from typing import Any

from delayed_ops.columns.conversion import DEFAULT_LEARNER, to_batch
from delayed_ops.columns.layout import AS_NAMED, Layout
from delayed_ops.columns.names import Needs
from delayed_ops.config import Config
from delayed_ops.records import Kind
from delayed_ops.tables.batch import Batch

_ABSENT = object()


def from_rows(rows: Sequence[Any], kind: Kind, config: Config, layout: Layout = AS_NAMED) -> Batch:
    """Convert each row on its own: a bad one spoils no other, and a missing key is a null.

    Raises InputError only for a loss that has the other outcome column than `config.outcome`.
    """
    needs = Needs.of(kind, config)
    records: Sequence[Any] = rows
    problems = {}
    if set(map(type, rows)) != {dict}:
        records = [_as_mapping(row) for row in rows]
        for index, record in enumerate(records):
            if record is None:
                problems[index] = f"the row is a {type(rows[index]).__name__}, not a record"
        records = [record or {} for record in records]
    if renames := layout.renames(kind):
        records = [_renamed(record, renames) for record in records]

    columns = {"learner_id": [record.get("learner_id", DEFAULT_LEARNER) for record in records]}
    keys = set().union(*records)
    for name in (*needs.used, *layout.carry, *needs.carry):
        if name not in columns and (name in keys or name in needs.required):
            columns[name] = [record.get(name) for record in records]
    if kind == "loss":
        other = needs.other_outcome
        if other in keys and any(other in r and needs.outcome not in r for r in records):
            raise needs.wrong_outcome()
        if "decision_id" not in columns and "arm" not in columns:
            columns["decision_id"] = [None] * len(records)
    return to_batch(columns, needs, layout, problems=problems, refuse_ambiguous=False)


def values_at(records: Sequence[Any], path: Sequence[str]) -> list[Any]:
    """One column of decoded records. It is null where a record lacks a step of the path."""
    values = list(records)
    for step in path:
        values = [value.get(step) if isinstance(value, dict) else None for value in values]
    return values


def _as_mapping(row: Any) -> Mapping[str, Any] | None:
    if isinstance(row, Mapping):
        return row
    if hasattr(row, "_asdict"):
        return row._asdict()
    return getattr(row, "__dict__", None)


def _renamed(record: Mapping[str, Any], renames: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    kept, found = dict(record), {}
    for ours, theirs in renames.items():
        for name in theirs:
            if (value := _look_up(record, name)) is not _ABSENT:
                found[ours] = value
                kept.pop(name, None)
                break
    return kept | found


def _look_up(record: Mapping[str, Any], name: str) -> Any:
    if name in record:
        return record[name]
    first, _, rest = name.partition(".")
    if first not in record:
        return _ABSENT
    inner = _as_mapping(record[first])
    return None if inner is None else _look_up(inner, rest)

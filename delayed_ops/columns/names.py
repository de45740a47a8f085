"""Which of our columns a run needs, and where an input has them."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from delayed_ops.columns.layout import INPUT_NAMES, OUR_COLUMNS, Layout
from delayed_ops.config import Config
from delayed_ops.errors import InputError
from delayed_ops.families import Columns
from delayed_ops.records import Kind

Path = tuple[str, ...]  # a column, and the steps into its records
Shape = Mapping[Any, Any]  # each column's name, with a Shape again where it is a record
ANY_KEY = object()  # in a Shape, stands for all the keys of a map

_MOST_NAMES_SHOWN = 60


class Needs(NamedTuple):
    """All that the choice of columns depends on. Unlike a `Config`, it can key a cache."""

    kind: Kind
    outcome: str
    own: Columns  # of the learner's family
    joined: bool
    carry: tuple[str, ...]

    @classmethod
    def of(cls, kind: Kind, config: Config) -> "Needs":
        own, joined = config.family.columns[kind], config.window is not None
        return cls(kind, config.outcome, own, joined, tuple(config.carry))

    @property
    def other_outcome(self) -> str:
        return "reward" if self.outcome == "loss" else "loss"

    @property
    def required(self) -> tuple[str, ...]:
        if self.kind == "decision":
            return ("decision_id", "event_time", *self.own.required)
        return ("event_time", self.outcome, *(self.own.required if self.joined else ("arm",)))

    @property
    def used(self) -> tuple[str, ...]:
        values = (self.outcome, "loss_id") if self.kind == "loss" else ()
        names = ("learner_id", "decision_id", "event_time", *values, *self.own.names)
        return tuple(dict.fromkeys(names))

    def wrong_outcome(self) -> InputError:
        other = self.other_outcome
        return InputError(
            f"the losses have a {other} column and no {self.outcome} column, but the setting"
            f" outcome is {self.outcome!r}: set it to {other!r}"
        )


def required_columns(kind: Kind, config: Config) -> tuple[str, ...]:
    """The columns that an input must have. Losses also need `decision_id` or `arm`."""
    return Needs.of(kind, config).required


def select(shape: Shape, needs: Needs, layout: Layout) -> dict[str, Path]:
    """Where an input has each column that the run uses or carries. Refuses one that lacks some."""
    found = find_ours(shape, layout, needs.kind)
    missing = [name for name in needs.required if name not in found]
    if needs.outcome in missing and needs.other_outcome in found:
        raise needs.wrong_outcome()
    if not (missing or "decision_id" in found or "arm" in found):
        missing = ["decision_id"]
    if missing:
        raise _missing_columns(missing, shape, needs, layout)
    paths = {name: found[name] for name in needs.used if name in found}
    for name in (*layout.carry, *needs.carry):
        if name not in paths and (path := found.get(name) or find(shape, name)):
            paths[name] = path
    return paths


def find_ours(shape: Shape, layout: Layout, kind: Kind | None) -> dict[str, Path]:
    found = {}
    for ours, theirs in layout.renames(kind).items():
        paths = {path: name for name in theirs if (path := find(shape, name))}
        if len(paths) > 1 and kind is not None:
            first, second, *_ = paths.values()
            raise InputError(
                f"both {first} and {second} are there to be {ours}:"
                f" choose with --field {INPUT_NAMES[kind]}.{ours}=COLUMN"
            )
        if paths:
            found[ours] = next(iter(paths))
    renamed = set(found.values())
    for ours in OUR_COLUMNS:
        if ours not in found and (path := find(shape, ours)) and path not in renamed:
            found[ours] = path
    return found


def find(shape: Shape, name: str) -> Path | None:
    """The path of a name, which may be dotted. `Event Time` will do for `event_time`."""
    if name in shape or ANY_KEY in shape:
        return (name,)
    first, _, rest = name.partition(".")
    if rest and isinstance(shape.get(first), Mapping) and (inner := find(shape[first], rest)):
        return (first, *inner)
    wanted = simplified(name)
    alike = [column for column in shape if wanted and simplified(column) == wanted]
    if len(alike) > 1:
        raise InputError(f"both {alike[0]!r} and {alike[1]!r} could be {name}: choose with --field")
    return (alike[0],) if alike else None


def simplified(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()


def roots(paths: Mapping[str, Path]) -> list[str]:
    """The top-level columns that a reader has to decode."""
    return list(dict.fromkeys(path[0] for path in paths.values()))


def refuse_repeats(names: list[str], used: Iterable[str]) -> None:
    for name in used:
        if names.count(name) > 1:
            raise InputError(f"{names.count(name)} columns are named {name!r}: rename all but one")


def _missing_columns(missing: list[str], shape: Shape, needs: Needs, layout: Layout) -> InputError:
    renames = layout.renames(needs.kind)
    wanted = [" or ".join((*renames.get(name, ()), name)) for name in missing]
    there = []
    for name, inner in shape.items():
        fields = [key for key in inner if key is not ANY_KEY] if isinstance(inner, Mapping) else []
        there += [f"{name}.{key}" for key in fields] or [name]
    shown = ", ".join(name[:80] for name in there[:_MOST_NAMES_SHOWN]) or "none"
    if len(there) > _MOST_NAMES_SHOWN:
        shown += f" and {len(there) - _MOST_NAMES_SHOWN:,} more"
    return InputError(
        f"the {INPUT_NAMES[needs.kind]} have no column {', and no '.join(wanted)}. The columns"
        f" there are: {shown}. Name the right one with --field {missing[0]}=COLUMN"
    )

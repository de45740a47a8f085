"""Which of our columns a run needs, and what an input calls them."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import pyarrow as pa

from delayed_ops.columns.conversion import ID_COLUMNS, REPETITIVE_COLUMNS
from delayed_ops.columns.expressions import Expression, condition_in, expression_in
from delayed_ops.columns.layout import INPUT_NAMES, Layout
from delayed_ops.columns.paths import Column, simplified
from delayed_ops.config import Config
from delayed_ops.errors import InputError
from delayed_ops.families import Columns
from delayed_ops.records import Kind

_MOST_NAMES_SHOWN = 60


class Needs(NamedTuple):
    """All that the choice of columns depends on. Unlike a `Config`, it can key a cache."""

    kind: Kind
    outcome: str
    own: Columns  # of the learner's family
    joined: bool
    carry: tuple[str, ...]
    context: tuple[str, ...] = ()

    @classmethod
    def of(cls, kind: Kind, config: Config) -> "Needs":
        own, joined = config.family.columns[kind], config.window is not None
        context = tuple(config.context) if "context" in own.names else ()
        return cls(kind, config.outcome, own, joined, tuple(config.carry), context)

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
        own = (name for name in self.own.names if name != "candidate_features")
        return tuple(dict.fromkeys(("learner_id", "decision_id", "event_time", *values, *own)))

    @property
    def wrong_outcome(self) -> str:
        other = self.other_outcome
        return (
            f"the losses have a {other} column and no {self.outcome} column, but the setting"
            f" outcome is {self.outcome!r}: set it to {other!r}"
        )


class Sought(NamedTuple):
    """The top-level columns that may be of use, each in its simplest spelling."""

    names: frozenset[str]
    with_few_values: frozenset[str] = frozenset()

    @classmethod
    def of(cls, ours: Iterable[str], kind: Kind, layout: Layout) -> "Sought":
        def roots(ours: Iterable[str]) -> frozenset[str]:
            paths = (name.split(".") for name in their_names(ours, kind, layout))
            return frozenset(simplified(r) for p in paths for r in accumulate(p, "{}.{}".format))

        return cls(roots(ours), roots(REPETITIVE_COLUMNS) - roots(ID_COLUMNS))

    @property
    def repetitive(self) -> "Sought":
        """Those that are best read as dictionaries."""
        return Sought(self.with_few_values)

    def among(self, names: Iterable[str]) -> list[str]:
        chosen = [n for n in names if isinstance(n, str) and simplified(n) in self.names]
        for name in chosen:
            if (count := chosen.count(name)) > 1:
                raise InputError(f"{count} columns are named {name!r}: rename all but one")
        return chosen


def required_columns(kind: Kind, config: Config) -> tuple[str, ...]:
    """The columns that an input must have. Losses also need `decision_id` or `arm`."""
    return Needs.of(kind, config).required


@lru_cache(maxsize=64)
def sought(needs: Needs, layout: Layout) -> Sought:
    ours = [*needs.used, *needs.context, *needs.carry, *layout.carry]
    ours += [needs.other_outcome] if needs.kind == "loss" else []
    return Sought.of(ours, needs.kind, layout)


def their_names(ours: Iterable[str], kind: Kind, layout: Layout) -> list[str]:
    """Every name or path that these columns, or the input's condition, may be read from."""
    renames, where = layout.renames(kind), layout.where(kind)
    names = [*ours, *(condition_in(where).names if where else ())]
    for theirs in [theirs for name in ours for theirs in renames.get(name, ())]:
        found = expression_in(theirs)
        names += [theirs, *(found.names if isinstance(found, Expression) else ())]
    return names


def missing_columns(missing: list[str], there: str, kind: Kind, layout: Layout) -> InputError:
    renames = layout.renames(kind)
    wanted = [" or ".join((*renames.get(name, ()), name)) for name in missing]
    advice = f"Name the right one with --field {missing[0]}=COLUMN"
    if missing[0] in ("loss", "reward"):
        advice += ", or give --field reward=1 where each row is a success, such as a click"
    if "_label_cost" in there:
        advice = "For a log of Personalizer or Vowpal Wabbit, give --input-format dsjson"
    return InputError(
        f"the {INPUT_NAMES[kind]} have no column {', and no '.join(wanted)}."
        f" The columns there are: {there}. {advice}"
    )


def listed(columns: Mapping[str, Column]) -> str:
    names = []
    for name, column in columns.items():
        is_record = not isinstance(column, list) and pa.types.is_struct(column.type)
        names += [f"{name}.{key}" for key in column.type.names] if is_record else [name]  # type: ignore[union-attr]
    shown = ", ".join(name[:80] for name in names[:_MOST_NAMES_SHOWN]) or "none"
    more = len(names) - _MOST_NAMES_SHOWN
    return f"{shown} and {more:,} more" if more > 0 else shown

"""What the rest of the library asks of a family of learners."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from delayed_ops.records import TIMESTAMP, Kind, arrow_schema
from delayed_ops.tables.arrays import Array, arrow, labelled
from delayed_ops.tables.output import Output
from delayed_ops.tables.steps import Names, Steps

if TYPE_CHECKING:
    from delayed_ops.config import Config
    from delayed_ops.tables.interner import Interner


class Columns(NamedTuple):
    """The input columns that a family reads, besides ids, times and values."""

    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return self.required + self.optional


@dataclass(frozen=True)
class Fault:
    """Rows to reject, with the detail "COLUMN VALUE COMPLAINT"."""

    rows: Array  # a flag for each row
    column: str
    complaint: str
    reason: str = "invalid"


class Family(ABC):
    """The rules that go with one algorithm. It holds no state."""

    columns: Mapping[Kind, Columns]
    probes = 1  # the losses that make one update
    silence_is_failure = True  # a decision without a reward has 0, unless the user says otherwise

    def __init__(self, algorithm: Any) -> None:
        self.algorithm = algorithm

    @property
    def has_arms(self) -> bool:
        """Then values are scaled by `range`, and a loss may name its arm in place of a decision."""
        return "arm" in self.columns["decision"].required

    def check_settings(self, config: "Config") -> None:  # noqa: B027
        """Raise SettingsError for a setting that this family cannot take."""

    def prepare(
        self, kind: Kind, given: dict[str, pa.Array], config: "Config", output: Output
    ) -> tuple[dict[str, pa.Array], Iterable[Fault]]:
        """Check a batch, before any state sees it. Give the columns that are to ride along with
        its rows, and the rows that are wrong. `arm` and `probability` are checked elsewhere."""
        own = set(self.columns[kind].names) - {"arm", "probability"}
        return {name: column for name, column in given.items() if name in own}, ()

    @abstractmethod
    def losses(self, values: Array, config: "Config") -> Array:
        """What the learner sees of these values, as a new array."""

    @abstractmethod
    def model(self, config: "Config", arm_names: "Interner") -> "Model":
        """An empty one. `arm_names` are the join's."""


class Model(ABC):
    """What a set of learners of one family has learned. They are known by the join's codes."""

    # Whether it learns from decisions that are still open.
    watches_open = False

    def __init__(self, config: "Config") -> None:
        from delayed_ops.families.schedule import Schedule  # here, as it loads the compiler

        self.config, self.schedule = config, Schedule(config.tick_micros)

    @property
    @abstractmethod
    def size(self) -> int:
        """About how many rows of state it would take to store as much."""

    @abstractmethod
    def learn(self, steps: Steps, output: Output) -> dict[str, pa.Array]:
        """Take the steps, and publish at the ticks. Give any further columns of their slots."""

    @abstractmethod
    def publish(self, publications: Array, names: Names, final: bool, output: Output) -> None:
        """Publish these learners' policies as they stand."""

    def finish(self, output: Output) -> None:  # noqa: B027
        """An advance is over: publish what `learn` has held back."""

    def changed_by(self, decisions: pa.Table, learners: Array) -> Array:
        """Which of these decisions would change their learner's policy merely by opening."""
        return np.full(len(learners), self.watches_open)

    @abstractmethod
    def export(self) -> dict[str, pa.Array]:
        """Columns with a row for each learner, as `restore` takes them."""

    def export_open(self, names: Names) -> pa.Table | None:
        """What it keeps for each open decision, in rows that have a `learner_id`."""
        return None

    def restore_open(self, rows: pa.Table, learners: Array) -> None:  # noqa: B027
        """Take those rows back, in any order, with their learners' codes. It follows `restore`."""

    @abstractmethod
    def restore(self, learners: pa.Table, still_open: Steps) -> None:
        """Fill an empty model. Row i of `learners` is the learner with code i.

        `still_open` opens the undecided decisions again and then attaches their losses, for the
        migration of a state that did not know of them.
        """


def policy_rows(
    config: "Config", publications: Array, names: Names, final: bool, own: Mapping[str, pa.Array]
) -> pa.Table:
    """The rows of `policies/`, given a family's `own` columns."""
    columns = {
        "learner_id": labelled(publications["learner"], names.learners),
        "as_of": arrow(publications["as_of"], TIMESTAMP),
        "version": arrow(publications["version"]),
        "final": arrow(np.full(len(publications), final)),
        **own,
    }
    if config.min_share:
        columns["min_share"] = pa.repeat(json.dumps(config.min_share), len(publications))
    return pa.table(
        {
            f.name: columns[f.name] if f.name in columns else pa.nulls(len(publications), f.type)
            for f in arrow_schema("policies")
        }
    )

"""What became of the rows. Tallies of any parts of a run add up to the run's."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple, SupportsInt

from delayed_ops.records import KINDS, Kind
from delayed_ops.tables.spans import Span
from delayed_ops.times import SECOND

HOUR = 3600 * SECOND

PLURAL: dict[Kind, str] = {"decision": "decisions", "loss": "losses"}


class Outage(NamedTuple):
    """A learner's decisions that went on with no loss among them."""

    decisions: int
    last_loss: int  # before them
    until: int  # the last of them
    is_over: bool

    @property
    def is_long(self) -> bool:
        return self.until - self.last_loss >= HOUR


@dataclass
class Tally:
    # Such as `losses_read`, `decisions_applied`, `losses_rejected_invalid` and `updates`.
    counts: Counter[str] = field(default_factory=Counter)
    lowest_loss: float = math.inf
    highest_loss: float = -math.inf
    # Learners whose policy was not published, with the cause: at some tick and at the cut.
    withheld: dict[str, str] = field(default_factory=dict)
    withheld_at_cut: dict[str, str] = field(default_factory=dict)

    doubts: dict[str, str] = field(default_factory=dict)  # as in a `Batch`
    features: Counter[str] = field(default_factory=Counter)  # see `families.feature_notices`

    # Where no range is given: the extremes of the values, and the sum of the absolute ones,
    # of those `in_range` and of those `out_of_range`.
    lowest_value: float = math.inf
    highest_value: float = -math.inf
    amounts: Counter[str] = field(default_factory=Counter)
    # By learner, at the end of a run. Only the busy ones have their losses counted.
    outages: dict[str, Outage] = field(default_factory=dict)
    sound_losses: Counter[str] = field(default_factory=Counter)
    spans: dict[str, Span] = field(default_factory=dict)  # of a replay's files, by "kind path"
    examples: dict[str, str] = field(default_factory=dict)  # a detail for each "kind reason"
    set_aside: list[str] = field(default_factory=list)  # see `ReplayedBatch`
    drafts: list[str] = field(default_factory=list)  # see `transforms.local.Drafts`

    def count(self, kind: Kind, outcome: str, rows: SupportsInt) -> None:
        if rows:
            self.counts[f"{PLURAL[kind]}_{outcome}"] += int(rows)

    def rows(self, kind: Kind, outcome: str) -> int:
        return self.counts[f"{PLURAL[kind]}_{outcome}"]

    def rejected(self, kind: Kind) -> Counter[str]:
        """The number of rows for each reason."""
        prefix = f"{PLURAL[kind]}_rejected_"
        return Counter(
            {
                name.removeprefix(prefix): n
                for name, n in self.counts.items()
                if name.startswith(prefix)
            }
        )

    def add(self, other: "Tally") -> None:
        self.counts.update(other.counts)
        self.features.update(other.features)
        self.lowest_loss = min(self.lowest_loss, other.lowest_loss)
        self.highest_loss = max(self.highest_loss, other.highest_loss)
        self.lowest_value = min(self.lowest_value, other.lowest_value)
        self.highest_value = max(self.highest_value, other.highest_value)
        self.amounts.update(other.amounts)
        self.outages |= other.outages
        self.sound_losses.update(other.sound_losses)
        for name, span in other.spans.items():
            self.add_span(name, span)
        self.examples = other.examples | self.examples
        self.set_aside += other.set_aside
        self.drafts += other.drafts
        self.doubts = other.doubts | self.doubts
        self.withheld |= other.withheld
        self.withheld_at_cut |= other.withheld_at_cut

    def add_span(self, name: str, span: Span) -> None:
        self.spans[name] = self.spans[name].merged(span) if name in self.spans else span

    def summary(self, has_filters: bool = False) -> dict[str, Any]:
        """The counts, as `summary.json` has them."""
        has_filters |= any(self.rows(kind, "filtered") for kind in KINDS)
        outcomes = ["filtered"] * has_filters + ["read", "carried", "applied", "pending"]
        rows = {
            PLURAL[kind]: {name: self.rows(kind, name) for name in outcomes}
            | {"rejected": self.rejected(kind).total()}
            for kind in KINDS
        }
        return {
            **rows,
            **{name: self.counts[name] for name in ("updates", "defaulted", "clipped")},
            "late": {PLURAL[kind]: self.rows(kind, "late") for kind in KINDS},
            "rejected": dict((self.rejected("decision") + self.rejected("loss")).most_common()),
        }

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "Tally":
        """A runner's savepoint may hold one that an earlier release wrote, with fewer fields."""
        tally = cls(
            **{name: type(empty)(values.get(name, empty)) for name, empty in vars(cls()).items()}
        )
        tally.outages = {name: Outage(*outage) for name, outage in tally.outages.items()}
        tally.spans = {
            name: Span(rows, usable, tuple((time, checksum) for time, checksum in sample))
            for name, (rows, usable, sample) in tally.spans.items()
        }
        return tally

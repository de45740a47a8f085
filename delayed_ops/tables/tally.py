"""What became of the rows. Tallies of any parts of a run add up to the run's."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, SupportsInt

from delayed_ops.records import Kind

PLURAL: dict[Kind, str] = {"decision": "decisions", "loss": "losses"}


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
        self.doubts = other.doubts | self.doubts
        self.withheld |= other.withheld
        self.withheld_at_cut |= other.withheld_at_cut

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "Tally":
        return cls(**{name: type(empty)(values[name]) for name, empty in vars(cls()).items()})

"""All that a shard knows, as tables."""

from dataclasses import dataclass, field

import pyarrow as pa

from delayed_ops.join.store import RELEASED
from delayed_ops.records import KINDS
from delayed_ops.tables.arrays import concat, numbers
from delayed_ops.tables.tally import Tally
from delayed_ops.times import BEFORE_ALL


@dataclass
class Snapshot:
    """A shard as tables. Each row names its learner, so snapshots can be split and merged."""

    done_until: int = BEFORE_ALL
    late_until: int = BEFORE_ALL
    # Keyed `learners`, `open_decision`, `open_loss`, `waiting_decision` and `waiting_loss`.
    tables: dict[str, list[pa.Table]] = field(default_factory=dict)

    def table(self, name: str) -> pa.Table | None:
        parts = self.tables.get(name)
        return concat(parts).combine_chunks() if parts else None

    def count_undecided(self, tally: Tally, outcome: str) -> None:
        for kind in KINDS:
            for part in self.tables.get(f"open_{kind}", []) + self.tables.get(
                f"waiting_{kind}", []
            ):
                released = numbers(part[RELEASED]).sum() if RELEASED in part.column_names else 0
                tally.count(kind, outcome, len(part) - released)

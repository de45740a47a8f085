"""All that a shard knows, as tables."""

from dataclasses import dataclass, field

import pyarrow as pa

from delayed_ops.join.store import RELEASED
from delayed_ops.join.unnamed import COPIED_TO
from delayed_ops.records import KINDS
from delayed_ops.tables.arrays import concat, numbers, whole
from delayed_ops.tables.events import EXTRA
from delayed_ops.tables.tally import Tally
from delayed_ops.times import BEFORE_ALL

OPEN_TABLES = ("open_decision", "open_loss", "unnamed_loss")


@dataclass
class Snapshot:
    """A shard as tables. Each row names its learner, so snapshots can be split and merged."""

    done_until: int = BEFORE_ALL
    late_until: int = BEFORE_ALL
    # Keyed `learners`, `model_open`, `waiting_decision`, `waiting_loss` and the OPEN_TABLES.
    tables: dict[str, list[pa.Table]] = field(default_factory=dict)

    def table(self, name: str) -> pa.Table | None:
        parts = self.tables.get(name)
        return concat(parts).combine_chunks() if parts else None

    def count_undecided(self, tally: Tally, outcome: str) -> None:
        for kind in KINDS:
            for name in (f"open_{kind}", f"waiting_{kind}"):
                for part in self.tables.get(name, ()):
                    flags = (part[n] for n in (RELEASED, EXTRA) if n in part.column_names)
                    others = sum(numbers(column.fill_null(False)).sum() for column in flags)
                    tally.count(kind, outcome, len(part) - others)
        for part in self.tables.get("unnamed_loss", ()):  # Once copied, its copy is counted.
            tally.count(
                "loss", outcome, (numbers(whole(part[COPIED_TO]).value_lengths()) == 0).sum()
            )

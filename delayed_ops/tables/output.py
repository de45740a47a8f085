"""What one stretch of work gives."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from delayed_ops.records import Kind, RecordName, arrow_schema
from delayed_ops.tables.arrays import Array, labelled
from delayed_ops.tables.tally import Tally

TABLES: tuple[RecordName, ...] = ("slots", "policies", "rejected")


@dataclass
class Output:
    """Tables with the columns of `schemas/`. Repeated strings are dictionary-encoded."""

    slots: list[pa.Table] = field(default_factory=list)
    policies: list[pa.Table] = field(default_factory=list)
    rejected: list[pa.Table] = field(default_factory=list)
    tally: Tally = field(default_factory=Tally)

    @property
    def tables(self) -> list[tuple[RecordName, pa.Table]]:
        return [(name, table) for name in TABLES for table in getattr(self, name)]

    @property
    def nbytes(self) -> int:
        return sum(table.nbytes for _, table in self.tables)

    def reject(
        self, kind: Kind, rows: pa.Table, reasons: tuple[str, ...], codes: Array, details: pa.Array
    ) -> None:
        """Record each of `rows` as rejected, for `reasons[code]`."""
        for reason, count in zip(reasons, np.bincount(codes), strict=False):
            self.tally.count(kind, f"rejected_{reason}", count)
        columns = {
            "learner_id": rows["learner_id"],
            "kind": labelled(np.zeros(len(codes), np.int32), pa.array([kind])),
            "reason": labelled(codes, pa.array(reasons)),
            "decision_id": rows["decision_id"],
            "detail": details,
            "event_time": rows["event_time"],
        }
        self.rejected.append(pa.table(columns).select(arrow_schema("rejected").names))

    def publish(self, policies: pa.Table) -> None:
        if len(policies):
            self.policies.append(policies)
            self.tally.counts["policies"] += len(policies)

    def withhold(self, learner_ids: list[str], why: str, final: bool) -> None:
        """Record that these learners' policies were not fit to publish."""
        self.tally.counts["policies_withheld"] += len(learner_ids)
        withheld = self.tally.withheld_at_cut if final else self.tally.withheld
        withheld.update(dict.fromkeys(learner_ids, why))

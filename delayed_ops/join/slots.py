"""From the join's numbers to the table of slots."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from delayed_ops.config import Config
from delayed_ops.join import join_loop as loop
from delayed_ops.join.side_columns import SideColumns, of_either
from delayed_ops.records import TIMESTAMP
from delayed_ops.tables.arrays import (
    Array,
    arrow,
    labelled,
    lists,
    texts_at,
)
from delayed_ops.tables.output import Output
from delayed_ops.tables.steps import Names, Steps

_CANDIDATES = pa.list_(pa.string())


@dataclass(frozen=True)
class Updates:
    """What one run of the join gave. It stays valid while the join goes on, on another thread."""

    results: loop.Results  # cut to size
    until: int
    names: Names
    decision_ids: pa.Array  # of each key
    decision_side: SideColumns
    loss_side: SideColumns

    def steps(self, config: Config) -> Steps:
        """As the learners are told of it. Call it once: it turns values into losses in place."""
        results, progress = self.results, self.results.progress
        if len(progress):
            for name in ("before", "after"):
                progress[name] = config.family.losses(progress[name], config)
        losses, lags = config.family.losses(results.values, config), results.whole_numbers[loop.LAG]
        decided = results.whole_numbers[loop.DECISION_TIME]
        return Steps(
            results.steps, progress, losses, lags, self.until, self.names, self._of_steps, decided
        )

    def of_slots(self, name: str) -> pa.Array | None:
        codes = self.results.codes
        decisions, losses = codes[loop.DECISION_ROW], codes[loop.LOSS_ROW]
        return of_either(name, self.decision_side, decisions, self.loss_side, losses)

    def _of_steps(self, name: str, rows: Array) -> pa.Array | None:
        return of_either(name, self.decision_side, rows, self.loss_side, ~rows)


def record_slots(
    updates: Updates, losses: Array, config: Config, further: dict[str, pa.Array], output: Output
) -> None:
    results = updates.results
    if not len(losses):
        return
    # Copies, so that the output does not keep the results' unused room alive.
    counts, chances = results.whole_numbers.copy(), results.probabilities.copy()
    codes, (defaulted, late) = results.codes, results.flags
    decided = codes[loop.DECISION_ROW] != loop.NONE
    columns = {
        "learner_id": labelled(codes[loop.LEARNER_CODE].copy(), updates.names.learners),
        "virtual_slot": arrow(counts[loop.VIRTUAL_SLOT]),
        "event_time": arrow(counts[loop.TIME], TIMESTAMP),
        "decision_id": texts_at(codes[loop.KEY_CODE], updates.decision_ids),
        "real_slot": arrow(counts[loop.REAL_SLOT], valid=decided),
        "delay": arrow(counts[loop.DELAY], valid=decided),
        "lag": arrow(counts[loop.LAG], valid=decided),
        "arm": labelled(codes[loop.ARM_CODE].copy(), updates.names.arms),
        "probability": arrow(chances, valid=~np.isnan(chances)),
        "value": arrow(results.values[:, 0].copy()),
        "loss": arrow(losses[:, 0]),
        "defaulted": arrow(defaulted),
        "late": arrow(late),
        "decision_time": arrow(counts[loop.DECISION_TIME], TIMESTAMP, decided),
        "loss_time": arrow(counts[loop.LOSS_TIME], TIMESTAMP, counts[loop.LOSS_TIME] != loop.NONE),
    }
    for name, kind in {"candidates": _CANDIDATES, **dict.fromkeys(config.carry, pa.null())}.items():
        column = updates.of_slots(name)
        columns[name] = pa.nulls(len(losses), kind) if column is None else column
    output.slots.append(pa.table(columns | further))

    tally, (low, high) = output.tally, config.bounds
    if clipped := int(np.count_nonzero((results.values < low) | (results.values > high))):
        tally.counts["clipped"] += clipped
    tally.count("decision", "applied", np.count_nonzero(decided))
    tally.counts.update(updates=len(losses), defaulted=int(np.count_nonzero(defaulted)))
    tally.lowest_loss = min(tally.lowest_loss, float(losses.min()))
    tally.highest_loss = max(tally.highest_loss, float(losses.max()))


def probe_values(updates: Updates) -> dict[str, pa.Array]:
    values = updates.results.values
    count, probes = values.shape
    if probes == 1:
        return {}
    return {"probe_values": lists(np.full(count, probes), arrow(values.flatten()))}

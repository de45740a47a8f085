"""From the join's numbers to the table of slots."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from delayed_ops.config import Config
from delayed_ops.join import join_loop as loop
from delayed_ops.records import TIMESTAMP
from delayed_ops.tables.arrays import (
    Array,
    arrow,
    concat,
    labelled,
    lists,
    numbers,
    texts_at,
    whole,
)
from delayed_ops.tables.output import Output


class Names(NamedTuple):
    """The text of each code."""

    learners: pa.Array
    arms: pa.Array


@dataclass(frozen=True)
class Updates:
    """What one run of the join gave. It stays valid while the join goes on, on another thread."""

    results: loop.Results  # cut to size
    until: int
    names: Names
    decision_ids: pa.Array  # of each key
    # Each update's further columns, where they are wanted.
    of_decisions: dict[str, pa.ChunkedArray]
    of_losses: dict[str, pa.ChunkedArray]

    def losses(self, config: Config) -> Array:
        """What the learner sees: a row for each update, a column for each probe."""
        values = self.results.values
        if config.convex:
            return 0.0 - values if config.outcome == "reward" else values.copy()
        low, high = config.bounds
        scaled = (values.clip(low, high) - low) / (high - low)
        return 1 - scaled if config.outcome == "reward" else scaled

    def served_points(self, dimensions: int) -> tuple[Array, Array]:
        """Each update's logged point and δ, with NaN where there is none."""
        count = len(self.results.values)
        points, deltas = np.full((count, dimensions), np.nan), np.full(count, np.nan)
        if "point" in self.of_decisions:
            logged = whole(self.of_decisions["point"])
            points[numbers(logged.is_valid())] = numbers(logged.flatten()).reshape(-1, dimensions)
        if "delta" in self.of_decisions:
            deltas[:] = numbers(self.of_decisions["delta"])
        return points, deltas


def record_slots(
    updates: Updates, losses: Array, carry: Sequence[str] | None, output: Output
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
    if carry is not None:
        columns |= _carried(updates, carry)
    output.slots.append(pa.table(columns))

    tally = output.tally
    tally.count("decision", "applied", np.count_nonzero(decided))
    tally.counts.update(updates=len(losses), defaulted=int(np.count_nonzero(defaulted)))
    tally.lowest_loss = min(tally.lowest_loss, float(losses.min()))
    tally.highest_loss = max(tally.highest_loss, float(losses.max()))


def _carried(updates: Updates, carry: Sequence[str]) -> dict[str, Any]:
    values, columns = updates.results.values, {}
    count, probes = values.shape
    if probes > 1:
        columns["probe_values"] = lists(np.full(count, probes), arrow(values.flatten()))
    for name in carry:
        sides = [side[name] for side in (updates.of_decisions, updates.of_losses) if name in side]
        if len(sides) == 2:
            both = concat([pa.table({name: side}) for side in sides])[name]
            sides = [pc.coalesce(both[:count], both[count:])]
        columns[name] = sides[0] if sides else pa.nulls(count)
    return columns

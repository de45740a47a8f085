"""The policy that was in force at each decision, and the chances that it gave."""

import json
from base64 import b64decode
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from delayed_ops.evaluation.codes import (
    both,
    codes_in,
    distinct,
    lengths_of,
    owners_of,
    places_of,
    starts_of,
)
from delayed_ops.evaluation.slots import Slots
from delayed_ops.evaluation.spool import in_time_order
from delayed_ops.serving.arms import SLOPE
from delayed_ops.tables.arrays import Array, arrow, concat, lists, numbers, whole
from delayed_ops.times import BEFORE_ALL, NEVER


class Published:
    """Rows of `policies/`. An *entry* is one arm of one row.

    The chances are those of `serving.Policy`, worked out for many decisions at once.
    """

    def __init__(self, table: pa.Table, slots: Slots) -> None:
        self.table, self._slots = table, slots
        self.learners = numbers(table["learner"])
        self.rows, self.arms = owners_of(table["arms"]), numbers(pc.list_flatten(table["arms"]))
        self._probabilities = numbers(pc.list_flatten(table["probabilities"]))

    def entries(self, rows: Array, arms: Array) -> Array:
        """-1 where the row does not have the arm."""
        return places_of(rows, arms, self.rows, self.arms)

    def among_all(self) -> Array:
        """The chance of each entry, where a policy's own arms are the ones on offer."""
        return self._with_min_share(self._probabilities, self.rows, self.rows, self.arms)

    def among(self, owners: Array, rows: Array, arms: Array) -> Array:
        """The chance of each of `arms`. Those with one owner are offered together, to one row."""
        entries = self.entries(rows, arms)
        known = entries >= 0
        weights = np.append(self._probabilities, 0)[entries]
        offered, known_count = np.bincount(owners)[owners], _sums(owners, known)
        scored = known & (known_count < lengths_of(self.table["arms"])[rows])
        scored &= numbers(self.table["model"].is_valid())[rows]
        if scored.any():
            weights[scored] = _by_scores(owners[scored], *self._scores()[entries[scored]].T)
        mass = _sums(owners, weights)
        shares = weights / np.where(mass > 0, mass, 1) * known_count
        chances = np.where(known & (mass > 0), shares, 1) / offered
        return self._with_min_share(chances, owners, rows, arms)

    def _scores(self) -> Array:
        """For each entry, the three numbers of `serving.arms`."""
        models = self.table["model"].to_pylist()
        packed = b"".join(b64decode(json.loads(model)["scores"]) for model in models if model)
        scores = np.zeros((len(self.arms), 3))
        has_model = numbers(self.table["model"].is_valid())[self.rows]
        scores[has_model] = np.frombuffer(packed, "<f4").reshape(-1, 3)
        return scores

    def _with_min_share(self, chances: Array, owners: Array, rows: Array, arms: Array) -> Array:
        settings = whole(self.table["min_share"]).dictionary_encode()
        if not len(settings.dictionary):
            return chances
        least, which = np.zeros(len(chances)), numbers(settings.indices.fill_null(-1))[rows]
        for code, text in enumerate(settings.dictionary.to_pylist()):
            if isinstance(share := json.loads(text), dict):
                places = codes_in(self._slots.arms.values, pa.array(list(share), pa.string()))
                share = np.append(list(share.values()), 0)[places][arms]
            else:
                share = np.minimum(share, 1 / np.bincount(owners)[owners])
            least = np.where(which == code, share, least)
        low, scale = np.zeros(len(chances), bool), np.ones(len(chances))
        while (newly := (chances * scale < least) & ~low).any():
            low |= newly
            rest = _sums(owners, chances * ~low)
            np.divide(1 - _sums(owners, least * low), rest, out=scale, where=rest > 0)
        return np.maximum(chances * scale, least)


class Timeline:
    """Goes through the policies in step with the slots, holding a stretch of them at a time."""

    def __init__(self, slots: Slots, with_models: bool) -> None:
        self._slots = slots
        columns = ["learner_id", "arms", "probabilities", "min_share", *["model"] * with_models]
        self._stretches = in_time_order(map(self._coded, slots.run.policies(columns)))
        self._held: pa.Table | None = None
        self._until = BEFORE_ALL  # `_held` has what is in force up to and including this time

    def in_force(self, learners: Array, times: Array) -> Iterator[tuple[Published, Array, Array]]:
        """Give policies, the slots that they were in force for, and the row for each of these.

        The slots are sorted by learner and time, and those of a later call are later.
        """
        waiting = np.arange(len(times))
        while True:
            due = times[waiting] <= self._until
            at, waiting = waiting[due], waiting[~due]
            if self._held and len(at):
                rows = self._latest_before(learners[at], times[at])
                at, rows = at[rows >= 0], rows[rows >= 0]
                if len(at):
                    starts = starts_of(rows)
                    used = Published(self._held.take(arrow(rows[starts])), self._slots)
                    yield used, at, np.arange(len(starts)).repeat(np.diff(starts, append=len(at)))
            if not len(waiting):
                return
            table, self._until = next(self._stretches, (None, NEVER))
            if table is not None:
                self._hold(table)

    def _hold(self, table: pa.Table) -> None:
        """With each learner's newest policy from before it."""
        if self._held:
            newest = self._order[np.diff(self._keys >> 32, append=-1) != 0]
            table = concat([self._held.take(arrow(newest)), table]).combine_chunks()
        self._held, times = table, numbers(table["time"])
        self._ticks = distinct(times)
        keys = both(numbers(table["learner"]), np.searchsorted(self._ticks, times))
        self._order: Array = np.argsort(keys, kind="stable")
        self._keys: Array = keys[self._order]

    def _latest_before(self, learners: Array, times: Array) -> Array:
        """The row of the learner's last tick strictly before each time, or -1."""
        found = np.searchsorted(self._keys, both(learners, np.searchsorted(self._ticks, times))) - 1
        return np.where(
            (found >= 0) & (self._keys[found] >> 32 == learners), self._order[found], -1
        )

    def _coded(self, table: pa.Table) -> pa.Table:
        learners = codes_in(table["learner_id"], self._slots.learners.values)
        arms = self._slots.arms.add(pc.list_flatten(table["arms"]))
        has_models = "model" in table.column_names
        columns = {
            "learner": arrow(learners),
            "time": arrow(numbers(table["as_of"])),
            "arms": lists(lengths_of(table["arms"]), arrow(arms)),
            "probabilities": table["probabilities"],
            "min_share": table["min_share"],
            "model": table["model"] if has_models else pa.nulls(len(table), pa.string()),
        }
        kept = learners >= 0
        return pa.table(columns) if kept.all() else pa.table(columns).filter(arrow(kept))


def _sums(owners: Array, values: Array) -> Array:
    """For each value, the sum of those that have its owner."""
    return np.bincount(owners, values)[owners]


def _by_scores(owners: Array, losses: Array, variances: Array, extras: Array) -> Array:
    starts = starts_of(owners)
    sizes = np.diff(starts, append=len(owners))
    bounds = losses + np.sqrt(variances)
    leading = np.flatnonzero(bounds == np.minimum.reduceat(bounds, starts).repeat(sizes))
    leaders = leading[starts_of(owners[leading])].repeat(sizes)
    z = np.maximum(losses - losses[leaders], 0) / np.sqrt(variances + variances[leaders])
    weights = np.exp(-z * (SLOPE + z / 2))
    return weights / _sums(owners, weights) + extras

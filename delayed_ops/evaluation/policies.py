"""What each learner published, and when. The policies themselves are read only as needed."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from delayed_ops.errors import SettingsError
from delayed_ops.evaluation.run import Run, codes_in
from delayed_ops.tables.arrays import Array, arrow, numbers, ranges, whole


class Policies:
    """A learner's code is its place in `learner_ids`, where the busiest come first.

    A learner only ever appends to its arms, so an arm has one *place* in all its policies, and
    the names need to be read from the final policies alone.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self._index = run.table("policies", ["learner_id", "as_of", "final"])
        self._is_final = numbers(self._index["final"])
        rows = np.flatnonzero(self._is_final)
        finals = run.take("policies", ["learner_id", "version", "arms", "point"], rows)
        finals = finals.set_column(0, "learner_id", finals["learner_id"].cast(pa.string()))
        order = pc.sort_indices(finals, [("version", "descending"), ("learner_id", "ascending")])
        self.finals, self._final_rows = finals.take(order), rows[numbers(order)]
        self.learner_ids = whole(self.finals["learner_id"])
        # A convex learner may have withheld every policy. Its domain then gives it away.
        has_domain = not run.settings["params"].keys().isdisjoint(["lower", "center"])
        self.convex = self.finals["point"].null_count < len(rows) if len(rows) else has_domain
        lengths = pc.list_value_length(self.finals["point" if self.convex else "arms"])
        self.sizes = numbers(lengths).astype(np.int64)
        self._arms = whole(self.finals["arms"]).flatten().dictionary_encode()
        self.arm_names = self._arms.dictionary

    def busiest(self, count: int) -> Array:
        return np.arange(min(count, len(self.learner_ids)))

    def find(self, learner_ids: Sequence[str]) -> Array:
        learner_ids = list(dict.fromkeys(learner_ids))
        codes = codes_in(pa.array(learner_ids), self.learner_ids)
        if codes.min() < 0:
            raise SettingsError(
                f"the run has no learner {learner_ids[int(codes.argmin())]!r}. "
                f"Its learners: {some_of(self.learner_ids)}"
            )
        return codes

    def places(self, learners: Array, arms: Array) -> Array:
        """Each arm's place in its learner's policies. Arms are codes of `arm_names`."""
        count = len(self.arm_names)
        owners = np.repeat(np.arange(len(self.sizes)), self.sizes)
        pairs = arrow(owners * count + numbers(self._arms.indices))
        found = pc.index_in(arrow(learners.astype(np.int64) * count + arms), pairs)
        return ranges(np.zeros_like(self.sizes), self.sizes)[numbers(found)]

    def latest_before(self, learners: Array, times: Array) -> Array:
        """The row of the learner's last tick strictly before each time, or -1."""
        ticks, keys, rows = self._timeline
        first_keys = learners.astype(np.int64) * len(ticks)
        wanted = first_keys + np.searchsorted(ticks, times)
        order = np.argsort(wanted)  # a search in order stays in the processor's cache
        found = np.empty_like(order)
        found[order] = np.searchsorted(keys, wanted[order]) - 1
        return np.where(keys[found] >= first_keys, rows[found], -1)

    def probabilities(self, rows: Array, places: Array) -> Array:
        """What each row gives the arm at its place: 0 where it did not have that arm yet."""
        order, result = np.argsort(rows), np.zeros(len(rows))
        found = self._run.scan("policies", ["probabilities"], rows[order], self._widest)
        for batch, stretch, in_batch in found:
            lists, asking = batch[0], order[stretch]
            offsets = numbers(lists.offsets)
            at = offsets[in_batch] + places[asking]
            known = at < offsets[in_batch + 1]
            result[asking[known]] = numbers(lists.values)[at[known]]
        return result

    def histories(self, learners: Array, samples: int) -> list[tuple[Array, Array]]:
        """For each learner, times up to the cut and a matrix of its policy at each."""
        if not len(learners):
            return []
        ticks, keys, rows = self._timeline
        as_of, picked = numbers(self._index["as_of"]), []
        for learner in learners.tolist():
            start, stop = np.searchsorted(keys, [learner * len(ticks), (learner + 1) * len(ticks)])
            own = rows[start:stop]
            if len(own) > samples:
                own = own[np.linspace(0, len(own) - 1, samples).astype(int)]
            picked.append(np.append(own, self._final_rows[learner]))
        column = "point" if self.convex else "probabilities"
        lists = whole(self._run.take("policies", [column], np.concatenate(picked), self._widest)[0])
        histories = []
        for learner, own in zip(learners, picked, strict=True):
            mine, lists = lists[: len(own)], lists[len(own) :]
            matrix = np.zeros((len(own), self.sizes[learner]))
            filled = np.arange(matrix.shape[1]) < numbers(mine.value_lengths())[:, None]
            matrix[filled] = numbers(mine.flatten())
            histories.append((as_of[own], matrix))
        return histories

    @property
    def _widest(self) -> int:
        return int(self.sizes.max(initial=1))

    @cached_property
    def _timeline(self) -> tuple[Array, Array, Array]:
        """The ticks, and the rows published at them, sorted by a key of (learner, tick)."""
        rows = np.flatnonzero(~self._is_final)
        as_of = numbers(self._index["as_of"])[rows]
        ticks = np.sort(numbers(pc.unique(arrow(as_of))))
        learners = codes_in(self._index["learner_id"], self.learner_ids)[rows]
        keys = learners.astype(np.int64) * len(ticks) + np.searchsorted(ticks, as_of)
        order = np.argsort(keys)
        # Every search lands on something, thanks to a first key that is no learner's.
        return ticks, np.append(-1, keys[order]), np.append(-1, rows[order])


def some_of(names: pa.Array, shown: int = 10) -> str:
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return (", ".join(map(repr, names[:shown].to_pylist())) or "none") + more

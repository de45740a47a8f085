"""The doubly robust estimate's guess at what each arm would have given."""

import numpy as np

from delayed_ops.evaluation.slots import Slots
from delayed_ops.tables.arrays import Array

_SHRINKING = 10  # an arm's mean is drawn to its learner's as if by this many slots


class ArmMeans:
    """Each arm's mean value. A slot of one fold is scored by the means of the other folds."""

    def __init__(self, slots: Slots) -> None:
        counts = slots.fold_counts.sum(0) - slots.fold_counts
        sums = slots.fold_sums.sum(0) - slots.fold_sums
        totals = np.array([[slots.by_learner(fold) for fold in part] for part in (sums, counts)])
        self._of_learners = np.where(
            totals[1] > 0, totals[0] / np.maximum(totals[1], 1), slots.run.settings["range"][0]
        )
        prior = _SHRINKING * self._of_learners[:, slots.pair_learner]
        self.of_pairs = (sums + prior) / (counts + _SHRINKING)  # by fold and pair

    def of(self, learners: Array, pairs: Array) -> Array:
        """By fold. A pair of -1, an arm without slots, gets its learner's mean."""
        means, unknown = self.of_pairs.take(pairs, axis=1), np.flatnonzero(pairs < 0)
        means[:, unknown] = self._of_learners[:, learners[unknown]]
        return means

"""A run's slots as arrays, with one entry for each."""

from functools import cached_property

import numpy as np
import pyarrow.compute as pc

from delayed_ops.errors import InputError
from delayed_ops.evaluation.policies import Policies
from delayed_ops.evaluation.run import Run, codes_in
from delayed_ops.tables.arrays import Array, numbers


class Slots:
    def __init__(self, run: Run, policies: Policies) -> None:
        self._run, self._learner_count = run, len(policies.learner_ids)
        table = run.table("slots", ["learner_id", "arm", "probability", "value"])
        self.learners = codes_in(table["learner_id"], policies.learner_ids)
        self.arms = codes_in(table["arm"], policies.arm_names)
        self.probabilities, self.values = numbers(table["probability"]), numbers(table["value"])
        if len(table) != run.summary["updates"] or (self.learners < 0).any():
            raise InputError(f"{run.folder}: slots/ or policies/ lacks files, or has another run's")

    @cached_property
    def times(self) -> Array:
        """When each was decided or, for an anonymous loss, when it came."""
        table = self._run.table("slots", ["decision_time", "event_time"])
        return numbers(pc.coalesce(*table.columns))

    @cached_property
    def has_decision(self) -> Array:
        return numbers(self._run.table("slots", ["decision_time"])[0].is_valid())

    @cached_property
    def resumed(self) -> Array:
        """For each learner, whether an earlier run made its first updates."""
        fresh = self.learners[numbers(self._run.table("slots", ["virtual_slot"])[0]) == 1]
        return (self.count(self.learners) > 0) & (self.count(fresh) == 0)

    def count(self, learners: Array) -> Array:
        return np.bincount(learners, minlength=self._learner_count)

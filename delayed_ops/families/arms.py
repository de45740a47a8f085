"""Learners that choose among arms."""

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from delayed_ops import limits
from delayed_ops.errors import LimitError
from delayed_ops.families import arms_loop as loop
from delayed_ops.families.base import Columns, Family, Model, policy_rows
from delayed_ops.families.tables import Tables, addresses_of
from delayed_ops.tables.arrays import Array, Growing, arrow, labelled, lists, numbers, ranges, whole
from delayed_ops.tables.interner import ABSENT, Interner
from delayed_ops.tables.output import Output
from delayed_ops.tables.steps import STEP, Names, Steps

if TYPE_CHECKING:
    from delayed_ops.config import Config

_FIRST_CAPACITY = 4


class ArmFamily(Family):
    columns = {  # noqa: RUF012
        "decision": Columns(("arm",), ("probability", "candidates")),
        "loss": Columns((), ("arm", "probability", "candidates")),
    }

    def losses(self, values: Array, config: "Config") -> Array:
        low, high = config.bounds
        scaled = (values.clip(low, high) - low) / (high - low)
        return 1 - scaled if config.outcome == "reward" else scaled

    def model(self, config: "Config", arm_names: Interner) -> Model:
        return ArmModel(config, arm_names)


class ArmModel(Model):
    def __init__(self, config: "Config", arm_names: Interner) -> None:
        super().__init__(config)
        self._arm_names, self._tables = arm_names, Tables(config.algorithm)
        self._addresses = addresses_of(config.algorithm, loop.FUNCTIONS)
        self._fixed_size = len(config.arms or ())  # Fixed arms have the first codes, in order.
        self._pairs = Interner()  # of (learner, arm), where arms are found in the log
        self._row_of_pair = Growing(np.int32, fill=-1)

    @property
    def size(self) -> int:
        return len(self._tables.pool)

    def learn(self, steps: Steps, output: Output) -> dict[str, pa.Array]:
        records = steps.records
        first_new = self._tables.add_learners(len(steps.names.learners), self._fixed_size)
        rows = np.zeros(0, np.int32) if self._fixed_size else self._place_arms(steps)
        publications = self.schedule.plan(steps, records["update"] >= 0)
        own = self._run(
            first_new, publications, steps.names, records, steps.losses, steps.lags, rows
        )
        if len(publications):
            output.publish(policy_rows(self.config, publications, steps.names, False, own))
        return {}

    def publish(self, publications: Array, names: Names, final: bool, output: Output) -> None:
        nothing = np.zeros(0, STEP), np.zeros((0, 1)), np.zeros(0, np.int64), np.zeros(0, np.int32)
        own = self._run(len(self._tables.extents), publications, names, *nothing)
        output.publish(policy_rows(self.config, publications, names, final, own))

    def changed_by(self, decisions: pa.Table, learners: Array) -> Array:
        if self._fixed_size:
            return super().changed_by(decisions, learners)
        arms = self._arm_names.codes(decisions["arm"], add=False)
        return self._pairs.number_codes(_pair(learners, arms), add=False) == ABSENT

    def export(self) -> dict[str, pa.Array]:
        if self._fixed_size:
            return self._tables.export()
        sizes, rows = self._tables.rows_in_use()
        arms = self._arm_names.texts.take(arrow(self._tables.labels.values[rows]))
        return self._tables.export() | {"arms": lists(sizes, arms.cast(pa.string()))}

    def restore(self, learners: pa.Table, still_open: Steps) -> None:
        if self._fixed_size:
            self._tables.restore(learners, self._fixed_size)
            return
        arms = whole(learners["arms"])
        sizes, codes = numbers(arms.value_lengths()), self._arm_names.codes(arms.flatten())
        self._tables.restore(learners, sizes)
        self._tables.labels.values[:] = codes
        self._pairs.number_codes(_pair(np.repeat(np.arange(len(learners)), sizes), codes))
        self._row_of_pair.grow_to(len(codes))[:] = ranges(0 * sizes, sizes)

    def _place_arms(self, steps: Steps) -> Array:
        """Each step's row in its learner's table, with room made for the new arms."""
        records, known, extents = steps.records, len(self._pairs), self._tables.extents.values
        pairs = self._pairs.number_codes(_pair(records["learner"], records["arm"]))
        if len(self._pairs) > known:
            self._row_of_pair.grow_to(len(self._pairs))
            sizes = extents["size"].copy()
            loop.number_new_arms(records, pairs, self._row_of_pair.values, sizes)
            if sizes.max() > limits.MAX_ARMS:
                name = steps.names.learners[int(sizes.argmax())].as_py()
                raise LimitError(
                    f"learner {name!r} has more arms than the limit of {limits.MAX_ARMS:,}: "
                    "check the column arm, or list them in arms"
                )
            full = np.flatnonzero(sizes > extents["capacity"])
            wanted = np.maximum(sizes[full], 2 * extents["capacity"][full])
            self._tables.reserve(full, np.maximum(wanted, _FIRST_CAPACITY))
        return self._row_of_pair.values[pairs]

    def _run(
        self, first_new: int, publications: Array, names: Names, *steps: Array
    ) -> dict[str, pa.Array]:
        memory = self._tables.memory
        room = int(memory.extents["capacity"][publications["learner"]].sum(dtype=np.int64))
        sizes = np.empty(len(publications), np.int32)
        out = loop.Published(publications, sizes, np.empty(room), np.empty(room, np.int32))
        used = loop.teach(self._addresses, memory, first_new, out, *steps)
        if not len(publications):
            return {}
        return {
            "arms": lists(sizes, labelled(out.arms[:used], names.arms)),
            "probabilities": lists(sizes, arrow(out.probabilities[:used])),
        }


def _pair(learners: Array, arms: Array) -> Array:
    return learners.astype(np.int64) << 32 | arms


FAMILY = ArmFamily

"""Learners that choose among arms."""

from base64 import b64encode
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from delayed_ops import limits
from delayed_ops.families import arms_loop as loop
from delayed_ops.families.base import Columns, Family, Model, policy_rows
from delayed_ops.families.roster import Places, Roster
from delayed_ops.families.schedule import PUBLICATION
from delayed_ops.families.tables import Tables
from delayed_ops.learners import ArmLearner
from delayed_ops.tables.arrays import Array, Growing, arrow, labelled, lists, numbers, whole
from delayed_ops.tables.interner import Interner
from delayed_ops.tables.output import Output
from delayed_ops.tables.steps import ATTACHED, PROGRESS, STEP, Names, Steps
from delayed_ops.times import SECOND

if TYPE_CHECKING:
    from delayed_ops.config import Config

_FIRST_CAPACITY = 4
_NO_LESSONS = loop.Lessons(
    np.zeros(0, STEP), np.zeros(0, PROGRESS), np.zeros((0, 1)), *np.zeros((2, 0), np.int64)
)
_NO_PLACES = Places(*np.zeros((3, 0), np.int32), np.zeros((0, 2), np.int32))  # type: ignore[call-arg]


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


def algorithm_for(config: "Config") -> ArmLearner:
    """The algorithm, told what becomes of a decision without a loss."""
    algorithm: Any = config.algorithm
    if config.missing_value is None or config.window is None:
        return algorithm
    missing = config.family.losses(np.array([config.missing_value]), config).item()
    return algorithm.given_silence(max(config.window_micros, 1) / SECOND, missing)


class ArmModel(Model):
    def __init__(self, config: "Config", arm_names: Interner) -> None:
        super().__init__(config)
        self._algorithm = algorithm = algorithm_for(config)
        self._arm_names, self._tables = arm_names, Tables(algorithm)
        self._addresses = loop.arm_addresses(algorithm)
        self._fixed_size = len(config.arms or ())  # Fixed arms have the first codes, in order.
        self._roster = Roster(self._fixed_size, algorithm.retires_arms, config.window_micros)
        self._crowded = Growing(np.bool_)
        self._observes = loop.defines(algorithm, "observe")
        # Whether an open decision's age is evidence.
        self._ages = self._observes and config.missing_value is not None
        # Otherwise a loss that makes its update at once leaves nothing to watch.
        self.watches_open = self._ages or (self._observes and config.release == "close")

    @property
    def size(self) -> int:
        return len(self._tables.pool)

    def learn(self, steps: Steps, output: Output) -> dict[str, pa.Array]:
        kinds = steps.records["update"]
        changes = (kinds >= 0) | (kinds == ATTACHED) | self._ages
        first_new = self._tables.add_learners(len(steps.names.learners), self._fixed_size)
        places = self._place(steps, changes)
        # For the paper's learners the version is the number of updates, whatever arms they gain.
        publications = self.schedule.plan(steps, changes if self._observes else kinds >= 0)
        out = self._teach(first_new, publications, steps, places)
        if len(publications):
            self._publish(out, steps.names, False, output)
        return {}

    def publish(self, publications: Array, names: Names, final: bool, output: Output) -> None:
        out = self._teach(len(self._tables.extents), publications, None, _NO_PLACES)
        self._publish(out, names, final, output)

    def changed_by(self, decisions: pa.Table, learners: Array) -> Array:
        arms = self._arm_names.codes(decisions["arm"], add=False)
        return self._roster.lacks(learners, arms) | self._ages

    def export(self) -> dict[str, pa.Array]:
        columns, count = self._tables.export(), len(self._tables.extents)
        columns["state_version"] = arrow(np.full(count, self._algorithm.state_version, np.int32))
        if self._fixed_size:
            return columns
        sizes, rows = self._tables.rows_in_use()
        codes = self._tables.labels.values[rows]
        columns["arms"] = lists(sizes, self._arm_names.texts.take(arrow(codes)).cast(pa.string()))
        self._crowded.grow_to(count)
        columns["crowded"] = arrow(self._crowded.values.copy())
        return columns | self._roster.export(sizes, codes)

    def restore(self, learners: pa.Table, still_open: Steps) -> None:
        sizes = np.full(len(learners), self._fixed_size)
        if not self._fixed_size:
            arms = whole(learners["arms"])
            sizes, codes = numbers(arms.value_lengths()), self._arm_names.codes(arms.flatten())
            self._roster.restore(learners, sizes, codes)
        learners, upgraded = self._upgraded(learners, sizes)
        self._tables.restore(learners, sizes)
        if not self._fixed_size:
            self._tables.labels.values[:] = codes
        if "crowded" in learners.column_names:
            self._crowded.grow_to(len(learners))[:] = numbers(learners["crowded"].fill_null(False))
        if upgraded.any() and self.watches_open:
            steps = _in_time_order(still_open, upgraded, self._arm_names)
            places = self._place(steps, np.zeros(len(steps.records), bool))
            self._teach(len(learners), np.zeros(0, PUBLICATION), steps, places)

    def _upgraded(self, learners: pa.Table, sizes: Array) -> tuple[pa.Table, Array]:
        """The same learners in the algorithm's current state version, and which were not."""
        algorithm = self._algorithm
        oldest = algorithm.oldest_state_version or algorithm.state_version
        versions = np.full(len(learners), oldest)  # Format 1 did not store it.
        if "state_version" in learners.column_names:
            versions = numbers(learners["state_version"].fill_null(oldest))
        old = versions < algorithm.state_version
        if not old.any():
            return learners, old
        names = "shared", "table"
        shared, tables = (list(whole(learners[n]).to_numpy(zero_copy_only=False)) for n in names)
        for code in np.flatnonzero(old):
            table = tables[code].reshape(sizes[code], -1)
            shared[code], table = algorithm.upgrade(int(versions[code]), shared[code], table)
            tables[code] = table.ravel()
        for name, values in zip(names, (shared, tables), strict=True):
            column = lists(np.array([len(v) for v in values]), arrow(np.concatenate(values)))
            learners = learners.drop_columns(name).append_column(name, column)
        return learners, old

    def _place(self, steps: Steps, changes: Array) -> Places:
        """Find each step's rows, and make room for the new arms."""
        places, sizes = self._roster.place(steps, self._observes, changes)
        capacities = self._tables.extents.values["capacity"]
        if len(sizes) and len(full := np.flatnonzero(sizes > capacities)):
            wanted = np.maximum(sizes[full], 3 * capacities[full])
            self._tables.reserve(full, wanted.clip(_FIRST_CAPACITY, limits.MAX_ARMS))
        return places

    def _teach(
        self, first_new: int, publications: Array, steps: Steps | None, places: Places
    ) -> loop.Published:
        memory, count = self._tables.memory, len(publications)
        self._crowded.grow_to(len(memory.extents))
        capacities = memory.extents["capacity"][publications["learner"]]
        room = int(capacities.sum(dtype=np.int64))
        out = loop.Published(
            publications,
            sizes=np.empty(count, np.int32),
            crowded=np.empty(count, bool),
            scored=np.empty(count, bool),
            probabilities=np.empty(room),
            arms=np.empty(room, np.int32),
            scores=np.empty((room, 3), "<f4"),
            scratch=np.empty((capacities.max(initial=0), 3)),
        )
        lessons = _NO_LESSONS
        if steps:
            lessons = loop.Lessons(*(getattr(steps, name) for name in loop.Lessons._fields))
        state = self._addresses, memory, self._crowded.values
        used, scored = loop.teach(*state, first_new, out, lessons, places)
        return out._replace(
            probabilities=out.probabilities[:used], arms=out.arms[:used], scores=out.scores[:scored]
        )

    def _publish(self, out: loop.Published, names: Names, final: bool, output: Output) -> None:
        arms = labelled(out.arms, names.arms)
        if least := self.config.min_share:
            loop.lift(out.sizes, out.probabilities, _least_shares(least, arms, out.sizes))
        own = {
            "arms": lists(out.sizes, arms),
            "probabilities": lists(out.sizes, arrow(out.probabilities)),
        }
        if len(out.scores):
            own["model"] = _models(out)
        policies = policy_rows(self.config, out.publications, names, final, own)
        if out.crowded.any():
            why = (
                f"it has more arms than the limit of {limits.MAX_ARMS:,}: "
                "check the column arm, or list them in arms"
            )
            ids = policies["learner_id"].filter(arrow(out.crowded)).to_pylist()
            output.withhold(ids, why, final)
            policies = policies.filter(arrow(~out.crowded))
        output.publish(policies)


def _least_shares(min_share: Any, arms: pa.DictionaryArray, sizes: Array) -> Array:
    if not isinstance(min_share, dict):
        return np.repeat(np.minimum(min_share, 1 / np.maximum(sizes, 1)), sizes)
    named = pc.index_in(arms.dictionary, pa.array(list(min_share))).fill_null(-1)
    return np.array([*min_share.values(), 0.0])[numbers(named)][numbers(arms.indices)]


def _models(out: loop.Published) -> pa.Array:
    """The column `model`. An arm's 12 bytes are 16 characters, so all are encoded at once."""
    offsets = np.zeros(len(out.sizes) + 1, np.int32)
    np.cumsum(16 * out.sizes * out.scored, out=offsets[1:])
    buffers = arrow(out.scored).buffers()[1], pa.py_buffer(offsets), b64encode(out.scores.data)
    texts = pa.Array.from_buffers(pa.string(), len(out.sizes), list(map(pa.py_buffer, buffers)))
    return pc.binary_join_element_wise('{"kind":"arms","scores":"', texts, '"}', "")


def _in_time_order(steps: Steps, learners: Array, arm_names: Interner) -> Steps:
    """The steps of the flagged learners, as they first came."""
    own = np.flatnonzero(learners[steps.records["learner"]])
    own = own[steps.records["time"][own].argsort(kind="stable")]
    names = steps.names._replace(arms=arm_names.texts)
    return replace(steps, records=steps.records[own], progress=steps.progress[own], names=names)


FAMILY = ArmFamily

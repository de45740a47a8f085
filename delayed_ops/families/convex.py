"""Learners that choose a point in a box or a ball."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from numba.types import float64, int64, void

from delayed_ops import limits
from delayed_ops.compiled import caller_of, compiled_in_place
from delayed_ops.errors import LimitError, SettingsError
from delayed_ops.families.base import Columns, Family, Fault, Model, policy_rows
from delayed_ops.families.tables import STATE, VECTOR, Tables, addresses_of
from delayed_ops.learners import ConvexLearner
from delayed_ops.records import Kind
from delayed_ops.tables.arrays import Array, Growing, arrow, filled, lists, nulls, numbers
from delayed_ops.tables.interner import Interner
from delayed_ops.tables.output import Output
from delayed_ops.tables.steps import INCOMPLETE, STEP, Names, Steps

if TYPE_CHECKING:
    from delayed_ops.config import Config

_FUNCTIONS = {
    "start": void(*STATE),
    "update": void(*STATE, VECTOR, VECTOR, float64, int64),
    "policy": float64(*STATE, VECTOR),
}
_start, _update, _policy = map(caller_of, _FUNCTIONS.values())
# A learner withholds its point once most of at least this many decisions lacked a probe.
_ENOUGH_TO_TELL = 100
_LACKING_PROBES = (
    "most decisions closed without all their probes, and the rest are no fair sample: where only "
    "successes are logged, give --missing (missing in Python), the value of a probe that has none"
)


class ConvexFamily(Family):
    columns = {  # noqa: RUF012
        "decision": Columns((), ("point", "delta")),
        "loss": Columns(("decision_id", "probe")),
    }
    silence_is_failure = False

    def __init__(self, algorithm: ConvexLearner) -> None:
        super().__init__(algorithm)
        self.dimensions = algorithm.dimensions
        self.probes = self.dimensions + 1
        self.policy_size = self.dimensions  # the numbers that the algorithm's `policy` writes

    def check_settings(self, config: "Config") -> None:
        if config.window is None:
            raise SettingsError("a convex learner needs decisions, and so a window")
        for name in ("arms", "min_share"):
            if getattr(config, name) is not None:
                raise SettingsError(f"{name} does not apply to a convex learner")
        if self.dimensions > limits.MAX_DIMENSIONS:
            raise LimitError(
                f"{self.dimensions:,} dimensions are past the limit of {limits.MAX_DIMENSIONS:,}"
            )

    def prepare(
        self, kind: Kind, given: dict[str, pa.Array], config: "Config", output: Output
    ) -> tuple[dict[str, pa.Array], Iterable[Fault]]:
        columns, _ = super().prepare(kind, given, config, output)
        return columns, self._faults(columns)

    def losses(self, values: Array, config: "Config") -> Array:
        return 0.0 - values if config.outcome == "reward" else values.copy()

    def model(self, config: "Config", arm_names: Interner) -> Model:
        return ConvexModel(config, self)

    def policy_columns(self, policies: Array) -> dict[str, pa.Array]:
        return {"point": lists(np.full(len(policies), self.dimensions), arrow(policies.ravel()))}

    def _faults(self, columns: dict[str, pa.Array]) -> Iterator[Fault]:
        dimensions = self.dimensions
        if "probe" in columns:
            probes = numbers(filled(columns["probe"], -1))
            yield Fault((probes < 0) | (probes > dimensions), "probe", f"is not in 0..{dimensions}")
        if (deltas := columns.get("delta")) is not None:
            fits = (numbers(deltas) > 0) & np.isfinite(numbers(deltas)) | nulls(deltas)
            yield Fault(~fits, "delta", "is not a finite number above 0")
        if (points := columns.get("point")) is not None:
            unlogged = 0 if "point" in self.columns["decision"].required else dimensions
            wrong = numbers(filled(points.value_lengths(), unlogged)) != dimensions
            if not (finite := np.isfinite(numbers(points.flatten()))).all():
                lengths = numbers(filled(points.value_lengths(), 0))
                wrong[np.repeat(np.arange(len(points)), lengths)[~finite]] = True
            yield Fault(wrong, "point", f"is not {dimensions} finite numbers")


class ConvexModel(Model):
    def __init__(self, config: "Config", family: ConvexFamily) -> None:
        super().__init__(config)
        self._family, self._dimensions = family, family.dimensions
        self._tables = Tables(config.algorithm)
        self._addresses = addresses_of(config.algorithm, _FUNCTIONS)
        self._fates = Growing(np.int64, width=2)  # each learner's decisions: incomplete, learned

    @property
    def size(self) -> int:
        return len(self._tables.pool)

    def learn(self, steps: Steps, output: Output) -> dict[str, pa.Array]:
        first_new = self._tables.add_learners(len(steps.names.learners), self._dimensions)
        self._fates.grow_to(len(steps.names.learners))
        updates = steps.records["update"] >= 0
        publications = self.schedule.plan(steps, updates)
        served = self._served(steps, steps.records["row"][updates])
        lessons = steps.records, steps.losses, steps.lags, *served
        self._run(first_new, publications, steps.names, False, output, lessons)
        return {}

    def publish(self, publications: Array, names: Names, final: bool, output: Output) -> None:
        empty = np.zeros((0, 1))
        nothing = np.zeros(0, STEP), empty, np.zeros(0, np.int64), empty, np.zeros(0)
        self._run(len(self._fates), publications, names, final, output, nothing)

    def export(self) -> dict[str, pa.Array]:
        return self._tables.export() | {"incomplete": arrow(self._fates.values[:, 0].copy())}

    def restore(self, learners: pa.Table, still_open: Steps) -> None:
        self._tables.restore(learners, self._dimensions)
        fates = self._fates.grow_to(len(learners))
        fates[:, 1] = numbers(learners["updates"])
        if "incomplete" in learners.column_names:  # Format 1 did not count them.
            fates[:, 0] = numbers(learners["incomplete"].fill_null(0))

    def _served(self, steps: Steps, rows: Array) -> tuple[Array, Array]:
        """Each update's logged point and δ, with NaN where there is none."""
        points, deltas = np.full((len(rows), self._dimensions), np.nan), np.full(len(rows), np.nan)
        if (logged := steps.column("point", rows)) is not None:
            points[~nulls(logged)] = numbers(logged.flatten()).reshape(-1, self._dimensions)
        if (logged := steps.column("delta", rows)) is not None:
            deltas[:] = numbers(logged)
        return points, deltas

    def _run(
        self,
        first_new: int,
        publications: Array,
        names: Names,
        final: bool,
        output: Output,
        lessons: tuple[Array, ...],
    ) -> None:
        count, memory = len(publications), self._tables.memory
        points, deltas = np.empty((count, self._family.policy_size)), np.empty(count)
        lacking = np.empty(count, bool)
        tables = memory.pool.reshape(-1, self._dimensions, memory.pool.shape[1])
        state = memory.params, memory.shared, tables, self._fates.values
        _teach(self._addresses, *state, first_new, publications, points, deltas, lacking, *lessons)
        if not count:
            return
        own = self._family.policy_columns(points)
        policies = policy_rows(
            self.config, publications, names, final, own | {"delta": arrow(deltas)}
        )
        refusing = np.isnan(deltas)
        for withheld, why in (
            (refusing, self.config.algorithm.refusal),
            (lacking & ~refusing, _LACKING_PROBES),
        ):
            if withheld.any():
                ids = policies["learner_id"].filter(arrow(withheld)).to_pylist()
                output.withhold(ids, why, final)
        output.publish(policies.filter(arrow(~(refusing | lacking))))


@compiled_in_place
def _teach(
    addresses: Array,
    params: Array,
    shared: Array,
    tables: Array,
    fates: Array,
    first_new: int,
    publications: Array,
    out_points: Array,
    out_deltas: Array,
    out_lacking: Array,
    steps: Array,
    losses: Array,
    lags: Array,
    points: Array,
    deltas: Array,
) -> None:
    start, update, policy = addresses
    for learner in range(first_new, len(shared)):
        _start(start, (params, shared[learner], tables[learner]))
    done = 0
    for number in range(len(publications) + 1):
        stop = publications[number].position if number < len(publications) else len(steps)
        for step in steps[done:stop]:
            learner, at = step.learner, step.update
            fates[learner, 0] += at == INCOMPLETE
            if at >= 0:
                fates[learner, 1] += 1
                own, table = shared[learner], tables[learner]
                _update(update, (params, own, table, losses[at], points[at], deltas[at], lags[at]))
        done = stop
        if number < len(publications):
            learner = publications[number].learner
            point = out_points[number]
            out_deltas[number] = _policy(policy, (params, shared[learner], tables[learner], point))
            incomplete, learned = fates[learner, 0], fates[learner, 1]
            out_lacking[number] = incomplete > learned and incomplete + learned >= _ENOUGH_TO_TELL


FAMILY = ConvexFamily

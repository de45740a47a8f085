"""The policies that can be evaluated. Each says what it would have done in place of each slot."""

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from delayed_ops.errors import InputError, SettingsError
from delayed_ops.evaluation.codes import both, distinct
from delayed_ops.evaluation.outcome_model import ArmMeans
from delayed_ops.evaluation.policies import Timeline
from delayed_ops.evaluation.slots import Slots, Stretch
from delayed_ops.serving.choice import as_name
from delayed_ops.tables.arrays import Array, arrow, numbers, ranges, whole
from delayed_ops.times import BEFORE_ALL

# Takes the context and the candidates. Gives an arm, or each arm's chance.
Function: TypeAlias = Callable[[dict[str, Any], Any], Any]
_CONTEXTUAL = [
    "learned_probability",
    "predicted_loss",
    "learned_predicted_loss",
    "uniform_predicted_loss",
]


class Choices(NamedTuple):
    """For each slot of a stretch."""

    chance: Array  # of the arm that was served; NaN where the target has no choice to give
    expected: Array  # the value of the target's choice, by a model that never saw the slot
    predicted: Array  # the value of the arm that was served, by the same model


def has_predictions(summary: dict[str, Any]) -> bool:
    """Whether the slots say what the contextual learner would have done."""
    return summary.get("family") == "contextual" and summary["settings"]["params"].get(
        "score", True
    )


def columns_for(target: str | Function, summary: dict[str, Any]) -> tuple[str, ...]:
    """The further columns of the slots that the target reads."""
    carried = summary["settings"].get("carry", [])
    if callable(target):
        return tuple(name for name in carried if name != "candidates")
    match target.partition("="):
        case ("column", "=", name) if name in carried:
            return (name,)
        case ("column", "=", name):
            raise SettingsError(f"the slots have no column {name!r}: replay with --carry {name}")
        case ("learned" | "uniform", "", "") | ("arm", "=", _):
            return tuple(_CONTEXTUAL) if has_predictions(summary) else ()
    raise SettingsError(f"the target is learned, uniform, arm=NAME or column=NAME, not {target!r}")


def target_for(target: str | Function, slots: Slots, means: ArmMeans) -> "Target":
    """A new one for each pass over the slots."""
    if callable(target):
        return _FromFunction(slots, means, target)
    kind, _, name = target.partition("=")
    if kind == "arm":
        return _OneArm(slots, means, name)
    if kind == "column":
        return _FromColumn(slots, means, name)
    if kind == "uniform":
        return _Uniform(slots, means)
    contextual = slots.run.summary.get("family") == "contextual"
    return _LearnedInContext(slots, means) if contextual else _Learned(slots, means)


class Target:
    why_no_choice = "no_choice"  # the key of `left_out`

    def __init__(self, slots: Slots, means: ArmMeans) -> None:
        self.slots, self.means = slots, means

    def choices(self, stretch: Stretch) -> Choices:
        raise NotImplementedError

    def _predicted(self, stretch: Stretch) -> Array:
        return self.means.of_pairs[stretch["fold"], stretch["pair"]]

    def _from_offers(
        self, stretch: Stretch, owners: Array, pairs: Array, chances: Array
    ) -> tuple[Array, Array]:
        """`chance` and `expected`, given the chances of the pairs offered to some slots."""
        served = chances * (pairs == stretch["pair"][owners])
        values = chances * self.means.of_pairs[stretch["fold"][owners], pairs]
        return np.bincount(owners, served, len(stretch)), np.bincount(owners, values, len(stretch))

    def _as_values(self, stretch: Stretch, column: str) -> Array:
        """One of the contextual learner's predictions, in the log's own units."""
        settings, losses = self.slots.run.settings, _numbers(stretch, column)
        low, high = settings["range"]
        return low + (high - low) * (1 - losses if settings["outcome"] == "reward" else losses)


class _Uniform(Target):
    def choices(self, stretch: Stretch) -> Choices:
        learners, offered, counts = stretch["learner"], stretch.offered, self.slots.arm_counts
        chance = 1 / np.where(offered > 0, offered, counts[learners])
        # The learner's own predictions serve where it is known to have had the same arms.
        same_arms = offered.all() or self.slots.run.settings["arms"]
        if same_arms and "+predicted_loss" in stretch.table.column_names:
            predictions = "uniform_predicted_loss", "predicted_loss"
            return Choices(chance, *(self._as_values(stretch, name) for name in predictions))
        totals = np.array([self.slots.by_learner(means) for means in self.means.of_pairs])
        expected = totals[stretch["fold"], learners] * chance
        if offered.any():
            owners, pairs = stretch.offers
            listed = self._from_offers(stretch, owners, pairs, chance[owners])[1]
            expected = np.where(offered > 0, listed, expected)
        return Choices(chance, expected, self._predicted(stretch))


class _OneArm(Target):
    why_no_choice = "not_offered"

    def __init__(self, slots: Slots, means: ArmMeans, name: str) -> None:
        super().__init__(slots, means)
        self._pairs = slots.pairs_named(name)

    def choices(self, stretch: Stretch) -> Choices:
        pairs = self._pairs[stretch["learner"]]
        chance = np.where(stretch.may_choose(pairs), pairs == stretch["pair"], np.nan)
        expected = np.where(pairs >= 0, self.means.of_pairs[stretch["fold"], pairs], np.nan)
        return Choices(chance, expected, self._predicted(stretch))


class _FromColumn(Target):
    def __init__(self, slots: Slots, means: ArmMeans, name: str) -> None:
        super().__init__(slots, means)
        self._name = name

    def choices(self, stretch: Stretch) -> Choices:
        complaint = f"the column {self._name!r} must hold the target's chance of the logged arm"
        try:
            chance = _numbers(stretch, self._name)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise InputError(f"{complaint}, as a number: {error}") from None
        if (wrong := (chance < 0) | (chance > 1 + 1e-6)).any():
            raise InputError(f"{complaint}, from 0 to 1, and has {chance[wrong][0]:g}")
        unknown = np.full(len(stretch), np.nan)
        return Choices(chance, unknown, unknown)


class _FromFunction(Target):
    why_no_choice = "not_offered"

    def __init__(self, slots: Slots, means: ArmMeans, function: Function) -> None:
        super().__init__(slots, means)
        self._function = function
        self._names = slots.arms.values.take(arrow(slots.pair_arm)).to_pylist()
        self._by_learner = np.argsort(slots.pair_learner, kind="stable")
        self._starts = np.cumsum(slots.arm_counts) - slots.arm_counts

    def choices(self, stretch: Stretch) -> Choices:
        owners: list[int] = []
        pairs: list[int] = []
        chances: list[float] = []
        columns = [name for name in stretch.table.column_names if name.startswith("+")]
        rows = (
            row
            for batch in stretch.table.select(["learner", "candidates", *columns]).to_batches(4096)
            for row in batch.to_pylist(maps_as_pydicts="lossy")
        )
        for owner, row in enumerate(rows):
            offers = {self._names[p]: p for p in row["candidates"] or self._all(row["learner"])}
            for name, share in self._ask(sorted(offers), {c[1:]: row[c] for c in columns}).items():
                if name in offers:
                    owners.append(owner)
                    pairs.append(offers[name])
                    chances.append(share)
        at, given = np.array(owners, int), np.array(chances, float)
        mass = np.bincount(at, given, len(stretch))
        chance, expected = self._from_offers(stretch, at, np.array(pairs, int), given)
        mass = np.where(mass > 0, mass, np.nan)
        return Choices(chance / mass, expected / mass, self._predicted(stretch))

    def _all(self, learner: int) -> list[int]:
        return self._by_learner[self._starts[learner] :][: self.slots.arm_counts[learner]].tolist()

    def _ask(self, names: list[str], carried: dict[str, Any]) -> dict[str, float]:
        context, records = (
            _parsed(carried.pop(n, None)) for n in ("context", "candidate_features")
        )
        candidates: Any = names
        if records and isinstance(records[0], dict):
            features = {as_name(record.pop("arm")): record for record in records}
            candidates = {name: features.get(name, {}) for name in names}
        answer = self._function((context or {}) | carried, candidates)
        if not isinstance(answer, Mapping):
            if isinstance(answer, list | tuple | np.ndarray):
                raise SettingsError(f"a target gives an arm or {{arm: chance}}, not {answer!r}")
            return {} if answer is None else {as_name(answer): 1.0}
        if not (min(answer.values(), default=0) >= 0 and abs(sum(answer.values()) - 1) < 1e-4):
            raise SettingsError(f"a target's chances are 0 or more and add up to 1: {answer!r}")
        return {as_name(arm): float(chance) for arm, chance in answer.items()}


class _LearnedInContext(Target):
    """The learner wrote into each slot what it would have done just before the decision."""

    def choices(self, stretch: Stretch) -> Choices:
        return Choices(
            _numbers(stretch, "learned_probability"),
            self._as_values(stretch, "learned_predicted_loss"),
            self._as_values(stretch, "predicted_loss"),
        )


class _Learned(Target):
    why_no_choice = "earlier_run"

    def __init__(self, slots: Slots, means: ArmMeans) -> None:
        super().__init__(slots, means)
        self._timeline = Timeline(slots, with_models=slots.has_candidates)
        self._uniform = _Uniform(slots, means)

    def choices(self, stretch: Stretch) -> Choices:
        learners, pairs, folds = stretch["learner"], stretch["pair"], stretch["fold"]
        chance, expected = np.full((2, len(stretch)), np.nan)
        for published, at, rows in self._timeline.in_force(learners, stretch["time"]):
            listed = stretch.offered[at] > 0
            if listed.any():
                own, sizes = at[listed], stretch.offered[at[listed]]
                starts = np.cumsum(stretch.offered) - stretch.offered
                owners, offers = (part[ranges(starts[own], sizes)] for part in stretch.offers)
                arms = self.slots.pair_arm[offers]
                chances = published.among(owners, rows[listed].repeat(sizes), arms)
                found = self._from_offers(stretch, owners, offers, chances)
                chance[own], expected[own] = found[0][own], found[1][own]
            if not listed.all():
                own, rows, chances = at[~listed], rows[~listed], published.among_all()
                entries = published.entries(rows, self.slots.pair_arm[pairs[own]])
                chance[own] = np.append(chances, 0)[entries]
                holders = published.learners[published.rows]
                held = self.slots.pairs_of(holders, published.arms)
                values = chances * self.means.of(holders, held)
                sums = [np.bincount(published.rows, v, len(published.table)) for v in values]
                expected[own] = np.array(sums)[folds[own], rows]
        early = np.isnan(chance) & ~self.slots.lacks_start[learners]
        if early.any():
            chance[early], expected[early] = self._before_any_policy(stretch.where(early))
        return Choices(chance, expected, self._predicted(stretch))

    def _before_any_policy(self, stretch: Stretch) -> tuple[Array, Array]:
        """Uniform over the arms known to be on offer, or else over those of earlier slots.
        With none, it can only follow the log."""
        slots, (chance, expected, predicted) = self.slots, self._uniform.choices(stretch)
        if slots.run.settings["arms"]:
            return chance, expected
        debuts = np.append(BEFORE_ALL, distinct(slots.debuts))
        keys = both(slots.pair_learner, np.searchsorted(debuts, slots.debuts))
        order, learners, times = np.argsort(keys), stretch["learner"], stretch["time"]
        first = (np.cumsum(slots.arm_counts) - slots.arm_counts)[learners]
        end = np.searchsorted(keys[order], both(learners, np.searchsorted(debuts, times)))
        sums = np.pad(self.means.of_pairs[:, order], ((0, 0), (1, 0))).cumsum(1)
        known, folds = np.maximum(end - first, 1), stretch["fold"]
        cases = [stretch.offered > 0, end == first]
        had_come = slots.debuts[stretch["pair"]] < times
        return (
            np.select(cases, [chance, np.nan_to_num(stretch["probability"])], had_come / known),
            np.select(
                cases, [expected, predicted], (sums[folds, end] - sums[folds, first]) / known
            ),
        )


def _numbers(stretch: Stretch, name: str) -> Array:
    column = whole(stretch.table[f"+{name}"])
    if pa.types.is_string(column.type):  # as CSV gives it
        column = pc.utf8_trim_whitespace(column)
        column = pc.if_else(pc.equal(column, ""), None, column)
    return numbers(column.cast(pa.float64()))


def _parsed(value: Any) -> Any:
    return json.loads(value) if isinstance(value, str) else value

"""Turning a published policy into choices."""

import json
import math
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from importlib import import_module
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias

from delayed_ops.errors import InputError
from delayed_ops.serving.choice import Choice, Features, as_name, draw
from delayed_ops.serving.shares import checked_min_share, with_min_share

# Names, names with their features, or records that each have `arm` and its features.
Arms: TypeAlias = Iterable[Any] | Mapping[Any, Any]

_MENUS_KEPT = 256
_MODEL_KINDS = ("arms", "contextual", "one_point")  # each a module beside this one


class _Menu(NamedTuple):
    """The arms on offer, ready to be drawn from."""

    candidates: list[str]
    arms: list[str]  # those that have a chance
    probabilities: list[float]
    edges: list[float]  # where each arm's share of [0, 1) ends, but for the last arm's


class Policy:
    """One learner's policy, for a server. It never changes, and threads may share it.

    `Policy(learner_id)` is a learner with no policy yet: it is uniform over the arms offered.

    Args:
        learner_id: Goes into each choice's record, and into its draw.
        version: Rises whenever the learner's policy changes.
        arms: The arms that the learner knows, and `probabilities` their chances.
        point: A convex learner's point, and `delta` the distance of its probes.
        model: What else the learner needs to choose, as in a row of `policies/`.
        min_share: The least probability for every arm offered, or for some by name.

    >>> row = {"learner_id": "ads", "version": 7, "arms": ["a", "b"], "probabilities": [0.9, 0.1]}
    >>> choice = Policy.from_record(row).choose("request-1")
    >>> choice.arm, choice.probability, choice.version
    ('a', 0.9, 7)
    """

    def __init__(
        self,
        learner_id: str = "default",
        *,
        version: int = 0,
        arms: Sequence[str] = (),
        probabilities: Sequence[float] | None = None,
        point: Sequence[float] | None = None,
        delta: float | None = None,
        model: Mapping[str, Any] | None = None,
        min_share: float | Mapping[str, float] | None = None,
    ) -> None:
        self.learner_id = as_name(learner_id)
        self.version = int(version)
        self.arms = tuple(map(as_name, arms))
        if probabilities is None:
            probabilities = [1 / len(self.arms) for _ in self.arms]
        self.probabilities = tuple(map(float, probabilities))
        self.point = None if point is None else tuple(map(float, point))
        self.delta = None if delta is None else float(delta)
        self.model, self.min_share = model, checked_min_share(min_share)
        self._check()
        module: Any = model and import_module(f"{__package__}.{model['kind']}")
        self._scatter = module.Scatter(model) if model and self.point else None
        self._scorer = (
            module.Scorer(model, self.arms, self.probabilities)
            if model and not self.point
            else None
        )
        self._probes = None if model else self._probe_points()
        self._learned = dict(zip(self.arms, self.probabilities, strict=True))
        self._menus: dict[tuple[Any, ...] | None, _Menu] = {}

    @classmethod
    def from_record(cls, row: Mapping[str, Any]) -> "Policy":
        """Take a row of `policies/` or of the policy side output."""
        arms, point = row.get("arms"), row.get("point")
        model, min_share = (_from_json(row, name) for name in ("model", "min_share"))
        if point is None and not model and (arms is None or row.get("probabilities") is None):
            raise InputError(
                "a policy row needs arms with probabilities, a point with delta, or a model"
            )
        return cls(
            row.get("learner_id", "default"),
            version=row.get("version", 0),
            arms=() if arms is None else arms,
            probabilities=row.get("probabilities"),
            point=point,
            delta=None if point is None else row.get("delta"),
            model=model,
            min_share=min_share,
        )

    def choose(
        self,
        decision_id: Any,
        arms: Arms | None = None,
        *,
        context: Features | None = None,
        event_time: datetime | None = None,
    ) -> Choice:
        """Choose by a hash of the learner and the id, so every process makes the same choice.

        `arms` are those on offer, in any order: names, or a dict from each name to its features.
        `context` holds the request's features.
        """
        name = decision_id if decision_id and type(decision_id) is str else as_name(decision_id)
        head = self.learner_id, name, self.version, event_time or datetime.now(UTC)
        context = None if context is None else dict(context)
        if self._probes:
            return Choice(*head, None, None, self._probes, self.delta, None, context)
        if self._scatter:
            axes = range(self._scatter.dimensions)
            point = self._scatter.point([draw(self.learner_id, f"{k}:{name}") for k in axes])
            return Choice(*head, None, None, (point,), None, None, context)
        offered, features = _split(arms)
        if features or (context and self._scorer):
            menu = self._menu(offered, features, context)
        else:
            menu = self._menus.get(offered) or self._kept_menu(offered)
        candidates: Any = None if arms is None else menu.candidates
        if features:
            candidates = [{**features.get(arm, {}), "arm": arm} for arm in candidates]
        at = bisect_right(menu.edges, draw(self.learner_id, name))
        return Choice(*head, menu.arms[at], menu.probabilities[at], None, None, candidates, context)

    def probabilities_for(
        self, arms: Arms | None = None, context: Features | None = None
    ) -> dict[str, float]:
        """The chance of each arm when `arms` are the ones on offer."""
        return dict(zip(*self._chances(*_split(arms), context), strict=True))

    def _chances(
        self, offered: Any, features: dict[str, Features], context: Features | None
    ) -> tuple[list[str], list[float]]:
        given = self.arms if offered is None else offered
        names = sorted({arm if arm and type(arm) is str else as_name(arm) for arm in given})
        if self._scorer and names:
            chances = self._scorer.chances(names, [features.get(n) for n in names], context)
        else:
            chances = self._in_proportion(names)
        return names, with_min_share(names, chances, self.min_share)

    def _in_proportion(self, names: list[str]) -> list[float]:
        """An unknown arm gets 1/K, and the known ones share the rest as they were published."""
        known = [self._learned[arm] for arm in names if arm in self._learned]
        if len(known) == len(names) == len(self._learned):
            return known
        mass = math.fsum(known)
        return [
            self._learned[arm] / mass * len(known) / len(names)
            if mass and arm in self._learned
            else 1 / len(names)
            for arm in names
        ]

    def _menu(self, offered: Any, features: dict[str, Features], context: Features | None) -> _Menu:
        names, chances = self._chances(offered, features, context)
        if not names:
            raise InputError(f"learner {self.learner_id!r} has no arm to choose: pass arms=[...]")
        arms = names
        if min(chances) <= 0:
            arms = [arm for arm, chance in zip(names, chances, strict=True) if chance > 0]
            chances = [chance for chance in chances if chance > 0]
        return _Menu(names, arms, chances, list(accumulate(chances[:-1])))

    def _kept_menu(self, offered: tuple[Any, ...] | None) -> _Menu:
        if len(self._menus) >= _MENUS_KEPT:
            self._menus.clear()
        menu = self._menus[offered] = self._menu(offered, {}, None)
        return menu

    def _probe_points(self) -> tuple[tuple[float, ...], ...] | None:
        point, delta = self.point, self.delta
        if point is None or delta is None:
            return None
        steps = ((*point[:k], point[k] + delta, *point[k + 1 :]) for k in range(len(point)))
        return (point, *steps)

    def _check(self) -> None:
        if self.model and self.model.get("kind") not in _MODEL_KINDS:
            raise InputError("the policy's model is of an unknown kind: upgrade delayed-ops")
        if self.point is not None:
            if not (all(map(math.isfinite, self.point)) and 0 < (self.delta or 0) < math.inf):
                raise InputError("a convex policy needs a finite point, and a delta above 0")
        elif not len(set(self.arms)) == len(self.arms) == len(self.probabilities):
            raise InputError("a policy needs distinct arms, and one probability for each")
        elif self.arms and not (
            min(self.probabilities) >= 0 and abs(math.fsum(self.probabilities) - 1) < 1e-6
        ):
            raise InputError("a policy's probabilities must be 0 or more, and add up to 1")


def _split(arms: Arms | None) -> tuple[tuple[Any, ...] | None, dict[str, Features]]:
    """The arms as they were given, and the features of those that have any."""
    if arms is None:
        return None, {}
    if isinstance(arms, str | bytes):
        raise InputError(f"arms is a list of names, not {arms!r}")
    if type(arms) is not dict and not isinstance(arms, Mapping):
        offered = tuple(arms)
        if not (offered and isinstance(offered[0], dict)):
            return offered, {}
        arms = {one.get("arm"): {k: v for k, v in one.items() if k != "arm"} for one in offered}
    features = {
        arm if type(arm) is str else as_name(arm): own
        for arm, own in arms.items()
        if type(own) is dict or isinstance(own, Mapping)
    }
    return tuple(arms), features


def _from_json(row: Mapping[str, Any], name: str) -> Any:
    value = row.get(name)
    if isinstance(value, float) and math.isnan(value):  # a data frame's null
        return None
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError as error:
        raise InputError(f"the policy's {name} is not JSON: {error}") from None

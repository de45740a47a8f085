"""Serving a published policy. This module needs the standard library alone."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from hashlib import blake2b
from itertools import accumulate
from typing import Any
from uuid import UUID

from delayed_ops.errors import InputError

_MENUS_KEPT = 256


def draw(learner_id: str, decision_id: str) -> float:
    """The number in [0, 1) that picks this decision's arm."""
    # The length keeps ("ab", "c") apart from ("a", "bc").
    digest = blake2b(
        f"{len(learner_id)}:{learner_id}{decision_id}".encode(), digest_size=8
    ).digest()
    return (int.from_bytes(digest) >> 11) * 2.0**-53


@dataclass(frozen=True, slots=True)
class Choice:
    """What to serve for one decision: `arm` with its `probability`, or the `points` to try."""

    learner_id: str
    decision_id: str
    version: int
    event_time: datetime = field(compare=False)
    arm: str | None = None
    probability: float | None = None
    points: tuple[tuple[float, ...], ...] | None = None  # probe k is points[k]
    delta: float | None = None

    @property
    def record(self) -> dict[str, Any]:
        """The decision to log, in the shape of `schemas/decisions.avsc`."""
        return {
            "learner_id": self.learner_id,
            "decision_id": self.decision_id,
            "event_time": self.event_time,
            "arm": self.arm,
            "probability": self.probability,
            "point": None if self.points is None else list(self.points[0]),
            "delta": self.delta,
        }


@dataclass(frozen=True, slots=True)
class _Menu:
    """The arms on offer, ready to be drawn from."""

    arms: tuple[str, ...]
    probabilities: tuple[float, ...]
    edges: tuple[float, ...]  # where each arm's share of [0, 1) ends, but for the last arm's


class Policy:
    """One learner's policy. It never changes, and threads may share it.

    `Policy(learner_id)` is a learner with no policy yet: it is uniform over the arms offered.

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
    ) -> None:
        self.learner_id = str(learner_id)
        self.version = int(version)
        self.arms = tuple(map(str, arms))
        if probabilities is None:
            probabilities = [1 / len(self.arms) for _ in self.arms]
        self.probabilities = tuple(map(float, probabilities))
        self.point = None if point is None else tuple(map(float, point))
        self.delta = None if delta is None else float(delta)
        self._check()
        self._points = self._probes()
        self._learned = dict(zip(self.arms, self.probabilities, strict=True))
        self._menus: dict[tuple[str | int, ...] | None, _Menu] = {}

    @classmethod
    def from_record(cls, row: Mapping[str, Any]) -> "Policy":
        """Take a row of `policies/` or of the policy side output."""
        arms, point = row.get("arms"), row.get("point")
        if point is None and (arms is None or row.get("probabilities") is None):
            raise InputError("a policy row needs arms with probabilities, or a point with delta")
        return cls(
            row.get("learner_id", "default"),
            version=row.get("version", 0),
            arms=() if arms is None else arms,
            probabilities=row.get("probabilities"),
            point=point,
            delta=None if point is None else row.get("delta"),
        )

    def choose(
        self,
        decision_id: str | int | UUID,
        arms: Iterable[str | int] | None = None,
        *,
        event_time: datetime | None = None,
    ) -> Choice:
        """Choose by a hash of the learner and the id, so every process makes the same choice.

        `arms` are those available now, in any order. One that the policy does not know gets
        1/K, and the known ones share the rest in their learned proportions.
        """
        name = str(decision_id)
        if decision_id is None or not name:
            raise InputError("a choice needs a decision_id")
        when = event_time or datetime.now(UTC)
        if self._points is not None:
            return Choice(
                self.learner_id, name, self.version, when, None, None, self._points, self.delta
            )
        if isinstance(arms, str):
            raise InputError(f"arms is a list of names, not {arms!r}")
        offered = None if arms is None else tuple(arms)
        menu = self._menus.get(offered) or self._add_menu(offered)
        index = bisect_right(menu.edges, draw(self.learner_id, name))
        return Choice(
            self.learner_id, name, self.version, when, menu.arms[index], menu.probabilities[index]
        )

    def probabilities_for(self, arms: Iterable[str | int]) -> dict[str, float]:
        """The chance of each arm when `arms` are the ones available."""
        offered = sorted(set(map(str, arms)))
        if self._learned.keys() == set(offered):
            return {arm: self._learned[arm] for arm in offered}
        known = [self._learned[arm] for arm in offered if arm in self._learned]
        learned_mass = math.fsum(known)
        return {
            arm: self._learned[arm] / learned_mass * len(known) / len(offered)
            if learned_mass and arm in self._learned
            else 1 / len(offered)
            for arm in offered
        }

    def _add_menu(self, offered: tuple[str | int, ...] | None) -> _Menu:
        chances = self.probabilities_for(self.arms if offered is None else offered)
        chances = {arm: chance for arm, chance in chances.items() if chance > 0}
        if not chances:
            raise InputError(f"learner {self.learner_id!r} has no arm to choose: pass arms=[...]")
        probabilities = tuple(chances.values())
        menu = _Menu(tuple(chances), probabilities, tuple(accumulate(probabilities[:-1])))
        if len(self._menus) >= _MENUS_KEPT:
            self._menus.clear()
        self._menus[offered] = menu
        return menu

    def _probes(self) -> tuple[tuple[float, ...], ...] | None:
        point, delta = self.point, self.delta
        if point is None or delta is None:
            return None
        steps = ((*point[:k], point[k] + delta, *point[k + 1 :]) for k in range(len(point)))
        return (point, *steps)

    def _check(self) -> None:
        if self.point is not None:
            if not (all(map(math.isfinite, self.point)) and 0 < (self.delta or 0) < math.inf):
                raise InputError("a convex policy needs a finite point, and a delta above 0")
        elif not len(set(self.arms)) == len(self.arms) == len(self.probabilities):
            raise InputError("a policy needs distinct arms, and one probability for each")
        elif self.arms and not (
            min(self.probabilities) >= 0 and abs(math.fsum(self.probabilities) - 1) < 1e-6
        ):
            raise InputError("a policy's probabilities must be 0 or more, and add up to 1")

"""One decision, and the names and the chance that go into it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum
from hashlib import blake2b
from numbers import Number
from typing import Any
from uuid import UUID

from delayed_ops.errors import InputError

Features = Mapping[str, Any]


def draw(learner_id: str, decision_id: str) -> float:
    """The number in [0, 1) that picks this decision's arm."""
    # The length keeps ("ab", "c") apart from ("a", "bc").
    text = f"{len(learner_id)}:{learner_id}{decision_id}"
    return (int.from_bytes(blake2b(text.encode(), digest_size=8).digest()) >> 11) * 2.0**-53


def as_name(value: Any) -> str:
    """An id or an arm as a log's reader takes it, so that a decision joins its losses."""
    if isinstance(value, Enum):
        value = value.value if isinstance(value.value, str) else value.name
    try:
        if isinstance(value, str | UUID | bytes) and value:
            return value.decode() if isinstance(value, bytes) else str(value)
        # A float this large may have been rounded.
        is_exact = not isinstance(value, float) or abs(value) < 2**53
        if isinstance(value, Number) and is_exact and value == int(value):  # type: ignore[call-overload]
            return str(int(value))  # type: ignore[call-overload]
    except (ValueError, TypeError, ArithmeticError):
        pass
    raise InputError(f"an id or an arm is text, a whole number or a UUID, not {value!r}")


@dataclass(frozen=True, slots=True)
class Choice:
    """What to serve for one decision, as `Policy.choose` gives it.

    Attributes:
        arm: The arm to serve, and `probability` the chance that it had.
        points: A convex learner's points to try. Probe k is `points[k]`.
        version: The policy's.

    >>> from delayed_ops import Policy
    >>> Policy("ads").choose("request-1", ["a", "b"]).record["candidates"]
    ['a', 'b']
    """

    learner_id: str
    decision_id: str
    version: int
    event_time: datetime = field(compare=False)
    arm: str | None = None
    probability: float | None = None
    points: tuple[tuple[float, ...], ...] | None = None
    delta: float | None = None
    candidates: list[Any] | None = field(default=None, compare=False)
    context: Features | None = field(default=None, compare=False)

    @property
    def point(self) -> tuple[float, ...] | None:
        """The point to serve: for `one-point`, the only one."""
        return None if self.points is None else self.points[0]

    @property
    def record(self) -> dict[str, Any]:
        """The decision to log, with the columns of `schemas/decisions.avsc`."""
        return {
            "learner_id": self.learner_id,
            "decision_id": self.decision_id,
            "event_time": self.event_time,
            "arm": self.arm,
            "probability": self.probability,
            "point": None if self.points is None else list(self.points[0]),
            "delta": self.delta,
            "candidates": None if self.candidates is None else list(self.candidates),
            "context": self.context,
        }

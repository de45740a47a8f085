"""The worlds that can be simulated. A slot is one decision."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delayed_ops import limits
from delayed_ops.errors import SettingsError
from delayed_ops.learners.base import Floats
from delayed_ops.simulation.arm_scenarios import ARM_SCENARIOS
from delayed_ops.simulation.delay_shapes import Delays, delays

Slots = NDArray[np.int64]
# From a column of slots, the horizon and the number of arms: a row of mean losses for each slot,
# or one row for them all. The arms are shuffled for each seed, so the order here tells nothing.
MeanLosses = Callable[[Slots, int, int], Floats]
LARGEST_AMOUNT = 1000


@dataclass(frozen=True, kw_only=True)
class Scenario:
    name: str
    horizon: int
    delays: Delays
    slot_seconds: int = 1

    def __post_init__(self) -> None:
        if self.horizon < 1:
            raise SettingsError(f"horizon is 1 decision or more, not {self.horizon!r}")

    @property
    def settings(self) -> dict[str, Any]:
        """The `Config` arguments that this world's logs need."""
        return {"window": self.horizon * self.slot_seconds}


@dataclass(frozen=True, kw_only=True)
class ArmScenario(Scenario):
    """Each decision succeeds or fails.

    Args:
        window: Given, only successes are reported, as a `reward`, and waited for this many slots.
        release: The setting, where there is a window.
        pace: From the number of arms, a factor for each one's delays.
        offers: From a generator, the horizon and the number of arms, a row for each slot with the
            arms on offer, padded with -1. They are logged as `candidates`.
        amounts: From the same, the size of each slot's reward, with mean 1, and a factor for each
            arm's sizes. An arm with larger rewards succeeds less often, so its mean is kept.
        old_policy: Like `mean_losses`, the chances of a policy that serves the first half of the
            slots. That half has no regret.
    """

    arms: int
    mean_losses: MeanLosses
    window: float | None = None
    release: str | None = None
    pace: Callable[[int], Floats] | None = None
    offers: Callable[[np.random.Generator, int, int], Slots] | None = None
    amounts: Callable[[np.random.Generator, int, int], tuple[Floats, Floats]] | None = None
    old_policy: MeanLosses | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        most = 100 * limits.MAX_ARMS if self.offers else limits.MAX_ARMS
        if not 2 <= self.arms <= most:
            raise SettingsError(f"a scenario has 2 to {most:,} arms, not {self.arms!r}")

    @property
    def arm_names(self) -> list[str]:
        # Padded, so that `Policy`, which sorts the names, keeps their order.
        return [f"arm-{arm:0{len(str(self.arms - 1))}}" for arm in range(self.arms)]

    @property
    def settings(self) -> dict[str, Any]:
        settings = super().settings | {"arms": None if self.offers else self.arm_names}
        if self.window is not None:
            window = self.window * self.slot_seconds
            settings |= {"window": window, "outcome": "reward", "release": self.release}
        return settings | ({"range": (0, LARGEST_AMOUNT)} if self.amounts else {})

    @property
    def takeover(self) -> int:
        """The first slot that the learner serves."""
        return self.horizon // 2 if self.old_policy else 0

    def means_at(self, slots: Slots) -> Floats:
        means = self.mean_losses(slots[:, None], self.horizon, self.arms)
        return np.broadcast_to(means, (len(slots), self.arms))


@dataclass(frozen=True, kw_only=True)
class ConvexScenario(Scenario):
    """A function of the offset from a hidden best point, plus Gaussian noise on each probe."""

    dimensions: int
    shape: Callable[[Floats], Floats] = field(default=lambda offsets: (offsets**2).sum(-1))
    noise: float = 0.0
    box: bool = False  # [-1, 1] in each dimension, in place of the unit ball
    turns: float = 0.0  # how often the best point circles the middle
    distance: float = 0.5  # of the best point from the middle, below 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= self.dimensions <= limits.MAX_DIMENSIONS:
            raise SettingsError(
                f"a scenario has 1 to {limits.MAX_DIMENSIONS:,} dimensions, not {self.dimensions!r}"
            )

    @property
    def domain(self) -> dict[str, Any]:
        if self.box:
            return {"lower": [-1] * self.dimensions, "upper": [1] * self.dimensions}
        return {"center": [0] * self.dimensions, "radius": 1}


def _valley(offsets: Floats) -> Floats:
    return (np.geomspace(0.3, 3, offsets.shape[-1]) * offsets**2).sum(-1)


def _cone(offsets: Floats) -> Floats:
    return np.abs(offsets).sum(-1)


_SHORT, _LONG = delays("geometric", 100), delays("geometric", 2000)

CONVEX_SCENARIOS: dict[str, dict[str, Any]] = {
    "bowl": {"delays": _SHORT},
    "noisy-bowl": {"delays": _SHORT, "noise": 0.01},
    "slow-noisy-bowl": {"delays": _LONG, "noise": 0.1},
    "valley": {"delays": _LONG, "shape": _valley, "box": True},
    "noisy-valley": {"delays": _SHORT, "shape": _valley, "box": True, "noise": 0.1},
    "cone": {"delays": _SHORT, "shape": _cone},
    "orbit": {"delays": _SHORT, "turns": 1},
}


def scenario(
    name: str, size: int | None = None, horizon: int | None = None
) -> ArmScenario | ConvexScenario:
    """A built-in scenario. `size` is its number of arms, or of dimensions."""
    if name in ARM_SCENARIOS:
        shape: dict[str, Any] = {"arms": 10, "horizon": 200_000} | ARM_SCENARIOS[name]
        shape |= {"arms": _given(size, shape["arms"]), "horizon": _given(horizon, shape["horizon"])}
        return ArmScenario(name=name, **shape)
    if name in CONVEX_SCENARIOS:
        dimensions, horizon = _given(size, 5), _given(horizon, 100_000)
        shape = CONVEX_SCENARIOS[name]
        return ConvexScenario(name=name, dimensions=dimensions, horizon=horizon, **shape)
    known = ", ".join([*ARM_SCENARIOS, *CONVEX_SCENARIOS])
    raise SettingsError(f"unknown scenario {name!r}: choose {known}")


def custom(
    rates: Sequence[float],
    delays: Delays = _SHORT,
    horizon: int | None = None,
    window: float | None = None,
) -> ArmScenario:
    """Arms that succeed at these steady rates. A `window` reports the successes alone."""
    if not all(0 <= rate <= 1 for rate in rates):
        raise SettingsError(f"rates are chances of success, from 0 to 1, not {list(rates)}")
    means = 1 - np.array(rates, dtype=np.float64)
    return ArmScenario(
        name="custom",
        arms=len(rates),
        horizon=_given(horizon, 200_000),
        mean_losses=lambda slots, horizon, arms: means,
        delays=delays,
        window=window,
    )


def _given(value: int | None, default: int) -> int:
    return default if value is None else value

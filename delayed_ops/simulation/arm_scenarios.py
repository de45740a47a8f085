"""The built-in scenarios with arms, as arguments of `ArmScenario`. See docs/simulating.md."""

import math
from typing import Any

import numpy as np
from numpy.random import Generator

from delayed_ops.learners.base import Floats
from delayed_ops.simulation.delay_shapes import Delays, delays
from delayed_ops.tables.arrays import Array

_SHORT, _CLICK_DELAYS = delays("geometric", 100), delays("lognormal", 2000)
_HOUR, _DAY = 300, 7200  # slots, in a shop with 7,200 visitors a day


def _around(median: float, spread: float) -> Delays:
    return delays("lognormal", median * math.exp(spread**2 / 2), spread=spread)


def _scattered(arms: int) -> Floats:
    """Numbers that cover 0 to 1 evenly, in no order."""
    return (0.5 + np.arange(arms) * (math.sqrt(5) - 1) / 2) % 1


def _steady(slots: Array, horizon: int, arms: int) -> Floats:
    return 0.5 - 0.1 * (np.arange(arms) == 0)


def _clicks(slots: Array, horizon: int, arms: int) -> Floats:
    return 1 - np.linspace(0.02, 0.05, arms)


def _switches(slots: Array, horizon: int, arms: int) -> Floats:
    return 0.5 - 0.1 * (np.arange(arms) == slots * 5 // horizon % arms)


def _level(slots: Array, horizon: int, arms: int) -> Floats:
    # The first phase has 100 slots, and each lasts 1.6 times the one before.
    phase = np.floor(np.log1p(0.6 * slots / 100) / math.log(1.6))
    return np.where(phase % 2, 0.9, 0.2) - 0.1 * (np.arange(arms) == 0)


def _drift(slots: Array, horizon: int, arms: int) -> Floats:
    return 0.965 - 0.015 * np.sin(math.tau * (slots / horizon + np.arange(arms) / arms))


def _riser(slots: Array, horizon: int, arms: int) -> Floats:
    return _steady(slots, horizon, arms) - 0.2 * (np.arange(arms) == 1) * (2 * slots >= horizon)


def _seasons(slots: Array, horizon: int, arms: int) -> Floats:
    season = 1 + 0.6 * np.sin(math.tau * 4 * slots / horizon)
    return 1 - (1 - _clicks(slots, horizon, arms)) * season


CLASSIC: dict[str, dict[str, Any]] = {
    "steady": {"mean_losses": _steady, "delays": _SHORT},
    "clicks": {"mean_losses": _clicks, "delays": _CLICK_DELAYS},
    "switches": {"mean_losses": _switches, "delays": delays("geometric", 500)},
    "lost": {"mean_losses": _steady, "delays": delays("pareto", 50, lost=0.2)},
    "time-out": {"mean_losses": _clicks, "delays": _CLICK_DELAYS, "window": 6000},
    "level": {"mean_losses": _level, "delays": _SHORT},
    "drift": {"mean_losses": _drift, "delays": _CLICK_DELAYS},
    "riser": {"mean_losses": _riser, "delays": _SHORT},
    "seasons": {"mean_losses": _seasons, "delays": _CLICK_DELAYS},
}


def _purchases(slots: Array, horizon: int, arms: int) -> Floats:
    return 1 - np.linspace(0.01, 0.025, arms)


def _turnover(slots: Array, horizon: int, arms: int) -> Floats:
    return 1 - np.linspace(0.02, 0.06, arms)[(np.arange(arms) + slots * 3 // horizon * 2) % arms]


def _best_is_slow(arms: int) -> Floats:
    return np.array([*[6.0] * (arms - 2), 1.0, 30.0])


def _shop(mean_losses: Any, arms: int, days: int, wait: Delays, window: int) -> dict[str, Any]:
    sizes = {"arms": arms, "horizon": days * _DAY, "window": window}
    return sizes | {"mean_losses": mean_losses, "delays": wait}


CONVERSIONS: dict[str, dict[str, Any]] = {
    "carts": _shop(_clicks, 6, 14, _around(_HOUR / 3, 1.2), 6 * _HOUR),
    # A third of the traffic, so 30 days, a median of 4 hours and a window of 7 days.
    "sign-ups": _shop(_clicks, 4, 10, _around(4 * _HOUR / 3, 2.0), 7 * _DAY // 3),
    "purchases": _shop(_purchases, 8, 45, _around(20 * _HOUR, 1.5), 14 * _DAY),
    "turnover": _shop(_turnover, 5, 45, _around(3 * _HOUR, 1.8), 7 * _DAY),
}


def _long_list(slots: Array, horizon: int, arms: int) -> Floats:
    return 1 - 0.02 * 5 ** _scattered(arms)


def _five(rng: Generator, horizon: int, arms: int) -> Array:
    return rng.random((horizon, arms), np.float32).argsort(axis=1)[:, :5]


def _best_withheld(rng: Generator, horizon: int, arms: int) -> Array:
    offered = np.tile(np.arange(arms), (horizon, 1))
    offered[rng.random(horizon) < 0.4, -1] = -1
    return offered


def _in_turn(live: int) -> Any:
    """Each arm is offered for one stretch of time, and `live` of them at once."""

    def offers(rng: Generator, horizon: int, arms: int) -> Array:
        first = np.arange(horizon) * (arms - min(live, arms) + 1) // horizon
        return first[:, None] + np.arange(min(live, arms))

    return offers


def _premium(slots: Array, horizon: int, arms: int) -> Floats:
    rates = np.append(np.linspace(0.03, 0.05, arms - 1), 0.035)
    return 1 - rates * np.where(slots % 4 == 0, 4, 1)


def _to_premium(rng: Generator, horizon: int, arms: int) -> Array:
    offered = np.tile(np.arange(arms), (horizon, 1))
    offered[np.arange(horizon) % 4 > 0, -1] = -1
    return offered


OFFERS: dict[str, dict[str, Any]] = {
    name: {"mean_losses": means, "arms": arms, "offers": offers, "horizon": 100_000}
    | {"delays": _SHORT}
    for name, means, arms, offers in (
        ("five-offered", _long_list, 30, _five),
        ("withheld", _clicks, 8, _best_withheld),
        ("stories", _long_list, 150, _in_turn(10)),
    )
}


def _is_evening(slots: Array) -> Array:
    return slots % 2400 >= 1600


def _evening(slots: Array, horizon: int, arms: int) -> Floats:
    return 1 - np.linspace(0.024, 0.03, arms) * np.where(_is_evening(slots), 3, 1)


def _worst_in_the_evening(slots: Array, horizon: int, arms: int) -> Floats:
    worst = np.where(_is_evening(slots), 0.85, 0.15)
    return np.where(np.arange(arms) == 0, worst, (1 - worst) / (arms - 1))


def _broken(slots: Array, horizon: int, arms: int) -> Floats:
    return np.where((slots < 3600) & (np.arange(arms) == arms - 1), 1, _clicks(slots, 0, arms))


def _amounts(rng: Generator, horizon: int, arms: int) -> tuple[Floats, Floats]:
    sizes = np.minimum(rng.lognormal(0, 1.5, horizon), 500)
    return sizes / sizes.mean(), 0.5 * 4 ** _scattered(arms)


_SLOW_BEST = _shop(_clicks, 4, 30, _around(_HOUR, 1.0), 7 * _DAY) | {"pace": _best_is_slow}
_QUICK = {"delays": _SHORT, "window": 1000}
TRAPS: dict[str, dict[str, Any]] = {
    "slow-best": _SLOW_BEST,
    "on-arrival": CONVERSIONS["sign-ups"] | {"release": "arrival"},
    "premium": _QUICK | {"mean_losses": _premium, "offers": _to_premium, "arms": 4},
    "evening": _QUICK | {"mean_losses": _evening, "old_policy": _worst_in_the_evening, "arms": 2},
    "broken": _QUICK | {"mean_losses": _broken, "arms": 4, "horizon": 400_000},
    "churn": {"mean_losses": _long_list, "offers": _in_turn(50), "delays": delays("geometric", 10)}
    | {"arms": 15_000, "horizon": 300_000, "slot_seconds": 86, "window": 100},
    "amounts": _QUICK | {"mean_losses": _clicks, "amounts": _amounts, "arms": 5},
}


def _fatigue(slots: Array, horizon: int, arms: int) -> Floats:
    worn = np.exp(-2 * slots / horizon * np.arange(arms) / arms)
    return 1 - np.linspace(0.04, 0.08, arms) * worn


def _wander(slots: Array, horizon: int, arms: int) -> Floats:
    steps = np.random.default_rng(0).normal(0, 0.03, (200, arms))
    return 1 - 0.05 * np.exp(steps.cumsum(axis=0))[slots[:, 0] * 200 // horizon]


def _day_and_night(slots: Array, horizon: int, arms: int) -> Floats:
    weekend = np.where(slots // _DAY % 7 >= 5, 1.5, 1)
    return 1 - np.geomspace(0.02, 0.04, arms) * weekend * (1 + np.sin(math.tau * slots / _DAY) / 2)


def _outage(slots: Array, horizon: int, arms: int) -> Floats:
    return 1 - np.geomspace(0.08, 0.12, arms) * (slots * 30 // horizon % 10 != 4)


def _close_race(slots: Array, horizon: int, arms: int) -> Floats:
    return 1 - np.linspace(0.1, 0.11, arms)


def _few_hits(slots: Array, horizon: int, arms: int) -> Floats:
    return 1 - 0.01 / (np.arange(1, arms + 1) / arms) ** 0.4


def _leader_breaks(slots: Array, horizon: int, arms: int) -> Floats:
    broke = (3 * slots >= horizon) & (np.arange(arms) == arms - 1)
    return 1 - np.linspace(0.15, 0.25, arms) * np.where(broke, 0.5, 1)


def _now_or_after_a_trial(rng: Generator, size: int) -> Floats:
    return np.where(rng.random(size) < 0.3, 1, 3 * _DAY) + rng.integers(_HOUR, size=size) * 1.0


# The learner's constants were fitted to none of these kinds.
HELD_OUT: dict[str, dict[str, Any]] = {
    "fatigue": _shop(_fatigue, 6, 28, _around(_HOUR, 1.0), _DAY),
    "wander": {"mean_losses": _wander, "arms": 8, "delays": delays("geometric", 300)},
    "day-and-night": _shop(_day_and_night, 5, 28, _around(2 * _HOUR, 1.5), 3 * _DAY),
    "outage": {"mean_losses": _outage, "arms": 5, "delays": _SHORT},
    "close-race": {"mean_losses": _close_race, "arms": 3, "delays": delays("pareto", 100)},
    "few-hits": _shop(_few_hits, 100, 28, _around(_HOUR / 6, 1.0), 6 * _HOUR),
    "leader-breaks": _shop(_leader_breaks, 12, 14, _around(6 * _HOUR, 0.7), 2 * _DAY),
    "free-trial": _shop(_clicks, 5, 28, _now_or_after_a_trial, 7 * _DAY),
}

ARM_SCENARIOS = CLASSIC | CONVERSIONS | OFFERS | TRAPS | HELD_OUT

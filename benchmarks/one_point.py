"""The regret of `one-point` in shops that report purchases alone, in a closed loop.

    python -m benchmarks.one_point [FIRST_SEED]

A visitor comes each second, a purchase is reported after 5 minutes on average, the window is
30 minutes, and a policy is served for 500 visitors.
"""

import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from delayed_ops import Config, Engine, Policy
from delayed_ops.records import TIMESTAMP
from delayed_ops.tables.arrays import Array, lists
from delayed_ops.times import SECOND, to_datetime

LOW, HIGH, GRID = 5.0, 50.0, 8
TICK, MEAN_DELAY, WINDOW = 500, 300, 1800


class Shop(NamedTuple):
    """The first axis is the price. `chance` is that of a purchase at each row of points."""

    chance: Callable[[Array], Array]
    dimensions: int = 1
    visitors: int = 50_000

    def revenue(self, points: Array) -> Array:
        return points[:, 0] * self.chance(points)

    @property
    def best(self) -> float:
        rng, best = np.random.default_rng(0), np.full(self.dimensions, LOW)
        for reach in np.geomspace(HIGH, 0.01, 30):
            tries = np.vstack([best, best + reach * rng.normal(size=(500, len(best)))])
            best = (tries := tries.clip(LOW, HIGH))[self.revenue(tries).argmax()]
        return float(self.revenue(best[None])[0])


def _logistic(rng: np.random.Generator) -> Shop:
    middle = rng.uniform(15, 40)
    width = middle * rng.uniform(0.12, 0.3)
    return Shop(lambda x: 0.15 / (1 + np.exp((x[:, 0] - middle) / width)))


def _exponential(rng: np.random.Generator) -> Shop:
    scale = rng.uniform(10, 30)
    return Shop(lambda x: 0.27 * np.exp(-x[:, 0] / scale))


def _linear(rng: np.random.Generator) -> Shop:
    end = rng.uniform(25, 70)
    return Shop(lambda x: 0.2 * np.maximum(1 - x[:, 0] / end, 0))


def _two_crowds(rng: np.random.Generator) -> Shop:
    ends, sizes = np.array([rng.uniform(12, 20), rng.uniform(32, 46)]), np.array([0.09, 0.05])
    return Shop(lambda x: (sizes / (1 + np.exp((x[:, :1] - ends) / 2))).sum(axis=1))


def _cliff(rng: np.random.Generator) -> Shop:
    edge = rng.choice([20, 25, 30, 40])
    return Shop(lambda x: 0.16 * np.exp(-x[:, 0] / 60) * np.where(x[:, 0] < edge, 1, 0.5))


def _five_settings(rng: np.random.Generator, turned: bool = False) -> Shop:
    price, best = _logistic(rng), rng.uniform(10, 45, 4)
    axes = np.linalg.qr(rng.normal(size=(4, 4))).Q if turned else np.eye(4)

    def chance(x: Array) -> Array:
        offsets = (x[:, 1:] - best) @ axes / np.array([20, 25, 35, 45])
        return price.chance(x) * np.exp(-(offsets**2).sum(axis=1))

    return Shop(chance, 5, 200_000)


# The learner's constants were chosen on the first three, and its way of serving on the fourth.
SHOPS: dict[str, Callable[[np.random.Generator], Shop]] = {
    "logistic demand": _logistic,
    "exponential demand": _exponential,
    "5 dimensions": _five_settings,
    "two crowds": _two_crowds,
    "linear demand (not fitted)": _linear,
    "a cliff at a round price (not fitted)": _cliff,
    "5 dimensions that interact (not fitted)": lambda rng: _five_settings(rng, turned=True),
}


def one_point(shop: Shop, rng: np.random.Generator) -> Array:
    """Each visitor's expected revenue."""
    domain = {"lower": [LOW] * shop.dimensions, "upper": [HIGH] * shop.dimensions}
    settings = {"window": WINDOW, "outcome": "reward", "publish_every": TICK}
    engine = Engine(Config(**settings, learner="one-point", params=domain))
    policy, earned, salt = engine.first_policy(), [], rng.integers(2**62)
    for start in range(1, shop.visitors, TICK):
        seconds = np.arange(start, start + TICK)
        points = np.array([policy.choose(f"{salt}-{second}").point for second in seconds])
        ids = pa.array(seconds).cast("str")
        bought, known = rng.random(TICK) < shop.chance(points), _known(seconds, rng)
        served = lists(np.full(TICK, shop.dimensions), pa.array(points.ravel()))
        decisions = {"event_time": pa.array(seconds * SECOND, TIMESTAMP), "point": served}
        losses = {"event_time": pa.array(known * SECOND, TIMESTAMP), "reward": points[:, 0]}
        tables = [pa.table({"decision_id": ids} | columns) for columns in (decisions, losses)]
        until = to_datetime(seconds[-1] * SECOND)
        for row in engine.advance(tables[0], tables[1].filter(bought), until).policies.to_pylist():
            policy = Policy.from_record(row)
        earned.append(shop.revenue(points))
    return np.concatenate(earned)


def thompson(shop: Shop, rng: np.random.Generator) -> Array:
    """Beta posteriors of the chance of a purchase at each price, told as the windows close."""
    prices, earned = np.linspace(LOW, HIGH, GRID), []
    counts, waiting = np.ones((GRID, 2)), []
    for _ in range(shop.visitors // TICK):
        arms = (prices * rng.beta(counts[:, 1], counts[:, 0], (TICK, GRID))).argmax(axis=1)
        points = prices[arms, None]
        bought = (rng.random(TICK) < shop.chance(points)) & (_known(0 * arms, rng) <= WINDOW)
        waiting += zip(arms, bought.astype(int), strict=True)
        closed, waiting = waiting[:-WINDOW], waiting[-WINDOW:]
        np.add.at(counts, tuple(np.array(closed, int).reshape(-1, 2).T), 1)
        earned.append(shop.revenue(points))
    return np.concatenate(earned)


def _known(seconds: Array, rng: np.random.Generator) -> Array:
    return seconds + rng.exponential(MEAN_DELAY, len(seconds)).astype(np.int64)


def row(name: str, seeds: range) -> str:
    ours, theirs, shares = [], [], []
    for seed in seeds:
        shop = SHOPS[name](rng := np.random.default_rng(seed))
        best, earned = shop.best, one_point(shop, rng)
        shares.append(earned[-len(earned) // 5 :].mean() / best)
        ours.append((best - earned).sum())
        if shop.dimensions == 1:
            theirs.append((best - thompson(shop, rng)).sum())
    reached = f"{sum(share >= 0.9 for share in shares)} of {len(seeds)}"
    against = f"{np.mean(theirs):,.0f}" if theirs else ""
    return f"| {name} | {np.median(shares):.1%} | {reached} | {np.mean(ours):,.0f} | {against} |"


if __name__ == "__main__":
    first = int(sys.argv[1]) if sys.argv[1:] else 1000
    print(
        "| shop | last fifth, median | runs at 90% | regret | Thompson's |\n" + "| --- " * 5 + "|"
    )
    for shop_name in SHOPS:
        print(row(shop_name, range(first, first + 20)), flush=True)

"""Made-up requests, each with a context, its candidates, and their true chances of success."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from delayed_ops.tables.arrays import Array

_ITEMS, _LIVE, _OFFERED = 400, 100, 10
_CATEGORIES = np.array(["art", "cars", "food", "games", "home", "music", "sport", "travel"])
_COUNTRIES = np.array(["BR", "DE", "IN", "JP", "US"])
_DEVICES = np.array(["phone", "tablet", "desktop"])
MEAN_DELAY = 200  # decisions, at one a second


@dataclass(frozen=True)
class World:
    """A row of `contexts`, `offered`, `rates` and `delays` for each request."""

    contexts: pa.Table
    items: pa.Table  # `arm`, and the arms' features
    offered: Array  # rows of `items`
    rates: Array  # beside each of `offered`
    delays: Array  # in decisions
    # With a window only successes are reported. Without, every decision gets its loss.
    window: int | None = None

    @property
    def horizon(self) -> int:
        return len(self.rates)

    @property
    def settings(self) -> dict[str, Any]:
        """The `Config` arguments that this world's logs need."""
        if self.window is None:
            return {"window": self.horizon}
        return {"window": self.window, "outcome": "reward"}


def fixed_arms(contexts: pa.Table, arms: Any, rates: Array, random: np.random.Generator) -> World:
    """Every request is offered the same arms, which have no features."""
    offered = np.broadcast_to(np.arange(len(arms)), rates.shape)
    delays = random.geometric(1 / MEAN_DELAY, len(rates))
    return World(contexts, pa.table({"arm": arms}), offered, rates, delays)


def _visitors(horizon: int, random: np.random.Generator) -> tuple[pa.Table, dict[str, Array]]:
    """As logged, and as the codes and standard scores behind that. `visitor` tells nothing."""
    hidden: dict[str, Array] = {
        "country": random.choice(5, horizon, p=[0.1, 0.2, 0.2, 0.15, 0.35]),
        "device": random.choice(3, horizon, p=[0.6, 0.1, 0.3]),
        "age": random.uniform(-1.7, 1.7, horizon),
        "income": random.normal(size=horizon),
    }
    logged = {
        "country": _COUNTRIES[hidden["country"]],
        "device": _DEVICES[hidden["device"]],
        "age": np.round(45 + 16 * hidden["age"]).astype(np.int64),
        "income": np.round(40_000 * np.exp(0.6 * hidden["income"])),
        "visitor": np.char.add("v", random.integers(5_000, size=horizon).astype(str)),
    }
    return pa.table(logged), hidden


def _logistic(scores: Array) -> Array:
    return 1 / (1 + np.exp(-scores))


def _shop(
    contexts: pa.Table,
    features: dict[str, Any],
    appeal: Callable[[Array], Array],
    random: np.random.Generator,
) -> World:
    """Items come and go. `appeal` gives the offered items' log-odds, beyond their own quality."""
    horizon = len(contexts)
    oldest = np.arange(horizon) * (_ITEMS - _LIVE + 1) // horizon
    draws = random.random((horizon, _LIVE), np.float32).argpartition(_OFFERED)[:, :_OFFERED]
    offered = oldest[:, None] + np.sort(draws)
    items = pa.table({"arm": [f"item-{item:03}" for item in range(_ITEMS)], **features})
    rates = _logistic(-3 + random.normal(0, 0.3, _ITEMS)[offered] + appeal(offered))
    return World(contexts, items, offered, rates, random.geometric(1 / MEAN_DELAY, horizon))


def catalogue(horizon: int, random: np.random.Generator, age_bands: bool = False) -> World:
    """Tastes in categories go by country, device and age, and price matters less with income."""
    contexts, who = _visitors(horizon, random)
    category, dear = random.integers(len(_CATEGORIES), size=_ITEMS), random.normal(size=_ITEMS)
    by_country, by_device = random.normal(0, 0.6, (5, 8)), random.normal(0, 0.3, (3, 8))
    by_age = random.normal(0, 0.3, 8)

    def appeal(offered: Array) -> Array:
        kind, age = category[offered], who["age"][:, None]
        of_age = (
            1.5 * np.exp(-2 * (age - 4 * by_age[kind]) ** 2) if age_bands else by_age[kind] * age
        )
        tastes = by_country[who["country"][:, None], kind] + by_device[who["device"][:, None], kind]
        return tastes + of_age + dear[offered] * (0.25 * who["income"][:, None] - 0.25)

    features = {"category": _CATEGORIES[category], "price": np.round(30 * np.exp(0.8 * dear), 2)}
    return _shop(contexts, features, appeal, random)


def catalogue_clicks(horizon: int, random: np.random.Generator) -> World:
    """Only clicks are reported, and the window is a third of the run."""
    world, window = catalogue(horizon, random), max(horizon // 3, 1)
    delays = np.ceil(window / 30 * np.exp(1.5 * random.normal(size=horizon))).astype(np.int64)
    return replace(world, delays=delays, window=window)


def embeddings(horizon: int, random: np.random.Generator) -> World:
    """An item's appeal is the product of its embedding and the visitor's."""
    tastes, styles = random.normal(size=(horizon, 8)), random.normal(size=(_ITEMS, 8))
    contexts = _visitors(horizon, random)[0].append_column("taste", pa.array(list(tastes)))
    return _shop(
        contexts,
        {"style": list(styles)},
        lambda offered: 0.3 * np.einsum("rd,rkd->rk", tastes, styles[offered]),
        random,
    )


def tags(horizon: int, random: np.random.Generator) -> World:
    """An item appeals by the tags that it shares with the visitor's interests."""
    names = np.char.add("tag-", np.arange(30).astype(str))
    interests = random.random((horizon, 30)).argsort()[:, :3]
    topics = random.random((_ITEMS, 30)).argsort()[:, :2]
    contexts = _visitors(horizon, random)[0]
    return _shop(
        contexts.append_column("interests", pa.array(names[interests].tolist())),
        {"topics": names[topics].tolist()},
        lambda offered: 1.3 * (topics[offered][..., None] == interests[:, None, None]).sum((2, 3)),
        random,
    )


def segments(horizon: int, random: np.random.Generator, changes: int = 0) -> World:
    """Five banners, whose appeal goes by country and age, and is drawn anew at each change."""
    contexts, who = _visitors(horizon, random)
    era = np.arange(horizon) * (changes + 1) // horizon
    by_country = random.normal(0, 0.6, (changes + 1, 5, 5))[era, who["country"]]
    by_age = random.normal(0, 0.3, (changes + 1, 5))[era] * who["age"][:, None]
    arms = [f"banner-{letter}" for letter in "abcde"]
    return fixed_arms(contexts, arms, _logistic(-2.5 + by_country + by_age), random)


def no_signal(horizon: int, random: np.random.Generator) -> World:
    """Eight arms, and a context that tells nothing."""
    rates = np.broadcast_to(random.uniform(0.02, 0.08, 8), (horizon, 8))
    arms = [f"banner-{letter}" for letter in "abcdefgh"]
    return fixed_arms(_visitors(horizon, random)[0], arms, rates, random)


SCENARIOS: dict[str, Callable[[int, np.random.Generator], World]] = {
    "catalogue": catalogue,
    "catalogue-clicks": catalogue_clicks,
    "age-bands": partial(catalogue, age_bands=True),
    "embeddings": embeddings,
    "tags": tags,
    "segments": segments,
    "segments-drift": partial(segments, changes=2),
    "no-signal": no_signal,
}

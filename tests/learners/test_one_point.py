import math

import numpy as np
import pytest

from benchmarks.one_point import Shop, one_point, thompson
from delayed_ops import Config, Engine, Policy
from tests import compare
from tests.logs import at

BOX, BALL = {"lower": [5, -1], "upper": [50, 1]}, {"center": [2, 0], "radius": 0.5}


def config(domain, **settings):
    return Config(window=10, outcome="reward", learner="one-point", params=domain, **settings)


def test_it_finds_the_best_price_from_purchases_alone():
    # Revenue is 0.27·p·exp(-p / 20), which is highest at 20.
    shop, best = Shop(lambda x: 0.27 * np.exp(-x[:, 0] / 20)), 0.27 * 20 / math.e
    ours, theirs = (serve(shop, np.random.default_rng(0)) for serve in (one_point, thompson))
    assert ours[-10_000:].mean() > 0.9 * best
    assert ours.sum() > theirs.sum()


def test_the_first_points_cover_the_domain_and_stay_inside():
    box, ball = (Engine(config(domain)).first_policy() for domain in (BOX, BALL))
    points = np.array([box.choose(n).point for n in range(4000)])
    assert [*points.min(axis=0), *points.max(axis=0)] == [5, -1, 50, 1]
    assert np.histogram(points[:, 0], 5)[0] / 4000 == pytest.approx(0.2, abs=0.04)
    assert abs(np.corrcoef(points.T)[0, 1]) < 0.05
    assert max(math.dist(ball.choose(n).point, (2, 0)) for n in range(1000)) <= 0.5
    assert box.choose(1).record["point"] == list(box.choose("1").point)


def test_its_policy_does_not_depend_on_batches_or_restarts(tmp_path):
    first, rng = Engine(config(BOX)).first_policy(), np.random.default_rng(1)
    decisions = [first.choose(n, event_time=at(n)).record for n in range(600)]
    losses = [
        {"decision_id": n, "event_time": at(n + 3), "reward": row["point"][0]}
        for n, row in enumerate(decisions)
        if rng.random() < 0.5 - row["point"][1] / 2
    ]
    whole, parts = Engine(config(BOX)), Engine(config(BOX))
    slots = whole.advance(decisions, losses, until=at(700)).slots
    assert (len(slots), sum(slots["defaulted"].to_pylist())) == (600, 600 - len(losses))
    parts.advance(decisions, losses, until=at(333))
    parts.save(tmp_path)
    (parts := Engine.load(tmp_path)).advance(until=at(700))
    compare.assert_same_policies(parts.policies(), whole.policies())
    price, other = Policy.from_record(whole.policies().to_pylist()[0]).point
    assert price > 40 and other < -0.5


def test_a_decision_without_its_point_is_invalid():
    step = Engine(config(BOX)).advance([{"decision_id": "d", "event_time": at(0)}])
    assert step.rejected["detail"].to_pylist() == ["point is null"]

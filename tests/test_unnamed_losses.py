"""Losses without a learner_id, against the same losses written out for each learner."""

import random

import pyarrow as pa
import pytest

from delayed_ops import Config, Engine
from tests import compare
from tests.logs import DEXP3, Log, at, decision, loss


def unnamed(row):
    return {name: value for name, value in row.items() if name != "learner_id"}


def test_a_purchase_counts_for_each_test_that_its_buyer_was_in():
    engine = Engine(Config(window=60, outcome="reward"))
    decisions = [
        decision("ann", 0, "red", "home"),
        decision("ann", 30, "blue", "cart"),  # after her purchase, but within its window
        decision("bob", 5, "red", "home"),
    ]
    losses = [unnamed(loss(name, 10, 1, outcome="reward")) for name in ("ann", "nobody")]
    assert not engine.advance(decisions, losses, until=at(40)).slots
    assert engine.pending() == {"decisions": 3, "losses": 2}
    step = engine.advance(until=at(100))
    values = step.slots.select(["learner_id", "decision_id", "value"]).to_pylist()
    assert [tuple(row.values()) for row in values] == [
        ("home", "ann", 1),
        ("home", "bob", 0),
        ("cart", "ann", 1),
    ]
    assert step.rejected.select(["decision_id", "reason"]).to_pylist() == [
        {"decision_id": "nobody", "reason": "unmatched_loss"}
    ]


@pytest.mark.parametrize("seed", range(24))
def test_as_if_each_learner_had_its_own_copy(seed, tmp_path, tiny_thresholds):
    rng = random.Random(seed)
    combine = rng.choice(["first", "sum", "last"])
    config = Config(window=8, combine=combine, range=(0, 5), publish_every=5, **DEXP3)
    learners = rng.choice([["home", "cart", "mail"], ["home"]])
    decisions = [
        decision(f"u{rng.randrange(12)}", rng.randrange(60), rng.choice("ab"), rng.choice(learners))
        for _ in range(80)
    ]
    losses = [loss(f"u{rng.randrange(14)}", rng.randrange(60), rng.randrange(3)) for _ in range(60)]
    written_out = [row | {"learner_id": name} for row in losses for name in learners]
    expected = Log(config, decisions, written_out).replayed(compare.micros(at(100)))

    def run(cuts):
        engine, steps = Engine(config), []
        steps.append(engine.advance(decisions, list(map(unnamed, losses)), until=at(-1)))
        for cut in cuts:
            steps.append(engine.advance(until=at(cut)))
            engine.save(tmp_path)
            engine = Engine.load(tmp_path)
        assert engine.pending() == {"decisions": 0, "losses": 0}
        return [pa.concat_tables(getattr(s, name) for s in steps) for name in ("slots", "rejected")]

    (slots, rejected), (in_steps, rejected_in_steps) = run([100]), run([*range(0, 70, 7), 100])
    compare.assert_same_slots(slots, expected.slots)
    compare.assert_same_slots(in_steps, expected.slots)
    compare.assert_same_rejected(rejected, rejected_in_steps.to_pylist())

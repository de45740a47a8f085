"""The fast code against the naive model, on random logs that are shuffled and split."""

import random

import pyarrow as pa
import pytest

from delayed_ops import Config, Engine, LearnFromDelayedLosses
from tests import compare
from tests.logs import SECOND, START, assert_as_model, random_log, table
from tests.model import Model
from tests.running import FN_API, run_bounded


def split(rng, rows, parts):
    shares = [[] for _ in range(parts)]
    for row in rows:
        rng.choice(shares).append(row)
    return shares


def assert_engine_as_model(engine, steps, model):
    slots, policies, rejected = (
        pa.concat_tables(getattr(step, name) for step in steps)
        for name in ("slots", "policies", "rejected")
    )
    assert_as_model(model, slots, pa.concat_tables([policies, engine.policies()]), rejected)
    pending = model.pending()
    assert engine.pending() == {"decisions": pending["decision"], "losses": pending["loss"]}


@pytest.mark.parametrize("seed", range(120))
def test_one_advance(seed, request):
    if seed % 2:
        request.getfixturevalue("tiny_thresholds")
    log = random_log(seed)
    engine = Engine(log.config)
    step = engine.advance(table(log.decisions, "decisions"), table(log.losses, "losses"))
    assert_engine_as_model(engine, [step], log.replayed())


@pytest.mark.parametrize("seed", range(200, 260))
def test_many_advances_and_reloads_give_one_long_run(seed, tmp_path, tiny_thresholds):
    log, rng = random_log(seed), random.Random(seed)
    cuts = sorted(START + rng.randrange(-5, 80) * SECOND for _ in range(6))
    shares = [([], []) for _ in cuts]
    for side, rows in enumerate((log.decisions, log.losses)):
        for row in rows:
            # Any call will do that comes before the row's time has been passed.
            in_time = sum(cut < compare.micros(row["event_time"]) for cut in cuts[:-1])
            shares[rng.choice([in_time, rng.randint(0, in_time)])][side].append(row)

    engine, steps = Engine(log.config), []
    for (decisions, losses), cut in zip(shares, cuts, strict=True):
        steps.append(engine.advance(decisions, losses, until=compare.moment(cut)))
        if rng.random() < 0.5:
            engine.save(tmp_path)
            engine = Engine.load(tmp_path)
    assert_engine_as_model(engine, steps, log.replayed(cuts[-1]))


@pytest.mark.parametrize("seed", range(300, 360))
def test_late_rows(seed, tmp_path):
    log, rng = random_log(seed), random.Random(seed)
    engine, model, steps = Engine(log.config), Model(log.config), []
    cuts = sorted(START + rng.randrange(0, 110) * SECOND for _ in range(5))
    shares = (split(rng, rows, len(cuts)) for rows in (log.decisions, log.losses))
    for decisions, losses, cut in zip(*shares, cuts, strict=True):
        steps.append(engine.advance(decisions, losses, until=compare.moment(cut)))
        model.add(compare.plain(decisions), compare.plain(losses))
        model.advance(cut)
        if seed % 2:
            engine.save(tmp_path)
            engine = Engine.load(tmp_path)
    model.finish()
    assert_engine_as_model(engine, steps, model)


@pytest.mark.parametrize("seed", range(400, 410))
def test_a_log_without_decisions(seed):
    log = random_log(seed, window=None)
    log.decisions = []
    for row in log.losses:
        row.setdefault("arm", "a")
    engine = Engine(log.config)
    assert_engine_as_model(engine, [engine.advance(None, log.losses)], log.replayed())


@pytest.mark.parametrize("seed", range(500, 512))
def test_transform_with_any_key_groups_and_batches(seed, tiny_thresholds):
    rng = random.Random(seed)
    log = random_log(seed, key_groups=rng.choice([1, 2, 3, 17]))

    def elements(rows, name):
        as_dicts, *as_tables = split(rng, rows, 4)
        return as_dicts + [table(part, name) for part in as_tables if part]

    inputs = elements(log.decisions, "decisions"), elements(log.losses, "losses")
    out = run_bounded(LearnFromDelayedLosses(log.config), *inputs)
    assert_as_model(log.replayed(), out["slots"], out["policies"], out["rejected"])


@pytest.mark.parametrize("seed", range(600, 603))
def test_every_bundle_of_a_bounded_run_may_be_repeated(seed, tiny_thresholds):
    log = random_log(seed)
    transform, repeat = LearnFromDelayedLosses(log.config), ["--direct_runner_bundle_repeat=1"]
    out = run_bounded(transform, log.decisions, log.losses, FN_API, repeat)
    assert_as_model(log.replayed(), out["slots"], out["policies"], out["rejected"])


@pytest.mark.parametrize("seed", range(700, 712))
def test_the_default_learners_policy_does_not_depend_on_the_order_of_rows(seed):
    rng, policies = random.Random(seed), []
    log = random_log(seed, size=300, window=None)  # only to draw an arm learner's rows
    config = Config(window=10, outcome=log.config.outcome, missing=1, combine="sum", range=(0, 2))
    for _ in range(2):
        rng.shuffle(log.decisions), rng.shuffle(log.losses)
        engine = Engine(config)
        engine.advance(log.decisions, log.losses)
        policies.append(engine.policies().sort_by("learner_id"))
    assert len(policies[0]) and policies[0].equals(policies[1])

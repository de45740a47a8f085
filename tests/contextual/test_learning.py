"""What the contextual learner learns, and that it learns the same however it is fed."""

import json
import subprocess
import sys
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from benchmarks.contextual.logs import write_avro
from delayed_ops import Config, Engine, Policy, load_policies
from delayed_ops.families.contextual import algebra
from delayed_ops.io.outputs import read_output
from delayed_ops.report.features import describe
from delayed_ops.simulation.contextual.loop import EnginePlayer, play
from delayed_ops.simulation.contextual.worlds import SCENARIOS
from tests.contextual.logs import START, at, random_log
from tests.running import replay

DSJSON = Path(__file__).parents[3] / "shared" / "data" / "dsjson"


def final(engine):
    (row,) = engine.policies().to_pylist()
    return row


def between(table, start, end):
    times = table["event_time"]
    return table.filter(pc.and_(pc.greater_equal(times, at(start)), pc.less(times, at(end))))


def joined(engine, contexts, arms, rewards, start=0, **more):
    """Feed a log that is already joined, one row a second, and give the policy."""
    times = pa.array(
        np.datetime64(START.replace(tzinfo=None), "us") + (start + np.arange(len(arms))) * 10**6
    )
    context = pa.table(contexts).to_struct_array()
    log = {"event_time": times, "arm": arms, "reward": 1.0 * rewards, "context": context, **more}
    assert not len(engine.advance(None, pa.table(log)).rejected)
    return Policy.from_record(final(engine))


def new_engine(**settings):
    return Engine(Config(learner="contextual", outcome="reward", **settings))


@pytest.mark.parametrize("scenario", ["catalogue-clicks", "embeddings", "segments"])
def test_batches_and_saved_states_change_nothing(scenario, tmp_path):
    decisions, losses, settings = random_log(scenario, 1200)
    whole, engine = Engine(Config(**settings)), Engine(Config(**settings))
    wanted, slots = whole.advance(decisions, losses, at(1199)), []
    edges = [0, 1, 31, 33, 200, 201, 640, 1000, 1200]
    for start, end in pairwise(edges):
        rows = between(decisions, start, end), between(losses, start, end)
        if start % 2:  # Python's rows reach the learner as JSON text
            rows = [table.to_pylist() for table in rows]
        slots += engine.advance(*rows, at(end - 1)).slots.to_pylist()
        engine.save(tmp_path)
        engine = Engine.load(tmp_path)
    assert slots == wanted.slots.to_pylist() and len(slots) > 500
    assert final(engine) == final(whole)


def test_only_the_newest_tick_is_published_and_it_holds_nothing_later():
    decisions, losses, settings = random_log(size=500)
    (newest,) = Engine(Config(**settings)).advance(decisions, losses, at(499)).policies.to_pylist()
    stopped = Engine(Config(**settings))
    stopped.advance(decisions, losses, at(480))
    assert newest == final(stopped) | {"final": False} and newest["as_of"] == at(480)


@pytest.mark.parametrize(
    ("scenario", "min_share"),
    [("catalogue", None), ("tags", 0.02), ("embeddings", None), ("segments", {"banner-a": 0.3})],
)
def test_a_slot_has_the_chance_that_a_server_would_have_given(scenario, min_share):
    decisions, losses, settings = random_log(scenario, 2000)
    engine, chances = Engine(Config(**settings, min_share=min_share)), []
    engine.advance(decisions, losses, at(1999))
    for number, row in enumerate(decisions.slice(0, 20).to_pylist(), 1):
        served = Policy.from_record(final(engine)).probabilities_for(
            row["candidates"], row["context"]
        )
        again = row | {"decision_id": None, "event_time": at(1999 + number / 100), "loss": 1}
        slots = engine.advance(None, [again], again["event_time"]).slots
        chances.append(slots["learned_probability"][-1].as_py())
        assert chances[-1] == pytest.approx(served[row["arm"]], rel=0.03, abs=1e-4)
    assert max(chances) > 0.2 > 0.05 > min(chances)


def test_a_slots_scores_know_nothing_of_its_own_outcome():
    decisions, losses, settings = random_log(size=900)
    clicked = losses["decision_id"][len(losses) // 3]
    scores = []
    for outcomes in losses, losses.filter(pc.not_equal(losses["decision_id"], clicked)):
        slots = Engine(Config(**settings)).advance(decisions, outcomes, at(899)).slots
        scores.append(slots["predicted_loss"].to_pylist())
    after = int(clicked.as_py()) + 1
    assert scores[0][:after] == scores[1][:after] and scores[0][after:] != scores[1][after:]


def test_replay_gives_the_engines_policy_from_each_format(tmp_path):
    decisions, losses, settings = random_log(size=600)
    engine = Engine(Config(**settings))
    engine.advance(decisions, losses)
    plain = decisions.drop_columns("context")
    for field, column in zip(
        decisions["context"].type, decisions["context"].flatten(), strict=True
    ):
        plain = plain.append_column(field.name, column)
    pq.write_table(losses, tmp_path / "losses.parquet")
    pq.write_table(plain, tmp_path / "plain.parquet")
    write_avro(decisions, tmp_path / "nested.avro")
    lines = (json.dumps(row, default=str) for row in decisions.to_pylist())
    (tmp_path / "nested.jsonl").write_text("\n".join(lines))
    for name, options in {
        "plain.parquet": ["--context", "age,country,device,income,visitor"],
        "nested.avro": ["--learner", "contextual"],
        "nested.jsonl": ["--learner", "contextual"],
    }.items():
        out, inputs = tmp_path / f"{name}-out", ["--losses", tmp_path / "losses.parquet"]
        assert (
            replay(
                "--decisions", tmp_path / name, *inputs, "--window=200", "--output", out, *options
            )
            == 0
        )
        assert load_policies(out)["default"].model == json.loads(final(engine)["model"])


@pytest.mark.skipif(not DSJSON.exists(), reason="the public data is absent")
def test_personalizers_logs(tmp_path):
    log = DSJSON / "dsjson_cb.json"
    options = ["--input-format=dsjson", "--learner=contextual", "--range=-10,10"]
    assert replay("--losses", log, *options, "--output", tmp_path) in (0, 3)
    slots = read_output(tmp_path, "slots", ["candidates", "learned_probability"]).to_pylist()
    assert len(slots) == len(log.read_text().splitlines())
    assert slots[0]["learned_probability"] == pytest.approx(1 / len(slots[0]["candidates"]))


@pytest.mark.parametrize("scale", [1e-9, 1.0, 1e12])
def test_it_finds_a_curve_in_a_number_of_any_scale_among_noise(scale):
    random = np.random.default_rng(0)
    x, arms = random.uniform(-1, 1, 4000), random.choice(["edges", "middle", "never"], 4000)
    rates = 0.1 + 0.5 * (arms == np.where(abs(x) < 0.5, "middle", "edges"))
    noise = {
        "user": random.integers(10**5, size=4000).astype(str),
        "junk": random.normal(size=4000),
    }
    policy = joined(
        new_engine(), {"x": (x + 50) * scale, **noise}, arms, random.random(4000) < rates
    )
    for at_x, best in (-0.9, "edges"), (0, "middle"), (0.9, "edges"):
        assert policy.probabilities_for(context={"x": (at_x + 50) * scale, "junk": 0})[best] > 0.9


def test_rare_categories_are_learned_and_a_new_item_is_judged_by_its_features():
    random = np.random.default_rng(0)
    town, topic = random.integers(200, size=12_000), random.integers(2, size=12_000)
    names = np.char.add("story-", np.arange(12_000).astype(str))
    offered = [
        [{"arm": n, "topic": ("art", "sport")[t]}]
        for n, t in zip(names.tolist(), topic, strict=True)
    ]
    clicks = random.random(12_000) < 0.1 + 0.5 * (town % 2 == topic)
    policy = joined(new_engine(), {"town": town.astype(str)}, names, clicks, candidates=offered)
    arms = {"new-0": {"topic": "art"}, "new-1": {"topic": "sport"}}
    chances = [policy.probabilities_for(arms, {"town": str(t)})[f"new-{t % 2}"] for t in range(200)]
    assert np.mean(chances) > 0.9


def test_small_amounts_are_told_apart():
    random = np.random.default_rng(0)
    big, arms = random.random(2000) < 0.5, random.choice(["a", "b"], 2000)
    amounts = random.gamma(2, np.where(big == (arms == "a"), 7, 5))
    policy = joined(new_engine(range=(0, 2000)), {"big": big}, arms, amounts)
    assert policy.probabilities_for(context={"big": True})["a"] > 0.95
    assert policy.probabilities_for(context={"big": False})["b"] > 0.95


def test_it_follows_a_change_and_takes_up_a_feature_that_comes_later():
    random, engine = np.random.default_rng(0), new_engine()
    for start, size, name, sign in (
        (0, 20_000, "x", 1),
        (20_000, 2500, "x", -1),
        (22_500, 20_000, "y", 1),
    ):
        x, arms = random.normal(size=size), random.choice(["a", "b", "c"], size)
        clicks = random.random(size) < 0.1 + 0.3 * (arms == np.where(sign * x > 0, "a", "b"))
        policy = joined(engine, {name: x}, arms, clicks, start)
        assert policy.probabilities_for(context={name: sign})["a"] > 0.9
        assert policy.probabilities_for(context={name: -sign})["b"] > 0.9


def test_it_learns_long_before_any_window_closes():
    world = SCENARIOS["segments"](8000, np.random.default_rng(0))
    world = replace(world, window=10**6, delays=4 * world.delays)
    regret = play(world, EnginePlayer(world, 400, learner="contextual"), 400, 0)[0]
    uniform = (world.rates.max(axis=1) - world.rates.mean(axis=1)).mean()
    assert regret[-2000:].mean() < 0.3 * uniform


def test_an_arm_served_of_late_is_not_blamed_for_clicks_still_to_come():
    random, size = np.random.default_rng(0), 20_000
    ids, is_new = np.arange(size), (np.arange(size) > size - 3000) & (random.random(size) < 0.8)
    delays = random.exponential(4000, size)
    came = np.flatnonzero(
        (random.random(size) < np.where(is_new, 0.15, 0.1)) & (ids + delays < size)
    )
    decisions = [
        {"decision_id": i, "event_time": at(i), "arm": "new" if new else "old"}
        for i, new in enumerate(is_new)
    ]
    clicks = [
        {"decision_id": i, "event_time": at(i + delays[i]), "reward": 1} for i in came.tolist()
    ]
    engine = new_engine(window=10**6)
    engine.advance(decisions, clicks)
    assert is_new[came].sum() / is_new.sum() < 0.06  # as it looks so far
    assert Policy.from_record(final(engine)).probabilities_for()["new"] > 0.9


def test_state_and_policy_stay_bounded_and_small_learners_small(tmp_path):
    def saved_bytes(engine):
        engine.save(tmp_path)
        return sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file())

    random, engine, size = np.random.default_rng(0), new_engine(params={"score": False}), 60_000
    users, items = (random.integers(10**9, size=size).astype(str) for _ in range(2))
    clicks, contexts = random.random(size) < 0.1, {"user": users, "time": np.arange(size)}
    joined(engine, contexts, items, clicks)
    assert saved_bytes(engine) < 6e6 and len(final(engine)["model"]) < 2e6

    decisions, losses, settings = random_log("segments", 2000)
    engine = Engine(Config(**settings))
    engine.advance(
        *(
            t.append_column("learner_id", pc.bit_wise_and(t["decision_id"].cast("int64"), 31))
            for t in (decisions, losses)
        )
    )
    assert len(engine.policies()) == 32 and saved_bytes(engine) / 32 < 50_000


def test_the_report_names_what_matters():
    random = np.random.default_rng(0)
    country, arms = random.choice(["DE", "FR"], 3000), random.choice(["wurst", "brie"], 3000)
    clicks = random.random(3000) < 0.1 + 0.3 * ((country == "DE") == (arms == "wurst"))
    contexts = {
        "user": pa.table({"country": country}).to_struct_array(),
        "age": random.random(3000),
    }
    joined(engine := new_engine(), contexts, arms, clicks)
    matter, groups = describe(final(engine)["model"])
    assert matter[0][0] == "user.country" and matter[0][1] > 0.9
    favoured = {group.who: group.favoured[0][0] for group in groups}
    assert favoured == {"user.country = DE": "wurst", "user.country = FR": "brie"}


def test_a_server_imports_numpy_at_most(tmp_path):
    decisions, losses, settings = random_log(size=200)
    (engine := Engine(Config(**settings))).advance(decisions, losses)
    (tmp_path / "row.json").write_text(json.dumps(final(engine), default=str))
    script = """if True:
        import json, sys
        from delayed_ops import Policy
        Policy.from_record(json.load(open("row.json"))).choose("d", context={"age": 3})
        assert not {"pyarrow", "numba", "apache_beam"} & sys.modules.keys()"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_the_algebra_agrees_with_numpys():
    random = np.random.default_rng(0)
    root, (means, pulls) = random.normal(size=(1, 5, 9)), random.normal(size=(2, 1, 5))
    precision, added = root[0] @ root[0].T + np.eye(5), random.uniform(-0.5, 2, (1, 5))
    wanted = np.linalg.inv(precision + np.diag(added[0]))
    wanted_means = wanted @ (precision @ means[0] + pulls[0])
    algebra.add_evidence(means, covariances := np.linalg.inv(precision)[None], added, pulls)
    assert covariances[0] == pytest.approx(wanted) and means[0] == pytest.approx(wanted_means)
    upper = np.linalg.cholesky(wanted).T[np.triu_indices(5)]
    assert algebra.factors(covariances)[0] == pytest.approx(upper, abs=1e-6)

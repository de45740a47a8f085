"""Targets among candidates, users' own targets, and the doubly robust estimate."""

import random
from datetime import UTC, datetime

import numpy as np
import pytest

from benchmarks.answers import UCI, check_coverage
from delayed_ops.errors import InputError, SettingsError
from delayed_ops.evaluation import Evaluator, Run
from delayed_ops.evaluation.estimates import doubly_robust
from delayed_ops.evaluation.outcome_model import ArmMeans
from tests.running import replay
from tests.test_evaluate import START, assert_has, hold_few_rows, naive_learned, replayed
from tests.test_report import report, words


def catalogue(count=3000):
    """Four of some ten live items are offered. A tenth of the rows do not say which."""
    rng, rows = random.Random(1), []
    for t in range(count):
        offered = [f"item-{k}" for k in rng.sample(range(t // 300, t // 300 + 10), 4)]
        arm, country = rng.choice(offered), rng.choice(["DE", "FR"])
        reward = int(rng.random() < (0.7 if int(arm[5:]) % 3 == 0 else 0.2))
        rows.append(
            {"t": t, "arm": arm, "probability": 0.25, "reward": reward, "country": country}
            | {"candidates": offered if t % 10 else None, "context": {"age": t % 50}}
            | {"mine": None if t % 10 == 0 else float(arm == by_country(country, offered))}
        )
    return rows


def by_country(country, offered):
    return (min if country == "DE" else max)(offered)


def evaluated(folder, *arguments):
    return Evaluator(Run(folder)).evaluate(*arguments).learners.to_pylist()[0]


@pytest.fixture(scope="module", params=["parquet", "avro", "jsonl"])
def folder(tmp_path_factory, request):
    options = "--carry=mine,country,context", f"--format={request.param}"
    return replayed(tmp_path_factory.mktemp("own"), None, catalogue(), *options)


@pytest.mark.parametrize("least", [[], ["--min-share=0.1"], ["--min-share=item-5=0.4"]])
def test_learned_gives_the_chances_that_a_server_would(tmp_path, monkeypatch, least):
    hold_few_rows(monkeypatch)
    folder = replayed(tmp_path, None, catalogue(), *least)
    assert_has(evaluated(folder), naive_learned(folder, "default"))


def test_uniform_and_one_arm_choose_among_the_candidates(tmp_path):
    rows = [row for row in catalogue() if row["candidates"]]
    folder = replayed(tmp_path, None, rows)
    uniform, one = evaluated(folder, "uniform"), evaluated(folder, "arm=item-9")
    assert (uniform["mean_weight"], uniform["served_by_target"]) == (1, True)
    assert uniform["interval"] == pytest.approx(uniform["logged_interval"])
    assert one["left_out"]["not_offered"] == sum("item-9" not in row["candidates"] for row in rows)
    assert one["snips"] == pytest.approx(
        np.mean([r["reward"] for r in rows if r["arm"] == "item-9"])
    )
    assert one["dr_interval"][0] < 0.7 < one["dr_interval"][1] and one["verdict"] == "better"


def test_a_column_and_a_function_score_the_same_policy(folder):
    rows, seen = [row for row in catalogue() if row["candidates"]], []
    chosen = [row["reward"] for row in rows if row["mine"]]
    expected = {"scored": 2700, "snips": np.mean(chosen), "ips": 4 * sum(chosen) / 2700}

    def mine(context, candidates):
        seen.append(context)
        return by_country(context["country"], candidates) if context["age"] % 10 else None

    by_column, by_function = evaluated(folder, "column=mine"), evaluated(folder, mine)
    assert_has(by_column, expected)
    assert_has(by_function, expected)
    assert (by_column["dr"], by_column["left_out"]["no_choice"]) == (None, 300)
    assert by_function["dr"] == pytest.approx(expected["snips"], abs=0.04)
    assert seen[1] == {name: rows[0][name] for name in ("mine", "country")} | {"age": 1}
    evenly = evaluated(folder, lambda _, arms: dict.fromkeys(arms, 1 / len(arms)))
    assert_has(evenly, {key: evaluated(folder, "uniform")[key] for key in ("snips", "dr")})


def test_wrong_targets(folder):
    with pytest.raises(InputError, match=r"'country' must hold the target's chance.*as a number"):
        evaluated(folder, "column=country")
    for answer in ({"item-1": 0.5}, [0.5, 0.5], {"item-1": float("nan")}):
        with pytest.raises(SettingsError, match="a target"):
            evaluated(folder, lambda *_, answer=answer: answer)


def test_a_column_from_csv(tmp_path):
    lines = ["event_time,arm,probability,reward,p,q", "2026-01-01,a,0.5,1,0.75,75"]
    lines += ["2026-01-02,b,0.5,0, .25,25", "2026-01-03,b,0.5,0,,"]
    (tmp_path / "log.csv").write_text("\n".join(lines))
    assert replay("--losses", tmp_path / "log.csv", "--output", tmp_path / "o", "--carry=p,q") == 0
    assert_has(evaluated(tmp_path / "o", "column=p"), {"snips": 0.75, "scored": 2})
    with pytest.raises(InputError, match="from 0 to 1, and has 75"):
        evaluated(tmp_path / "o", "column=q")


def test_the_model_never_sees_the_slot_that_it_scores(tmp_path):
    def predictions(name, rows):
        slots = Evaluator(Run(replayed(tmp_path / name, None, rows))).slots
        (stretch,) = slots
        return ArmMeans(slots).of_pairs[stretch["fold"], stretch["pair"]]

    rows = catalogue(100)
    before = predictions("before", rows)
    rows[40]["reward"] = 1 - rows[40]["reward"]
    after = predictions("after", rows)
    assert after[40] == before[40] and (after != before).sum() > 30


def test_doubly_robust_terms_worked_out_by_hand():
    # The target gives a 0.8 and b 0.2, and the model gives them 0.5 and 0.1: 0.42 together.
    weights, values, predicted = np.array([[0.8 / 0.5, 0.2 / 0.5], [1, 0], [0.5, 0.1]])
    assert doubly_robust(weights, values, 0.42, predicted) == pytest.approx([1.22, 0.38])


@pytest.mark.skipif(not UCI.exists(), reason="the UCI data sets are not here")
def test_intervals_cover_the_truth_on_a_labelled_data_set(tmp_path):
    found = check_coverage(tmp_path, "segment", repetitions=100, decisions=1000, seed=1)
    assert found.dr >= 0.91 and found.snips >= 0.91  # 95%, less two standard errors
    assert found.dr_width < 0.25


def test_the_contextual_learner_is_scored_by_what_it_knew(tmp_path):
    rng, rows = random.Random(2), []
    for t in range(2000):
        country, arm = rng.choice(["DE", "FR"]), rng.choice("ab")
        reward = 10 * (rng.random() < (0.9 if arm == by_country(country, "ab") else 0.1))
        rows.append({"t": t, "arm": arm, "probability": 0.5, "country": country, "reward": reward})
    options = "--context=country", "--range=0,10", "--arms=a,b"
    folder = replayed(tmp_path / "scored", None, rows, *options)
    learned, uniform = evaluated(folder), evaluated(folder, "uniform")
    assert (learned["verdict"], learned["scored"]) == ("better", 2000)
    assert learned["dr_interval"][0] < 8.9 < learned["dr_interval"][1] < 9.4
    assert uniform["dr"] == pytest.approx(5, abs=0.2)
    assert np.ptp(uniform["dr_interval"]) < 0.7 * np.ptp(uniform["interval"])
    # The final policy would be right from the first decision on.
    first = Evaluator(Run(folder, until=datetime.fromtimestamp(START + 1, UTC))).evaluate()
    assert first.learners["mean_weight"].to_pylist() == [1]
    assert "country = DE" in words(report(folder))

    unscored = replayed(tmp_path / "not", None, rows[:50], *options, "--param=score=false")
    with pytest.raises(InputError, match="score=false"):
        evaluated(unscored)


def test_the_overall_gain_pools_learners_of_different_scales(tmp_path):
    rows = [row | {"learner_id": row["country"]} for row in catalogue() if row["candidates"]]
    rows = [row | {"reward": row["reward"] * (3 if row["country"] == "DE" else 1)} for row in rows]
    options = "--carry=mine", "--range=0,2"
    apart = Evaluator(Run(replayed(tmp_path / "apart", None, rows, *options)))
    rows = [row | {"learner_id": "all"} for row in rows]
    together = evaluated(replayed(tmp_path / "one", None, rows, *options), "column=mine")
    overall = apart.evaluate("column=mine").overall
    assert all(overall[key] == pytest.approx(together[key]) for key in ("gain", "gain_interval"))

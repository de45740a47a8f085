"""`delayed-ops compare`: worked cases, and quick forms of the checks in benchmarks/answers.py."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from delayed_ops.pipelines.cli import main
from scipy.stats import binomtest

from benchmarks.ab_tests import Test
from benchmarks.answers import check_test
from delayed_ops.evaluation import Evaluator, Run
from delayed_ops.evaluation.comparison import chances_highest
from tests.test_docs import blocks
from tests.test_evaluate import BOX, convex_log, replayed


@pytest.fixture
def compare(capsys):
    def run(folder, *options):
        capsys.readouterr()
        assert main(["compare", str(folder), *options]) == 0
        out = capsys.readouterr().out
        return json.loads(out, parse_constant=pytest.fail) if "--json" in options else out

    return run


def joined(periods, column="reward"):
    """Each period has, for each arm, its slots, its successes and its logged probability."""
    return [
        {"t": t, "arm": arm, column: int(i < wins), "probability": chance}
        for t, period in enumerate(periods)
        for arm, (count, wins, chance) in period.items()
        for i in range(count)
    ]


def test_values_worked_out_by_hand(tmp_path, compare):
    rows = joined([{"a": (1000, 100, 0.25), "b": (2000, 400, 0.5), "c": (1000, 110, 0.25)}])
    folder = replayed(tmp_path, None, rows)
    found = compare(folder, "--control=a", "--json")["default"]
    a, b, c = (found["arms"][arm] for arm in "abc")
    assert (found["winner"], found["can_stop"], found["fits_probabilities"]) == ("b", True, True)
    assert [arm["verdict"] for arm in (a, b, c)] == ["undecided", "better", "undecided"]
    assert (b["decisions"], b["mean"], b["lift"], b["relative_lift"]) == pytest.approx(
        (2000, 0.2, 0.1, 1)
    )
    assert b["interval"] == pytest.approx(tuple(binomtest(400, 2000).proportion_ci()))
    # The variance of the difference, and the mixture's parameter for a pooled rate of 15.25%.
    variance, p = 0.2 * 0.8 / 2000 + 0.1 * 0.9 / 1000, 0.1525
    least = (6 * (p**2 + (1 - p) ** 2) ** 2 + 100 * p * (1 - p)) / (2000 * 1000 / 3000) ** 2
    margin = np.sqrt((variance + least) * np.log((variance + least) / least / 0.025**2))
    assert b["lift_interval"] == pytest.approx([0.1 - margin, 0.1 + margin])
    assert b["chance_best"] > 0.999
    words = " ".join(compare(folder, "--control=a").split())
    assert "default: b wins. The test can stop. Its lift over a is +10 points" in words

    assert compare(folder, "--control=b", "--json")["default"]["winner"] == "b"
    assert "Its lift over the runner-up, c, is +9 points" in compare(folder)


def test_a_lower_loss_is_better(tmp_path, compare):
    rows = joined([{"control": (1000, 300, 0.5), "b": (1000, 100, 0.5)}], "loss")
    found = compare(replayed(tmp_path, None, rows), "--json")["default"]
    b = found["arms"]["b"]
    assert (found["control"], found["winner"], b["verdict"]) == ("control", "b", "better")
    assert b["lift"] == pytest.approx(-0.2)


@pytest.mark.parametrize("logged", [True, False])
def test_rates_that_rise_as_the_traffic_shifts_favour_no_arm(tmp_path, compare, logged):
    periods = [
        {"a": (900, 90, 0.9), "b": (100, 10, 0.1)},
        {"a": (100, 40, 0.1), "b": (900, 360, 0.9)},
    ]
    rows = [row if logged else row | {"probability": None} for row in joined(periods)]
    folder = replayed(tmp_path, None, rows)
    found = compare(folder, "--control=a", "--json")["default"]
    assert [found["arms"][arm]["mean"] for arm in "ab"] == pytest.approx([0.13, 0.37])
    assert found["winner"] is None and found["arms"]["b"]["lift"] == pytest.approx(0)
    assert "no winner yet. Keep the test running" in compare(folder, "--control=a")


def test_a_starved_control_is_pointed_out(tmp_path, compare):
    folder = replayed(tmp_path, None, joined([{"control": (20, 1, 0.02), "b": (980, 60, 0.98)}]))
    assert "control has had only 2.0% of the decisions" in " ".join(compare(folder).split())


def test_an_arm_meets_the_control_only_where_both_were_offered(tmp_path, compare):
    rich = joined([{"a": (500, 300, 0.5), "b": (500, 200, 0.5)}])
    poor = joined([{"a": (2000, 20, 1.0)}])
    apart = joined([{"b": (100, 100, 0.5), "c": (100, 100, 0.5)}])
    offers = (rich, ["a", "b"]), (poor, ["a"]), (apart, ["b", "c"])
    rows = [row | {"candidates": names} for rows, names in offers for row in rows]
    found = compare(replayed(tmp_path, None, rows), "--control=a", "--json")["default"]
    b, c = found["arms"]["b"], found["arms"]["c"]
    assert (b["verdict"], b["lift"], found["fits_probabilities"]) == (
        "worse",
        pytest.approx(-0.2),
        True,
    )
    assert (c["verdict"], c["lift"], c["chance_best"], found["winner"]) == (
        "undecided",
        *[None] * 3,
    )


@pytest.mark.parametrize("release", ["arrival", "close"])
def test_quick_conversions_do_not_win_while_slow_ones_are_on_their_way(tmp_path, compare, release):
    decisions = [{"decision_id": t, "t": t, "arm": "ab"[t % 2]} for t in range(2000)]
    clicks = [
        {"decision_id": t, "t": t + (1, 990)[t % 2], "reward": 1} for t in range(2000) if t % 4 < 2
    ]
    options = "--window=1000", f"--release={release}", "--until=2026-01-01T00:33:19"
    found = compare(replayed(tmp_path, decisions, clicks, *options), "--control=b", "--json")
    assert [(arm["decisions"], arm["mean"]) for arm in found["default"]["arms"].values()] == [
        (500, 0.5)
    ] * 2


def test_counts_that_do_not_fit_their_probabilities_are_warned_of(tmp_path, compare):
    folder = replayed(tmp_path, None, joined([{"a": (100, 10, 0.5), "b": (80, 24, 0.5)}] * 40))
    found = compare(folder, "--control=a", "--json")["default"]
    assert not found["fits_probabilities"] and found["arms"]["b"]["excess"] == pytest.approx(-0.2)
    words = " ".join(compare(folder, "--control=a").split())
    assert "see the warning before you stop" in words and "b has 20% fewer decisions" in words


def test_learners_with_little_to_compare(tmp_path, compare):
    odd = 'x\x1b[2J\x9b"\u2028\n'
    served = [("one", odd), ("other", "b"), ("other", "c"), (odd, odd), (odd, "b")]
    rows = [{"t": 0, "learner_id": name, "arm": arm, "reward": 0} for name, arm in served]
    folder = replayed(tmp_path, None, rows)
    found = compare(folder, f"--control={odd}", "--json")
    assert [(row["control"], row["winner"]) for row in found.values()] == [
        (None, None),
        (odd, None),
        (odd, None),
    ]
    assert found[odd]["arms"]["b"]["lift_interval"] == [-1, 1]
    words = compare(folder, f"--control={odd}")
    assert "nothing to compare" in words and "does not have the control" in words
    assert words.replace("\n", "").isprintable()
    assert compare(folder, "--since=2030-01-01", "--json") == {}


def test_wrong_calls(tmp_path, capsys):
    arms = replayed(tmp_path / "arms", None, joined([{"a": (2, 1, 1)}]))
    convex = replayed(tmp_path / "convex", *convex_log(), "--window=9", *BOX)
    for call, message in (
        ([arms, "--control=A"], "no learner has the arm 'A'. The arms: 'a'"),
        ([arms, "--since=2026-02-01", "--until=2026-01-01"], "is not before"),
        ([convex], "no arms to compare"),
    ):
        assert main(["compare", *map(str, call)]) == 2
        assert message in capsys.readouterr().err


def test_the_chance_of_being_highest_matches_a_simulation():
    rng = np.random.default_rng(0)
    deviations = np.exp(rng.normal(size=(20, 5)))
    means = rng.normal(size=(20, 5)) - deviations
    highest = rng.normal(means, deviations, (40_000, 20, 5)).argmax(2)
    found = chances_highest(np.arange(20).repeat(5), means.ravel(), deviations.ravel())
    assert found == pytest.approx((highest[..., None] == range(5)).mean(0).ravel(), abs=0.012)


@pytest.mark.parametrize(
    "test",
    [
        Test((0.04,) * 3, "greedy", 6000, every=6, growth=2),
        Test((0.04,) * 3, "by segment", 6000, every=6, loyal=0.8),
        Test((0.04,) * 3, "thompson", 6000, every=6, amounts=True),
    ],
    ids=lambda test: test.server,
)
def test_equal_arms_rarely_get_a_verdict(tmp_path, test):
    found = check_test(test.run(tmp_path, 60, seed=1), test)
    assert found.any_verdict <= 0.05 and found.warned <= 0.02


def test_a_lift_is_found_on_a_log_that_our_learner_served(tmp_path):
    test = Test((0.04, 0.04, 0.058), "ours", every=30)
    folder = test.run(tmp_path, 40, seed=1)
    # 85%, less two standard errors of so few runs.
    assert check_test(folder, test).found >= 0.74

    evaluator = Evaluator(Run(folder))
    rows, arms = evaluator.evaluate("learned").learners, evaluator.compare().arms.to_pylist()
    for row in rows.to_pylist():
        (best,) = [a for a in arms if (a["learner_id"], a["arm"]) == (row["learner_id"], "arm-2")]
        assert row["served_by_target"] and "served this log itself" in row["reason"]
        low, high = row["gain_interval"]
        assert low - 0.002 < (best["decisions"] / 30_000 - 1 / 3) * 0.018 < high + 0.002


def test_the_walk_through(tmp_path):
    page = Path(__file__).parents[1] / "docs" / "ab-test.md"
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    script = ["bash", "-ec", "".join(blocks(page, "sh"))]
    printed = subprocess.check_output(
        script, cwd=tmp_path, env=os.environ | {"PATH": path}, text=True
    )
    assert len(blocks(page, "text")) == 2
    assert all(block in printed for block in blocks(page, "text"))
    assert "blue wins" in (tmp_path / "week5" / "report.html").read_text(encoding="utf-8")

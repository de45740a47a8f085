"""`delayed-ops evaluate`, on folders that `replay` wrote."""

import json
import random
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
from delayed_ops.pipelines.cli import main

from delayed_ops import Policy
from delayed_ops.io.outputs import read_output
from tests.running import replay

OPEN_BANDIT = Path(__file__).parents[2] / "shared/data/open-bandit"
START = 1_767_225_600
BOX = ["--learner=adaptive-dbgd", "--param=lower=[-1,-1]", "--param=upper=[1,1]"]


def replayed(folder, decisions, losses, *options):
    """Replay rows whose `t` is in seconds from START, and give the output folder."""
    folder.mkdir(exist_ok=True)
    for name, rows in (("decisions", decisions), ("losses", losses)):
        if rows is not None:
            times = (datetime.fromtimestamp(START + row["t"], UTC).isoformat() for row in rows)
            lines = (row | {"event_time": time} for row, time in zip(rows, times, strict=True))
            (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, lines)))
            options += (f"--{name}", folder / f"{name}.jsonl")
    assert replay(*options, "--output", folder / "out") in (0, 3)
    return folder / "out"


def convex_log(count=40):
    decisions = [{"decision_id": i, "t": 10 * i} for i in range(count)]
    losses = [
        {"decision_id": i, "t": 10 * i + 3, "probe": probe, "loss": loss}
        for i in range(count)
        for probe, loss in enumerate([1.0, 1.01, 0.99])
    ]
    return decisions, losses


def random_log():
    """Many decisions fall on a tick, arms appear late, and some losses never come."""
    rng, decisions, losses = random.Random(3), [], []
    for i in range(900):
        t, learner = 5 * (i // 3), rng.choice(["web", "app", "mail"])
        arms = (["z", "m", "a", "k"] if learner == "web" else ["k", "b", "z"])[: 2 + t // 400]
        arm, key = rng.choice(arms), {"learner_id": learner, "decision_id": i}
        decisions.append(key | {"t": t, "arm": arm, "probability": 1 / len(arms)})
        if rng.random() < 0.9:
            loss = rng.uniform(10, 20 if arm == "z" else 50)
            losses.append(key | {"t": t + rng.randrange(0, 90, 5), "loss": loss})
    return decisions, losses


RANDOM_OPTIONS = ["--window", "100", "--range", "10,50"]


@pytest.fixture
def evaluate(capsys):
    def run(folder, *options):
        capsys.readouterr()
        status = main(["evaluate", str(folder), *options])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def as_json(evaluate):
    def run(folder, target="learned", *options):
        status, out, _ = evaluate(folder, "--target", target, "--json", *options)
        assert status == 0
        return json.loads(out, parse_constant=pytest.fail)

    return run


@pytest.fixture(scope="module")
def random_run(tmp_path_factory):
    return replayed(tmp_path_factory.mktemp("random"), *random_log(), *RANDOM_OPTIONS)


def hold_few_rows(monkeypatch):
    """So that a small log takes many batches and stretches."""
    monkeypatch.setattr("delayed_ops.io.outputs._BATCH_VALUES", 100)
    monkeypatch.setattr("delayed_ops.evaluation.run._BATCH_BYTES", 1)
    monkeypatch.setattr("delayed_ops.evaluation.spool._PIECE_BYTES", 500)
    monkeypatch.setattr("delayed_ops.evaluation.spool._STRETCH_BYTES", 1500)


def naive_learned(folder, learner, fixed_arms=None, resumed=False):
    slots, policies = (
        [row for row in read_output(folder, name).to_pylist() if row["learner_id"] == learner]
        for name in ("slots", "policies")
    )
    for slot in slots:
        slot["when"] = slot["decision_time"] or slot["event_time"]
    pairs = []
    for slot in slots:
        earlier = [p for p in policies if not p["final"] and p["as_of"] < slot["when"]]
        if earlier:
            policy = Policy.from_record(max(earlier, key=lambda p: p["as_of"]))
            chances = policy.probabilities_for(slot["candidates"])
        elif resumed:
            continue
        else:
            known = slot["candidates"] or fixed_arms
            known = known or {other["arm"] for other in slots if other["when"] < slot["when"]}
            chances = {arm: 1 / len(known) for arm in known} or {slot["arm"]: slot["probability"]}
        pairs.append((chances.get(slot["arm"], 0) / slot["probability"], slot["value"]))
    total, weighted = sum(w for w, _ in pairs), sum(w * v for w, v in pairs)
    return {
        "scored": len(pairs),
        "logged_mean": sum(v for _, v in pairs) / len(pairs),
        "ips": weighted / len(pairs),
        "snips": weighted / total,
        "ess": total**2 / sum(w * w for w, _ in pairs),
    }


def assert_has(result, expected):
    assert {name: result[name] for name in expected} == pytest.approx(expected, rel=1e-9)


@pytest.mark.skipif(not OPEN_BANDIT.exists(), reason="the Open Bandit sample is not here")
def test_a_real_log_gives_the_estimates_of_another_library(tmp_path, as_json):
    fields = ["event_time=timestamp", "arm=item_id", "reward=click", "probability=propensity_score"]
    options = [f"--field={field}" for field in fields]
    assert replay("--losses", OPEN_BANDIT / "men-bts.csv", "--output", tmp_path, *options) == 0
    for target, expected in json.loads(
        (OPEN_BANDIT / "men-bts-estimates.json").read_text()
    ).items():
        assert_has(as_json(tmp_path, target)["default"], expected)


def test_learned_uses_the_policy_of_the_time(random_run, as_json, monkeypatch):
    hold_few_rows(monkeypatch)
    results = as_json(random_run)
    assert results.keys() == {"web", "app", "mail"}
    for learner, result in results.items():
        assert_has(result, naive_learned(random_run, learner))
        assert (result["outcome"], result["better"]) == ("loss", "lower")


@pytest.mark.parametrize("format", ["avro", "jsonl"])
def test_learned_with_fixed_arms_in_the_other_formats(tmp_path, as_json, format):
    options = "--arms=z,m,a,k,b", f"--format={format}"
    folder = replayed(tmp_path, *random_log(), *RANDOM_OPTIONS, *options)
    for learner, result in as_json(folder).items():
        assert_has(result, naive_learned(folder, learner, "zmakb"))


def test_an_anonymous_loss_is_not_scored_by_a_policy_that_holds_it(tmp_path, as_json, evaluate):
    rows = [(0, "a", 1), (60, "a", 1), (60, "b", 0), (61, "b", 1), (120, "a", 0), (121, "c", 1)]
    losses = [{"t": t, "arm": arm, "reward": reward, "probability": 0.5} for t, arm, reward in rows]
    folder = replayed(tmp_path, None, losses)
    assert_has(as_json(folder)["default"], naive_learned(folder, "default"))
    assert "6 slots are anonymous" in evaluate(folder)[1]


def test_values_worked_out_by_hand(tmp_path, as_json):
    rows = [("a", 0.5, 8), ("a", 0.25, 2), ("b", 0.5, -4), ("b", None, 10), ("c", 0.1, 0)]
    losses = [
        {"t": t, "arm": arm, "probability": chance, "reward": reward}
        for t, (arm, chance, reward) in enumerate(rows)
    ]
    folder = replayed(tmp_path, None, losses, "--range", "-5,10")
    result = as_json(folder, "arm=a")["default"]
    assert_has(result, {"logged_mean": 6 / 4, "ips": 24 / 4, "snips": 24 / 6, "ess": 36 / 20})
    assert (result["slots"], result["scored"], result["left_out"]["no_probability"]) == (5, 4, 1)
    assert (result["verdict"], result["better"]) == ("too thin", "higher")
    assert_has(as_json(folder, "uniform")["default"], {"ips": 16 / 3 / 4, "snips": 16 / 18})


def test_sums_beyond_the_range_are_not_clipped(tmp_path, as_json):
    decisions = [{"decision_id": i, "t": i, "arm": "a", "probability": 1} for i in range(2)]
    losses = [{"decision_id": i, "t": t, "reward": 4} for i, t in [(0, 2), (0, 3), (1, 4), (9, 99)]]
    folder = replayed(tmp_path, decisions, losses, "--window=9", "--combine=sum", "--range=0,5")
    result = as_json(folder, "uniform")["default"]
    assert result["interval"][0] < result["snips"] == pytest.approx(6)
    assert 6 < result["interval"][1] <= 8
    assert result["values"] == "as logged"
    clipped = as_json(folder, "uniform", "--clipped")["default"]
    assert (clipped["values"], clipped["snips"]) == ("clipped", pytest.approx(4.5))


def test_clicks_learned_on_arrival_do_not_inflate_the_end_of_the_log(tmp_path, as_json):
    decisions = [
        {"decision_id": t, "t": t, "arm": "ab"[t % 2], "probability": 0.5} for t in range(200)
    ]
    clicks = [{"decision_id": t, "t": t + 1, "reward": 1} for t in range(2, 200, 4)]
    folder = replayed(tmp_path, decisions, clicks, "--window=100", "--release=arrival")
    never_clicked = as_json(folder, "arm=b")["default"]
    assert (never_clicked["scored"], never_clicked["left_out"]["window_open"]) == (100, 25)
    assert never_clicked["logged_mean"] == 0.25
    assert never_clicked["interval"] == pytest.approx([0, 1 - 0.025 ** (1 / 50)])


def test_skipped_decisions_are_counted_and_warned_of(random_run, as_json, evaluate):
    decisions, losses = random_log()
    answered, cut = {row["decision_id"] for row in losses}, max(row["t"] for row in losses)
    skipped = [d for d in decisions if d["decision_id"] not in answered and d["t"] + 100 <= cut]
    for learner, result in as_json(random_run).items():
        assert result["skipped_decisions"] == sum(d["learner_id"] == learner for d in skipped)
    assert f"{len(skipped)} decisions had no loss" in evaluate(random_run, "--json")[2]


def test_words(random_run, evaluate):
    status, out, _ = evaluate(random_run, "--target=arm=z", "--show=app")
    assert status == 0
    assert "Mean loss per decision: lower is better" in out
    assert "app: better" in out and "web:" not in out
    assert "Of all 3 learners: 3 better" in out


def test_an_arm_that_only_some_learners_have(random_run, as_json):
    results = as_json(random_run, "arm=m", "--show=web", "--show=app")
    assert list(results) == ["web", "app"] and results["web"]["ess"] > 30
    assert [results["app"][key] for key in ("snips", "interval", "ess")] == [None, None, 0]
    assert results["app"]["verdict"] == "too thin"


def test_names_cannot_steer_the_terminal(tmp_path, evaluate, as_json):
    name = 'x\x1b[2J\x9b"\u2028\n'
    row = {"t": 0, "learner_id": name, "arm": name, "loss": 1, "probability": 1e-320}
    folder = replayed(tmp_path, None, [row])
    assert list(as_json(folder, f"arm={name}")) == [name]
    for options in ([], ["--json"], [f"--target=arm={name}"], ["--target=arm=?"], ["--show=?"]):
        printed = "".join(evaluate(folder, *options)[1:])
        assert "[2J" in printed and printed.replace("\n", "").isprintable()


def test_a_run_without_updates(tmp_path, as_json, evaluate):
    folder = replayed(tmp_path, None, [{"t": 0, "arm": "a", "loss": 7}])
    assert as_json(folder) == {}
    status, out, err = evaluate(folder)
    assert status == 0 and "no update" in out and "not to be trusted" in err


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--target=best", "learned, uniform, arm=NAME or column=NAME"),
        ("--target=column=p", "replay with --carry p"),
        ("--control=q", "no learner has the arm 'q'"),
        ("--target=arm=q", "no learner has the arm 'q'. The arms: "),
        ("--show=shop", "no learner 'shop'"),
    ],
)
def test_wrong_calls(random_run, evaluate, option, message):
    status, out, err = evaluate(random_run, option)
    assert (status, out) == (2, "") and message in err


def test_runs_that_cannot_be_weighed(tmp_path, evaluate):
    status, _, err = evaluate(replayed(tmp_path / "convex", *convex_log(), "--window=9", *BOX))
    assert status == 2 and "convex" in err
    status, _, err = evaluate(replayed(tmp_path / "bare", None, [{"t": 0, "arm": "a", "loss": 1}]))
    assert status == 2 and "--field probability=" in err


@pytest.mark.parametrize(
    ("path", "content", "message"),
    [
        ("summary.json", None, "no finished run"),
        ("summary.json", b"{", "no summary.json of ours"),
        ("slots/part-*", None, "slots/"),
        ("policies/part-*", b"PAR1", ".parquet: it is cut short"),
    ],
)
def test_damaged_folders(random_run, tmp_path, evaluate, path, content, message):
    folder = shutil.copytree(random_run, tmp_path / "copy [1]")
    assert evaluate(folder)[0] == 0
    damaged = next(folder.glob(path))
    damaged.unlink()
    if content:
        damaged.write_bytes(content)
    status, _, err = evaluate(folder)
    assert status == 2 and message in err


def test_neither_beam_nor_numba_is_imported(random_run):
    script = f"""
import contextlib, sys
from delayed_ops.pipelines.cli import main
for command in ("evaluate", "compare", "report", "demo"):
    with contextlib.suppress(SystemExit):
        main([command, "--help"])
assert "pyarrow" not in sys.modules
for command in ("evaluate", "compare", "report"):
    assert main([command, {str(random_run)!r}]) == 0
assert not {{"apache_beam", "numba"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=100)

import json
import shlex
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
from delayed_ops.pipelines.cli import main

from benchmarks.direct_loop import check_against_engine
from delayed_ops import Policy
from delayed_ops.simulation import (
    ARM_SCENARIOS,
    CONVEX_SCENARIOS,
    contextual,
    custom,
    delays,
    scenario,
    simulate,
    write_logs,
)
from delayed_ops.simulation.baselines import EpsilonGreedy, Exp3
from delayed_ops.simulation.thompson import NormalThompson, Thompson


def test_scenarios_have_the_losses_that_the_docs_give():
    def means(name, *slots):
        return scenario(name, 3, 1000).means_at(np.array(slots))

    assert means("steady", 0) == pytest.approx(np.array([[0.4, 0.5, 0.5]]))
    assert means("clicks", 0) == pytest.approx(np.array([[0.98, 0.965, 0.95]]))
    assert list(means("switches", 199, 200, 400, 600, 999).argmin(axis=1)) == [0, 1, 2, 0, 1]
    assert means("level", 99, 101, 259, 261)[:, 1] == pytest.approx([0.2, 0.9, 0.9, 0.2])
    assert means("riser", 499, 500) == pytest.approx(np.array([[0.4, 0.5, 0.5], [0.4, 0.3, 0.5]]))
    assert means("drift", 250, 750)[:, 0] == pytest.approx([0.95, 0.98])
    assert 1 - means("seasons", 62, 187)[:, 2] == pytest.approx([0.08, 0.02], abs=1e-4)


@pytest.mark.parametrize("shape", ["fixed", "geometric", "lognormal"])
def test_delays_have_their_mean_and_their_lost_share(shape):
    drawn = delays(shape, 40, lost=0.25)(np.random.default_rng(0), 200_000)
    assert np.isinf(drawn).mean() == pytest.approx(0.25, abs=0.005)
    assert drawn[np.isfinite(drawn)].mean() == pytest.approx(40, rel=0.015)


def test_the_loop_serves_what_policy_would_and_counts_its_regret():
    world = custom(np.linspace(0.1, 0.65, 12), delays("fixed", 150), 1050)
    run = simulate(world, seeds=[3, 11], tick=100, keep_logs=True)
    policies, regret = run.policies.to_pylist(), {"seed-3": 0, "seed-11": 0}
    for decision in run.decisions.to_pylist():
        learner, now = decision["learner_id"], decision["event_time"]
        known = [row for row in policies if row["learner_id"] == learner and row["as_of"] < now]
        policy = Policy.from_record(known[-1]) if known else Policy(learner)
        choice = policy.choose(decision["decision_id"], world.arm_names)
        assert (choice.arm, choice.probability) == (decision["arm"], decision["probability"])
        means = run.world.final_means(list(regret).index(learner))
        regret[learner] += means[world.arm_names.index(choice.arm)] - 0.35
    assert run.regret[:, -1] == pytest.approx(list(regret.values()))
    assert [row["version"] for row in policies[::2]] == list(range(50, 900, 100))


def test_the_loop_honours_min_share():
    world = custom([0.1, 0.9], delays("fixed", 5), 4000)
    run = simulate(world, tick=100, min_share=0.2, keep_logs=True)
    assert min(run.decisions["probability"].to_pylist()) == pytest.approx(0.2)
    assert run.regret[0, -1] == pytest.approx(4000 * 0.2 * 0.8, rel=0.15)


def test_only_offered_arms_are_served_and_regret_is_against_the_best_of_them():
    world = scenario("five-offered", horizon=1500)
    for learner in ("adaptive-dexp3", "thompson"):
        run = simulate(world, learner, keep_logs=True)
        means = dict(zip(world.arm_names, run.world.final_means(0), strict=True))
        rows = run.decisions.to_pylist()
        assert all(len(row["candidates"]) == 5 and row["arm"] in row["candidates"] for row in rows)
        regret = sum(means[row["arm"]] - min(map(means.get, row["candidates"])) for row in rows)
        assert run.regret[0, -1] == pytest.approx(regret)


def test_pending_thompson_learns_before_the_window_closes():
    world = custom([0.05, 0.3], delays("geometric", 50), 3000, window=10_000)
    waiting, *early = (
        simulate(world, f"thompson{kind}", tick=100).regret[0, -1]
        for kind in ("", "-pending", "-corrected")
    )
    assert waiting == pytest.approx(3000 * 0.25 / 2, rel=0.1) and max(early) < waiting / 4


def test_discounted_thompson_follows_a_change():
    world = scenario("switches", 2, 50_000)
    forgets = simulate(world, "thompson-discounted", {"memory": 2000}).regret[0, -1]
    assert forgets < simulate(world, "thompson").regret[0, -1] / 2


def test_a_seed_gives_the_same_run_whatever_its_company():
    world = scenario("clicks", horizon=5000)
    together, alone = simulate(world, seeds=[4, 5]), simulate(world, seeds=[5])
    assert list(together.regret[1]) == list(alone.regret[0]) != list(together.regret[0])


def test_convex_regret_is_the_mean_over_the_probes():
    world = replace(scenario("bowl", 1, 100), distance=0.0, delays=delays("fixed", 1000))
    run = simulate(world, "dbgd", {"eta": 1, "delta": 0.2})
    assert run.regret[0, -1] == pytest.approx(100 * (0 + 0.2**2) / 2)


@pytest.mark.parametrize("name", CONVEX_SCENARIOS)
def test_adaptive_dbgd_beats_the_theorem_in_each_convex_scenario(name):
    world = scenario(name, horizon=15_000)
    ours, theorem = (simulate(world, who).regret[0, -1] for who in ("adaptive-dbgd", "dbgd"))
    assert ours * (10 if world.noise else 1) < theorem


def test_one_point_serves_a_point_of_its_own_in_each_slot():
    world = replace(scenario("bowl", 1, 3000), distance=0.0)
    run = simulate(world, "one-point", keep_logs=True)
    served = np.array(run.decisions["point"].to_pylist())
    assert len(np.unique(served)) > 2900 and run.regret[0, -1] == pytest.approx((served**2).sum())


@pytest.mark.parametrize("name", ["lost", "time-out", "premium", "amounts", "noisy-valley"])
def test_replaying_the_logs_gives_the_policies_that_were_served(name, tmp_path):
    logs = write_logs(scenario(name, 3, 9000), tmp_path, seed=2)
    assert main(["replay", *logs.replay_arguments, "--output", str(tmp_path / "out")]) == 0
    replayed = pq.read_table(tmp_path / "out/policies").sort_by("as_of").to_pylist()
    assert len(logs.policies) >= 6
    assert [row for row in replayed if not row["final"]] == logs.policies.to_pylist()


def test_logs_name_the_best_arm(tmp_path):
    logs = write_logs(custom([0.2, 0.2, 0.7, 0.2], horizon=3000), tmp_path, seed=1)
    last = logs.policies.to_pylist()[-1]
    assert logs.mean_losses[logs.best_arm] == pytest.approx(0.3)
    assert last["probabilities"][last["arms"].index(logs.best_arm)] > 0.9


@pytest.mark.parametrize("name", ["lost", "time-out", "withheld", "evening", "amounts"])
def test_the_benchmarks_loop_agrees_with_the_engine(name):
    check_against_engine(scenario(name, 4, 9000), ["adaptive-dexp3"], tick=300)


def chances_of(algorithm, rows):
    table, out = np.array(rows, float), np.zeros(len(rows))
    if isinstance(algorithm, Thompson):
        table = np.column_stack([table, table[:, 1]])[:, :3]
        algorithm.scored_policy(algorithm.params, np.zeros(1), table, out, np.zeros((len(out), 3)))
    else:
        algorithm.policy(algorithm.params, np.zeros(0), table, out)
    return out


def test_normal_thompson_gives_the_chance_that_a_difference_is_positive():
    # Means of 0.010 and 0.012, each with a standard error of 0.001: Φ(√2) = 0.921.
    rows = [(10_000, 100, 101), (10_000, 120, 101.44)]
    assert chances_of(NormalThompson(), rows) == pytest.approx([0.079, 0.921], abs=0.003)


@pytest.mark.parametrize(
    "table",
    [
        [(0, 0), (0, 0), (1, 1)],
        [(150_000, 90_000), (300, 160), (40, 19), (2000, 1180)],
        [(100_000, 5000), (900, 33), (20_000, 960), (50, 0)],
    ],
)
def test_thompson_gives_the_chances_of_drawing_from_the_posteriors(table):
    counts, rewards = np.array(table).T
    draws = np.random.default_rng(0).beta(1 + rewards, 1 + counts - rewards, (400_000, len(table)))
    drawn = np.bincount(draws.argmax(axis=1)) / len(draws)
    assert chances_of(Thompson(), table) == pytest.approx(drawn, rel=0.03, abs=5e-4)


def test_epsilon_greedy_splits_ties():
    chances = chances_of(EpsilonGreedy(0.2), [(10, 5), (4, 2), (10, 1), (0, 0)])
    assert chances == pytest.approx([0.45, 0.45, 0.05, 0.05])


def test_exp3_is_rivers_with_delayed_rewards():
    river = pytest.importorskip("river.bandit").Exp3(gamma=0.05, seed=0)
    ours, chances = Exp3(), np.zeros(3)
    state = ours.params, np.zeros(0), np.zeros((3, ours.row_size))
    ours.start(*state)
    for _ in range(100):
        arms = [river.pull(range(3)) for _ in range(5)]
        ours.policy(*state, chances)
        assert chances == pytest.approx(list(river._probabilities.values()))
        for arm in arms:
            ours.decide(*state, arm, chances[arm])
        for arm in arms:
            river.update(arm, arm / 2)
            ours.update(*state, arm, 1 - arm / 2, chances[arm], 0)
    assert chances[2] > 0.9


def test_the_command_compares_plots_and_says_how_to_replay(tmp_path, capsys):
    call = "simulate --rates 0.1,0.5 --delay lognormal:50 --window 300 --horizon 4000 --seeds 2"
    assert main([*call.split(), "--output", str(tmp_path)]) == 0
    figures = json.loads((tmp_path / "regret.json").read_text())
    assert list(figures)[:5] == ["adaptive-dexp3", "dexp3", "exp3", "epsilon-greedy", "thompson"]
    # Uniform play costs 0.2 a decision, and nothing is learned in the first tick of 500.
    assert 90 < figures["adaptive-dexp3"]["mean"] < 200 < figures["dexp3"]["mean"] < 850
    assert (tmp_path / "regret.png").read_bytes().startswith(b"\x89PNG")
    assert main(shlex.split(capsys.readouterr().out.splitlines()[-1])[1:]) == 0


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("--scenario calm", "unknown scenario"),
        ("--arms 1", "2 to"),
        ("--rates 0.1,7", "from 0 to 1"),
        ("--rates 0.1,0.2 --arms 3", "leave out --arms"),
        ("--delay uniform:3", "one of"),
        ("--lost 0.1", "needs --delay"),
        ("--seeds 0", "one seed"),
        ("--tick 0", "tick"),
        ("--horizon 0", "horizon"),
        ("--learners adaptive-dexp3,dbgd", "needs an arm learner"),
        ("--scenario bowl --learners thompson", "needs a convex learner"),
        ("--scenario catalogue --window 5", "only --horizon"),
        ("--scenario bowl --window 5", "with arms"),
    ],
)
def test_a_wrong_call_names_its_cause(call, cause, capsys):
    assert main(["simulate", *call.split()]) == 2
    assert cause in capsys.readouterr().err


def test_help_names_every_scenario_and_loads_no_heavy_library():
    script = (
        "import atexit, sys; from delayed_ops.pipelines.cli import main\n"
        "atexit.register(lambda: print({'numba', 'apache_beam'} & set(sys.modules)))\n"
        "main(['simulate', '--help'])"
    )
    text = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert text.endswith("set()\n")
    scenarios = [*ARM_SCENARIOS, *CONVEX_SCENARIOS, *contextual.SCENARIOS]
    assert all(name in "".join(text.split()) for name in scenarios)

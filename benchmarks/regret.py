"""The self-tuning learners against their targets: `python -m benchmarks.regret`.

It prints Markdown tables, and exits with status 1 if a target is missed.
"""

import argparse
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import geometric_mean
from typing import Any

import numpy as np

from benchmarks.direct_loop import check_against_engine, contestant, games, play
from delayed_ops import Policy
from delayed_ops.learners.base import Floats
from delayed_ops.simulation import CONVEX_SCENARIOS, arm_scenarios, compare, scenario, simulate

# The learners' constants were fitted on seeds below this one.
FIRST_SEED = 2_000_000_000
OURS = "adaptive-dexp3"
WAITING, PENDING, CORRECTED = "thompson", "thompson-pending", "thompson-corrected"
MEMORIES = (10_000, 50_000)  # of the discounted baselines, which get the better in each scenario
LESS_REGRET_BY = {"exp3": 3.0, "epsilon-greedy": 2.5, WAITING: 1.5}
LESS_REGRET_WITH_NOISE_BY = 10.0
ARM_COUNTS = (2, 10, 50)
# Release 0.1.0's mean regret over the classic scenarios, as a geometric mean, on 40 such seeds.
RELEASED_REGRET = 484


@dataclass(frozen=True)
class Runs:
    seeds: range
    baseline_seeds: int  # the first so many
    tick: int

    def curves(
        self, name: str, learners: Sequence[str], arms: int | None = None
    ) -> dict[str, Floats]:
        """Each learner's regret in each twentieth of a run, with a row for each seed.

        A learner is a name, or NAME:MEMORY for a discounted Thompson.
        """
        world: Any = scenario(name, arms)
        algorithms = {}
        for learner in learners:
            kind, _, memory = learner.partition(":")
            algorithms[learner] = contestant(world, kind, {"memory": int(memory)} if memory else {})
        curves: dict[str, list[Floats]] = {learner: [] for learner in learners}
        for game in games(world, self.seeds, self.tick):
            for learner, algorithm in algorithms.items():
                if learner == OURS or len(curves[learner]) < self.baseline_seeds:
                    curves[learner].append(play(algorithm, game).reshape(20, -1).sum(axis=1))
        return {learner: np.array(rows) for learner, rows in curves.items()}

    def means(
        self, name: str, learners: Sequence[str], *cells: Any, arms: int | None = None
    ) -> dict[str, float]:
        """Mean regrets, with ours first. They are printed as a row that begins with `cells`."""
        totals = {
            who: c.sum(axis=1) for who, c in self.curves(name, [OURS, *learners], arms).items()
        }
        ours, means = totals[OURS], {who: float(total.mean()) for who, total in totals.items()}
        error = ours.std(ddof=1) / np.sqrt(len(ours))
        theirs = (f"{means[learner]:,.0f}" for learner in learners)
        row(name, *cells, f"{ours.mean():,.0f} ± {error:,.0f}", f"{ours.max():,.0f}", *theirs)
        return means


def main() -> int:
    sections = {"held-out": held_out, "conversions": conversions, "offers": offers}
    sections |= {"traps": traps, "classic": classic}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*sections, "convex"])
    parser.add_argument("--seeds", type=int, default=40, help="of each arm scenario (40)")
    parser.add_argument(
        "--baseline-seeds", type=int, default=40, help="at most, as they are slow (40)"
    )
    parser.add_argument("--convex-seeds", type=int, default=3, help="of each convex one (3)")
    parser.add_argument("--tick", type=int, default=100, help="decisions between policies (100)")
    args = parser.parse_args()
    met = []
    for name in args.only or [*sections, "convex"]:
        if name == "convex":
            met += convex(range(FIRST_SEED, FIRST_SEED + args.convex_seeds), args.tick)
        else:
            met += sections[name](
                Runs(range(FIRST_SEED, FIRST_SEED + args.seeds), args.baseline_seeds, args.tick)
            )
    return 0 if all(met) else 1


def held_out(runs: Runs) -> list[bool]:
    """The headline. It has no target."""
    means = table(runs, arm_scenarios.HELD_OUT, every_thompson())
    for learner in every_thompson():
        print(f"Less regret than {learner} by {gain(means, [learner]):.2f}×")
    print(f"Than the best of them in each scenario by {gain(means, every_thompson()):.2f}×")
    return []


def conversions(runs: Runs) -> list[bool]:
    check_against_engine(scenario("sign-ups", horizon=20_000), [OURS, WAITING, PENDING], runs.tick)
    means = table(runs, arm_scenarios.CONVERSIONS, every_thompson())
    print(f"Less regret than the best Thompson by {gain(means, every_thompson()):.2f}×")
    return [at_least("Less regret than waiting or pending by", gain(means, [WAITING, PENDING]), 2)]


def offers(runs: Runs) -> list[bool]:
    check_against_engine(scenario("withheld", horizon=10_000), [OURS], runs.tick)
    means = table(runs, arm_scenarios.OFFERS, [WAITING])
    return [
        at_least("Less regret than Thompson among those offered by", gain(means, [WAITING]), 1.25)
    ]


def traps(runs: Runs) -> list[bool]:
    normal = "thompson-normal"
    slow, on_arrival, amounts = table(
        runs, ["slow-best", "on-arrival", "amounts"], [WAITING, normal]
    )
    at_close = runs.curves("sign-ups", [OURS])[OURS].sum(axis=1).mean()

    def found_best(name: str, twentieth: int, when_wrong: float) -> float:
        """The share of runs that then had under half the regret of serving the nearest rival."""
        regret = runs.curves(name, [OURS])[OURS][:, twentieth] / (scenario(name).horizon / 20)
        return float(np.mean(regret < when_wrong / 2))

    churn = simulate(scenario("churn"), seeds=runs.seeds[:1], tick=1000, keep_logs=True)
    assert churn.policies is not None and churn.decisions is not None
    sizes = [len(arms) for arms in churn.policies["arms"].to_pylist()]
    last = Policy.from_record(churn.policies[-1:].to_pylist()[0]).probabilities_for()
    live = sum(last.get(arm, 0) for arm in churn.decisions["candidates"][-1].as_py())
    print(f"churn: at most {max(sizes)} of 15,000 arms are kept, and the live ones hold {live:.0%}")
    return [
        at_least(
            "slow-best: waiting Thompson's regret over ours", slow[WAITING] / slow[OURS], 1 / 1.5
        ),
        at_least("on-arrival: the regret with close over this", at_close / on_arrival[OURS], 0.99),
        at_least("amounts: normal Thompson's regret over ours", amounts[normal] / amounts[OURS], 1),
        at_least("premium: runs in which the arm has lost", found_best("premium", -1, 0.015), 0.9),
        at_least(
            "evening: runs that take over with the better", found_best("evening", 10, 0.01), 0.9
        ),
        at_least("broken: runs in which it is back", found_best("broken", -1, 0.01), 11 / 12),
        at_least(
            "churn: most arms in the first half over the second",
            max(sizes[:150]) / max(sizes[150:]),
            0.9,
        ),
    ]


def classic(runs: Runs) -> list[bool]:
    learners = list(LESS_REGRET_BY)
    check_against_engine(scenario("lost", 10, 10_000), [OURS, *learners], runs.tick)
    heading("scenario", "arms", f"{OURS} ± s.e.", "its worst seed", *learners)
    cells = [(name, count) for name in arm_scenarios.CLASSIC for count in ARM_COUNTS]
    means = [runs.means(name, learners, count, arms=count) for name, count in cells]
    print()
    ours = geometric_mean(mean[OURS] for mean in means)
    return [
        *(
            at_least(f"Less regret than {who} by", gain(means, [who]), by)
            for who, by in LESS_REGRET_BY.items()
        ),
        at_least("Less regret than release 0.1.0 by", RELEASED_REGRET / ours, 1),
    ]


def every_thompson() -> list[str]:
    """The discounted ones correct for delay too, where there is a window."""
    return [WAITING, PENDING, CORRECTED, *(f"{CORRECTED}:{memory}" for memory in MEMORIES)]


def table(runs: Runs, names: Iterable[str], learners: list[str]) -> list[dict[str, float]]:
    heading("scenario", f"{OURS} ± s.e.", "its worst seed", *learners)
    means = [runs.means(name, learners) for name in names]
    print()
    return means


def gain(means: list[dict[str, float]], learners: Sequence[str]) -> float:
    """Over the best of these learners in each scenario, as a geometric mean."""
    return geometric_mean(min(mean[who] for who in learners) / mean[OURS] for mean in means)


def at_least(what: str, figure: float, target: float) -> bool:
    print(f"{what}: {figure:.2f}, against a target of {target:.2f}: {verdict(figure >= target)}")
    return figure >= target


def convex(seeds: range, tick: int) -> list[bool]:
    heading("scenario", "adaptive-dbgd", "dbgd", "less regret by", "target", "")
    met = []
    for name, shape in CONVEX_SCENARIOS.items():
        summary = compare(scenario(name), seeds=seeds, tick=tick).summary()
        ours, theorem = (summary[learner]["mean"] for learner in ("adaptive-dbgd", "dbgd"))
        target = LESS_REGRET_WITH_NOISE_BY if shape.get("noise") else 1.0
        met.append(theorem >= target * ours)
        gain = f"{theorem / ours:,.1f}×"
        row(name, f"{ours:,.0f}", f"{theorem:,.0f}", gain, f"{target:g}×", verdict(met[-1]))
    return met


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def heading(*names: str) -> None:
    print()
    row(*names)
    row(*["---"] * len(names))


def row(*cells: Any) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    sys.exit(main())

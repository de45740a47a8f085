"""Checks `compare` and `evaluate` on logs whose truth is known, and prints the docs' tables.

    python -m benchmarks.answers [--only tests coverage obp] [--uci DIR]

`obp` needs Open Bandit Pipeline: give the Python of an environment that has it as --obp-python.
"""

import argparse
import csv
import gzip
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from benchmarks.ab_tests import START, Test, save
from delayed_ops import Config, Engine
from delayed_ops.evaluation import Evaluator, Run
from delayed_ops.evaluation.outcome_model import ArmMeans
from delayed_ops.records import TIMESTAMP
from delayed_ops.times import SECOND

UCI = Path(__file__).parents[2] / "shared/data/uci"
EQUAL, LIFT = (0.04,) * 3, (0.04, 0.04, 0.058)
TESTS = {
    "A/A, two arms, even split": Test(EQUAL[:2], every=1),
    "A/A, rates of 0.4%, Thompson": Test((0.004,) * 3, "thompson", every=1),
    "A/A, Thompson, rates double": Test(EQUAL, "thompson", growth=2),
    "A/A, the same without probabilities": Test(
        EQUAL, "thompson", growth=2, logs_probability=False
    ),
    "A/A, amounts, Thompson": Test(EQUAL, "thompson", amounts=True),
    "A/A, one arm goes mostly to better visitors": Test(EQUAL, "by segment", loyal=0.8),
    "A/A, one arm is offered only to them": Test(EQUAL, "by offer", loyal=0.8),
    "A/A, `adaptive-dexp3`, rates double": Test(EQUAL, "ours", growth=2),
    "A/A, the same with 6 arms and no `min_share`": Test(EQUAL * 2, "greedy", growth=2),
    "4%, 4% and 5.8%, Thompson": Test(LIFT, "thompson", every=30),
    "4%, 4% and 5.8%, `adaptive-dexp3`": Test(LIFT, "ours", every=30),
    "4%, 5% and 5.8%, `adaptive-dexp3`": Test((0.04, 0.05, 0.058), "ours", every=30),
    "A/A, `contextual`, two kinds of visitor": Test(EQUAL, "contextual", loyal=0.8),
    "A/A, the same with `min_share` 0.05": Test(EQUAL, "contextual", loyal=0.8, min_share=0.05),
}


class Verdicts(NamedTuple):
    """Shares of the repetitions."""

    any_verdict: float  # at any look
    found: float  # the last arm was the winner at the last look
    warned: float  # of counts that do not fit, at any look


def check_test(folder: Path, test: Test) -> Verdicts:
    judged, warned = set(), set()
    for until in test.looks:
        comparison = Evaluator(Run(folder, until=until)).compare("control")
        arms, learners = comparison.arms.to_pylist(), comparison.learners.to_pylist()
        judged |= {arm["learner_id"] for arm in arms if arm["verdict"] != "undecided"}
        found = [row for row in learners if row["winner"] == test.arms[-1]]
        warned |= {row["learner_id"] for row in learners if not row["fits_probabilities"]}
    return Verdicts(*(len(some) / len(learners) for some in (judged, found, warned)))


class Coverage(NamedTuple):
    dr: float
    snips: float
    dr_width: float  # the median


def labelled_log(folder: Path, path: Path, repetitions: int, decisions: int, seed: int):
    """A data set as a bandit, in which the right label pays 1. Give a target and its true mean.

    The log follows a poor classifier for half its decisions, and the target a better one for 90%.
    """
    with gzip.open(path, "rt") as file:
        cells = np.array(list(csv.reader(file))[1:])
    names, labels = np.unique(cells[:, -1], return_inverse=True)
    features = np.hstack([_numeric(column) for column in cells[:, :-1].T])
    features = (features - features.mean(0)) / (features.std(0) + 1e-9)
    centres = np.array([features[labels == label].mean(0) for label in range(len(names))])

    def policy(used: int, share: float) -> np.ndarray:
        own = centres[:, :used]
        guess = (2 * features[:, :used] @ own.T - (own**2).sum(1)).argmax(1)
        return share * np.eye(len(names))[guess] + (1 - share) / len(names)

    logging, target = policy(3, 0.5), policy(features.shape[1], 0.9)
    rng, arms = np.random.default_rng(seed), [f"{label:02}" for label in range(len(names))]
    rows = rng.integers(len(labels), size=repetitions * decisions)
    served = (logging[rows].cumsum(1)[:, :-1] < rng.random((len(rows), 1))).sum(1)
    log = {
        "learner_id": np.arange(len(rows)) % repetitions,
        "event_time": pa.array(START + np.arange(len(rows)) // repetitions * SECOND, TIMESTAMP),
        "arm": pa.array(arms).take(served),
        "probability": logging[rows, served],
        "reward": 1.0 * (served == labels[rows]),
        "row": rows,
    }
    config = Config(outcome="reward", arms=arms, carry=["row"], publish_every=600)
    save(folder, config, [Engine(config).advance(None, pa.table(log))])
    return arms, target, target[np.arange(len(labels)), labels].mean()


def _numeric(column: np.ndarray) -> np.ndarray:
    try:
        return column.astype(float)[:, None]
    except ValueError:
        return 1.0 * (column[:, None] == np.unique(column))


def _evaluated(evaluator: Evaluator, arms: list[str], target: np.ndarray) -> list[dict]:
    chances = [dict(zip(arms, row, strict=True)) for row in target.tolist()]
    return evaluator.evaluate(lambda context, _: chances[context["row"]]).learners.to_pylist()


def check_coverage(
    folder: Path, name: str, repetitions: int, decisions: int, seed: int, uci: Path = UCI
) -> Coverage:
    arms, target, truth = labelled_log(folder, uci / f"{name}.csv.gz", repetitions, decisions, seed)
    rows = _evaluated(Evaluator(Run(folder)), arms, target)
    dr, snips = (np.array([row[key] for row in rows]) for key in ("dr_interval", "interval"))
    covered = (np.mean((ends[:, 0] <= truth) & (truth <= ends[:, 1])) for ends in (dr, snips))
    return Coverage(*covered, np.median(np.ptp(dr, axis=1)))


# Loads the estimators' file alone: the package's other modules need PyTorch.
_OBP = """
import importlib.util, sys, types, numpy
root = importlib.util.find_spec("obp").submodule_search_locations[0]
sys.modules["obp.ope"] = types.ModuleType("obp.ope")
sys.modules["obp.ope"].__path__ = [root + "/ope"]
sys.modules.setdefault("torch", types.SimpleNamespace(Tensor=type("Tensor", (), {})))
from obp.ope.estimators import DoublyRobust
print(float(DoublyRobust().estimate_policy_value(**numpy.load(sys.argv[1]))))
"""


def check_against_obp(folder: Path, path: Path, python: str, seed: int) -> tuple[float, float]:
    """Our doubly robust estimate, and Open Bandit Pipeline's on the same predictions."""
    arms, target, _ = labelled_log(folder, path, 1, 5000, seed)
    evaluator = Evaluator(Run(folder))
    ours, slots = _evaluated(evaluator, arms, target)[0]["dr"], evaluator.slots
    pairs = np.array([slots.pairs_named(arm)[0] for arm in arms])
    (stretch,), (logged,) = slots, slots.run.slots(["arm", "row", "probability", "value"])
    np.savez(
        folder / "obp.npz",
        reward=logged["value"],
        action=[arms.index(arm) for arm in logged["arm"].to_pylist()],
        pscore=logged["probability"],
        position=np.zeros(len(logged), int),
        action_dist=target[np.array(logged["row"])][..., None],
        estimated_rewards_by_reg_model=ArmMeans(slots).of_pairs[stretch["fold"]][:, pairs, None],
    )
    return ours, float(subprocess.check_output([python, "-c", _OBP, folder / "obp.npz"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=["tests", "coverage"])
    parser.add_argument("--scale", type=int, default=1, help="multiplies the repetitions")
    parser.add_argument("--rows", nargs="+", type=int, help="only these of a table, from 0")
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--uci", type=Path, default=UCI)
    parser.add_argument("--obp-python", default=sys.executable)
    args = parser.parse_args()
    data_sets = sorted(args.uci.glob("*.csv.gz"))
    jobs = {"tests": TESTS, "coverage": data_sets, "obp": data_sets}
    for kind in args.only:
        for number in args.rows or range(len(jobs[kind])):
            job, seed = list(jobs[kind])[number], 100 * args.seed + number
            name = job if kind == "tests" else job.name.split(".")[0]
            with tempfile.TemporaryDirectory() as place:
                folder = Path(place)
                if kind == "tests":
                    repetitions = args.scale * (100 if name.startswith("A/A") else 200)
                    found = check_test(TESTS[job].run(folder, repetitions, seed), TESTS[job])
                elif kind == "coverage":
                    found = check_coverage(folder, name, args.scale * 200, 2000, seed, args.uci)
                else:
                    found = check_against_obp(folder, job, args.obp_python, seed)
            print(f"| {name} | {' | '.join(f'{value:.15g}' for value in found)} |", flush=True)


if __name__ == "__main__":
    main()

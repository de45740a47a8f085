"""What each mechanism of `adaptive-dexp3` earns: `python -m benchmarks.ablation`.

Each is switched off in turn, on the problems of the fitting, with fresh luck. A mechanism should
save 3% of the regret, in all or in the kind of scenario that it is for.
"""

import argparse
from collections import defaultdict

import numpy as np

from benchmarks.fitting import problems
from benchmarks.regret import FIRST_SEED, heading, row
from delayed_ops.learners.adaptive_dexp3.layout import Constants

SWITCHES = {
    "drawing means together": {"prior": 1e-6},
    "the gap in the variance": {"heavy_tail": 0},
    "each arm's own delays": {"pooling": 1e9},
    "following the level": {"move_evidence": 1e9},
    "doubt after a fall": {"doubt": 0},
    "tracking the level between moves": {"level_memory": 1e9},
    "ignoring losses from before a jump": {"jump": 1e9},
    "rechecks": {"hazard": 0},
    "weighing by 1 / probability": {"weighing": 1e9},
    "comparing with the arms offered beside": {"audience": 0},
}


def main(seeds: int) -> None:
    tried = list(problems())

    def regrets(constants: Constants) -> np.ndarray:
        lucks = range(FIRST_SEED, FIRST_SEED + seeds)
        return np.array([sum(p.regret(constants, luck) for luck in lucks) for p in tried])

    whole = regrets(Constants())
    heading("without", "regret in all", "where it is missed most", "regret there")
    for mechanism, off in SWITCHES.items():
        losses, kinds = np.log(regrets(Constants(**off)) / whole), defaultdict(list)
        for problem, loss in zip(tried, losses, strict=True):
            kinds[problem.name].append(loss)
        most, kind = max((np.mean(own), name) for name, own in kinds.items())
        row(mechanism, f"{np.expm1(losses.mean()):+.0%}", kind, f"{np.expm1(most):+.0%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=12, help="of each problem (12)")
    main(parser.parse_args().seeds)

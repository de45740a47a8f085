"""The contextual learner's regret against Vowpal Wabbit's, in one closed loop.

    python -m benchmarks.contextual.regret --data FOLDER

Ours runs with its defaults, through `Engine` and `Policy`. For each problem the peer gets the
best of its settings, by their medians over the seeds. `no-signal` is against `adaptive-dexp3`.
"""

import argparse
import json
from pathlib import Path
from statistics import geometric_mean, median

from benchmarks.contextual.peer import SETTINGS, VowpalWabbit
from benchmarks.contextual.problems import FORMS, TICK, world_of
from delayed_ops.simulation.contextual.loop import EnginePlayer, play
from delayed_ops.simulation.contextual.worlds import SCENARIOS


def regret(problem: str, player: str, seed: int, data: Path, cache: Path | None) -> float:
    """`player` is one of our learners, or one of the peer's settings."""
    is_peer = player in SETTINGS
    kept = (
        cache / f"{problem} {seed} {player}.json".replace("/", "-") if cache and is_peer else None
    )
    if kept and kept.exists():
        return json.loads(kept.read_text())
    world = world_of(problem, seed, data)
    if is_peer:
        playing = VowpalWabbit(world, player)
    else:  # Scores change no policy.
        params = {"score": False} if player == "contextual" else {}
        playing = EnginePlayer(world, TICK, learner=player, params=params)
    total = float(play(world, playing, TICK, seed)[0].sum())
    if kept:
        kept.write_text(json.dumps(total))
    return total


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.contextual.regret")
    parser.add_argument("--data", type=Path, default=Path(), help="has files NAME.csv.gz")
    parser.add_argument("--only", nargs="+", metavar="PROBLEM", help="scenarios, or NAME/FORM")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--cache", type=Path, help="a folder that keeps the peer's results")
    args = parser.parse_args()
    names = sorted(path.name.removesuffix(".csv.gz") for path in args.data.glob("*.csv.gz"))
    problems = args.only or [*(f"{name}/{form}" for name in names for form in FORMS), *SCENARIOS]

    print("| problem | ours | peer | gain | the peer's best |\n" + "| --- " * 5 + "|")
    gains = []
    for problem in problems:
        players = ["contextual", *(["adaptive-dexp3"] if problem == "no-signal" else SETTINGS)]
        medians = {
            player: median(regret(problem, player, s, args.data, args.cache) for s in args.seeds)
            for player in players
        }
        ours, best = medians.pop("contextual"), min(medians, key=medians.get)
        gain = medians[best] / ours
        gains += [gain] * (problem not in SCENARIOS)
        print(
            f"| {problem} | {ours:,.0f} | {medians[best]:,.0f} | {gain:.2f}× | `{best}` |",
            flush=True,
        )
    if gains:
        print(f"\nOn the data sets the gain is {geometric_mean(gains):.2f}× by geometric mean.")


if __name__ == "__main__":
    main()

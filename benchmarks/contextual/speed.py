"""The contextual learner's speed against Vowpal Wabbit's, on the catalogue.

    python -m benchmarks.contextual.speed

Commands take turns, medians count, and each side's start-up is taken off. The exit status is 1
if a target is missed.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow.parquet as pq
import vowpalwabbit

from benchmarks.commands import DELAYED_OPS, costs_of
from benchmarks.contextual.logs import write_avro
from benchmarks.contextual.peer import COMMON, Examples
from delayed_ops import load_policies
from delayed_ops.simulation.contextual.loop import FIRST_DAY, served_at_random, whole_logs
from delayed_ops.simulation.contextual.worlds import World, catalogue

_PEER = f"{COMMON} --squarecb"
_TINY, _CHOICES = 100, 5_000
Row = tuple[str, float, float, float]  # what, our rate, its rate, and the least ratio


def _commands(world: World, seed: int, folder: Path) -> dict[str, list[str]]:
    """Write the logs, and give the commands that learn from them."""
    folder.mkdir()
    history, examples = served_at_random(world, seed), Examples(world)
    for name, table in zip(
        ("decisions", "losses"), whole_logs(world, history, FIRST_DAY), strict=True
    ):
        pq.write_table(table, folder / f"{name}.parquet", row_group_size=100_000)
        write_avro(table, folder / f"{name}.avro")
    with (folder / "joined.vw").open("w") as file:
        file.writelines(
            "\n".join(examples.labelled(r, history)) + "\n\n" for r in range(world.horizon)
        )
    script = f"import vowpalwabbit as vw; vw.Workspace('{_PEER} -d {folder}/joined.vw').finish()"

    def replay(form: str, *options: str) -> list[str]:
        inputs = [f"--{name}={folder / name}.{form}" for name in ("decisions", "losses")]
        settings = ["--learner=contextual", "--window=1h", "--overwrite"]
        return [*DELAYED_OPS, "replay", *inputs, *settings, f"--output={folder / 'out'}", *options]

    return {
        "peer": [sys.executable, "-c", script],
        "Parquet": replay("parquet"),
        "Avro": replay("avro"),
        "Parquet, score=false": replay("parquet", "--param=score=false"),
    }


def _rate(call: Callable[[int], object]) -> float:
    start = time.perf_counter()
    for request in range(_CHOICES):
        call(request)
    return _CHOICES / (time.perf_counter() - start)


def measure(decisions: int, seed: int, repeats: int, folder: Path) -> Iterator[Row]:
    world, tiny = (catalogue(size, np.random.default_rng(seed)) for size in (decisions, _TINY))
    commands, idle = _commands(world, seed, folder / "all"), _commands(tiny, seed, folder / "tiny")
    costs = costs_of([*commands.values(), *idle.values()], repeats)
    rates = {
        name: (decisions - _TINY) / (whole.seconds - start_up.seconds)
        for name, whole, start_up in zip(commands, costs, costs[len(commands) :], strict=False)
    }
    peers = rates.pop("peer")
    yield from ((f"replay from {name}", rate, peers, 2) for name, rate in rates.items())

    # Each side starts from what it takes: dicts for ours, and finished lines of text for the peer.
    policy, workspace = (
        load_policies(folder / "all" / "out")["default"],
        vowpalwabbit.Workspace(_PEER),
    )
    requests, examples = range(decisions - _CHOICES, decisions), Examples(world)
    items = [(item.pop("arm"), item) for item in world.items.to_pylist()]
    contexts = world.contexts.slice(requests.start).to_pylist()
    arms = [dict(items[item] for item in world.offered[request]) for request in requests]
    lines = [examples.unlabelled(request) for request in requests]
    rounds = [
        (
            _rate(lambda at: policy.choose(f"d{at}", arms[at], context=contexts[at])),
            _rate(lambda at: workspace.predict(lines[at])),
        )
        for _ in range(repeats)
    ]
    yield "one choice among 10", *map(median, zip(*rounds, strict=True)), 1


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.contextual.speed")
    parser.add_argument("--decisions", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--repeats", type=int, default=5)
    args, all_met = parser.parse_args(), True
    print("| what | decisions a second | Vowpal Wabbit | ratio | target |\n" + "| --- " * 5 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for what, ours, its, least in measure(
            args.decisions, args.seed, args.repeats, Path(folder)
        ):
            verdict = "met" if ours >= least * its else "**missed**"
            print(
                f"| {what} | {ours:,.0f} | {its:,.0f} | {ours / its:.2f}× | {least}×, {verdict} |"
            )
            all_met &= ours >= least * its
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())

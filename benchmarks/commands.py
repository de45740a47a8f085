"""Timing the command line, as a user runs it."""

import os
import subprocess
import sys
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.shapes import Shape

DELAYED_OPS = [sys.executable, "-m", "delayed_ops.pipelines"]
# A child's peak memory starts from its parent's, so a small process in between measures it.
_WATCH = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Cost(NamedTuple):
    seconds: float
    peak_bytes: float


def costs_of(commands: list[list[str]], repeats: int) -> list[Cost]:
    """The median of each. They take turns, so that a slow spell does not fall on one alone."""
    rounds = [list(map(_cost_of, commands)) for _ in range(repeats)]
    return [Cost(*map(median, zip(*runs, strict=True))) for runs in zip(*rounds, strict=True)]


def _cost_of(command: list[str]) -> Cost:
    os.sync()
    done = subprocess.run([sys.executable, "-c", _WATCH, *command], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return Cost(*map(float, done.stdout.split()))


def replay(shape: Shape, folder: Path) -> list[str]:
    inputs = [f"--{name}={folder / name}" for name in ("decisions", "losses")]
    return [
        *DELAYED_OPS,
        "replay",
        *inputs,
        *shape.options,
        f"--output={folder / 'out'}",
        "--overwrite",
    ]


def vowpal_wabbit(path: Path, arms: int) -> list[str]:
    """Its own C++ driver reads the joined file and learns. It joins nothing and writes nothing."""
    arguments = ["--cb_explore", str(arms), "-d", str(path), "--quiet"]
    examples = path.read_bytes().count(b"\n")
    script = (
        f"import vowpalwabbit; workspace = vowpalwabbit.Workspace(arg_list={arguments}); "
        f"assert workspace.get_weighted_examples() == {examples}; workspace.finish()"
    )
    return [sys.executable, "-c", script]

"""Measures every speed target side by side, and prints the tables of docs/speed.md.

Logs are made anew from `--seed`. The exit status is 1 if a target is missed.
"""

import argparse
import logging
import secrets
import sys
import tempfile
from pathlib import Path

logging.disable(logging.WARNING)  # Beam's, of optional packages

from benchmarks.targets import SECTIONS, Bench  # noqa: E402


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    parser.add_argument("--repeats", type=int, default=5, help="the median counts (5)")
    args = parser.parse_args()

    print(f"Seed {args.seed}.\n\n| what | measured | against | result | target | |")
    print("| --- " * 6 + "|")
    all_met = True
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), args.seed, args.repeats)
        for name in args.only:
            for row in SECTIONS[name](bench):
                verdict = {True: "met", False: "**missed**", None: ""}[row.met]
                print(f"| {' | '.join([*row[:-1], verdict])} |", flush=True)
                all_met &= row.met is not False
    return 0 if all_met else 1


sys.exit(main())

"""`delayed-ops demo`: an A/B test or a shop's recommendations, from made-up logs to a report."""

import argparse
import shlex
from pathlib import Path

from delayed_ops.pipelines.cli import main

from delayed_ops.display import printable
from delayed_ops.errors import SettingsError

_CLICK_RATES = (0.03, 0.04, 0.05, 0.06, 0.08)
_DECISIONS = 30_000  # one a second
_MEAN_DELAY, _WINDOW, _TICK = 600, 1800, 300  # seconds
_LOGS = "demo-logs"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--output", required=True, metavar="DIR", help="a new folder, or an earlier demo's"
    )
    parser.add_argument(
        "--contextual",
        action="store_true",
        help="personalised recommendations from a changing catalogue, in place of an A/B test",
    )


def run(args: argparse.Namespace) -> int:
    from delayed_ops.pipelines.runners import running  # noqa: F401, I001  (first, as it quietens Beam's import)
    from delayed_ops.pipelines.replay.output_folder import SUMMARY, OutputFolder
    from delayed_ops.pipelines.replay.progress import announcing_compilation

    if "://" in args.output:
        raise SettingsError(f"--output {args.output} is not a local folder")
    folder = Path(args.output).expanduser().absolute()
    # The demo knows its own run by a copy of the summary, which another replay would not match.
    summary, copy = folder / SUMMARY, folder / _LOGS / SUMMARY
    is_own = summary.is_file() and copy.is_file() and summary.read_bytes() == copy.read_bytes()
    try:
        OutputFolder(str(folder), overwrite=is_own, resumed_state=None)
    except SettingsError:
        raise SettingsError(
            f"{folder} is a file, or holds a run that is not a demo's: choose another --output"
        ) from None

    with announcing_compilation():
        inputs = (_shop if args.contextual else _ab_test)(folder / _LOGS)
    options = ["--window", f"{_WINDOW // 60}m", "--output", folder, *["--overwrite"] * is_own]
    status = _step("replay", *inputs, *options)
    if summary.is_file():
        copy.write_bytes(summary.read_bytes())
    for command in ["compare"] * (not args.contextual) + ["evaluate", "report"]:
        status = status or _step(command, folder)
    return status


def _ab_test(folder: Path) -> list[object]:
    """Write the logs, and give the options that replay them."""
    from delayed_ops.simulation import custom, delays, write_logs

    print(
        f"Simulating an A/B test: {_DECISIONS:,} decisions, spread evenly over {len(_CLICK_RATES)} "
        f"arms. Clicks take {_MEAN_DELAY // 60} minutes on average.",
        flush=True,
    )
    world = custom(_CLICK_RATES, delays("lognormal", _MEAN_DELAY), _DECISIONS, _WINDOW)
    logs = write_logs(world, folder, "epsilon-greedy", {"epsilon": 1}, tick=_TICK)
    rates = ", ".join(f"{arm} {1 - loss:.0%}" for arm, loss in logs.mean_losses.items())
    print(f"The true click rates, which the learner is not told: {rates}.")
    return ["--decisions", logs.decisions, "--losses", logs.losses]


def _shop(folder: Path) -> list[object]:
    from dataclasses import replace

    import numpy as np

    from delayed_ops.simulation.contextual import SCENARIOS, write_logs
    from delayed_ops.simulation.contextual.loop import FIRST_DAY, served_at_random

    print(
        f"Simulating a shop: {_DECISIONS:,} visitors, each shown one of 10 items at random. Tastes "
        "go by country, device, age and income, and the visitor's id tells nothing.",
        flush=True,
    )
    world = replace(SCENARIOS["catalogue"](_DECISIONS, np.random.default_rng(0)), window=_WINDOW)
    print(
        f"The true click rates, which the learner is not told: {world.rates.mean():.1%} at random, "
        f"and {world.rates.max(axis=1).mean():.1%} for each visitor's best item."
    )
    decisions, losses = write_logs(world, served_at_random(world, 0), FIRST_DAY, folder)
    return ["--decisions", decisions, "--losses", losses, "--learner", "contextual"]


def _step(*arguments: object) -> int:
    """Run a command, and show it as a user would type it."""
    words = list(map(str, arguments))
    print(f"\n$ delayed-ops {printable(shlex.join(words))}", flush=True)
    return main(words)

"""`delayed-ops demo`: an A/B test with late clicks, from made-up logs to a report."""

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


def run(args: argparse.Namespace) -> int:
    from delayed_ops.pipelines.runners import running  # noqa: F401, I001  (first, as it quietens Beam's import)
    from delayed_ops.pipelines.replay.output_folder import SUMMARY, OutputFolder
    from delayed_ops.pipelines.replay.progress import announcing_compilation
    from delayed_ops.simulation import custom, delays, write_logs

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

    print(
        f"Simulating an A/B test: {_DECISIONS:,} decisions, spread evenly over {len(_CLICK_RATES)} "
        f"arms. Clicks take {_MEAN_DELAY // 60} minutes on average.",
        flush=True,
    )
    world = custom(_CLICK_RATES, delays("lognormal", _MEAN_DELAY), _DECISIONS, _WINDOW)
    with announcing_compilation():
        logs = write_logs(world, folder / _LOGS, "epsilon-greedy", {"epsilon": 1}, tick=_TICK)
    rates = ", ".join(f"{arm} {1 - loss:.0%}" for arm, loss in logs.mean_losses.items())
    print(f"The true click rates, which the learner is not told: {rates}.")

    replay = ["replay", "--decisions", logs.decisions, "--losses", logs.losses, "--output", folder]
    status = _step(*replay, "--window", f"{_WINDOW // 60}m", *["--overwrite"] * is_own)
    if summary.is_file():
        copy.write_bytes(summary.read_bytes())
    return status or _step("evaluate", folder) or _step("report", folder)


def _step(*arguments: object) -> int:
    """Run a command, and show it as a user would type it."""
    words = list(map(str, arguments))
    print(f"\n$ delayed-ops {printable(shlex.join(words))}", flush=True)
    return main(words)

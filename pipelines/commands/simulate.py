"""`delayed-ops simulate`: compare learners in a closed loop."""

import argparse
import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from delayed_ops.pipelines.options.settings import names, param, without_repeats

from delayed_ops.errors import SettingsError

if TYPE_CHECKING:
    from delayed_ops.simulation import Comparison
    from delayed_ops.simulation.scenarios import ArmScenario, ConvexScenario

_NOT_WITH_CONTEXT = ("size", "delay", "lost", "window", "min_share")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    world = parser.add_argument_group("the world")
    add = world.add_mutually_exclusive_group().add_argument
    add(
        "--scenario",
        metavar="NAME",
        help="with arms: steady (default), clicks, switches, lost, time-out, level, drift, riser, "
        "seasons, carts, sign-ups, purchases, turnover, five-offered, withheld, stories, "
        "slow-best, on-arrival, premium, evening, broken, churn, amounts, fatigue, wander, "
        "day-and-night, outage, close-race, few-hits, leader-breaks, free-trial; "
        "with context: catalogue, catalogue-clicks, age-bands, embeddings, tags, segments, "
        "segments-drift, no-signal; "
        "convex: bowl, noisy-bowl, slow-noisy-bowl, valley, noisy-valley, cone, orbit",
    )
    add("--rates", type=_rates, metavar="R,R,...", help="your own arms' chances of success")
    add = world.add_argument
    add("--arms", "--dimensions", dest="size", type=int, metavar="K", help="the scenario's size")
    add("--horizon", type=int, metavar="T", help="decisions in a run (the scenario's)")
    add(
        "--delay",
        type=_delay,
        metavar="SHAPE:SLOTS",
        help="fixed, geometric or lognormal with its mean, or pareto with its least",
    )
    add("--lost", type=float, metavar="SHARE", help="with --delay: outcomes that never come (0)")
    add("--window", type=int, metavar="SLOTS", help="report successes alone, and wait this long")
    add = parser.add_argument_group("the runs").add_argument
    add(
        "--learners",
        type=names,
        metavar="A,B,...",
        help="built-in learners, module:Class, exp3, epsilon-greedy, thompson, "
        "or thompson- with discounted, pending, corrected or normal (all that fit)",
    )
    add("--param", type=param, action="append", metavar="NAME=VALUE", help="of the first learner")
    add("--seeds", type=int, default=5, metavar="N", help="runs of each learner (5)")
    add("--first-seed", type=int, default=0, metavar="N", help="the others follow it (0)")
    add("--tick", type=int, default=500, metavar="SLOTS", help="decisions between policies (500)")
    add("--min-share", type=float, metavar="SHARE", help="the least probability of every arm")
    add(
        "--output",
        type=Path,
        metavar="DIR",
        help="write regret.png, regret.json, and the first run's decisions.avro and losses.avro",
    )


def run(args: argparse.Namespace) -> int:
    from delayed_ops.simulation import compare, contextual, write_logs

    params, output = without_repeats("--param", args.param or []), args.output
    if output:
        output.mkdir(parents=True, exist_ok=True)  # before the wait, in case it fails
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    if args.scenario in contextual.SCENARIOS:
        if any(getattr(args, name) is not None for name in _NOT_WITH_CONTEXT):
            raise SettingsError("a scenario with context takes only --horizon to change its world")
        runs = {"horizon": args.horizon, "seeds": seeds, "tick": args.tick, "logs": output}
        _show(contextual.compare_contextual(args.scenario, args.learners, params, **runs), output)
        return 0
    world, serving = _scenario(args), {"tick": args.tick, "min_share": args.min_share}
    comparison = compare(world, args.learners, params, seeds=seeds, **serving)
    _show(comparison, output)
    if output:
        first = next(iter(comparison.regret))
        logs = write_logs(world, output, first, params, seed=seeds[0], **serving)
        replay = [*logs.replay_arguments, "--output", str(output / "replay")]
        print(f"To replay {first}'s first run:\n  delayed-ops replay {shlex.join(replay)}")
    return 0


def _scenario(args: argparse.Namespace) -> "ArmScenario | ConvexScenario":
    from dataclasses import replace

    from delayed_ops.simulation import custom, delays, scenario
    from delayed_ops.simulation.scenarios import ArmScenario

    if args.rates and args.size is not None:
        raise SettingsError("--rates sets the number of arms: leave out --arms")
    if args.lost is not None and not args.delay:
        raise SettingsError("--lost needs --delay")
    world = (
        custom(args.rates, horizon=args.horizon)
        if args.rates
        else scenario(args.scenario or "steady", args.size, args.horizon)
    )
    if args.delay:
        shape, slots = args.delay
        world = replace(world, delays=delays(shape, slots, args.lost or 0.0))
    if args.window is None:
        return world
    if not isinstance(world, ArmScenario):
        raise SettingsError("--window applies only to a scenario with arms")
    return replace(world, window=args.window)


def _show(comparison: "Comparison", output: Path | None) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    world, seeds = comparison.scenario, len(next(iter(comparison.regret.values())))
    print(f"Regret in {world.name} after {world.horizon:,} decisions, over {seeds} seeds:")
    headings = ("mean", "standard error", "median", "worst")
    table = Table("learner", *(Column(heading, justify="right") for heading in headings), box=None)
    for learner, figures in comparison.summary().items():
        table.add_row(Text(learner), *("" if x is None else f"{x:,.1f}" for x in figures.values()))
    Console().print(table)
    if output:
        comparison.plot(output / "regret.png")
        (output / "regret.json").write_text(json.dumps(comparison.summary(), indent=2) + "\n")
        print(f"The plot is {output / 'regret.png'}.")


def _rates(text: str) -> list[float]:
    try:
        return [float(rate) for rate in names(text)]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a list such as 0.02,0.03") from None


def _delay(text: str) -> tuple[str, float]:
    shape, _, slots = text.partition(":")
    try:
        return shape, float(slots)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a delay such as lognormal:2000"
        ) from None

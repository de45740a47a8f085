"""The command-line form of `Config` and of the input options, shared by the subcommands."""

import argparse
import json
import re
from datetime import datetime
from typing import Any

from delayed_ops.errors import SettingsError

_UNIT_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}


def duration(text: str) -> float:
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?([smhd]?)", text.strip())
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration such as 90, 90s, 10m, 6h, 7d")
    return float(match[1]) * _UNIT_SECONDS[match[2]]


def moment(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not an ISO 8601 time such as 2026-01-31T12:00:00Z"
        ) from None


def assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals and value):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE")
    return name, value


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def param(text: str) -> tuple[str, Any]:
    name, value = assignment(text)
    try:
        return name, json.loads(value)
    except json.JSONDecodeError:
        return name, value


def _range(text: str) -> tuple[float, float]:
    try:
        low, high = map(float, text.split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not two numbers, LO,HI") from None
    return low, high


def _missing(text: str) -> float | str:
    try:
        return text if text == "skip" else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is neither 'skip' nor a number") from None


def _min_share(text: str) -> list[tuple[str, float]]:
    try:
        pairs = (part.rpartition("=") for part in names(text))
        return [(arm, float(share)) for arm, _, share in pairs]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not SHARE or ARM=SHARE") from None


# Each is the `Config` field of the same name, with its type, placeholder and help.
_SETTINGS: dict[str, tuple[Any, str, str]] = {
    "window": (duration, "DURATION", "how far apart a decision and its loss may be: 90s, 10m, 6h"),
    "outcome": (str, "loss|reward", "the column that the losses have"),
    "combine": (str, "RULE", "for several losses of a decision: first, last, sum, mean, min, max"),
    "missing": (_missing, "skip|VALUE", "what a decision without a loss counts as"),
    "release": (str, "arrival|close", "learn when the loss comes, or when the window closes"),
    "range": (_range, "LO,HI", "the lowest and highest value; others are clipped (0,1)"),
    "arms": (names, "A,B,...", "a fixed list of arms (found in the log)"),
    "learner": (
        str,
        "NAME",
        "adaptive-dexp3 (default), contextual, one-point, adaptive-dbgd, dexp3, dbgd, module:Class",
    ),
    "context": (names, "A,B,...", "plain columns of the decisions to use as features"),
    "carry": (names, "A,B,...", "columns of the input to keep in the slots"),
    "publish_every": (duration, "DURATION", "the spacing of policy ticks (60s)"),
    "lateness": (duration, "DURATION", "how long a stream waits behind its watermark (60s)"),
    "key_groups": (int, "N", "the number of Beam keys that the learners share (128)"),
}


def add_settings(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("settings")
    for name, (parse, placeholder, purpose) in _SETTINGS.items():
        flag = "--" + name.replace("_", "-")
        group.add_argument(flag, type=parse, metavar=placeholder, help=purpose)
    group.add_argument(
        "--min-share",
        type=_min_share,
        action="append",
        metavar="[ARM=]SHARE",
        help="the least probability for every arm offered, or for this one; may be repeated",
    )
    group.add_argument(
        "--param",
        type=param,
        action="append",
        metavar="NAME=VALUE",
        help="a parameter of the learner; VALUE is JSON, else a string",
    )


def given_settings(args: argparse.Namespace) -> dict[str, Any]:
    """The `Config` arguments that the user typed, and no defaults."""
    given = {name: getattr(args, name) for name in _SETTINGS if getattr(args, name) is not None}
    if args.param:
        given["params"] = without_repeats("--param", args.param)
    if args.min_share:
        shares = without_repeats("--min-share", [pair for some in args.min_share for pair in some])
        if "" in shares and len(shares) > 1:
            raise SettingsError("--min-share is one share for all arms, or shares by name")
        given["min_share"] = shares.get("", shares)
    return given


def without_repeats(flag: str, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    for name, value in pairs:
        if values[name] != value:
            raise SettingsError(f"{flag} {name} is given twice, with different values")
    return values

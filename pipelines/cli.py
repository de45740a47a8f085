"""The `delayed-ops` command: picks a subcommand and turns its errors into exit statuses."""

import argparse
import re
import sys
from collections.abc import Sequence
from importlib import import_module

from delayed_ops.display import printable
from delayed_ops.errors import DelayedOpsError

COMMANDS = {
    "replay": "join logged decisions and losses, and learn from them",
    "stream": "do the same live, from Kafka, Pub/Sub or watched folders",
    "evaluate": "estimate whether another policy would have done better",
    "compare": "say which arm won, and whether the test can stop",
    "report": "write a replay's report.html",
    "simulate": "compare learners in a closed loop",
    "demo": "simulate, replay, evaluate and report",
}
# These pass the options that they do not know on to Beam, as `args.beam_options`.
BEAM_COMMANDS = ("replay", "stream")


class _Version(argparse.Action):
    """argparse's own would look the version up at the start of every command."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print(f"delayed-ops {import_module('importlib.metadata').version('delayed-ops')}")
        parser.exit()


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _with_negative_values_attached(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="delayed-ops", description="Bandit learning from outcomes that come late."
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, purpose in COMMANDS.items():
        subparser = subparsers.add_parser(
            name, help=purpose, description=purpose, allow_abbrev=False
        )
        if arguments[:1] == [name]:
            command = import_module(f".commands.{name}", __package__)
            command.add_arguments(subparser)
            subparser.set_defaults(run=command.run)
    args, unknown = parser.parse_known_args(arguments)
    if unknown and args.command not in BEAM_COMMANDS:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    args.beam_options = unknown
    try:
        return args.run(args)
    except BrokenPipeError:  # as after `| head`, whose user wants no more
        return 141
    except (DelayedOpsError, OSError) as error:
        print(f"delayed-ops: error: {printable(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("delayed-ops: interrupted", file=sys.stderr)
        return 130


def _with_negative_values_attached(argv: Sequence[str]) -> list[str]:
    """argparse would take the value in `--range -1,1` for an option."""
    arguments: list[str] = []
    for argument in argv:
        if re.match(r"-\.?\d", argument) and arguments and re.fullmatch(r"--[\w-]+", arguments[-1]):
            arguments[-1] += f"={argument}"
        else:
            arguments.append(argument)
    return arguments

"""Putting a stream together from its command line and, after the first start, its checkpoint."""

import json
import signal
import threading
import time
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import numpy as np
from delayed_ops.pipelines.live import addresses
from delayed_ops.pipelines.live.account import Account, has_read_rows
from delayed_ops.pipelines.live.checkpoint import CHECKPOINT, Checkpoint, open_checkpoint
from delayed_ops.pipelines.live.clock import Clock, Seen
from delayed_ops.pipelines.live.inbox import Inbox
from delayed_ops.pipelines.live.learning import Learning
from delayed_ops.pipelines.live.loop import Loop
from delayed_ops.pipelines.live.publishing import Publisher
from delayed_ops.pipelines.live.results import Results
from delayed_ops.pipelines.live.source import Source, Unreachable, wall_clock
from delayed_ops.pipelines.live.status import say, showing_status
from delayed_ops.pipelines.options.job_config import job_config
from delayed_ops.pipelines.options.settings import given_settings
from delayed_ops.pipelines.replay.progress import announcing_compilation
from delayed_ops.pipelines.stream.summary import first_summary

from delayed_ops.columns import Layout
from delayed_ops.config import Config
from delayed_ops.errors import SettingsError
from delayed_ops.io import files
from delayed_ops.io.history import SUMMARY
from delayed_ops.io.inputs import check_fields, find_files
from delayed_ops.io.messages import MessageFormat
from delayed_ops.records import Kind
from delayed_ops.runtime.driver import Driver
from delayed_ops.state.fit import terms_of
from delayed_ops.state.folder import Manifest
from delayed_ops.state.saving import load_snapshot, open_state
from delayed_ops.tables.output import Output
from delayed_ops.times import BEFORE_ALL

_SAY_OUTCOME = "say which column the losses have, with --outcome loss|reward"


class _StoppedBeforeStart(Exception):
    pass


def run(args: Namespace, formats: Mapping[Kind, MessageFormat], layout: Layout) -> None:
    folder = _output_folder(args.output)
    given: dict[Kind, str] = {"loss": args.losses}
    given |= {"decision": args.decisions} if args.decisions else {}
    with suppress(_StoppedBeforeStart), ExitStack() as stack:
        stack.enter_context(announcing_compilation())
        stop = stack.enter_context(_stopping_on_signals())
        checkpoint = stack.enter_context(open_checkpoint(Path(folder)))
        status = stack.enter_context(showing_status(args.metrics_host, args.metrics_port))
        _check_command(checkpoint, args, given)
        topic = addresses.open_policy_topic(args.policies, args) if args.policies else None
        sources = {
            kind: stack.enter_context(
                closing(
                    addresses.open_source(
                        where, kind, formats[kind], layout, args, checkpoint, stop
                    )
                )
            )
            for kind, where in given.items()
        }

        def outcome() -> str:
            named = (set(layout.renames("loss")), formats["loss"].columns())
            return _outcome(named, sources["loss"], stop, args.stop_when_idle)

        first, carried = None, Output()
        if checkpoint.get("summary"):
            config = _stored_config(checkpoint, args)
        else:
            _check_field_names(given, layout)
            first = _first_driver(checkpoint, args, outcome, carried)
            config = first.config
        clock = Clock(config, Seen(**checkpoint.get("seen", {})))
        if first:
            clock.seen.start_cut = first.start_cut
            clock.observe("loss", np.array(first.latest_losses, np.int64), wall_clock())
        account = Account(checkpoint, config)
        results = Results(folder, checkpoint, args.write_every, account, {"layout": vars(layout)})
        results.add(carried)
        inbox = Inbox(checkpoint)
        Loop(
            config,
            sources,
            checkpoint,
            inbox,
            clock,
            Learning(config, checkpoint, inbox, first),
            results,
            Publisher(folder, topic, args.policy_format),
            status,
            stop,
            args.stop_when_idle,
        ).run()


def _output_folder(output: str) -> str:
    if not files.is_local(output):
        raise SettingsError(
            f"--output {output}: without --runner it is a local folder, as it holds the checkpoint"
        )
    folder = Path(files.absolute(output))
    if folder.is_file():
        raise SettingsError(f"--output {output} is a file, not a folder")
    if not (folder / CHECKPOINT).exists() and any(
        (folder / n).exists() for n in (SUMMARY, "state")
    ):
        raise SettingsError(
            f"{output} holds another run, with no checkpoint of a stream: choose another --output. "
            f"To go on from that run, add --start-from {output}"
        )
    folder.mkdir(parents=True, exist_ok=True)
    return str(folder)


def _check_command(checkpoint: Checkpoint, args: Namespace, given: Mapping[Kind, str]) -> None:
    """Until a row has been read, a command with a slip in it may simply be mended."""
    sources = {kind: addresses.identity(address) for kind, address in given.items()}
    command = {"sources": sources, "format": args.format}
    command |= {"settings": given_settings(args), "start": args.start_from}
    if (before := checkpoint.get("command")) and before != json.loads(json.dumps(command)):
        if not has_read_rows(checkpoint):
            checkpoint.clear()
        elif before["format"] != args.format:
            raise SettingsError(f"{args.output} holds {before['format']} files: give that --format")
        elif before["sources"] != sources:
            raise SettingsError(
                f"the stream in {args.output} reads {' and '.join(before['sources'].values())}. "
                f"For other sources, choose another --output and add --start-from {args.output}"
            )
    checkpoint.put("command", command)


def _check_field_names(given: Mapping[Kind, str], layout: Layout) -> None:
    """As a replay does, where every input already has files."""
    if all(addresses.identity(address) == addresses.FILES for address in given.values()):
        found = {kind: find_files([address], required=False) for kind, address in given.items()}
        if all(found.values()):
            check_fields(found, layout)


def _stored_config(checkpoint: Checkpoint, args: Namespace) -> Config:
    settings, terms = checkpoint.get("summary")["settings"], checkpoint.get("terms")
    stored = Manifest(settings, terms, 0, 0, latest_losses=[], parts={}, inputs={})
    config = stored.config(**given_settings(args))
    stored.check_fits(config)
    return config


def _first_driver(
    checkpoint: Checkpoint, args: Namespace, outcome: Callable[[], str], carried: Output
) -> Driver:
    state, start = open_state(args.start_from) if args.start_from else ("", None)
    config = job_config(given_settings(args), start, bool(args.decisions), outcome)
    since = start.cut if start else BEFORE_ALL
    checkpoint.put(
        "summary", first_summary(config, args.format, args.output, args.start_from, since)
    )
    checkpoint.put("terms", terms_of(config))
    if not start:
        return Driver(config)
    start.check_fits(config)
    snapshot = load_snapshot(state, start)
    snapshot.count_undecided(carried.tally, "carried")
    return Driver.for_stream(config, snapshot, start.latest_losses)


def _outcome(
    named: tuple[set[str], ...], losses: Source, stop: threading.Event, patience: float | None
) -> str:
    """From the options, or else from the first loss."""
    for names in named:
        if len(found := {"loss", "reward"} & names) == 1:
            return found.pop()
    began, has_said = time.monotonic(), False
    while not stop.is_set():
        try:
            if (seen := losses.outcomes()) is not None:
                if len(seen) != 1:
                    has = "both a loss and a reward" if seen else "neither a loss nor a reward"
                    raise SettingsError(f"the first losses have {has}: {_SAY_OUTCOME}, or --field")
                return seen.pop()
            why, is_read = "there is no loss yet", losses.caught_up
        except Unreachable as error:
            why, is_read = f"{error.args[0]} cannot be reached: {error.args[1]}", False
        if patience is not None and time.monotonic() - began >= patience and is_read:
            raise SettingsError(f"no loss has come: {_SAY_OUTCOME}")
        if not has_said:
            say(f"waiting to see whether the outcome is loss or reward, as {why}")
        has_said = not stop.wait(0.2)
    raise _StoppedBeforeStart


@contextmanager
def _stopping_on_signals() -> Iterator[threading.Event]:
    """A first SIGTERM or Ctrl-C asks for a clean stop. A second one ends the process at once."""
    stop = threading.Event()

    def ask_to_stop(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        # This thread may be holding the event's lock.
        threading.Thread(target=stop.set).start()

    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGINT) if is_main else ()
    before = {number: signal.signal(number, ask_to_stop) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)

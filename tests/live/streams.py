"""Running `delayed-ops stream` in this process, on a thread, or in a process of its own."""

import json
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from unittest.mock import patch

from delayed_ops.pipelines.cli import main
from delayed_ops.pipelines.live import start

from delayed_ops import Config, Engine
from delayed_ops.io.outputs import read_output
from tests import compare
from tests.live.brokers import as_json
from tests.logs import decision, loss

SETTINGS = ["--outcome=loss", "--window=20", "--missing=1", "--publish-every=10"]
CONFIG = Config(window=20, missing=1, publish_every=10)
TO_THE_END = "--stop-when-idle=0"


def make_log(count, start=0, spacing=1):
    """Decisions and losses, each in time order. A tenth of the decisions get no loss."""
    chance, decisions, losses = random.Random(start), [], []
    for number in range(count):
        name, learner, at = f"d{start}-{number}", chance.choice("xyz"), start + number * spacing
        decisions.append(decision(name, at, chance.choice("abcd"), learner))
        if chance.random() < 0.9:
            losses.append(loss(name, at + chance.uniform(0, 15), chance.random(), learner))
    return decisions, sorted(losses, key=lambda row: row["event_time"])


def until(rows, last):
    """The rows up to the time of the row `last`, and the others."""
    time = last["event_time"]
    return [r for r in rows if r["event_time"] <= time], [r for r in rows if r["event_time"] > time]


def lines(rows):
    return b"".join(as_json(row) + b"\n" for row in rows)


def put(path, rows):
    """The file appears whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    (draft := path.with_name(".draft")).write_bytes(lines(rows))
    draft.replace(path)


def put_log(folder, decisions, losses, name="0"):
    put(folder / f"decisions/{name}.jsonl", decisions)
    put(folder / f"losses/{name}.jsonl", losses)


def on_folders(folder, output="out"):
    inputs = [f"--{name}={folder / name}" for name in ("decisions", "losses")]
    return [*inputs, f"--output={folder / output}"]


def on_kafka(broker, folder, suffix=""):
    names = ("decisions", "losses", "policies")
    topics = [f"--{name}=kafka://{broker.address}/{name}{suffix}" for name in names]
    return [*topics, f"--output={folder / 'out'}"]


def stream(*arguments):
    return main(["stream", *map(str, arguments)])


@contextmanager
def in_background(*arguments):
    """It is stopped as by SIGTERM when the block ends."""
    stop = threading.Event()
    signals = patch.object(start, "_stopping_on_signals", lambda: nullcontext(stop))
    with signals, ThreadPoolExecutor(1) as thread:
        running = thread.submit(stream, "--write-every=0", *arguments)
        try:
            yield running
        finally:
            stop.set()
        assert running.result() == 0


@contextmanager
def as_process(*arguments):
    command = [sys.executable, "-m", "delayed_ops.pipelines", "stream", *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as child:
        try:
            yield child
        finally:
            child.kill()


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def summary(output):
    return json.loads((output / "summary.json").read_text())


def rows_read(output):
    if not (output / "summary.json").exists():
        return 0
    return sum(summary(output)[name]["read"] for name in ("decisions", "losses"))


def learned(decisions, losses):
    return Engine(CONFIG).advance(decisions, losses)


def has_slots(output, count):
    return lambda: len(read_output(output, "slots")) >= count


def assert_slots_of(output, decisions, losses):
    expected = learned(decisions, losses).slots
    assert len(expected)
    compare.assert_same_slots(read_output(output, "slots"), expected)

"""Prints the speed of both jobs on Flink at parallelism 2, with everything on this machine.

python -m tests.runners.components run tests.runners.figures [replay] [stream] [latency]
"""

import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tests.runners import components
from tests.runners.backlog import DEXP3, LONG_AGO, make_log
from tests.runners.jobs import DELAYED_OPS, flink_stream, on
from tests.runners.topics import Topics

REPLAY_DECISIONS, STREAM_DECISIONS, LEARNERS, TIMED_LOSSES = 2_000_000, 1_000_000, 100, 100
REPEATS = 3
SETTINGS = ["--outcome=loss", "--window=1m", "--key-groups=8"]


def replay(folder, flink, _):
    log = make_log(LONG_AGO, REPLAY_DECISIONS, learners=LEARNERS)
    command = [*DELAYED_OPS, "replay", *SETTINGS, *on(flink), "--parallelism=2"]
    for name, rows in log.items():
        file = folder / f"{name}.parquet"
        pq.write_table(pa.Table.from_pylist(rows), file, row_group_size=250_000)
        command.append(f"--{name}={file}")
    for state in ("cold", "warm"):
        start = time.monotonic()
        with components.process([*command, f"--output={folder / state}"], folder / "log") as job:
            assert job.wait(900) == 0
        _print_rate(f"replay of Parquet, {state} JVM, launch to exit", log, start)


def stream(folder, flink, topics):
    """This release and the last take turns on one backlog, each as its docs launch it.

    A run is timed from the job's start until a consumer has every learner's last whole tick.
    """
    log = make_log(LONG_AGO, STREAM_DECISIONS, learners=LEARNERS)
    for name, rows in log.items():
        topics.send(name, rows)
    last_tick = log["losses"][-1]["event_time"].replace(second=0, microsecond=0)
    messages, rates = sum(map(len, log.values())), {"0.1.0": [], "now": []}
    del log

    def seconds_of(released, java):
        sink, out = Topics(topics.brokers), tempfile.mkdtemp(dir=folder)
        arguments = [*topics.arguments[:2], sink.arguments[2], *SETTINGS, f"--output={out}"]
        arguments += [f"--expansion-service={java}"] if released else []
        caught_up, seen = set(), 0

        def all_learned():
            nonlocal seen
            for policy in sink.policies()[seen:]:
                seen += 1
                if datetime.fromisoformat(policy["as_of"]) >= last_tick:
                    caught_up.add(policy["learner_id"])
            return len(caught_up) == LEARNERS

        with flink_stream(flink, arguments, folder / "log", released) as job:
            start = time.monotonic()
            job.wait_for(all_learned, "the backlog", 900)
            return time.monotonic() - start

    with components.expansion_service(folder) as java:
        for _ in range(REPEATS):
            for name, found in rates.items():
                found.append(messages / seconds_of(name != "now", java))
                print(f"{name}: {found[-1]:,.0f} messages a second", flush=True)
    before, now = map(statistics.median, rates.values())
    print(
        f"backlog of {messages:,} JSON messages in Kafka, medians of {REPEATS}: "
        f"{now:,.0f} a second, {now / before:.1f} times the {before:,.0f} of 0.1.0"
    )


def latency(folder, flink, topics):
    """Each loss is sent at its own time, and timed until a consumer has the policy with it."""
    sent, seconds = [], []

    def step():
        now = datetime.now(UTC)
        for partition in range(topics.partitions):
            row = {"decision_id": f"{len(sent)}", "event_time": now, "arm": "a", "loss": 0.5}
            topics.send("decisions", [row], partitions=[partition])
            topics.send("losses", [row], partitions=[partition])
            sent.append(time.monotonic())
        pause = time.monotonic() + 0.23
        while time.monotonic() < pause:
            version = max((policy["version"] for policy in topics.policies()), default=0)
            seconds.extend(time.monotonic() - start for start in sent[len(seconds) : version])

    # The paper's learner, whose version is the number of its updates.
    arguments = [*topics.arguments, *SETTINGS, *DEXP3, f"--output={folder}"]
    with flink_stream(
        flink, [*arguments, "--publish-every=1", "--lateness=1"], folder / "log"
    ) as job:
        job.wait_for(lambda: step() or seconds, "the first policy")
        job.wait_for(lambda: step() or len(sent) - len(seconds) < 50, "the job to catch up")
        warm = len(sent)
        job.wait_for(lambda: step() or len(seconds) >= warm + TIMED_LOSSES, "the policies")
    print(
        f"loss to policy, with --publish-every=1 --lateness=1: "
        f"median {statistics.median(seconds[warm:]):.1f} s, longest {max(seconds[warm:]):.1f} s"
    )


def _print_rate(what, log, start):
    events, seconds = sum(map(len, log.values())), time.monotonic() - start
    print(f"{what}: {events:,} events in {seconds:.0f} s, {events / seconds:,.0f} a second")


def main(names):
    with tempfile.TemporaryDirectory() as root, ExitStack() as running:

        def folder_for(function):
            return Path(tempfile.mkdtemp(prefix=function.__name__, dir=root))

        flink, kafka = (
            running.enter_context(start(folder_for(start)))
            for start in (components.flink, components.kafka)
        )
        for figure in (replay, stream, latency):
            if figure.__name__ in names or not names:
                figure(folder_for(figure), flink, Topics(kafka))


if __name__ == "__main__":
    main(sys.argv[1:])

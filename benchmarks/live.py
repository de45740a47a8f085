"""Measures `delayed-ops stream` in one process, and prints the table of docs/deploying.md.

It starts the Kafka broker that `make test-runners` installs, in a network namespace that has only
loopback. The exit status is 1 if a target is missed.
"""

import argparse
import io
import json
import os
import random
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from datetime import UTC, datetime
from pathlib import Path
from statistics import median

import fastavro
from confluent_kafka import Consumer, Producer, TopicPartition, admin

from benchmarks.shapes import Shape
from delayed_ops.records import avro_schema
from delayed_ops.tables.arrays import as_rows
from tests.runners import components

STREAM = [sys.executable, "-m", "delayed_ops.pipelines", "stream"]
PARTITIONS, TICK, LATENESS = 4, 1, 1
# A child's peak memory starts from its parent's, so a small process in between measures it.
_WATCH = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss / 2**20)
"""


def new_topics(brokers, *names):
    topics = [f"{name}-{uuid.uuid4().hex}" for name in names]
    manager = admin.AdminClient({"bootstrap.servers": brokers, "log_level": 0})
    for made in manager.create_topics([admin.NewTopic(t, PARTITIONS) for t in topics]).values():
        made.result(60)
    return topics


def as_json(row):
    return json.dumps(row, default=datetime.isoformat).encode()


def load(brokers, topic, name, table, format):
    schema = fastavro.parse_schema(avro_schema(name))

    def as_avro(row):
        fastavro.schemaless_writer(encoded := io.BytesIO(), schema, row)
        return encoded.getvalue()

    producer = Producer({"bootstrap.servers": brokers, "linger.ms": 20, "log_level": 0})
    for start in range(0, len(table), 50_000):
        for row in as_rows(table.slice(start, 50_000)):
            value = as_json(row) if format == "json" else as_avro(row)
            producer.produce(topic, value, row["learner_id"])
        assert producer.flush(60) == 0


def cost_of(command):
    """Seconds, seconds of CPU, and the peak memory in GiB."""
    os.sync()
    done = subprocess.run([sys.executable, "-c", _WATCH, *command], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return tuple(map(float, done.stdout.split()))


def backlog(brokers, folder, shape, seed, format, repeats):
    """The medians of whole commands, ours and the peer's, which take turns."""
    names, tables = ("decisions", "losses"), shape.tables(seed)
    topics, count, output = new_topics(brokers, *names), sum(map(len, tables)), folder / "out"
    for topic, name, table in zip(topics, names, tables, strict=True):
        load(brokers, topic, name, table, format)
    ours = [*STREAM, *(f"--{n}=kafka://{brokers}/{t}" for n, t in zip(names, topics, strict=True))]
    ours += [f"--policies=kafka://{brokers}/{new_topics(brokers, 'policies')[0]}", *shape.options]
    ours += [f"--output={output}", f"--message-format={format}", "--outcome=loss"]
    peer = [sys.executable, "-m", "benchmarks.live_peer", brokers, *topics, format]
    runs = []
    for _ in range(repeats + 1):  # The first compiles, and warms the broker.
        commands = [*ours, "--stop-when-idle=0"], [*peer, str(count), str(shape.arms)]
        runs.append(list(map(cost_of, commands)))
        summary = json.loads((output / "summary.json").read_text())
        assert sum(summary[name]["read"] for name in names) == count
        assert summary["updates"] > 0.99 * len(tables[1])
        shutil.rmtree(output)
    return count, [
        list(map(median, zip(*side, strict=True))) for side in zip(*runs[1:], strict=True)
    ]


def latencies(brokers, folder, samples):
    """From the moment a loss's tick and the lateness have passed, to its policy at a consumer."""
    names = "decisions", "losses", "policies"
    decisions, losses, policies = topics = new_topics(brokers, *names)
    command = [
        *STREAM,
        *(f"--{n}=kafka://{brokers}/{t}" for n, t in zip(names, topics, strict=True)),
    ]
    command += [f"--output={folder / 'latency'}", "--outcome=loss", "--window=1h", "--arms=a,b"]
    command += [f"--publish-every={TICK}", f"--lateness={LATENESS}"]
    producer = Producer({"bootstrap.servers": brokers})
    consumer = Consumer({"bootstrap.servers": brokers, "group.id": "unused"})
    consumer.assign([TopicPartition(policies, number, 0) for number in range(PARTITIONS)])
    found = []
    with components.process(command, folder / "latency.log"):
        for number in range(samples + 1):  # The first waits for the start.
            time.sleep(random.uniform(0, TICK))
            row = {"learner_id": f"l{number}", "decision_id": "d", "event_time": datetime.now(UTC)}
            producer.produce(decisions, as_json(row | {"arm": "a", "probability": 0.5}))
            producer.produce(losses, as_json(row | {"loss": 0.5}))
            producer.flush(60)
            while (message := consumer.poll(120)).key() != row["learner_id"].encode():
                pass
            assert json.loads(message.value())["version"]
            due = -(-row["event_time"].timestamp() // TICK) * TICK + LATENESS
            found.append(time.time() - due)
    return found[1:]


def measure(args, brokers, folder):
    """Rows of the table, each with whether its target is met."""
    for format in args.formats:
        shape = Shape(events=args.events)
        count, (ours, peer) = backlog(brokers, folder, shape, args.seed, format, args.repeats)
        cells = (
            f"{count / s:,.0f}/s, {cpu:.1f} s of CPU, {gb:.2f} GiB" for s, cpu, gb in (ours, peer)
        )
        ratio = peer[0] / ours[0]
        yield (
            f"{count:,} messages, {format} | {' | '.join(cells)} | {ratio:.2f}× | ≥ 2×",
            ratio >= 2,
        )
    if args.samples:
        found = latencies(brokers, folder, args.samples)
        cell = f"median {median(found):.2f} s, longest {max(found):.2f} s"
        yield f"loss to policy, beyond tick and lateness | {cell} | | | < 0.5 s", max(found) < 0.5


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.live", description=__doc__)
    parser.add_argument("--events", type=int, default=4_000_000)
    parser.add_argument("--formats", nargs="*", choices=("json", "avro"), default=["json", "avro"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--samples", type=int, default=20, help="of the latency")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if not args.isolated:
        components.PYTHON = Path(sys.executable)  # This environment has river.
        components._run_isolated("benchmarks.live", "--isolated", *sys.argv[1:])

    print(f"Seed {args.seed}.\n\n| what | ours | the hand-written consumer | result | target | |")
    print("| --- " * 6 + "|")
    all_met = True
    with tempfile.TemporaryDirectory() as folder, components.kafka(Path(folder)) as brokers:
        for row, met in measure(args, brokers, Path(folder)):
            print(f"| {row} | {'met' if met else '**missed**'} |", flush=True)
            all_met &= met
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())

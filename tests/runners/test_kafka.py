"""`delayed-ops stream` on Flink at parallelism 2, between Kafka topics."""

import json
import os
import random
import signal
import subprocess
from base64 import b64decode
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from delayed_ops import Engine, load_policies
from delayed_ops.io.outputs import read_output
from tests import compare
from tests.runners import closed_loop
from tests.runners.backlog import (
    CONFIG,
    DEXP3,
    DEXP3_PARAMS,
    LONG_AGO,
    SETTINGS,
    distinct,
    learned,
    make_log,
)
from tests.runners.jobs import flink_stream
from tests.runners.topics import Topics

pytestmark = [pytest.mark.runners, pytest.mark.timeout(600)]


@pytest.fixture
def topics(kafka):
    return Topics(kafka)


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def launch(flink, topics, output, tmp_path):
    def launch(*more, settings=SETTINGS, released=False):
        arguments = [*topics.arguments, f"--output={output}", "--write-every=1", *settings]
        arguments += ["--lateness=1", "--checkpointing_interval=2000"]
        arguments += ["--number_of_execution_retries=0", *more]
        return flink_stream(flink, arguments, tmp_path / "job.log", released)

    return launch


def slots_in(output):
    return distinct(read_output(output, "slots"))


def test_a_backlog_with_bad_messages_gives_a_replays_slots_and_a_drain_its_state(
    launch, topics, output, tmp_path
):
    log = make_log(LONG_AGO, 3000)
    engine, expected = learned(log)
    bad = [None, b"\xff\x00{", b"[" * 100_000, b'{"event_time": "soon"}']
    for data in bad:
        topics.send_bytes("losses", data, LONG_AGO)
    disorder = partial(random.Random(0).uniform, 0, 0.9)  # seconds, within the lateness
    for name, rows in log.items():
        topics.send(name, sorted(rows, key=lambda row: row["event_time"].timestamp() + disorder()))

    with launch() as job:
        job.wait_for(lambda: len(slots_in(output)) >= len(expected.slots), "the slots")
        job.stop(tmp_path / "savepoints", drain=True)

    compare.assert_same_slots(read_output(output, "slots"), expected.slots)
    details = read_output(output, "rejected")["detail"].to_pylist()
    assert all(topics.names["losses"] in detail for detail in details)
    kept = Counter(b64decode(detail.rpartition("base64:")[2]) for detail in details)
    assert kept == Counter(data or b"" for data in bad)
    final = [policy for policy in topics.policies() if policy["final"]]
    # The model is text, which shows even a difference in rounding.
    compare.assert_same_policies(final, engine.policies().drop_columns("model"))
    for learner in {policy["learner_id"] for policy in final}:
        versions = [p["version"] for p in topics.policies() if p["learner_id"] == learner]
        assert versions == sorted(versions)
    (state,) = output.glob("state-*")
    assert Engine.load(state).pending() == engine.pending() != {"decisions": 0, "losses": 0}


class Present:
    """A log that begins now, sent a part at a time. Each part is sent before its time comes."""

    def __init__(self, topics, output):
        self._topics, self._output = topics, output
        self.log = {"decisions": [], "losses": []}
        self._parts = 0

    def send_part(self, losses_to=None):
        part = make_log(datetime.now(UTC) + timedelta(seconds=5), 300)
        self._parts += 1
        for name, rows in part.items():
            rows = [row | {"decision_id": f"{self._parts}-{row['decision_id']}"} for row in rows]
            self._topics.send(name, rows, losses_to if name == "losses" else None)
            self.log[name] += rows
        self.expected = learned(self.log)[1].slots

    def is_published(self):
        """Whether the watermark, less the lateness, has passed the last loss."""
        latest = self.log["losses"][-1]["event_time"]
        times = [datetime.fromisoformat(policy["as_of"]) for policy in self._topics.policies()]
        is_over = datetime.now(UTC) > latest + timedelta(seconds=4)
        return is_over and max(times, default=LONG_AGO) > latest - timedelta(seconds=1)

    def wait_for_slots(self, job):
        job.wait_for(lambda: len(slots_in(self._output)) >= len(self.expected), "the slots")


def python_workers(launcher):
    found = subprocess.run(
        ["pgrep", "--session", str(launcher.pid), "--full", "SdkHarness"], capture_output=True
    )
    return list(map(int, found.stdout.split()))


def test_a_killed_worker_recovers_from_its_checkpoint(launch, topics, output):
    present = Present(topics, output)
    present.send_part()
    # Checkpoints far apart, so that work which is already written has to be done again.
    in_a_process = "--experiments=use_loopback_process_worker"
    with launch(
        in_a_process, "--checkpointing_interval=3600000", "--number_of_execution_retries=9"
    ) as job:
        present.wait_for_slots(job)
        job.checkpoint()
        present.send_part()
        present.wait_for_slots(job)
        restored = job.restores()
        for worker in python_workers(job.launcher):
            os.kill(worker, signal.SIGKILL)
        present.send_part()
        present.wait_for_slots(job)
        assert job.restores() > restored

    compare.assert_same_slots(slots_in(output), present.expected)
    assert len(read_output(output, "slots")) > len(present.expected)


def test_a_savepoint_keeps_pending_decisions_and_rows_that_wait_for_a_file(
    launch, topics, output, tmp_path
):
    present = Present(topics, output)
    present.send_part()
    with launch("--write-every=1h") as job:
        job.wait_for(topics.policies, "a policy")
        savepoint = job.stop(tmp_path / "savepoints")
    assert not slots_in(output)

    present.send_part()
    with launch(f"--savepoint_path={savepoint}", "--parallelism=1") as job:
        job.wait_for(present.is_published, "the last tick")
        job.stop(tmp_path / "drains", drain=True)
    compare.assert_same_slots(read_output(output, "slots"), present.expected)


def test_a_savepoint_of_the_last_release_is_restored_whole(
    launch, topics, output, tmp_path, expansion_service
):
    """It has offsets, learners, pending decisions and rows without a file."""
    present, java = Present(topics, output), f"--expansion-service={expansion_service}"
    settings = [*SETTINGS, *DEXP3, java]
    rarely = "--checkpointing_interval=3600000"  # With this connector, one can make rows late.
    present.send_part()
    with launch("--write-every=1h", rarely, settings=settings, released=True) as job:
        job.wait_for(present.is_published, "the last tick")
        savepoint = job.stop(tmp_path / "savepoints")
    assert not slots_in(output)

    present.send_part()
    with launch(f"--savepoint_path={savepoint}", rarely, settings=settings) as job:
        job.wait_for(present.is_published, "the last tick")
        job.stop(tmp_path / "drains", drain=True)

    engine, _ = learned(present.log, replace(CONFIG, learner="dexp3", params=DEXP3_PARAMS))
    compare.assert_same_slots(read_output(output, "slots"), present.expected)
    assert not len(read_output(output, "rejected"))
    compare.assert_same_policies([p for p in topics.policies() if p["final"]], engine.policies())
    state = max(output.glob("state-*"))
    assert Engine.load(state).pending() == engine.pending()


def test_a_drain_in_a_backlog_loses_nothing_and_a_quiet_learner_is_published_again(
    launch, topics, output, tmp_path
):
    """An open transaction keeps the job from reading on in the decisions, but not in the losses."""
    log = make_log(LONG_AGO, 2000)
    quiet = {"learner_id": "quiet", "decision_id": "q", "event_time": LONG_AGO}
    log["decisions"].insert(0, quiet | {"arm": "a", "probability": 0.5})
    whole = learned(log)[1].slots
    topics.send("losses", log["losses"])
    topics.send("decisions", log["decisions"][:1500])
    with topics.transaction(commit=True):
        topics.send("decisions", log["decisions"][1500:])
        with launch() as job:
            job.wait_for(lambda: slots_in(output), "some slots")
            job.stop(tmp_path / "savepoints", drain=True)
    assert len(slots_in(output)) < 1500

    (state,), before = output.glob("state-*"), len(topics.policies())
    with launch(f"--start-from={state}", settings=["--key-groups=3"]) as job:
        job.wait_for(lambda: len(slots_in(output)) >= len(whole), "the slots")
        job.wait_for(
            lambda: "quiet" in [p["learner_id"] for p in topics.policies()[before:]], "its policy"
        )
    compare.assert_same_slots(read_output(output, "slots"), whole)
    assert load_policies(output)["quiet"].version > 0


def test_empty_and_new_partitions_transactions_and_stray_times_stall_and_spoil_nothing(
    launch, topics, output
):
    log = make_log(LONG_AGO, 1000)
    stray = log["decisions"][0] | {"decision_id": "x", "event_time": datetime.now(UTC)}
    with topics.transaction(commit=False):
        topics.send("losses", [row | {"loss": 0.0} for row in log["losses"]], partitions=[0])
    with topics.transaction(commit=True):  # Its marker is each partition's last offset.
        topics.send("decisions", [stray, *log["decisions"]])
    topics.send("losses", log["losses"], partitions=[0])
    present = Present(topics, output)
    present.log = log

    with launch("--kafka-config=group.id=theirs") as job:
        job.wait_for(lambda: len(slots_in(output)) >= len(learned(log)[1].slots), "the backlog")
        topics.add_partition("losses")
        present.send_part(losses_to=[topics.partitions])
        log["decisions"].append(stray)
        present.expected = learned(log)[1].slots
        present.wait_for_slots(job)
    compare.assert_same_slots(read_output(output, "slots"), present.expected)
    assert topics.committed("losses", "theirs") == 0


def test_a_policy_of_over_a_megabyte_reaches_servers(launch, topics):
    chance = random.Random(0)
    arms = [chance.randbytes(150).hex() for _ in range(9000)]
    rows = [{"learner_id": "wide", "event_time": LONG_AGO, "arm": a, "loss": 0.5} for a in arms]
    topics.send("losses", rows)
    with launch("--decisions=", settings=["--outcome=loss", "--key-groups=2"]) as job:
        (policy,) = job.wait_for(topics.policies, "the policy")
    assert sorted(policy["arms"]) == sorted(arms)


def test_the_closed_loop_finds_the_best_arm(launch, topics, tmp_path):
    def mostly_the_best():
        served = Counter(choice["arm"] for choice in closed_loop.visit(100))
        return served["b"] >= 80

    settings = ["--outcome=reward", "--window=3", "--publish-every=1", "--key-groups=4"]
    with launch(settings=settings) as job, closed_loop.service(topics, tmp_path / "service.log"):
        job.wait_for(mostly_the_best, "the best arm to be served")


def test_the_service_never_goes_back_to_an_older_version(topics, tmp_path):
    def publish(*versions):
        for version in versions:
            policy = {"learner_id": "ads", "version": version, "arms": ["a"], "probabilities": [1]}
            topics.send_bytes("policies", json.dumps(policy).encode(), LONG_AGO)

    publish(7, 9, 8)
    topics.send_bytes("policies", b"not a policy", LONG_AGO)
    with closed_loop.service(topics, tmp_path / "service.log"):
        assert closed_loop.choose()["version"] == 9

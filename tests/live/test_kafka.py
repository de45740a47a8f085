"""Against librdkafka's mock cluster. tests/runners/test_live_kafka.py has what needs a real one."""

import json
import os
import signal
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from delayed_ops.pipelines.live import loop

from delayed_ops import Config, Engine
from delayed_ops.io.outputs import read_output
from delayed_ops.serving.messages import PolicyReader
from tests.live import streams
from tests.live.brokers import Broker
from tests.live.streams import SETTINGS, TO_THE_END, make_log, on_kafka, stream, wait_for
from tests.logs import decision, loss


@pytest.fixture
def broker():
    return Broker()


def served(broker):
    reader = PolicyReader()
    for message in broker.messages("policies"):
        reader.take(*message)
    return reader


def test_a_backlog_in_any_partitions_gives_a_replays_slots_over_two_runs(broker, tmp_path):
    decisions, losses = make_log(400)
    broker.send("decisions", decisions[200:][::-1], 0)
    broker.send("decisions", decisions[:200], 1)
    broker.send("losses", [*losses[:150], b"\xff", None], 3)
    command = [*on_kafka(broker, tmp_path), *SETTINGS[1:], TO_THE_END]  # It finds the outcome.
    assert stream(*command) == 0
    broker.send("losses", losses[250:], 0)
    broker.send("losses", losses[150:250], 2)
    assert stream(*command) == 0

    streams.assert_slots_of(tmp_path / "out", decisions, losses)
    details = sorted(read_output(tmp_path / "out", "rejected")["detail"].to_pylist())
    places = [detail.partition(":")[0] for detail in details]
    assert places == ["losses partition 3 offset 150", "losses partition 3 offset 151"]
    for row in Engine.load(tmp_path / "out").policies().to_pylist():
        assert served(broker).of(row["learner_id"]).probabilities == tuple(row["probabilities"])


def test_idle_partitions_and_a_future_stamp_stall_nothing_and_time_nothing_out(broker, tmp_path):
    settings = ["--outcome=loss", "--window=10m", "--missing=1", "--release=arrival"]
    settings += ["--publish-every=0.2", "--lateness=0.2"]
    with streams.in_background(*on_kafka(broker, tmp_path), *settings):
        now = {"event_time": datetime.now(UTC)}
        ahead = {"event_time": now["event_time"] + timedelta(minutes=30)}
        broker.send("decisions", [decision(name, 0) | now for name in ("quick", "open", "ahead")])
        broker.send("losses", [loss("ahead", 0) | ahead, loss("quick", 0) | now], 2)
        wait_for(lambda: served(broker).of("shop").version)
    assert read_output(tmp_path / "out", "slots")["decision_id"].to_pylist() == ["quick"]
    assert Engine.load(tmp_path / "out").pending() == {"decisions": 2, "losses": 1}


def test_offsets_that_retention_removed_are_an_error(broker, tmp_path, capsys):
    decisions, losses = make_log(50)
    broker.send("decisions", decisions)
    broker.send("losses", losses[:10])
    command = [*on_kafka(broker, tmp_path), *SETTINGS, TO_THE_END]
    assert stream(*command) == 0
    for row in losses[10:]:  # The mock keeps 5 MB of a partition.
        broker.send("losses", [row | {"padding": "." * 200_000}])
    assert stream(*command) == 2
    assert "of losses partition 0 were deleted before they were read" in capsys.readouterr().err
    assert stream(*command, "--skip-lost") == 0
    assert 20 < streams.summary(tmp_path / "out")["losses"]["read"] < len(losses)


def test_a_broker_that_goes_away_is_waited_for(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("delayed_ops.pipelines.live.kafka._REQUEST_SECONDS", 0.5)
    script = "from tests.live.brokers import Broker; b = Broker(); print(b.address); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    decisions, losses = make_log(100)
    with subprocess.Popen([sys.executable, "-uc", script], **pipes) as child:
        try:
            broker = Broker(child.stdout.readline().strip())
            broker.send("decisions", decisions)
            broker.send("losses", losses[:50])
            with streams.in_background(*on_kafka(broker, tmp_path), *SETTINGS, "--lateness=1"):
                wait_for(streams.has_slots(tmp_path / "out", 1))
                child.send_signal(signal.SIGSTOP)
                wait_for(lambda: "waiting for" in capsys.readouterr().err)
                child.send_signal(signal.SIGCONT)
                broker.send("losses", losses[50:])
                expected = len(streams.learned(decisions, losses).slots)
                wait_for(streams.has_slots(tmp_path / "out", expected))
        finally:
            child.kill()
    streams.assert_slots_of(tmp_path / "out", decisions, losses)


def test_a_quiet_learners_large_policy_is_published_at_the_start_and_again(
    broker, tmp_path, monkeypatch
):
    arms = [os.urandom(60).hex() for _ in range(10_000)]
    engine = Engine(Config(window=20, arms=arms))
    engine.advance([decision("d", 0, arms[0])], [loss("d", 1)])
    engine.save(tmp_path / "state")
    assert len(json.dumps(engine.policies()["arms"].to_pylist())) > 1_200_000
    monkeypatch.setattr(loop, "_BETWEEN_REPEATS", 0.5)
    with streams.in_background(*on_kafka(broker, tmp_path), f"--start-from={tmp_path / 'state'}"):
        wait_for(lambda: len(broker.messages("policies")) >= 4)
    assert served(broker).of("shop").arms == tuple(arms)


@pytest.mark.parametrize(
    ("option", "complaint"),
    [
        ("--kafka-config=security.protocl=5", "No such configuration property"),
        ("--losses=kafka://127.0.0.1:9", "kafka://HOST:PORT/TOPIC"),
        ("--output=gs://bucket/out", "local folder"),
    ],
)
def test_a_wrong_call_is_named(option, complaint, broker, tmp_path, capsys):
    assert stream(*on_kafka(broker, tmp_path), *SETTINGS, option) == 2
    assert complaint in capsys.readouterr().err

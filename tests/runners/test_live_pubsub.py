"""`delayed-ops stream` in one process, against Google's emulator."""

import random
import socket
import time

import pytest

from delayed_ops import Engine
from delayed_ops.serving.messages import PolicyReader
from tests.live import streams
from tests.live.brokers import as_json

pytestmark = [pytest.mark.runners, pytest.mark.filterwarnings("ignore:The return_immediately")]

TOPIC, SUBSCRIPTION = "projects/live-test/topics/{}", "projects/live-test/subscriptions/{}"


def test_a_kill_loses_no_message_and_doubles_none(pubsub, tmp_path, monkeypatch, capsys):
    # With this, the clients neither look for credentials nor go to Google.
    monkeypatch.setenv("PUBSUB_EMULATOR_HOST", pubsub)
    from google.cloud.pubsub import PublisherClient, SubscriberClient

    publisher, subscriber = PublisherClient(), SubscriberClient()
    for name in ("decisions", "losses", "policies"):
        publisher.create_topic(name=TOPIC.format(name))
        subscriber.create_subscription(name=SUBSCRIPTION.format(name), topic=TOPIC.format(name))

    def publish(name, rows):
        mixed = random.Random(1).sample(rows, len(rows))
        for sent in [publisher.publish(TOPIC.format(name), as_json(row)) for row in mixed]:
            sent.result(60)

    def pull(name):
        path = SUBSCRIPTION.format(name)
        pulled = subscriber.pull(subscription=path, max_messages=999, return_immediately=True)
        return [received.message for received in pulled.received_messages]

    decisions, losses = streams.make_log(3000)
    output = tmp_path / "out"
    command = [f"--{n}=pubsub://{SUBSCRIPTION.format(n)}" for n in ("decisions", "losses")]
    command += [f"--policies=pubsub://{TOPIC.format('policies')}", f"--output={output}"]
    command += streams.SETTINGS
    assert streams.stream(*command, f"--losses=pubsub://{SUBSCRIPTION.format('slip')}") == 2
    assert "cannot read projects/live-test/subscriptions/slip" in capsys.readouterr().err

    # As after a kill between the commit and the acknowledgements.
    publish("decisions", decisions)
    publish("losses", losses[:200])
    with monkeypatch.context() as patch:
        patch.setattr(SubscriberClient, "acknowledge", lambda *_, **__: None)
        assert streams.stream(*command, "--stop-when-idle=1") == 0
    # Killed while it holds messages that it has not committed.
    with streams.as_process(*command) as child:
        assert any("reading the backlog" in line for line in child.stderr)
        publish("losses", losses[200:])
        time.sleep(0.2)
    assert streams.stream(*command, "--stop-when-idle=1") == 0

    streams.assert_slots_of(output, decisions, losses)
    assert streams.rows_read(output) == len(decisions) + len(losses)
    time.sleep(11)  # for any lease to end
    assert not pull("decisions") + pull("losses")
    reader = PolicyReader()
    for message in pull("policies"):
        reader.take(message.attributes["learner_id"].encode(), message.data)
    for row in Engine.load(output).policies().to_pylist():
        assert reader.of(row["learner_id"]).version == row["version"]


def test_a_service_that_is_away_is_waited_for(pubsub, tmp_path, monkeypatch, capsys):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("PUBSUB_EMULATOR_HOST", f"127.0.0.1:{closed.getsockname()[1]}")
        command = [f"--losses=pubsub://{SUBSCRIPTION.format('losses')}", f"--output={tmp_path}"]
        with streams.in_background(*command, "--outcome=loss", "--stop-when-idle=0") as running:
            streams.wait_for(lambda: "waiting for projects/live-test" in capsys.readouterr().err)
            assert not running.done()

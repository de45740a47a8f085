"""`delayed-ops stream` on the local runner, against Google's emulator."""

import io
import json
from base64 import b64decode
from datetime import UTC, datetime, timedelta

import fastavro
import pytest

from delayed_ops.io.outputs import read_output
from delayed_ops.records import avro_schema
from tests import compare
from tests.runners.backlog import SETTINGS, learned, make_log
from tests.runners.components import process, wait_for
from tests.runners.jobs import DELAYED_OPS

pytestmark = [pytest.mark.runners, pytest.mark.filterwarnings("ignore:The return_immediately")]

TOPIC, SUBSCRIPTION = "projects/local-test/topics/{}", "projects/local-test/subscriptions/{}"
INPUTS = ("decisions", "losses")


def confluent(name, row):
    encoded = io.BytesIO()
    fastavro.schemaless_writer(encoded, avro_schema(name), row)
    return b"\0\0\0\0\x07" + encoded.getvalue()


def test_every_message_is_accounted_for(pubsub, tmp_path, monkeypatch):
    # With this, the clients neither look for credentials nor go to Google.
    monkeypatch.setenv("PUBSUB_EMULATOR_HOST", pubsub)
    from google.cloud.pubsub import PublisherClient, SubscriberClient

    publisher, subscriber = PublisherClient(), SubscriberClient()
    for name in (*INPUTS, "policies"):
        publisher.create_topic(name=TOPIC.format(name))
        subscriber.create_subscription(name=SUBSCRIPTION.format(name), topic=TOPIC.format(name))
    output, bad, versions = tmp_path / "out", [], {}

    def publish(name, data):
        publisher.publish(TOPIC.format(name), data, event_time="not a time").result(30)

    def wait_with_traffic(condition, what):
        # Beam's local reader stops the whole job for 30 s on a quiet subscription.
        def met():
            assert job.poll() is None
            for name in INPUTS:
                bad.append(b"\xff bad %d" % len(bad))
                publish(name, bad[-1])
            return condition()

        wait_for(met, what)

    def rejected():
        details = read_output(output, "rejected")["detail"].to_pylist()
        return [b64decode(detail.rpartition("base64:")[2]) for detail in details]

    def published():
        name = SUBSCRIPTION.format("policies")
        pulled = subscriber.pull(subscription=name, max_messages=99, return_immediately=True)
        for received in pulled.received_messages:
            learner = received.message.attributes["learner_id"]
            version = json.loads(received.message.data)["version"]
            versions[learner] = max(version, versions.get(learner, 0))
        return versions

    command = [*DELAYED_OPS, "stream", *SETTINGS, "--message-format=confluent", "--lateness=15"]
    command += ["--runner=DirectRunner"]
    command += [f"--{name}=pubsub://{SUBSCRIPTION.format(name)}" for name in INPUTS]
    command += [f"--policies=pubsub://{TOPIC.format('policies')}", f"--output={output}"]
    with process([*command, "--write-every=1"], tmp_path / "job.log") as job:
        # The watermark is the wall clock, so the log begins only once the job is reading.
        wait_with_traffic(lambda: len(rejected()) > len(bad) - 30 > 0, "the job to catch up")
        log = make_log(datetime.now(UTC), 40)
        last = log["losses"][-1]  # A later loss lets every window close.
        log["losses"].append(last | {"event_time": last["event_time"] + timedelta(seconds=3)})
        for name, rows in log.items():
            for row in rows:
                publish(name, confluent(name, row))
        engine, expected = learned(log)
        final = {row["learner_id"]: row["version"] for row in engine.policies().to_pylist()}
        wait_with_traffic(lambda: published() == final, "the last policies")
        wait_with_traffic(lambda: len(read_output(output, "slots")) >= 40, "the slots")
        sent = set(bad)
        wait_with_traffic(lambda: sent <= set(rejected()), "the bad messages")

    compare.assert_same_slots(read_output(output, "slots"), expected.slots)
    assert len(set(rejected())) == len(rejected())
    assert set(rejected()) <= set(bad)

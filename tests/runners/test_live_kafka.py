"""`delayed-ops stream` in one process, in what only a real broker can show."""

import time
import uuid

import pytest

from delayed_ops.io.outputs import read_output
from tests.live import streams
from tests.live.brokers import Broker, as_json
from tests.live.streams import SETTINGS, TO_THE_END, make_log, stream, wait_for

pytestmark = pytest.mark.runners


class Topics:
    def __init__(self, address, folder):
        from confluent_kafka import admin

        self.broker, self.suffix = Broker(address), uuid.uuid4().hex
        self.admin = admin.AdminClient({"bootstrap.servers": address})
        names = [name + self.suffix for name in ("decisions", "losses", "policies")]
        for created in self.admin.create_topics([admin.NewTopic(n, 2) for n in names]).values():
            created.result(60)
        self.losses = names[1]
        self.command = [*streams.on_kafka(self.broker, folder, self.suffix), *SETTINGS]

    def send(self, name, rows, partition=0):
        self.broker.send(name + self.suffix, rows, partition)

    def in_transaction(self, losses):
        from confluent_kafka import Producer

        producer = Producer(
            {"bootstrap.servers": self.broker.address, "transactional.id": uuid.uuid4().hex}
        )
        producer.init_transactions(60)
        producer.begin_transaction()
        for row in losses:
            producer.produce(self.losses, as_json(row), partition=0)
        assert producer.flush(60) == 0
        return producer


@pytest.fixture
def topics(kafka, tmp_path):
    return Topics(kafka, tmp_path)


def wait_for_slots(folder, *log):
    wait_for(streams.has_slots(folder / "out", len(streams.learned(*log).slots)))


def test_aborted_rows_are_not_learned_and_an_open_transaction_is_not_overtaken(topics, tmp_path):
    decisions, losses = make_log(200)
    topics.send("decisions", decisions)
    topics.in_transaction([row | {"loss": 0} for row in losses]).abort_transaction()
    topics.in_transaction(losses[:50]).commit_transaction()
    still_open = topics.in_transaction(losses[50:100])
    topics.send("losses", losses[100:], 1)
    with streams.in_background(*topics.command):
        time.sleep(4)
        still_open.commit_transaction()
        topics.in_transaction(losses[:5]).abort_transaction()
        wait_for_slots(tmp_path, decisions, losses)
    streams.assert_slots_of(tmp_path / "out", decisions, losses)
    assert not len(read_output(tmp_path / "out", "rejected"))

    never_ended = topics.in_transaction(losses[:5])
    assert stream(*topics.command, "--stop-when-idle=1") == 0
    assert streams.rows_read(tmp_path / "out") == len(decisions) + len(losses)
    never_ended.abort_transaction()


def test_a_partition_added_later_is_read(topics, tmp_path):
    from confluent_kafka.admin import NewPartitions

    decisions, losses = make_log(200)
    topics.send("decisions", decisions)
    topics.send("losses", losses[:50])
    with streams.in_background(*topics.command, "--lateness=10"):
        wait_for_slots(tmp_path, decisions, losses[:50])
        topics.admin.create_partitions([NewPartitions(topics.losses, 3)])[topics.losses].result(60)
        wait_for(lambda: len(topics.admin.list_topics().topics[topics.losses].partitions) == 3)
        Broker(topics.broker.address).send(topics.losses, losses[50:], 2)
        wait_for_slots(tmp_path, decisions, losses)
    assert streams.rows_read(tmp_path / "out") == len(decisions) + len(losses)


def test_deleted_offsets_and_a_missing_topic_are_errors(topics, capsys):
    from confluent_kafka import TopicPartition

    assert stream(*topics.command, f"--losses=kafka://{topics.broker.address}/slip") == 2
    assert "has no topic slip" in capsys.readouterr().err
    decisions, losses = make_log(50)
    topics.send("decisions", decisions)
    assert stream(*topics.command, TO_THE_END) == 0
    topics.send("losses", losses)
    for deleted in topics.admin.delete_records([TopicPartition(topics.losses, 0, 10)]).values():
        deleted.result(60)
    assert stream(*topics.command, TO_THE_END) == 2
    assert "offsets 0 to 9" in capsys.readouterr().err


def test_a_groups_offsets_set_the_first_start_and_are_never_moved(topics, tmp_path):
    from confluent_kafka import Consumer, TopicPartition

    _, losses = make_log(50)
    topics.send("losses", losses)
    group = Consumer({"bootstrap.servers": topics.broker.address, "group.id": topics.suffix})
    place = TopicPartition(topics.losses, 0, 10)
    group.committed([place], 60)  # to wait for the group's coordinator
    group.commit(offsets=[place], asynchronous=False)
    assert stream(*topics.command, f"--kafka-config=group.id={topics.suffix}", TO_THE_END) == 0
    assert streams.rows_read(tmp_path / "out") == len(losses) - 10
    assert group.committed([place], 60)[0].offset == 10

"""librdkafka's mock cluster, which lives in this process and listens on loopback."""

import json
from datetime import datetime

from confluent_kafka import Consumer, Producer, TopicPartition


def as_json(row):
    return json.dumps(row, default=datetime.isoformat).encode()


class Broker:
    """The mock makes a topic, with four partitions, when a producer first names it."""

    def __init__(self, address=None):
        where = {"bootstrap.servers": address} if address else {"test.mock.num.brokers": 1}
        self.producer = Producer(where | {"log_level": 0, "queue.buffering.max.messages": 0})
        for topic in () if address else ("decisions", "losses", "policies"):
            (broker,) = self.producer.list_topics(topic, 30).brokers.values()
        self.address = address or f"{broker.host}:{broker.port}"

    def send(self, topic, rows, partition=0):
        for row in rows:
            value = as_json(row) if isinstance(row, dict) else row
            self.producer.produce(topic, value, partition=partition)
        assert self.producer.flush(60) == 0

    def messages(self, topic):
        """All the keys and values that the topic holds."""
        settings = {"bootstrap.servers": self.address, "group.id": "tests"}
        consumer = Consumer(settings | {"enable.partition.eof": True, "fetch.wait.max.ms": 10})
        unread, found = set(consumer.list_topics(topic, 30).topics[topic].partitions), []
        consumer.assign([TopicPartition(topic, number, 0) for number in unread])
        while unread:
            if (message := consumer.poll(30)).error():
                unread.discard(message.partition())
            else:
                found.append((message.key(), message.value()))
        consumer.close()
        return found

"""Kafka topics for one test."""

import json
import uuid
from contextlib import contextmanager
from datetime import datetime
from itertools import cycle

from delayed_ops.serving.messages import PolicyReader
from tests.compare import micros

NAMES = ("decisions", "losses", "policies")


class Topics:
    def __init__(self, brokers, partitions=2):
        # Imported here, so that the tests can be collected without the client.
        from confluent_kafka import Consumer, Producer, TopicPartition, admin

        self.brokers, self.partitions = brokers, partitions
        self.names = {name: f"{name}-{uuid.uuid4().hex}" for name in NAMES}
        self.arguments = [f"--{name}=kafka://{brokers}/{self.names[name]}" for name in NAMES]

        client = {"bootstrap.servers": brokers}
        self._manager = manager = admin.AdminClient(client)
        topics = [admin.NewTopic(name, partitions) for name in self.names.values()]
        for created in manager.create_topics(topics).values():
            created.result(60)
        self._producer = Producer(client | {"queue.buffering.max.messages": 0})
        self._consumer = Consumer(client | {"group.id": "tests", "enable.auto.commit": False})
        policies = self.names["policies"]
        self._consumer.assign([TopicPartition(policies, n, 0) for n in range(partitions)])
        self._policies = []
        self._reader = PolicyReader(self._keep)

    def send_bytes(self, name, data, time, partition=0):
        self._produce(name, data, time, partition)
        assert self._producer.flush(60) == 0

    def _produce(self, name, data, time, partition):
        stamp = micros(time) // 1000
        self._producer.produce(self.names[name], data, partition=partition, timestamp=stamp)

    def send(self, name, rows, partitions=None):
        """In turn to each partition, stamped with their own times."""
        for partition, row in zip(cycle(partitions or range(self.partitions)), rows, strict=False):
            data = json.dumps(row, default=datetime.isoformat).encode()
            self._produce(name, data, row["event_time"], partition)
        assert self._producer.flush(60) == 0

    def add_partition(self, name):
        from confluent_kafka.admin import NewPartitions

        more = NewPartitions(self.names[name], self.partitions + 1)
        self._manager.create_partitions([more])[self.names[name]].result(60)
        self._producer.list_topics(self.names[name], 60)

    @contextmanager
    def transaction(self, commit):
        from confluent_kafka import Producer

        settings = {"transactional.id": uuid.uuid4().hex, "transaction.timeout.ms": 600_000}
        plain, self._producer = (
            self._producer,
            Producer(settings | {"bootstrap.servers": self.brokers}),
        )
        self._producer.init_transactions(60)
        self._producer.begin_transaction()
        yield
        (self._producer.commit_transaction if commit else self._producer.abort_transaction)(60)
        self._producer = plain

    def committed(self, name, group):
        """How many of the topic's messages a consumer group has committed."""
        from confluent_kafka import Consumer, TopicPartition

        places = [TopicPartition(self.names[name], n) for n in range(self.partitions)]
        consumer = Consumer({"bootstrap.servers": self.brokers, "group.id": group})
        return sum(max(0, place.offset) for place in consumer.committed(places, 60))

    def _keep(self, encoded):
        self._policies.append(json.loads(encoded))
        return self._policies[-1]

    def policies(self):
        """All that have been published so far."""
        for message in self._consumer.consume(10_000, 0.05):
            self._reader.take(message.key(), message.value())
        return self._policies

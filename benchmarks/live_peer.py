"""The consumer that a team writes in an afternoon: confluent-kafka, a dict, and river.

    python -m benchmarks.live_peer BROKERS DECISIONS LOSSES json|avro MESSAGES ARMS

It checks nothing, closes no window, keeps no checkpoint and writes no file. It prints its updates.
"""

import gc
import io
import json
import sys
from collections import defaultdict
from pathlib import Path

import fastavro
from confluent_kafka import Consumer, TopicPartition
from river.bandit import Exp3


def avro_reader(name):
    path = Path(__file__).parents[1] / f"schemas/{name}.avsc"
    schema = fastavro.parse_schema(json.loads(path.read_bytes()))
    return lambda value: fastavro.schemaless_reader(io.BytesIO(value), schema)


def main(brokers, decisions_topic, losses_topic, format, messages, arms):
    def new_learner():
        learner = Exp3(gamma=0.001)  # so small that its weights do not overflow
        learner._weights.update({f"arm-{number}": 1.0 for number in range(int(arms))})
        return learner

    gc.disable()
    topics = {decisions_topic: "decisions", losses_topic: "losses"}
    readers = {t: json.loads if format == "json" else avro_reader(n) for t, n in topics.items()}
    settings = {"group.id": "peer", "enable.auto.commit": False, "fetch.queue.backoff.ms": 10}
    consumer = Consumer({"bootstrap.servers": brokers, **settings})
    listed = consumer.list_topics(timeout=60).topics
    consumer.assign([TopicPartition(t, n, 0) for t in topics for n in listed[t].partitions])
    learners, waiting, left, updates = defaultdict(new_learner), {}, int(messages), 0
    while left:
        batch = consumer.consume(min(left, 10_000), 1)
        left -= len(batch)
        for message in batch:
            row = readers[message.topic()](message.value())
            key = row["learner_id"], row["decision_id"]
            if (other := waiting.pop(key, None)) is None:
                waiting[key] = row
                continue
            decision, loss = (row, other) if row.get("arm") else (other, row)
            learner = learners[key[0]]
            learner._probabilities[decision["arm"]] = decision["probability"]  # spares it a `pull`
            learner.update(decision["arm"], 1 - loss["loss"])
            updates += 1
    print(updates)


if __name__ == "__main__":
    main(*sys.argv[1:])

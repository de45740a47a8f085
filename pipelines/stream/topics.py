"""Reading and writing Kafka and Pub/Sub, in a Beam job."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

import apache_beam as beam
from apache_beam.io.gcp.pubsub import (
    PROJECT_ID_REGEXP,
    PubsubMessage,
    ReadFromPubSub,
    WriteToPubSub,
)
from apache_beam.io.kafka import ReadFromKafka, WriteToKafka
from apache_beam.options.pipeline_options import PipelineOptions
from delayed_ops.pipelines.runners import running
from delayed_ops.pipelines.stream.decoding import Decode, Message, Reading

from delayed_ops.errors import SettingsError
from delayed_ops.serving.messages import learner_of

Keyed = tuple[bytes, bytes]  # a learner's id, and a message
_PUBSUB_ADDRESS = f"pubsub://(projects/{PROJECT_ID_REGEXP}/(topics|subscriptions)/[^/]+)"


@dataclass(frozen=True)
class Connectors:
    expansion_service: str | None = None
    kafka_config: Mapping[str, str] = field(default_factory=dict)
    timestamp_attribute: str = "event_time"
    skip_lost: bool = False


class Topic(ABC):
    @abstractmethod
    def rows(self, pipeline: beam.Pipeline, label: str, reading: Reading) -> beam.PCollection:
        """The operator's input."""

    @abstractmethod
    def write(self) -> beam.PTransform:
        """Takes `Keyed` messages."""


class Connector(Topic):
    """One of Beam's, which gives an element for each message."""

    def rows(self, pipeline: beam.Pipeline, label: str, reading: Reading) -> beam.PCollection:
        messages = pipeline | f"Read{label}" >> self.read()
        return messages | f"Decode{label}" >> beam.ParDo(Decode(reading))

    @abstractmethod
    def read(self) -> beam.PTransform:
        """Gives `Message`s, stamped with their events' times."""


def open_topic(address: str, connectors: Connectors, options: PipelineOptions) -> Topic:
    if kafka := re.fullmatch(r"kafka://([^/]+)/([\w.-]+)", address):
        if running.is_local(options):
            raise SettingsError(
                "Beam's local runner cannot read Kafka: leave --runner out, or name a cluster's"
            )
        if connectors.expansion_service:
            return _JavaKafka(kafka[1], kafka[2], connectors)
        return _Kafka(kafka[1], kafka[2], connectors)
    if pubsub := re.fullmatch(_PUBSUB_ADDRESS, address):
        if running.is_dataflow(options):
            return _PubSub(pubsub[1], pubsub[2], connectors.timestamp_attribute)
        if not running.is_local(options):
            raise SettingsError("Beam reads Pub/Sub only on Dataflow and on the local runner")
        # There the watermark is the wall clock anyway, and a bad attribute would fail the job.
        return _PubSub(pubsub[1], pubsub[2], None)
    raise SettingsError(
        f"{address} is neither kafka://HOST:PORT/TOPIC, pubsub://projects/PROJECT/topics/NAME "
        "nor pubsub://projects/PROJECT/subscriptions/NAME"
    )


class _Kafka(Topic):
    def __init__(self, brokers: str, name: str, connectors: Connectors) -> None:
        if not find_spec("confluent_kafka"):
            raise SettingsError("Kafka needs its client: pip install 'delayed-ops[kafka]'")
        from delayed_ops.pipelines.live.kafka import KafkaTopic

        self._topic = KafkaTopic(brokers, name, connectors.kafka_config)
        self._skip_lost = connectors.skip_lost

    def rows(self, pipeline: beam.Pipeline, label: str, reading: Reading) -> beam.PCollection:
        from delayed_ops.pipelines.stream.kafka import ReadKafka

        if running.is_flink(pipeline.options):
            reading.drain.watch(pipeline)
            running.keep_rows_before_watermarks(pipeline.options)
        return pipeline | f"Read{label}" >> ReadKafka(self._topic, reading, self._skip_lost)

    def write(self) -> beam.PTransform:
        from delayed_ops.pipelines.stream.kafka import WriteKafka

        return beam.ParDo(WriteKafka(self._topic))


@dataclass(frozen=True)
class _JavaKafka(Connector):
    """A savepoint of release 0.1 has its offsets in this connector's state."""

    brokers: str
    name: str
    connectors: Connectors

    def read(self) -> beam.PTransform:
        defaults = {"auto.offset.reset": "earliest", "isolation.level": "read_committed"}
        return ReadFromKafka(
            # Given a group.id, Beam would commit offsets whose rows are in no checkpoint yet.
            {**defaults, **self._config, "enable.auto.commit": "false"},
            [self.name],
            timestamp_policy=ReadFromKafka.create_time_policy,
            with_metadata=True,
            expansion_service=self.connectors.expansion_service,
        ) | "Locate" >> beam.Map(_from_kafka)

    def write(self) -> beam.PTransform:
        service = self.connectors.expansion_service
        return WriteToKafka(self._config, self.name, expansion_service=service)

    @property
    def _config(self) -> dict[str, str]:
        return {**self.connectors.kafka_config, "bootstrap.servers": self.brokers}


def _from_kafka(record: Any) -> Message:
    place = f"{record.topic} partition {record.partition} offset {record.offset}"
    return place, record.value or b""  # A tombstone has no value.


@dataclass(frozen=True)
class _PubSub(Connector):
    path: str
    collection: str  # topics or subscriptions
    timestamp_attribute: str | None

    def read(self) -> beam.PTransform:
        # Beam would subscribe to a topic anew at each start, and lose what came in between.
        self._require("subscriptions")
        return ReadFromPubSub(
            subscription=self.path,
            with_attributes=True,
            timestamp_attribute=self.timestamp_attribute,
        ) | "Locate" >> beam.Map(_from_pubsub, self.path.rpartition("/")[2])

    def write(self) -> beam.PTransform:
        self._require("topics")
        publish = WriteToPubSub(self.path, with_attributes=True)
        return "Label" >> beam.Map(_to_pubsub) | publish

    def _require(self, collection: str) -> None:
        if self.collection != collection:
            raise SettingsError(f"{self.path} must be one of the project's {collection}")
        running.require_google_clients("Pub/Sub")


def _from_pubsub(message: PubsubMessage, subscription: str) -> Message:
    return f"{subscription} message {message.message_id}", message.data or b""


def _to_pubsub(keyed: Keyed) -> PubsubMessage:
    return PubsubMessage(keyed[1], {"learner_id": learner_of(keyed[0])})

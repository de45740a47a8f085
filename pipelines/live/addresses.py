"""From the command line's addresses to sources and the policy topic. Clients load on first use."""

import re
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event
from typing import TYPE_CHECKING

from delayed_ops.pipelines.live.checkpoint import Checkpoint
from delayed_ops.pipelines.live.folders import FolderSource
from delayed_ops.pipelines.live.messages import Messages
from delayed_ops.pipelines.live.source import PolicyTopic, Source
from delayed_ops.pipelines.options.settings import without_repeats

from delayed_ops.columns import Layout
from delayed_ops.errors import SettingsError
from delayed_ops.io import files
from delayed_ops.io.messages import MessageFormat
from delayed_ops.records import Kind

if TYPE_CHECKING:
    from delayed_ops.pipelines.live.kafka import KafkaTopic

FILES = "files"
_KAFKA, _PUBSUB = "kafka://", "pubsub://"


def identity(address: str) -> str:
    """What a position is a position in. Brokers may move, and files are known by their bytes."""
    if address.startswith(_KAFKA):
        return f"the Kafka topic {address.rpartition('/')[2]}"
    return address if address.startswith(_PUBSUB) else FILES


def open_source(
    address: str,
    kind: Kind,
    format: MessageFormat,
    layout: Layout,
    args: Namespace,
    checkpoint: Checkpoint,
    stop: Event,
) -> Source:
    messages = Messages(format, kind, layout, stop)
    if address.startswith(_KAFKA):
        from delayed_ops.pipelines.live.kafka_source import KafkaSource

        options = {"skip_lost": args.skip_lost, "patience": args.stop_when_idle}
        return KafkaSource(_kafka_topic(address, args), messages, checkpoint, **options)
    if address.startswith(_PUBSUB):
        path = _pubsub_path(address, "subscriptions")
        with _needing_googles_client():
            from delayed_ops.pipelines.live.pubsub import PubSubSource

        return PubSubSource(path, messages, checkpoint)
    return FolderSource(address, kind, layout, checkpoint, files.absolute(args.output))


def open_policy_topic(address: str, args: Namespace) -> PolicyTopic:
    if address.startswith(_PUBSUB):
        path = _pubsub_path(address, "topics")
        with _needing_googles_client():
            from delayed_ops.pipelines.live.pubsub import PubSubPolicies

        return PubSubPolicies(path)
    from delayed_ops.pipelines.live.kafka import KafkaPolicies

    return KafkaPolicies(_kafka_topic(address, args))


def _kafka_topic(address: str, args: Namespace) -> "KafkaTopic":
    from delayed_ops.pipelines.live.kafka import KafkaTopic

    if not (match := re.fullmatch(_KAFKA + r"([^/]+)/([\w.-]+)", address)):
        raise SettingsError(f"{address} is not of the form kafka://HOST:PORT/TOPIC")
    settings = without_repeats("--kafka-config", args.kafka_config or [])
    return KafkaTopic(match[1], match[2], settings)


def _pubsub_path(address: str, collection: str) -> str:
    if not re.fullmatch(f"{_PUBSUB}projects/[^/]+/{collection}/[^/]+", address):
        form = f"pubsub://projects/PROJECT/{collection}/NAME"
        raise SettingsError(f"{address} is not of the form {form}")
    return address.removeprefix(_PUBSUB)


@contextmanager
def _needing_googles_client() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise SettingsError(f"{error}: install delayed-ops[pubsub]") from None

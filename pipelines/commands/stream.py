"""`delayed-ops stream`."""

import argparse
from typing import TYPE_CHECKING

from delayed_ops.pipelines.options.inputs import add_input_options, layout_from
from delayed_ops.pipelines.options.settings import (
    add_settings,
    assignment,
    duration,
    given_settings,
    without_repeats,
)

from delayed_ops.errors import SettingsError

if TYPE_CHECKING:
    from delayed_ops.io.messages import MessageFormat
    from delayed_ops.records import Kind


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "A SOURCE is kafka://HOST:PORT/TOPIC, pubsub://projects/PROJECT/subscriptions/NAME, or a "
        "folder or glob to watch. A TOPIC is kafka://HOST:PORT/TOPIC or "
        "pubsub://projects/PROJECT/topics/NAME. The stream runs in this process, and the same "
        "command goes on after a stop. With --runner it is a Beam job, and takes Beam's options."
    )
    add = parser.add_argument
    add("--decisions", metavar="SOURCE", help="none where the losses name their arms")
    add("--losses", required=True, metavar="SOURCE", help="losses or rewards")
    add("--policies", metavar="TOPIC", help="where policies are published, besides the folder")
    add("--output", required=True, metavar="DIR", help="the folder that files are added to")
    add("--start-from", metavar="DIR", help="go on from a replay or a drain, with its settings")

    add = parser.add_argument_group("in this process").add_argument
    add("--stop-when-idle", type=duration, metavar="DURATION", help="end after so long with no row")
    add("--metrics-port", type=int, metavar="PORT", help="offer metrics to Prometheus")
    add("--metrics-host", default="127.0.0.1", metavar="HOST", help="to listen on (127.0.0.1)")

    add = parser.add_argument_group("with --runner").add_argument
    add("--detach", action="store_true", help="exit once a cluster has taken the job")
    add(
        "--expansion-service",
        metavar="HOST:PORT",
        help="use Beam's Java Kafka connector, for a savepoint of 0.1.0",
    )
    add(
        "--timestamp-attribute",
        default="event_time",
        metavar="NAME",
        help="the Pub/Sub attribute that holds the event's time (event_time)",
    )
    add("--file-shards", type=int, default=1, metavar="N", help="writers of each table (1)")

    add = parser.add_argument_group("messages").add_argument
    add(
        "--message-format",
        choices=("json", "avro", "confluent"),
        default="json",
        help="of both inputs (json); confluent is Avro after a schema registry's five bytes",
    )
    for kind in ("decision", "loss"):
        add(
            f"--{kind}-schema",
            action="append",
            metavar="[ID=]FILE",
            help="the writer's Avro schema (ours); with confluent, one for each registry ID",
        )
    add("--policy-format", choices=("json", "avro"), default="json", help="of the policy topic")
    add("--skip-lost", action="store_true", help="go on though Kafka has deleted unread messages")
    add("--schema-registry", metavar="URL", help="where the schemas of confluent messages are")
    add(
        "--kafka-config",
        type=assignment,
        action="append",
        metavar="NAME=VALUE",
        help="a setting of Kafka's clients: librdkafka's, or with --expansion-service Java's",
    )

    add = parser.add_argument_group("files").add_argument
    add("--format", choices=("parquet", "avro", "jsonl"), default="parquet", help="of the files")
    add(
        "--write-every",
        type=duration,
        default=60,
        metavar="DURATION",
        help="the longest that a row waits for its file (60s)",
    )
    add_settings(parser)
    add_input_options(parser)


def run(args: argparse.Namespace) -> int:
    if any(option.partition("=")[0] == "--runner" for option in args.beam_options):
        _run_on_beam(args)
    else:
        _run_here(args)
    return 0


def _formats(args: argparse.Namespace) -> "dict[Kind, MessageFormat]":
    from delayed_ops.io.messages import message_format

    name, registry = args.message_format, args.schema_registry
    return {
        "decision": message_format(name, args.decision_schema, "decisions", registry),
        "loss": message_format(name, args.loss_schema, "losses", registry),
    }


def _run_here(args: argparse.Namespace) -> None:
    if args.beam_options:
        from delayed_ops.pipelines.runners import running

        running.pipeline_options(args.beam_options, streaming=True)  # It refuses unknown ones.
    from delayed_ops.pipelines.live import start
    from delayed_ops.pipelines.live.status import say

    if args.beam_options or args.detach or args.expansion_service:
        say("without --runner the stream runs in this process, and ignores a cluster's options")
    start.run(args, _formats(args), layout_from(args))


def _run_on_beam(args: argparse.Namespace) -> None:
    if args.file_shards < 1:
        raise SettingsError("--file-shards is 1 or more")
    if args.stop_when_idle is not None or args.metrics_port is not None:
        raise SettingsError("--stop-when-idle and --metrics-port are for a stream without --runner")
    if not args.policies:
        raise SettingsError("with --runner, a stream needs --policies")
    from delayed_ops.pipelines.runners import running  # first, as it quietens Beam's import

    options = running.pipeline_options(args.beam_options, streaming=True)

    from delayed_ops.pipelines.stream.job import Stream
    from delayed_ops.pipelines.stream.topics import Connectors, open_topic

    kafka_config = without_repeats("--kafka-config", args.kafka_config or [])
    connectors = Connectors(
        args.expansion_service, kafka_config, args.timestamp_attribute, args.skip_lost
    )
    pipeline = Stream(
        sources={
            "decision": open_topic(args.decisions, connectors, options) if args.decisions else None,
            "loss": open_topic(args.losses, connectors, options),
        },
        formats=_formats(args),
        policies=open_topic(args.policies, connectors, options),
        output=args.output,
        settings=given_settings(args),
        layout=layout_from(args),
        start_from=args.start_from,
        policy_format=args.policy_format,
        format=args.format,
        write_every=args.write_every,
        file_shards=args.file_shards,
    ).build(options)
    if args.detach:
        running.submit(pipeline)
    else:
        running.run_to_end(pipeline)

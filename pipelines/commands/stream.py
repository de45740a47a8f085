"""`delayed-ops stream`."""

import argparse

from delayed_ops.pipelines.options.inputs import add_input_options, layout_from
from delayed_ops.pipelines.options.settings import (
    add_settings,
    assignment,
    duration,
    given_settings,
    without_repeats,
)

from delayed_ops.errors import SettingsError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "A SOURCE is kafka://HOST:PORT/TOPIC or pubsub://projects/PROJECT/subscriptions/NAME, and "
        "a TOPIC is kafka://HOST:PORT/TOPIC or pubsub://projects/PROJECT/topics/NAME. "
        "Other options, such as --runner, go to Beam."
    )
    add = parser.add_argument
    add("--decisions", metavar="SOURCE", help="none where the losses name their arms")
    add("--losses", required=True, metavar="SOURCE", help="losses or rewards")
    add("--policies", required=True, metavar="TOPIC", help="where policies are published")
    add("--output", required=True, metavar="DIR", help="the folder that files are added to")
    add("--start-from", metavar="DIR", help="go on from a replay or a drain, with its settings")
    add("--detach", action="store_true", help="exit once a cluster has taken the job")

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
    add("--expansion-service", metavar="HOST:PORT", help="Beam's, for its Kafka connector")
    add(
        "--kafka-config",
        type=assignment,
        action="append",
        metavar="NAME=VALUE",
        help="a setting of Kafka's Java consumer and producer",
    )
    add(
        "--timestamp-attribute",
        default="event_time",
        metavar="NAME",
        help="the Pub/Sub attribute that holds the event's time (event_time)",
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
    add("--file-shards", type=int, default=1, metavar="N", help="writers of each table (1)")
    add_settings(parser)
    add_input_options(parser)


def run(args: argparse.Namespace) -> int:
    if args.file_shards < 1:
        raise SettingsError("--file-shards is 1 or more")
    from delayed_ops.pipelines.runners import running  # first, as it quietens Beam's import

    options = running.pipeline_options(args.beam_options, streaming=True)

    from delayed_ops.pipelines.stream.formats import message_format
    from delayed_ops.pipelines.stream.job import Stream
    from delayed_ops.pipelines.stream.topics import Connectors, open_topic

    kafka_config = without_repeats("--kafka-config", args.kafka_config or [])
    connectors = Connectors(args.expansion_service, kafka_config, args.timestamp_attribute)
    pipeline = Stream(
        sources={
            "decision": open_topic(args.decisions, connectors, options) if args.decisions else None,
            "loss": open_topic(args.losses, connectors, options),
        },
        formats={
            "decision": message_format(args.message_format, args.decision_schema, "decisions"),
            "loss": message_format(args.message_format, args.loss_schema, "losses"),
        },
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
    return 0

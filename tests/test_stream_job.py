"""The stream job from its messages to its files and policies, with stand-ins for the topics."""

import io
import itertools
import json
import random
import sys
import time
from base64 import b64decode
from datetime import datetime
from types import SimpleNamespace

import apache_beam as beam
import fastavro
import pytest
from apache_beam.testing.test_stream import TestStream
from delayed_ops.pipelines.cli import main
from delayed_ops.pipelines.runners import running
from delayed_ops.pipelines.stream import policies, topics

from delayed_ops import Config, Engine, Policy, load_policies
from delayed_ops.io import sink
from delayed_ops.io.outputs import read_output
from delayed_ops.records import avro_schema
from tests.logs import at, decision, loss

WINDOW = ["--window=1h", "--publish-every=10", "--lateness=0", "--key-groups=2"]
SETTINGS = [*WINDOW, "--outcome=loss"]
LOCAL = "--runner=DirectRunner"
PUBLISHED = []  # The local runner's workers are threads of this process.


def as_json(row):
    return json.dumps(row, default=datetime.isoformat).encode()


def as_avro(schema, row):
    encoded = io.BytesIO()
    fastavro.schemaless_writer(encoded, schema, row)
    return encoded.getvalue()


def publish(keyed):
    PUBLISHED.append(keyed)


class StandIn(topics.Connector):
    def __init__(self, name, script):
        self.name, self.script = name, script

    def read(self):
        name = self.name

        def own(item):
            return [(f"{name} message {item[0]}", item[2])] * (item[1] == name)

        @beam.ptransform_fn
        def read(begin):
            return self.script.messages(begin.pipeline) | beam.FlatMap(own)

        return read()

    def write(self):
        return beam.Map(publish)


class Script:
    """Lists of (topic, bytes), watermarks in seconds, and None for two minutes of the clock."""

    def __init__(self, steps):
        self._stream, self._messages, count = TestStream(), None, 0
        for step in steps:
            if isinstance(step, list):
                numbered = [(count + n, *message) for n, message in enumerate(step)]
                self._stream.add_elements(numbered)
                count += len(step)
            elif step is None:
                self._stream.advance_processing_time(int(datetime.now().timestamp()) + 120)
            else:
                self._stream.advance_watermark_to(at(step).timestamp())

    def messages(self, pipeline):
        if self._messages is None:
            self._messages = pipeline | self._stream.advance_watermark_to_infinity()
        return self._messages


@pytest.fixture
def stream(tmp_path, monkeypatch):
    def stream(steps, *arguments):
        script = Script([0, *steps])
        PUBLISHED.clear()
        monkeypatch.setattr(topics, "open_topic", lambda name, *_: StandIn(name, script))
        names = ["--decisions=decisions", "--losses=losses", "--policies=policies"]
        assert main(["stream", *names, f"--output={tmp_path}", LOCAL, *map(str, arguments)]) == 0
        return [read_output(tmp_path, name).to_pylist() for name in ("slots", "rejected")]

    return stream


def pair(name, seconds):
    rows = {"decisions": decision(name, seconds), "losses": loss(name, seconds + 1)}
    return [(topic, as_json(row)) for topic, row in rows.items()]


def bytes_in(rejected):
    return sorted(b64decode(row["detail"].rpartition("base64:")[2]) for row in rejected)


@pytest.mark.parametrize("format", ["parquet", "avro", "jsonl"])
def test_late_and_drained_rows_reach_files_and_the_state_is_saved(stream, tmp_path, format):
    steps = [pair("on time", 1), 900, pair("late", 2), pair("drained", 950)]
    steps += [[("decisions", as_json(decision("pending", 951)))]]
    slots, _ = stream(steps, *SETTINGS, f"--format={format}")

    late = {slot["decision_id"]: slot["late"] for slot in slots}
    assert late == {"on time": False, "late": True, "drained": False}
    assert {file.suffix for file in (tmp_path / "slots").iterdir()} == {f".{format}"}
    (state,) = tmp_path.glob("state-*")
    assert Engine.load(state).pending()["decisions"] == 1


def test_the_rows_of_many_ticks_share_a_file(stream, tmp_path):
    slots, _ = stream(
        [step for n in range(9) for step in (pair(f"d{n}", 20 * n), 20 * n + 15)], *SETTINGS
    )
    assert (len(slots), len(list((tmp_path / "slots").iterdir()))) == (9, 1)


def test_a_file_is_written_once_it_is_old_enough(stream, tmp_path):
    stream([pair("d1", 1), 100, 101, 102, None, 103, pair("d2", 200), 300], *SETTINGS)
    assert len(list((tmp_path / "slots").iterdir())) == 2


def test_a_file_is_written_once_it_is_large_enough(stream, tmp_path, monkeypatch):
    monkeypatch.setattr(sink, "FILE_BYTES", 1)
    stream([pair("d1", 1), 100, pair("d2", 200), 300], *SETTINGS)
    assert len(list((tmp_path / "slots").iterdir())) == 2


def test_without_decisions_the_losses_are_anonymous(stream):
    messages = [("losses", as_json(loss("d1", 1, arm="b")))]
    slots, _ = stream([messages], *SETTINGS, "--decisions=")
    assert [(slot["arm"], slot["decision_id"]) for slot in slots] == [("b", None)]


def test_a_restart_from_the_drained_state_adds_to_the_files(stream, tmp_path):
    first = [*pair("d1", 1), ("decisions", as_json(decision("d2", 2)))]
    stream([first], *SETTINGS)
    (state,) = tmp_path.glob("state-*")

    second = [*first, ("losses", as_json(loss("d2", 50)))]
    slots, rejected = stream([second], f"--start-from={state}", "--key-groups=3")
    assert sorted((s["virtual_slot"], s["decision_id"]) for s in slots) == [(1, "d1"), (2, "d2")]
    assert [row["reason"] for row in rejected] == ["before_cut"] * 3


@pytest.mark.parametrize("format", ["json", "avro"])
def test_policies_are_keyed_by_learner_and_can_be_served(stream, format):
    stream([pair("d1", 1), 100, pair("d2", 200), 300], *SETTINGS, f"--policy-format={format}")

    assert {key for key, _ in PUBLISHED} == {b"shop"}
    schema = avro_schema("policies")
    served = [
        Policy.from_record(
            json.loads(data)
            if format == "json"
            else fastavro.schemaless_reader(io.BytesIO(data), schema)
        )
        for _, data in PUBLISHED
    ]
    versions = [policy.version for policy in served]
    assert versions[0] < versions[1] <= versions[2] and len(versions) == 3  # with the final one
    assert served[-1].choose("next").arm == "a"


def test_unreadable_json_is_rejected_with_its_bytes_and_spoils_no_other_message(stream):
    sound = loss("d1", 2)
    bad = [
        b"",
        b"\xff\xfe\xfd",
        b"null",
        b"[1]",
        b"[" * 100_000,
        b'{"loss": ' + b"9" * 10_000 + b"}",
        b"x" * (9 << 20),  # more than one blob of state holds
        as_json(sound | {"learner_id": "\ud800"}),
        as_json(sound | {"event_time": 5}),
        as_json(sound | {"loss": {"nested": [1]}}),
        as_json(loss("d1", 2, outcome="reward")),
    ]
    slots, rejected = stream([[*(("losses", data) for data in bad), *pair("d1", 1)]], *SETTINGS)

    assert [slot["decision_id"] for slot in slots] == ["d1"]
    assert bytes_in(rejected) == sorted(bad)
    assert {(row["kind"], row["reason"]) for row in rejected} == {("loss", "invalid")}
    (other_column,) = (row for row in rejected if row["detail"].startswith("losses message 10:"))
    assert "set it to 'reward'" in other_column["detail"]


def test_every_damaged_avro_message_is_accounted_for(stream, monkeypatch):
    results, run = [], beam.Pipeline.run

    def run_and_keep(*arguments, **options):
        results.append(run(*arguments, **options))
        return results[-1]

    monkeypatch.setattr(beam.Pipeline, "run", run_and_keep)
    rng, sound = random.Random(0), as_avro(avro_schema("losses"), loss("d1", 2))
    damaged = [sound[:size] for size in range(len(sound))] + [sound + b"\0"]
    damaged += [rng.randbytes(rng.randrange(60)) for _ in range(500)]
    _, rejected = stream(
        [[("losses", data) for data in damaged]], *SETTINGS, "--message-format=avro"
    )

    assert bytes_in(rejected) == sorted(damaged)
    counted = (
        results[-1].metrics().query(beam.metrics.MetricsFilter().with_name("unreadable_messages"))
    )
    assert sum(counter.result for counter in counted["counters"]) == len(damaged)


def test_confluent_messages_are_read_with_the_schema_of_their_id(stream, tmp_path):
    def schema(*more):
        fields = [("id", "string"), ("ts", "long"), ("reward", "boolean"), *more]
        return {
            "type": "record",
            "name": "Click",
            "fields": [{"name": n, "type": t} for n, t in fields],
        }

    schemas = {1: schema(), 2: schema(("page", "string"))}
    arguments = ["--message-format=confluent", "--time-unit=s", "--release=arrival"]
    arguments += ["--field=losses.decision_id=id", "--field=losses.event_time=ts"]
    for number, written in schemas.items():
        (tmp_path / f"{number}.avsc").write_text(json.dumps(written))
        arguments.append(f"--loss-schema={number}={tmp_path}/{number}.avsc")

    def framed(number, body):
        return b"\0" + number.to_bytes(4) + body

    messages = []
    for number, written in schemas.items():
        served = decision(f"d{number}", 1, learner="default")
        click = {"id": f"d{number}", "ts": int(at(5).timestamp()), "reward": True, "page": "/"}
        messages.append(("decisions", framed(99, as_avro(avro_schema("decisions"), served))))
        messages.append(("losses", framed(number, as_avro(written, click))))
    body = messages[-1][1][5:]
    bad = [framed(3, body), framed(1, body), body]
    slots, rejected = stream([messages + [("losses", data) for data in bad]], *WINDOW, *arguments)

    assert sorted((slot["decision_id"], slot["loss"]) for slot in slots) == [("d1", 0), ("d2", 0)]
    assert bytes_in(rejected) == sorted(bad)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--losses=clicks"], "neither kafka://"),
        (["--losses=kafka://localhost:9092/clicks"], "leave --runner out"),
        (["--runner=FlinkRunner"], "only on Dataflow"),
        (["--loss-schema=x.avsc"], "--message-format"),
        (["--message-format=avro", f"--loss-schema={__file__}"], "not an Avro schema"),
        (["--message-format=avro", f"--loss-schema=1={__file__}"], "one schema"),
        (["--file-shards=0"], "1 or more"),
        ([], "--outcome"),
        (["--outcome=loss"], "Pub/Sub needs Google's clients"),
        (["--outcome=loss", "--runner=DataflowRunner"], "Dataflow needs Google's clients"),
        (["--outcome=loss", "--losses=pubsub://projects/project/topics/t"], "subscriptions"),
        (
            ["--outcome=loss", "--decisions=pubsub://projects/project/subscriptions/d"],
            "need a window",
        ),
    ],
)
def test_a_wrong_call_is_explained(arguments, message, tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "google.cloud.pubsub", None)
    sound = [
        "--losses=pubsub://projects/project/subscriptions/s",
        "--policies=pubsub://projects/project/topics/t",
    ]
    assert main(["stream", *sound, f"--output={tmp_path}", LOCAL, *arguments]) == 2
    assert message in capsys.readouterr().err


def test_only_a_cluster_can_be_left_with_a_job():
    with pytest.raises(ValueError, match="needs a cluster"):
        running.submit(running.new_pipeline(running.pipeline_options([], streaming=True)))


@pytest.mark.parametrize(
    ("given", "interval"), [([], "60000"), (["--checkpointing_interval=5"], "5")]
)
def test_a_stream_on_flink_has_checkpoints_and_the_state_cache(given, interval):
    options = running.pipeline_options(["--runner=FlinkRunner", *given], streaming=True)
    sent = options.get_all_options(
        add_extra_args_fn=lambda parser: parser.add_argument("--checkpointing_interval")
    )
    assert sent["checkpointing_interval"] == interval
    assert sent["max_cache_memory_usage_mb"] > 0


@pytest.mark.parametrize(
    ("flags", "shipped"),
    [
        (["--runner=FlinkRunner"], True),
        (["--runner=FlinkRunner", "--environment_type=LOOPBACK"], False),
        (["--runner=FlinkRunner", "--sdk_container_image=ours"], False),
        ([], False),
    ],
)
def test_the_package_goes_to_workers_that_may_lack_it(flags, shipped):
    packages = running.pipeline_options(flags).get_all_options()["extra_packages"]
    assert bool(packages) == shipped


@pytest.mark.parametrize(
    "flags",
    [
        ["--worker_machine_type=n2-standard-4", "--disk_type", "pd-ssd", "--no_use_public_ips"],
        ["--auto_watermark_interval", "100", "--unaligned_checkpoint_enabled"],
    ],
)
def test_beams_flags_are_taken_in_each_spelling(flags):
    running.pipeline_options(flags)
    for wrong in ("--worker_machine", "--windw=1h"):
        with pytest.raises(ValueError, match=f"{wrong} is not an option"):
            running.pipeline_options([*flags, wrong])


def test_the_folder_has_a_summary_from_the_start_and_the_latest_policies(
    stream, tmp_path, monkeypatch
):
    at_start, run_to_end = [], running.run_to_end
    summary = tmp_path / "summary.json"
    monkeypatch.setattr(
        running, "run_to_end", lambda p: at_start.append(summary.read_text()) or run_to_end(p)
    )
    stream([pair("d1", 1), 100, pair("d2", 200), 300], *SETTINGS)

    told = json.loads(at_start[0])
    assert (told["stream"], told["family"], told["settings"]["window"]) == (True, "arms", 3600)
    assert load_policies(tmp_path)["shop"].version == json.loads(PUBLISHED[-1][1])["version"]


def test_a_quiet_learner_is_published_after_a_start_and_then_from_time_to_time(
    stream, tmp_path, monkeypatch
):
    engine = Engine(Config(window=3600, publish_every=10))
    engine.advance([decision("q", 1, learner="quiet")], [loss("q", 2, learner="quiet")])
    engine.save(tmp_path / "start")

    def times_published(steps):
        stream(steps, f"--start-from={tmp_path / 'start'}", *WINDOW)
        rows = [json.loads(data) for key, data in PUBLISHED if key == b"quiet"]
        assert all(row["probabilities"] == [1] for row in rows)
        return len(rows)

    # The drain publishes each learner too, and the steps before it let the timers fire.
    steps = [100, 101, 102, None, 103, 104, 105]
    assert times_published(steps) == 2
    monkeypatch.setattr(policies, "_REPEAT_SECONDS", 0)
    clock = itertools.count(time.time(), 50)  # so that the repeats come to an end
    monkeypatch.setattr(policies, "time", SimpleNamespace(time=lambda: next(clock)))
    assert times_published(steps) > 2

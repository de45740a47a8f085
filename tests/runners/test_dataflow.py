"""Both jobs translate for Dataflow. These are dry runs: nothing is sent anywhere."""

import socket
import subprocess
import sys
import zipfile

import pytest
from apache_beam import Pipeline
from apache_beam.portability.api import beam_runner_api_pb2
from delayed_ops.pipelines.cli import main

from tests.runners.components import require_isolation
from tests.worked_cases import CASES

pytestmark = pytest.mark.runners

# Given a project, a region and a bucket, Beam looks none of them up.
DRY_RUN = [
    "--runner=DataflowRunner",
    "--project=some-project",
    "--region=us-central1",
    "--temp_location=gs://some-bucket/temp",
    "--dry_run=true",
    "--no_auth",
]
PUBSUB = [
    "--decisions=pubsub://projects/some-project/subscriptions/decisions",
    "--losses=pubsub://projects/some-project/subscriptions/losses",
    "--policies=pubsub://projects/some-project/topics/policies",
]


@pytest.fixture
def translate(monkeypatch, tmp_path):
    require_isolation()
    attempts, results, run = [], [], Pipeline.run

    def refuse(*arguments, **options):
        attempts.append(arguments)
        raise OSError("a dry run must not use the network")

    def run_and_keep(*arguments, **options):
        results.append(run(*arguments, **options))
        return results[-1]

    def translate(*arguments, output=tmp_path / "out"):
        with monkeypatch.context() as patch, pytest.raises(SystemExit, match="0"):
            patch.setattr(socket.socket, "connect", refuse)
            patch.setattr(socket, "getaddrinfo", refuse)
            patch.setattr(Pipeline, "run", run_and_keep)
            main([*arguments, f"--output={output}", *DRY_RUN])
        assert not attempts
        return results[-1].job

    return translate


def staged_wheel(job):
    paths = {
        beam_runner_api_pb2.ArtifactFilePayload.FromString(artifact.type_payload).path
        for environment in job.proto_pipeline.components.environments.values()
        for artifact in environment.dependencies
    }
    (wheel,) = (path for path in paths if path.endswith(".whl"))
    return wheel


def test_a_replay_translates_and_its_wheel_runs_by_itself(translate, tmp_path):
    wheel = staged_wheel(translate("replay", *CASES[0].arguments))

    worker = tmp_path / "worker"
    install = ["install", "--quiet", "--no-deps", "--no-index", f"--target={worker}", wheel]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    modules = (
        "delayed_ops.schemas, delayed_ops.pipelines.replay.job, delayed_ops.pipelines.stream.job"
    )
    script = f"import {modules}; print(*(module.__file__ for module in ({modules})))"
    files = subprocess.check_output([sys.executable, "-c", script], cwd=worker, text=True).split()
    assert [file.startswith(str(worker)) for file in files] == [True] * 3
    assert (worker / "delayed_ops/schemas/slots.avsc").exists()
    (metadata,) = worker.glob("*.dist-info/METADATA")
    assert "Requires-Dist: numba" in metadata.read_text()


def test_a_stream_translates_with_event_times_and_the_state_cache(translate):
    job = translate(
        "stream", *PUBSUB, "--window=1h", "--outcome=reward", output="gs://some-bucket/out"
    )

    assert staged_wheel(job)
    options = job.options.get_all_options()
    assert options["streaming"] and options["max_cache_memory_usage_mb"] > 0
    reads = [
        beam_runner_api_pb2.PubSubReadPayload.FromString(step.spec.payload)
        for step in job.proto_pipeline.components.transforms.values()
        if step.spec.urn == "beam:transform:pubsub_read:v1"
    ]
    assert [read.timestamp_attribute for read in reads] == ["event_time"] * 2


def test_a_kafka_stream_translates_and_its_workers_get_the_client(translate):
    topics = [f"--{name}=kafka://127.0.0.1:9092/{name}" for name in ("losses", "policies")]
    job = translate("stream", *topics, "--outcome=loss", output="gs://some-bucket/out")

    urns = {step.spec.urn for step in job.proto_pipeline.components.transforms.values()}
    assert not [urn for urn in urns if urn.startswith("flink")]
    with zipfile.ZipFile(staged_wheel(job)) as wheel:
        (metadata,) = (name for name in wheel.namelist() if name.endswith("METADATA"))
        assert b"Requires-Dist: confluent-kafka" in wheel.read(metadata)


def test_a_stream_is_not_left_to_write_to_its_workers_disks(tmp_path, capsys):
    require_isolation()
    arguments = [*PUBSUB, "--window=1h", "--outcome=loss", f"--output={tmp_path}", *DRY_RUN]
    assert main(["stream", *arguments]) == 2
    assert "gs://" in capsys.readouterr().err

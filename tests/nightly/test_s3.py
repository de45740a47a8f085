"""Replay, resume, the answers and `Engine` against an S3 server on loopback."""

import io
import json
import os
import random

import boto3
import fastavro
import pytest
from boto3.s3.transfer import TransferConfig
from delayed_ops.pipelines.cli import main
from moto.server import ThreadedMotoServer

from delayed_ops import Engine, load_policies
from delayed_ops.io import s3
from delayed_ops.io.history import history
from tests.logs import at, loss
from tests.nightly.nights import CLICKS, Nights, day_of_clicks
from tests.running import replay


@pytest.fixture(scope="module")
def client():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patches:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patches.delenv(name)
        for name, value in {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "127.0.0.1",
        }.items():
            patches.setenv(name, value)
        patches.setattr(s3, "_CLIENTS", [])
        made = boto3.session.Session().client("s3")
        made.create_bucket(Bucket="logs")
        yield made
    server.stop()


def keys(client, prefix):
    listed = client.list_objects_v2(Bucket="logs", Prefix=prefix).get("Contents", ())
    return {item["Key"].removeprefix(prefix) for item in listed}


def summary_at(folder):
    return history(folder).runs[-1].summary


def test_nights_and_their_answers(client, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    local = Nights(tmp_path)
    inputs = ["--decisions=s3://logs/decisions/*", "--losses=s3://logs/losses"]

    def upload(day, **options):
        for kind in local.files:
            path = str(local.path(kind, day))
            client.upload_file(path, "logs", f"{kind}/{day}.parquet", **options)

    client.put_object(Bucket="logs", Key="decisions/")  # as a console marks a folder
    for night, day in enumerate([0, 2, 1]):
        local.land_day(day)
        upload(day)
        start = [f"--resume=s3://logs/runs/{night - 1}"] if night else CLICKS
        assert replay(*inputs, *start, f"--output=s3://logs/runs/{night}") == 0
    upload(0, Config=TransferConfig(multipart_threshold=1))  # the same bytes, with another ETag
    assert replay(*inputs, "--resume=s3://logs/runs/2", "--output=s3://logs/runs/3") == 0
    assert summary_at("s3://logs/runs/3")["losses"]["read"] == 0

    answers = []
    for folder in ("s3://logs/runs/3", str(local.long_run())):
        capsys.readouterr()
        assert main(["evaluate", folder, "--target=arm=b", "--json"]) == 0
        answers.append(
            json.loads(capsys.readouterr().out, parse_float=lambda x: round(float(x), 9))
        )
    assert answers[0] == answers[1]
    assert main(["report", "s3://logs/runs/3"]) == 0 and "report.html" in keys(client, "runs/3/")
    assert set(load_policies("s3://logs/runs/3")) == {"shop"}

    engine = Engine.load("s3://logs/runs/3")
    engine.save("s3://logs/saved")
    engine.advance(*day_of_clicks(3))
    engine.save("s3://logs/saved")
    assert Engine.load("s3://logs/saved").policies() == engine.policies()
    assert len(keys(client, "saved/")) == 3 and not (tmp_path / "s3:").exists()


def test_overwrite_and_an_empty_table(client, tmp_path):
    local = Nights(tmp_path)
    local.land("losses", 0, [loss(None, n, n % 2, arm="a") for n in range(5)])
    client.put_object(Bucket="logs", Key="out[1]/policies/privacy.md", Body=b"mine")
    for format in ("parquet", "jsonl"):
        flags = ["--output=s3://logs/out[1]", "--overwrite", f"--format={format}"]
        assert replay(*local.inputs(), *flags) == 0
        ours = summary_at("s3://logs/out[1]")["files"]
        assert keys(client, "out[1]/") == {*ours, "summary.json", "policies/privacy.md"}
    tables = {name.partition("/")[0] for name in ours if name.endswith(".jsonl")}
    assert tables == {"slots", "policies", "rejected", "latest_policies.jsonl"}


def test_a_large_file_is_downloaded_once(client, tmp_path, monkeypatch):
    fields = {"event_time": "string", "arm": "string", "loss": "double", "unused": "bytes"}
    schema = {
        "type": "record",
        "name": "R",
        "fields": [{"name": n, "type": t} for n, t in fields.items()],
    }
    padding = random.Random(1).randbytes(20_000)
    rows = (
        {"event_time": at(n).isoformat(), "arm": "a", "loss": n % 2, "unused": padding}
        for n in range(1800)
    )
    fastavro.writer(data := io.BytesIO(), schema, rows)
    client.put_object(Bucket="logs", Key="large.avro", Body=data.getvalue())
    sizes, make_call = [], type(client)._make_api_call

    def counted(self, operation, arguments):
        response = make_call(self, operation, arguments)
        sizes.append(response["ContentLength"] if operation == "GetObject" else 0)
        return response

    monkeypatch.setattr("botocore.client.BaseClient._make_api_call", counted)
    assert replay("--losses=s3://logs/large.avro", "--output", tmp_path) == 0
    assert summary_at(tmp_path)["updates"] == 1800
    assert 1 <= sum(sizes) / data.tell() < 1.3


def test_a_bucket_that_is_not_there_is_named(client, tmp_path, capsys):
    local = Nights(tmp_path)
    local.land("losses", 0, [loss(None, 0, arm="a")])
    assert replay(*local.inputs(), "--output=s3://absent/out") == 2
    assert "s3://absent/out" in capsys.readouterr().err

import contextlib
import io
import json
import os
import random
import subprocess
import sys
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import fastavro
import pytest

from delayed_ops.errors import InputError
from delayed_ops.io import inputs
from delayed_ops.io.formats import avro, avro_container
from tests.io.logs import (
    CONFIG,
    DECISION_FIELDS,
    START,
    batches,
    decisions,
    read,
    splits,
    write_avro,
)

APACHE_FILES = Path(__file__).parents[3] / "shared/data/avro"
LINKED_LIST = {
    "type": "record",
    "name": "Node",
    "fields": [{"name": "next", "type": ["null", "Node"]}],
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "log.avro"


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "zstandard", "bzip2", "xz"])
def test_every_codec(path, codec):
    assert read(write_avro(path, decisions(300), codec=codec, sync_interval=999)) == (
        decisions(300),
        {},
    )


@pytest.mark.parametrize(
    ("name", "avro_type", "written", "expected"),
    [
        ("probability", ["float", "null"], 0.25, 0.25),
        ("probability", ["double", "null"], None, None),
        ("probability", "boolean", True, 1.0),
        ("probability", ["null", "int", "string"], "0.5", 0.5),
        (
            "probability",
            {"type": "bytes", "logicalType": "decimal", "precision": 3, "scale": 2},
            b"\x19",
            0.25,
        ),
        ("arm", ["null", {"type": "enum", "name": "Arm", "symbols": ["A", "B"]}], "B", "B"),
        (
            "probability",
            {"type": "bytes", "logicalType": "decimal", "precision": 38, "scale": 9},
            Decimal("-1234567.1"),
            -1234567.1,
        ),
        ("arm", "int", -3, "-3"),
        ("arm", "string", "", None),
        ("decision_id", "long", -(2**63), "-9223372036854775808"),
        ("decision_id", {"type": "string", "logicalType": "uuid"}, UUID(int=10), str(UUID(int=10))),
        (
            "decision_id",
            {"type": "fixed", "name": "Id", "size": 16, "logicalType": "uuid"},
            UUID(int=10).bytes,
            str(UUID(int=10)),
        ),
        ("event_time", {"type": "int", "logicalType": "date"}, START.date(), START.replace(hour=0)),
        ("event_time", "string", "2026-01-02T10:00:00Z", START),
        *[
            (
                "event_time",
                [{"type": "long", "logicalType": f"{local}timestamp-{unit}"}, "null"],
                1_767_348_000 * scale,
                START,
            )
            for local in ("", "local-")
            for unit, scale in (("millis", 10**3), ("micros", 10**6), ("nanos", 10**9))
        ],
    ],
)
def test_types_of_used_columns(path, name, avro_type, written, expected):
    [row] = decisions(1)
    write_avro(path, [row | {name: written}], DECISION_FIELDS | {name: avro_type})
    assert read(path) == ([row | {name: expected}], {})


@pytest.mark.parametrize(
    ("avro_type", "value"),
    [
        (["null", "long", "string"], "x"),
        (LINKED_LIST, {"next": {"next": None}}),
        ({"type": "map", "values": {"type": "array", "items": "string"}}, {"a": ["b"]}),
        (["null", {"type": "array", "items": "double"}], [1.0, 2.0]),
        ({"type": "long", "logicalType": "timestamp-millis"}, 2**62),
        ("bytes", b"\xff"),
        ({"type": "bytes", "logicalType": "decimal", "precision": 2, "scale": 1}, b"\x7f" * 40),
        ("null", None),
    ],
)
def test_unused_columns_of_any_type(path, avro_type, value):
    rows = [row | {"extra": value} for row in decisions(9)]
    assert read(write_avro(path, rows, {"extra": avro_type} | DECISION_FIELDS)) == (
        decisions(9),
        {},
    )


def test_paths_into_records_and_maps(path):
    choice = {"type": "record", "name": "Choice", "fields": [{"name": "item", "type": "long"}]}
    fields = DECISION_FIELDS | {
        "first": choice,
        "shown": ["null", "Choice"],
        "tags": {"type": "map", "values": "string"},
    }
    extras = [{"shown": {"item": 5}, "tags": {"site": "x"}}, {"shown": None, "tags": {}}]
    rows = [
        row | extra | {"first": {"item": 0}}
        for row, extra in zip(decisions(2), extras, strict=True)
    ]
    good, _ = read(
        write_avro(path, rows, fields), fields={"arm": "shown.item", "learner_id": "tags.site"}
    )
    assert [(row["arm"], row["learner_id"]) for row in good] == [("5", "x"), (None, "café-1")]


def record(name, **fields):
    declared = [{"name": name, "type": avro_type} for name, avro_type in fields.items()]
    return {"type": "record", "name": name, "fields": declared}


def test_a_union_of_records_at_the_top(path):
    shown, other = record("Shown", **DECISION_FIELDS), record("Other", arm="long", page="string")
    rows = [row for shown in decisions(40) for row in (shown, {"arm": 1, "page": "home"})]
    with open(path, "wb") as stream:
        fastavro.writer(stream, [other, "null", shown], [*rows, None])
    assert read(path, decisions_where="decision_id IS NOT NULL") == (decisions(40), {})


def test_records_of_one_name_in_two_namespaces(path):
    fields = DECISION_FIELDS | {
        "first": record("a.Item", id="string"),
        "second": record("b.Item", size="long", id="long"),
        "third": record("Box", item="Item") | {"namespace": "a"},
    }
    items = {"first": {"id": "x"}, "second": {"size": 1, "id": 2}, "third": {"item": {"id": "y"}}}
    write_avro(path, [decisions(1)[0] | items], fields)
    assert read(path, fields={"arm": "third.item.id"})[0][0]["arm"] == "y"


def test_text_that_is_not_utf8_spoils_only_its_row(path):
    data = write_avro(path, decisions(2)).read_bytes()
    path.write_bytes(data.replace("é-0".encode(), b"\xff\xff-0"))
    good, bad = read(path)
    assert (good, list(bad)) == (decisions(2)[1:], ["record 1"])


def test_random_and_damaged_records_with_bounds_checks(tmp_path):
    checked = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-m", "tests.io.fuzz_avro", "60"], env=checked, check=True)


def test_the_compiled_loop_tells_like_names_apart(path):
    rng = random.Random(0)
    rows = decisions(4000)
    for row in rows:
        for name in ("learner_id", "decision_id", "arm"):
            row[name] = "".join(rng.choices("a\0é", [30, 1, 1], k=rng.randrange(1, 70)))
        row["event_time"] += timedelta(rng.randrange(-30_000, 30_000))
    [batch] = batches(write_avro(path, rows))
    assert batch.table.to_pylist() == rows
    assert len(batch.table["arm"].chunk(0).dictionary) == len({row["arm"] for row in rows})


@pytest.mark.parametrize("split_bytes", [7, 64, 333, 2000])
def test_splits_hold_each_record_once_and_know_its_number(path, monkeypatch, split_bytes):
    monkeypatch.setattr(avro, "SPLIT_BYTES", split_bytes)
    monkeypatch.setattr("delayed_ops.io.inputs.SPLIT_BYTES", split_bytes)
    write_avro(path, decisions(100), sync_interval=200)
    assert len(splits(path)) > 1
    assert sum(split.size for split in splits(path)) == path.stat().st_size
    places = [
        (batch.locate(row), name.as_py())
        for batch in batches(path)
        for row, name in enumerate(batch.table["decision_id"])
    ]
    assert places == [(f"{path} record {index + 1}", f"{index:03}") for index in range(100)]


def test_a_remote_file_is_fetched_about_once(path, monkeypatch):
    monkeypatch.setattr(avro, "SPLIT_BYTES", 1 << 20)
    rows = [row | {"note": "x" * 2000} for row in decisions(2500)]
    data, fetched = write_avro(path, rows, DECISION_FIELDS | {"note": "string"}).read_bytes(), []

    class Download(io.BytesIO):
        def read(self, size):
            fetched.append(piece := super().read(size))
            return piece

    monkeypatch.setattr(inputs.InputFile, "open", lambda _: Download(data))
    [split] = inputs.plan([inputs.InputFile("s3://b/log.avro", len(data), 0)], "decision", CONFIG)
    places = [batch.locate(row) for batch in split.read() for row in range(len(batch.table))]
    assert len(set(places)) == 2500
    assert len(data) <= sum(map(len, fetched)) < 1.2 * len(data)


def test_schema_versions_and_empty_files_in_one_folder(tmp_path):
    older = {name: DECISION_FIELDS[name] for name in ("arm", "event_time", "decision_id")}
    write_avro(tmp_path / "1.avro", decisions(2), older)
    write_avro(tmp_path / "2.avro", [], {"other": "int"})
    (tmp_path / "3.avro").touch()
    write_avro(tmp_path / "4.avro", decisions(2, first=2), codec="deflate")
    old_rows = [
        {name: row[name] for name in older} | {"learner_id": "default"} for row in decisions(2)
    ]
    assert read(tmp_path) == (old_rows + decisions(2, first=2), {})


def test_a_file_cut_anywhere_within_a_block_is_refused(path):
    whole = write_avro(
        path, decisions(12), sync_interval=100, sync_marker=b"0123456789abcdef"
    ).read_bytes()
    for size in range(1, len(whole), 5):
        if not whole[:size].endswith(b"0123456789abcdef"):
            path.write_bytes(whole[:size])
            with pytest.raises(InputError, match=r"log\.avro: it is cut short"):
                splits(path)


@pytest.mark.parametrize("claimed", [0, 4, 6, 63])
def test_a_wrong_count_of_records_names_its_file_among_many(tmp_path, claimed):
    for name in "abc":
        data = bytearray(write_avro(tmp_path / f"{name}.avro", decisions(5)).read_bytes())
    data[avro_container.read_header(io.BytesIO(data)).size] = 2 * claimed
    (tmp_path / "b.avro").write_bytes(data)
    with pytest.raises(InputError, match=r"b\.avro: it is damaged"):
        read(tmp_path)


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy"])
def test_damaged_files_are_refused_or_keep_every_record(path, codec):
    fields = DECISION_FIELDS | {"point": {"type": "array", "items": "double"}}
    rows = [row | {"point": [0.5]} for row in decisions(20)]
    whole = write_avro(
        path, rows, fields, codec=codec, sync_interval=300, sync_marker=b"s" * 16
    ).read_bytes()
    rng = random.Random(codec)
    for _ in range(100):
        data = bytearray(whole)
        for _ in range(rng.randint(1, 2)):
            data[rng.randrange(len(data))] = rng.choice([0, 1, 2, 127, 255, rng.randrange(256)])
        path.write_bytes(data)
        with contextlib.suppress(InputError):
            tables = [batch.table for batch in batches(path)]
            assert sum(map(len, tables)) == 20
            tables[0].validate(full=True)


def test_a_block_that_unpacks_past_the_limit_is_refused(path, monkeypatch):
    monkeypatch.setattr(avro_container, "MAX_BLOCK_BYTES", 5000)
    write_avro(path, decisions(1) * 300, codec="deflate")
    with pytest.raises(InputError, match="past the limit"):
        read(path)


def test_a_record_nested_without_end_is_refused(path):
    write_avro(path, [], {"extra": LINKED_LIST} | DECISION_FIELDS, sync_marker=b"s" * 16)
    block = avro_container.Block(1, b"\x02" * 1_000_000)
    with open(path, "ab") as stream:
        stream.writelines(avro_container.frame_blocks([block], b"s" * 16))
    with pytest.raises(InputError, match="nested too deeply"):
        read(path)


@pytest.mark.skipif(not APACHE_FILES.exists(), reason="Apache Avro's test files are absent")
class TestApacheFiles:
    @pytest.mark.parametrize("ending", ["", "-deflate", "-snappy", "-zstd"])
    def test_weather(self, ending):
        fields = {"decision_id": "station", "event_time": "time", "arm": "temp"}
        [batch] = batches(APACHE_FILES / f"weather{ending}.avro", fields=fields, time_unit="ms")
        lines = (APACHE_FILES / "weather.json").read_text().splitlines()
        assert [
            (row["decision_id"], row["event_time"].timestamp(), row["arm"])
            for row in batch.table.to_pylist()
        ] == [
            (row["station"], row["time"] / 1000, str(row["temp"])) for row in map(json.loads, lines)
        ]

    def test_binary_metadata(self):
        fields = {"decision_id": "ID", "event_time": "Age", "arm": "First"}
        good, bad = read(APACHE_FILES / "syncInMeta.avro", fields=fields, time_unit="s")
        assert (len(good), bad) == (6001, {})

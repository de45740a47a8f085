"""The kinds behind the exports: folders, tables, names, ids and times."""

import gzip
import re
import sys
from datetime import UTC, datetime

import deltalake
import pyarrow as pa
import pytest

from delayed_ops.columns import Layout, conform, from_rows
from delayed_ops.columns.doubts import twin_names
from delayed_ops.errors import InputError
from tests.io.logs import CONFIG, START, batches, decisions, read, write_log
from tests.io.test_columns import LOSS, SECONDS, cell


def batch_of(name, column, **layout):
    table = pa.table({key: [value] * len(column) for key, value in LOSS.items()} | {name: column})
    return conform(table, "loss", CONFIG, Layout(**layout))


@pytest.mark.parametrize("form", ["avro", "parquet", "jsonl", "csv"])
def test_folders_give_columns_and_files_need_no_extension(tmp_path, form):
    row = {"decision_id": "d", "event_time": "2026-01-02T10:00:00Z"}
    for folder, name, pack in (
        ("learner_id=a%2Fb/hour=9/arm=007", "0000_part_00", bytes),
        ("learner_id=c/hour=10/arm=x", "0000_part_00.gz", gzip.compress),
        ("learner_id=d/hour=10/arm=__HIVE_DEFAULT_PARTITION__", "stream-1", gzip.compress),
        ("learner_id=e/hour=8/arm=x", "part", bytes),
    ):
        (tmp_path / "log" / folder).mkdir(parents=True)
        data = write_log(tmp_path / f"one.{form}", [row], dict.fromkeys(row, "string")).read_bytes()
        (tmp_path / "log" / folder / name).write_bytes(pack(data))
    good, _ = read(tmp_path / "log", decisions_where="hour >= 9")
    assert [(r["learner_id"], r["arm"]) for r in good] == [("a/b", "007"), ("c", "x"), ("d", None)]


@pytest.mark.parametrize("content", [b"Read me, please\n", b"ORC\n\x06", b"\0\1\2"])
def test_no_file_in_a_folder_is_passed_over(tmp_path, content):
    write_log(tmp_path / "log.csv", decisions(1))
    (tmp_path / "other").write_bytes(content)
    with pytest.raises(InputError, match="other: "):
        read(tmp_path)


def test_a_delta_table_is_read_as_it_stands(tmp_path, monkeypatch):
    table = pa.Table.from_pylist(decisions(9))
    deltalake.write_deltalake(tmp_path / "t", table, partition_by="learner_id")
    deltalake.DeltaTable(tmp_path / "t").delete("decision_id = '004'")
    for pattern in ("t", "t/*/*.parquet", ""):
        good, _ = read(tmp_path / pattern)
        assert sorted(good, key=lambda row: row["decision_id"]) == decisions(4) + decisions(4, 5)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(InputError, match=r"is a Delta table.*delayed-ops\[delta\]"):
        read(tmp_path / "t")


@pytest.mark.parametrize(
    ("kind", "mark"),
    [("Iceberg", "metadata/v1.metadata.json"), ("Hudi", ".hoodie/hoodie.properties")],
)
def test_other_tables_are_refused_by_name(tmp_path, kind, mark):
    for path in (tmp_path / mark, tmp_path / "data/2026/01/part"):
        path.parent.mkdir(parents=True)
    (tmp_path / mark).touch()
    write_log(tmp_path / "data/2026/01/part.parquet", decisions(1))
    for pattern in ("", "data/**.parquet"):
        with pytest.raises(InputError, match=f"is an Apache {kind} table"):
            read(tmp_path / pattern)


def test_ids_that_were_floats_and_nulls_that_are_text():
    logged = ["1007.0", "-3.00", "1007.5", "01.0", "v1.0", "\\N", "NULL"]
    expected = ["1007", "-3", "1007.5", "01.0", "v1.0", None, "NULL"]
    assert batch_of("decision_id", logged).table["decision_id"].to_pylist() == expected
    mixed = from_rows([LOSS | {"decision_id": id} for id in [*logged, 7]], "loss", CONFIG)
    assert mixed.table["decision_id"].to_pylist() == [*expected, "7"]
    assert cell("arm", "1.0") == "1.0"
    assert twin_names("arm", ["1.0", "1.5", "2"]) is None
    assert "2 in some rows and 2.0" in twin_names("arm", ["1.0", "2.0", "2"])


@pytest.mark.parametrize("rounded", ["4.20E+16", "4,2E+16", "1.2345678901234568e+18", 4.2e16])
def test_one_rounded_id_is_a_doubt(rounded):
    sound = 1.0 if isinstance(rounded, float) else "1e5"
    assert "rounded" in batch_of("decision_id", [sound] * 99 + [rounded]).doubts["rounded_ids"]
    assert not batch_of("decision_id", [sound]).doubts


@pytest.mark.parametrize("as_text", [int, str])
@pytest.mark.parametrize(("scale", "word"), [(1, "in 1970.* seconds"), (10**9, "nanoseconds")])
def test_one_time_in_another_unit_is_a_doubt(as_text, scale, word):
    counts = [as_text(count) for count in (SECONDS * 1000, 5, SECONDS * scale)]
    doubt = batch_of("event_time", counts, time_unit="ms").doubts["time_unit"]
    assert re.search(word, doubt)
    assert not batch_of("event_time", counts[:2], time_unit="ms").doubts


def test_rows_whose_times_all_want_an_option_are_a_doubt():
    rows = [LOSS | {"event_time": SECONDS + 0.5}]
    assert "--time-unit" in from_rows(rows, "loss", CONFIG).doubts["needs_option"]
    assert not from_rows([*rows, LOSS], "loss", CONFIG).doubts


@pytest.mark.parametrize("zone", ["Europe/Berlin", "+01:00", {"losses": "Europe/Berlin"}])
def test_a_zone_is_for_the_times_that_have_none(zone):
    local = ["2026-01-02 11:00:00", "2026/1/2 11:00", datetime(2026, 1, 2, 11)]
    zoned = ["2026-01-02 10:00:00 Z", "2026-01-02 02:00:00.000 -0800", "2026-1-2 10:00 UTC", START]
    values = [*local, *zoned, SECONDS]
    columns = [[value] for value in values] + [[v for v in values if isinstance(v, str)]]
    for column in columns:
        times = batch_of("event_time", column, time_zone=zone, time_unit="s").table["event_time"]
        assert set(times.to_pylist()) == {START}, column
    assert {cell("event_time", v, time_zone=zone, time_unit="s") for v in values} == {START}


def test_the_hour_that_comes_twice_is_a_doubt():
    batch = batch_of("event_time", ["2026-10-25 02:30:00"], time_zone="Europe/Berlin")
    assert batch.table["event_time"][0].as_py() == datetime(2026, 10, 25, 0, 30, tzinfo=UTC)
    assert "came twice" in batch.doubts["repeated_hour"]
    assert not batch_of("event_time", ["2026-10-25T00:30:00Z"], time_zone="Europe/Berlin").doubts


def test_a_resume_keeps_what_is_not_given_again():
    earlier = Layout({"arm": "item", "reward": "1"}, time_unit="ms", losses_where="a = 1")
    merged = Layout({"arm": "sku"}, time_unit={"losses": "s"}).over(Layout(**vars(earlier)))
    units = {"decisions": "ms", "losses": "s"}
    assert merged == Layout({"arm": "sku", "reward": "1"}, time_unit=units, losses_where="a = 1")


def test_a_click_log_without_values_is_told_what_to_give(tmp_path):
    path = write_log(tmp_path / "log.csv", [{"decision_id": "d", "event_time": START}])
    with pytest.raises(InputError, match="--field reward=1"):
        batches(path, "loss")

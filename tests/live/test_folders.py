"""Files as their writers really leave them: growing, half-written, renamed and copied."""

import io
import shutil
import time

import fastavro
import pyarrow.parquet as pq
import pytest
from delayed_ops.pipelines.live import folders

from delayed_ops.io.outputs import read_output
from delayed_ops.records import avro_schema
from tests.live import streams
from tests.live.streams import SETTINGS, TO_THE_END, lines, make_log, on_folders, put, stream
from tests.logs import table

DECISIONS, LOSSES = LOG = make_log(60)


@pytest.fixture
def run(tmp_path):
    put(tmp_path / "decisions/0.jsonl", DECISIONS)
    (tmp_path / "losses").mkdir()
    return lambda: stream(*on_folders(tmp_path), *SETTINGS, TO_THE_END)


def assert_each_row_once(output):
    streams.assert_slots_of(output, *LOG)
    assert streams.rows_read(output) == len(DECISIONS) + len(LOSSES)


def as_csv(rows):
    cells = [list(rows[0]), *(map(str, row.values()) for row in rows)]
    return "".join(",".join(line) + "\r\n" for line in cells).encode()


def as_avro(rows):
    file = io.BytesIO()
    fastavro.writer(file, avro_schema("losses"), rows, sync_interval=1, sync_marker=b"#" * 16)
    return file.getvalue()


@pytest.mark.parametrize(("name", "encode"), [("jsonl", lines), ("csv", as_csv), ("avro", as_avro)])
def test_rows_added_to_a_file_are_read_once(name, encode, run, tmp_path):
    for count in (10, 11, 30, len(LOSSES)):
        (tmp_path / f"losses/0.{name}").write_bytes(encode(LOSSES[:count]))
        assert run() == 0
    assert_each_row_once(tmp_path / "out")


def test_half_a_json_line_waits_and_a_bad_one_is_rejected(run, tmp_path, capsys):
    path, text = tmp_path / "losses/0.jsonl", lines(LOSSES)
    path.write_bytes(text[: len(lines(LOSSES[:20])) + 30])
    assert run() == 0
    assert "ends in a line that is not whole" in capsys.readouterr().err
    path.write_bytes(text)
    assert run() == 0
    assert_each_row_once(tmp_path / "out")
    path.write_bytes(text + b"oops\n")
    assert run() == 0
    (detail,) = read_output(tmp_path / "out", "rejected")["detail"].to_pylist()
    assert f"0.jsonl line 1 of what follows byte {len(text):,}" in detail


@pytest.mark.parametrize("rotate", [shutil.move, shutil.copy])
def test_a_rotated_log_is_read_once(rotate, run, tmp_path):
    path = tmp_path / "losses/now.jsonl"
    put(path, LOSSES[:10])
    assert run() == 0
    put(path, LOSSES[:20])
    rotate(path, tmp_path / "losses/old.jsonl")
    put(path, LOSSES[20:])
    shutil.copy(tmp_path / "decisions/0.jsonl", tmp_path / "decisions/copy.jsonl")
    assert run() == 0
    assert_each_row_once(tmp_path / "out")


def test_a_file_written_anew_teaches_nothing_twice(run, tmp_path):
    for rows in (LOSSES[:20], LOSSES):
        pq.write_table(table(rows, "losses"), tmp_path / "losses/0.parquet")
        assert run() == 0
    streams.assert_slots_of(tmp_path / "out", *LOG)
    assert streams.summary(tmp_path / "out")["rejected"] == {"before_cut": 20}


@pytest.mark.parametrize("name", ["parquet", "csv"])
def test_a_file_that_is_being_written_is_waited_for(name, run, tmp_path):
    path, whole = tmp_path / f"losses/0.{name}", io.BytesIO()
    pq.write_table(table(LOSSES, "losses"), whole)
    data = whole.getvalue() if name == "parquet" else as_csv(LOSSES)
    with streams.in_background(*on_folders(tmp_path), *SETTINGS, "--lateness=0"):
        streams.wait_for((tmp_path / "out/summary.json").exists)
        with path.open("wb", buffering=0) as file:
            file.write(data[:-8])
            time.sleep(0.3)
            file.write(data[-8:])
        streams.wait_for(streams.has_slots(tmp_path / "out", len(streams.learned(*LOG).slots)))
    assert_each_row_once(tmp_path / "out")


def test_a_file_that_stays_broken_is_named_and_nothing_is_lost(run, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(folders, "_BROKEN_SECONDS", 0.1)
    put(tmp_path / "losses/0.jsonl", LOSSES)
    (tmp_path / "losses/1.parquet").write_bytes(b"PAR1 and no more")
    assert run() == 2
    assert "1.parquet" in capsys.readouterr().err
    (tmp_path / "losses/1.parquet").unlink()
    assert run() == 0
    assert_each_row_once(tmp_path / "out")

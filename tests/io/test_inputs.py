import argparse
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.io.filesystem import FileMetadata
from apache_beam.io.localfilesystem import LocalFileSystem
from delayed_ops.pipelines.options.inputs import add_input_options, layout_from

from delayed_ops.columns import Layout
from delayed_ops.errors import InputError
from delayed_ops.io import inputs
from delayed_ops.io.formats import parquet
from tests.io.logs import batches, decisions, read, splits, write_log

FORMS = [
    "avro",
    "parquet",
    "jsonl",
    "csv",
    "tsv",
    "avro.gz",
    "parquet.gz",
    "jsonl.gz",
    "csv.gz",
    "csv.bz2",
    "jsonl.zst",
]


class PrefixedFileSystem(LocalFileSystem):
    """Local files behind a scheme, which only Beam's file systems can open."""

    @classmethod
    def scheme(cls):
        return "prefixed"

    def _list(self, prefix):
        for file in super()._list(prefix.removeprefix("prefixed://")):
            yield FileMetadata(f"prefixed://{file.path}", file.size_in_bytes, 0.0)

    def exists(self, path):
        return os.path.exists(path) or os.path.isfile(path.removeprefix("prefixed://"))

    def _path_open(self, path, *args):
        return super()._path_open(path.removeprefix("prefixed://"), *args)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(tmp_path, form):
    write_log(tmp_path / f"log.{form}", decisions(50))
    assert read(f"prefixed://{tmp_path}") == (decisions(50), {})


@pytest.mark.parametrize("form", [form for form in FORMS if form == "parquet" or "." in form])
def test_a_truncated_file_is_refused(tmp_path, form):
    path = write_log(tmp_path / f"log.{form}", decisions(50))
    whole = path.read_bytes()
    for size in (3, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(InputError, match=f"log.{form}: .*cut short"):
            read(path)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("log.avro", "not an Avro"),
        ("log.parquet", "not a Parquet"),
        ("log.txt", "there are: some, text"),
        ("log.csv", "there are: some, text"),
        ("log.csv.gz", "cannot be read"),
    ],
)
def test_cheap_faults_are_found_by_the_plan(tmp_path, name, message):
    (tmp_path / name).write_text("some,text\n1,2\n")
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        splits(tmp_path / name)


def test_finding_files(tmp_path):
    folder = tmp_path / ".logs [1]"
    for name in ("a.avro", "_day=2/b.CSV.gz", "_SUCCESS", ".a.avro", "_temporary/c.avro", "README"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    (tmp_path / "link.avro").symlink_to(folder / "a.avro")

    def found(*patterns):
        files = inputs.find_files([f"{tmp_path}/{pattern}" for pattern in patterns])
        return sorted(os.path.relpath(file.path, folder) for file in files)

    assert found(".logs [1]") == found(".logs*/") == ["README", "_day=2/b.CSV.gz", "a.avro"]
    assert found(".logs*/**.gz") == found(".logs*/**/*.gz") == ["_day=2/b.CSV.gz"]
    assert found(".logs*/*") == ["README", "_day=2/b.CSV.gz", "a.avro"]
    assert found(".logs*/_temp*/*") == ["_temporary/c.avro"]
    assert found(".logs [1]/a.avro", "link.avro", "./link.avro") == ["a.avro"]
    with pytest.raises(InputError, match=r"no file matches .*\.orc"):
        found("link.avro", "*.orc")


@pytest.mark.parametrize("size", [100, 1_000_000])
def test_a_fingerprint_follows_the_content(tmp_path, size):
    def fingerprint(name):
        return inputs.fingerprint(inputs.find_files([str(tmp_path / name)])[0])

    (tmp_path / "a").write_bytes(bytes(size))
    os.utime(shutil.copy(tmp_path / "a", tmp_path / "copy"), (1, 1))
    (tmp_path / "edited").write_bytes(bytes(size - 1) + b"x")
    (tmp_path / "longer").write_bytes(bytes(size + 1))
    assert fingerprint("a") == fingerprint("copy")
    assert len({fingerprint(name) for name in ("a", "edited", "longer")}) == 3


@pytest.mark.parametrize("form", ["avro", "parquet", "jsonl", "csv"])
class TestEachFormat:
    def test_column_names(self, tmp_path, form):
        path = write_log(
            tmp_path / f"log.{form}",
            [{"click": 1, "arm": 2, "x": 3}],
            dict.fromkeys(("click", "arm", "x"), "int"),
        )
        files = inputs.find_files([str(path)])
        assert inputs.column_names(files[0], Layout({"reward": "click"})) == ["arm", "reward"]
        inputs.check_fields({"loss": files}, Layout({"reward": "click * x"}))
        for slip in ("p", "x / p"):
            with pytest.raises(InputError, match=r"probability=.*no file has a column p.*click"):
                inputs.check_fields({"loss": files}, Layout({"probability": slip}))

    def test_small_files_come_out_as_one_batch(self, tmp_path, form):
        for index in range(30):
            write_log(tmp_path / f"{index:02}.{form}", decisions(3, first=3 * index))
        [split] = pickle.loads(pickle.dumps(splits(tmp_path)))
        [batch] = split.read()
        assert batch.table.to_pylist() == decisions(90)
        place = {"avro": "record 3", "parquet": "row 3", "jsonl": "line 3", "csv": "line 4"}[form]
        assert batch.locate(23) == f"{tmp_path}/07.{form} {place}"


def test_parquet_is_read_by_row_group_on_threads(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "BATCH_ROWS", 40)
    monkeypatch.setattr(inputs, "SPLIT_BYTES", 1)
    path = tmp_path / "log.parquet"
    rows = [row | {"shown": {"item": row.pop("arm")}} for row in decisions(95)]
    pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=10)
    with ThreadPoolExecutor(3) as pool:
        read_batches = list(
            pool.map(lambda split: next(split.read()), splits(path, fields={"arm": "shown.item"}))
        )
    assert [row for batch in read_batches for row in batch.table.to_pylist()] == decisions(95)
    assert [batch.locate(0) for batch in read_batches] == [
        f"{path} row {row}" for row in (1, 21, 41, 61, 81)
    ]


def test_a_parquet_page_that_fails_its_checksum_is_refused(tmp_path):
    path = tmp_path / "log.parquet"
    pq.write_table(
        pa.Table.from_pylist(decisions(50)), path, compression="none", write_page_checksum=True
    )
    path.write_bytes(path.read_bytes().replace(b"033", b"034", 1))
    with pytest.raises(InputError, match=r"log\.parquet: .*checksum"):
        batches(path)


def test_a_parquet_footer_that_claims_no_rows_is_refused(tmp_path):
    path = write_log(tmp_path / "log.parquet", decisions(50))
    total_of_50, total_of_0 = b"\x16\x64\x19\x1c", b"\x16\x00\x19\x1c"  # then the row groups
    path.write_bytes(path.read_bytes().replace(total_of_50, total_of_0))
    with pytest.raises(InputError, match="another number of rows"):
        splits(path)


def test_command_line_options():
    parser = argparse.ArgumentParser()
    add_input_options(parser)
    typed = "--field arm=item --field event_time=served --field event_time=paid --decimal ,"
    assert layout_from(parser.parse_args(typed.split())) == Layout(
        {"arm": "item", "event_time": ("served", "paid")}, decimal=","
    )

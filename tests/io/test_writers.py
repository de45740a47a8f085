import json
from decimal import Decimal
from uuid import UUID

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from delayed_ops.errors import InputError
from delayed_ops.io import outputs, writers
from delayed_ops.io.formats import avro
from delayed_ops.records import arrow_schema, avro_schema
from tests.io.logs import START

ROWS = {
    "slots": [
        {
            "learner_id": "é",
            "virtual_slot": 1,
            "event_time": START,
            "value": 0.1,
            "loss": 1 / 3,
            "defaulted": False,
            "late": True,
        },
        {
            "learner_id": "007",
            "virtual_slot": 2,
            "event_time": START.replace(microsecond=1),
            "decision_id": "2026-01-01",
            "lag": 0,
            "arm": 'a"\n',
            "value": 1e-300,
            "loss": 1.0,
            "defaulted": True,
            "late": False,
            "loss_time": START,
        },
    ],
    "policies": [
        {
            "learner_id": "a",
            "as_of": START,
            "version": 1,
            "final": False,
            "arms": ["x", "y"],
            "probabilities": [0.25, 0.75],
        },
        {
            "learner_id": "b",
            "as_of": START,
            "version": 0,
            "final": True,
            "arms": [],
            "probabilities": [],
        },
        {
            "learner_id": "c",
            "as_of": START,
            "version": 2,
            "final": True,
            "point": [-1.5],
            "delta": 0.1,
        },
    ],
    "rejected": [
        {"kind": "loss", "reason": "invalid", "detail": "why"},
        {"learner_id": "a", "kind": "decision", "reason": "no_loss", "detail": ""},
    ],
}


def table_of(name):
    return pa.Table.from_pylist(ROWS[name], arrow_schema(name))


def with_dictionaries(table):
    coded = pa.dictionary(pa.int32(), pa.string())
    types = dict.fromkeys(("learner_id", "arm", "kind", "reason", "detail"), coded) | {
        "arms": pa.list_(coded)
    }
    return table.cast(
        pa.schema((field.name, types.get(field.name, field.type)) for field in table.schema)
    )


@pytest.mark.parametrize("format", writers.FORMATS)
@pytest.mark.parametrize("name", ROWS)
def test_what_is_written_reads_back(tmp_path, name, format):
    table, folder = table_of(name), tmp_path / "run[1]"
    coded = with_dictionaries(table)
    writer = writers.open_writer(f"{folder}/{name}/part-0.{format}", format, coded.schema, name)
    for rows in (coded, table[:0], table.to_batches()[0], coded[1:]):
        writer.write(rows)
    writer.close()
    writers.write_table(table[:0], f"{folder}/{name}/part-1.{format}", format, name)
    expected = pa.concat_tables([table, table, table[1:]])
    assert outputs.read_output(folder, name).equals(expected)
    some = table.column_names[2::-2]
    assert outputs.read_output(folder, name, some).equals(expected.select(some))


@pytest.mark.parametrize("name", ROWS)
def test_other_readers_see_plain_values_and_our_schema(tmp_path, name):
    table = table_of(name)
    for format in writers.FORMATS:
        writers.write_table(with_dictionaries(table), tmp_path / format, format, name)
    assert pq.read_table(tmp_path / "parquet").equals(table)
    with open(tmp_path / "avro", "rb") as stream:
        reader = fastavro.reader(stream)
        assert json.loads(reader.metadata["avro.schema"]) == avro_schema(name)
        assert list(reader) == table.to_pylist()
    as_json = json.dumps(table.to_pylist(), default=lambda time: f"{time:%Y-%m-%dT%H:%M:%S.%f}Z")
    assert list(map(json.loads, (tmp_path / "jsonl").read_bytes().splitlines())) == json.loads(
        as_json
    )


@pytest.mark.parametrize("format", writers.FORMATS)
def test_a_truncated_output_is_refused(tmp_path, format):
    path = tmp_path / "slots" / f"part-0.{format}"
    writers.write_table(table_of("slots"), path, format, "slots")
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match=path.name):
        outputs.read_output(tmp_path, "slots")


def test_an_output_without_parts_is_empty(tmp_path):
    assert outputs.read_output(tmp_path, "slots").equals(arrow_schema("slots").empty_table())


@pytest.mark.parametrize("format", writers.FORMATS)
def test_further_columns_of_any_type(tmp_path, format):
    items = [{"arm": "a", "tags": ["x", None], "size": 1.5}, None]
    columns = {
        "user.country": (pa.array(["DE", None]).dictionary_encode(), ["DE", None]),
        "age": (pa.array([None, -3], pa.int8()), [None, -3]),
        "nothing": (pa.nulls(2), [None, None]),
        "flag": (pa.array([None, True]), [None, True]),
        "items": (pa.array([[], [], items])[1:], [[], items]),
        "record": (pa.array([None, {"at": {"x": 0.5}}]), [None, {"at": {"x": 0.5}}]),
        "price": (pa.array([Decimal("1.50"), None]), ["1.50", None]),
        "blob": (pa.array([b"\xff", None]), ["\\xFF", None]),
        "user": (pa.array([UUID(int=1).bytes, None], pa.uuid()), [str(UUID(int=1)), None]),
        "weights": (pa.array([{"a": 1}, None], pa.map_("string", "int32")), [{"a": 1}, None]),
    }
    table, path = table_of("slots"), tmp_path / "slots"
    for name, (column, _) in columns.items():
        table = table.append_column(name, column)
    writers.write_table(table, path, format, "slots")
    with open(path, "rb") as stream:
        if format == "parquet":
            rows = pq.read_table(stream).to_pylist(maps_as_pydicts="strict")
        elif format == "jsonl":
            rows = list(map(json.loads, stream))
        else:
            rows = avro.read_table(stream).to_pylist(maps_as_pydicts="strict")
            stream.seek(0)
            theirs = [list(row.values()) for row in fastavro.reader(stream)]
            assert theirs == [list(row.values()) for row in rows]
    for name, (_, expected) in columns.items():
        assert [row[name] for row in rows] == expected, name
    writers.write_table(table[:0], tmp_path / "empty", format, "slots")

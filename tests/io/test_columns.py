import pickle
import random
import re
import subprocess
import sys
from collections import namedtuple
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest
from apache_beam.utils.timestamp import Timestamp

from delayed_ops.columns import Layout, arrays, cells, conform, from_rows
from delayed_ops.config import Config
from delayed_ops.errors import InputError, SettingsError
from delayed_ops.tables.batch import PROBLEM, UNNAMED
from tests.io.logs import CONFIG, START

SECONDS = 1_767_348_000  # START
AN_ID = "123e4567-e89b-12d3-a456-426614174000"
LOSS = {"decision_id": "d", "event_time": START, "loss": 1.0}
CONVEX = Config(
    window=9, learner="dbgd", params={"eta": 1, "delta": 0.1, "lower": [0], "upper": [1]}
)


def conformed(name, column, config=CONFIG, **layout):
    table = pa.table({key: [value] * len(column) for key, value in LOSS.items()} | {name: column})
    return conform(table, "loss", config, Layout(**layout)).table


def cell(name, value, **layout):
    row = from_rows([LOSS | {name: value}], "loss", CONFIG, Layout(**layout)).table.to_pylist()[0]
    return row.get(PROBLEM) or row[name]


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pa.array([7, None], pa.uint8()), ["7", None]),
        (pa.array([7.0, float("nan")]), ["7", None]),
        (pa.array([Decimal(10**30), None]), ["1" + "0" * 30, None]),
        (pa.array(["007", ""], pa.large_string()), ["007", None]),
        (pa.array(["x", "007", ""], pa.string_view())[1:], ["007", None]),
        (pa.array(["007", ""]).dictionary_encode(), ["007", None]),
        (pa.array([b"007", None]), ["007", None]),
        (pa.chunked_array([["a"], ["b"]]), ["a", "b"]),
        (pa.array([bytes(16), UUID(AN_ID).bytes, None], pa.uuid())[1:], [AN_ID, None]),
        (pa.nulls(2), [None, None]),
    ],
)
@pytest.mark.parametrize("name", ["decision_id", "arm"])
def test_ids_of_any_type_become_text(name, column, expected):
    table = conformed(name, column)
    assert table[name].to_pylist() == expected
    assert PROBLEM not in table.column_names


@pytest.mark.parametrize(
    ("column", "unit"),
    [
        (pa.array([SECONDS], pa.timestamp("s")), None),
        (pa.array([SECONDS * 10**3], pa.timestamp("ms", "Asia/Tokyo")), "s"),
        (pa.array([SECONDS * 10**9 + 999], pa.timestamp("ns", "UTC")), None),
        (pa.array([SECONDS], pa.int32()), "s"),
        (pa.array([SECONDS * 1e3]), "ms"),
        (pa.array([str(SECONDS * 10**9)]), "ns"),
        (pa.array(["2026-01-02T11:00:00+01:00"]), None),
        (pa.array(["2026-01-02 10:00"]), None),
    ],
)
def test_times_of_any_type_become_utc_microseconds(column, unit):
    times = conformed("event_time", column, time_unit=unit)["event_time"]
    assert (times.type, times.to_pylist()) == (pa.timestamp("us", "UTC"), [START])


@pytest.mark.parametrize(
    "value",
    [
        datetime(2026, 1, 2, 10),
        datetime(2026, 1, 2, 5, tzinfo=timezone(timedelta(hours=-5))),
        Timestamp(SECONDS),
        np.datetime64("2026-01-02T10:00:00.000000001"),
        "2026-01-02 10:00:00 UTC",
        " 2026/1/2 9:00:00 -0100",
        "2026-01-02t10:00:00.000000001z",
        "20260102T100000Z",
    ],
)
def test_python_times(value):
    assert cell("event_time", value) == START


@pytest.mark.parametrize(
    ("name", "value", "layout", "expected"),
    [
        ("event_time", date(2026, 1, 2), {}, datetime(2026, 1, 2, tzinfo=UTC)),
        ("event_time", f"{SECONDS}.000001", {"time_unit": "s"}, START.replace(microsecond=1)),
        ("event_time", "02/01/2026 10:00", {"time_format": "%d/%m/%Y %H:%M"}, START),
        ("event_time", "2026-01-02T10:00", {"time_format": "%d/%m/%Y %H:%M"}, START),
        ("decision_id", UUID(AN_ID), {}, AN_ID),
        ("decision_id", np.int64(7), {}, "7"),
        ("decision_id", 2**70, {}, "1180591620717411303424"),
        ("loss", np.bool_(True), {}, 1.0),
        ("loss", "FALSE", {}, 0.0),
        ("loss", "0,125", {}, 0.125),
        ("loss", "1,234.5", {}, 1234.5),
        ("loss", "1.234,5", {}, 1234.5),
        ("loss", "1.234", {}, 1.234),
        ("loss", "1.234", {"decimal": ","}, 1234.0),
        ("loss", "1,234", {"decimal": ","}, 1.234),
        ("loss", "1,234", {"decimal": "."}, 1234.0),
        ("loss", "12.5 %", {}, 0.125),
        ("probability", "NULL", {}, None),
    ],
)
def test_values_as_people_write_them(name, value, layout, expected):
    assert cell(name, value, **layout) == expected


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("event_time", SECONDS, "--time-unit"),
        ("event_time", "01/02/2026", "--time-format"),
        ("event_time", "2026-02-30T00:00:00", "not an ISO 8601 time"),
        ("event_time", True, "not a time"),
        ("decision_id", 2.0**60, "not a string"),
        ("decision_id", "\ud800", "not UTF-8"),
        ("loss", "1,234", "--decimal"),
        ("loss", "1_0", "not a number"),
        ("loss", [1], "not a number"),
    ],
)
def test_a_bad_value_names_its_column_and_itself(name, value, words):
    problem = cell(name, value)
    assert problem.startswith(f"{name} is {value!r}, ")
    assert words in problem


def test_a_bad_cell_spoils_only_its_row():
    table = conformed("event_time", pa.array([SECONDS, 2**62], pa.timestamp("s")))
    assert table["event_time"].to_pylist() == [START, None]
    assert [bool(problem) for problem in table[PROBLEM].to_pylist()] == [False, True]
    assert conform(table, "loss", CONFIG).table[PROBLEM].equals(table[PROBLEM])


@pytest.mark.parametrize(
    ("name", "column", "option"),
    [
        ("event_time", [SECONDS], "--time-unit"),
        ("event_time", ["01/02/2026 10:00", "13/02/2026 10:00"], "--time-format"),
        ("loss", ["1", "0", "1,000"], "--decimal"),
        ("loss", ["0,5", "1.000"], "--decimal"),
    ],
)
def test_an_ambiguous_column_asks_for_its_option(name, column, option):
    with pytest.raises(InputError, match=option):
        conformed(name, pa.array(column))


def test_one_odd_time_among_good_ones_is_a_bad_row():
    table = conformed("event_time", pa.array(["2026-01-02T10:00Z", "12", "2026-01-02T10:00Z"]))
    assert table["event_time"].to_pylist() == [START, None, START]


def test_convex_columns():
    assert conformed("probe", pa.array([1.0, 0.5]), CONVEX)["probe"].to_pylist() == [1, None]
    for points in (pa.array([[1, 2]], pa.list_(pa.int8(), 2)), ["[1, 2.0]"], ["[1. 2.]"]):
        table = pa.table({"decision_id": [1], "event_time": [START], "point": points})
        point = conform(table, "decision", CONVEX).table["point"]
        assert (point.type, point.to_pylist()) == (pa.list_(pa.float64()), [[1.0, 2.0]])


THEIR_ROW = {"id": 7, "At": {"utc": START}, "loss": 1, "note": [1], "junk": 0}
THEIR_NAMES = {"decision_id": ("request", "id"), "event_time": "At.utc", "reward": "loss"}


@pytest.mark.parametrize("as_table", [False, True])
def test_fields_rename_and_carry_keeps(as_table):
    rows = pa.Table.from_pylist([THEIR_ROW]) if as_table else [THEIR_ROW]
    layout = pickle.loads(pickle.dumps(Layout(THEIR_NAMES, carry=["note", "absent"])))
    batch = (conform if as_table else from_rows)(
        rows, "loss", Config(window=1, outcome="reward"), layout
    )
    assert batch.table.drop_columns(UNNAMED).to_pylist() == [
        {"learner_id": "default", "decision_id": "7", "event_time": START, "reward": 1, "note": [1]}
    ]


def test_two_candidates_for_a_column_must_be_chosen_between():
    table = pa.Table.from_pylist(
        [{"decision_id": "d", "served": START, "paid": START + timedelta(1), "loss": 1}]
    )
    with pytest.raises(InputError, match=r"--field losses\.event_time="):
        conform(table, "loss", CONFIG, Layout({"event_time": ["served", "paid"]}))
    chosen = Layout({"losses.event_time": "paid", "event_time": "served"})
    assert conform(table, "loss", CONFIG, chosen).table["event_time"][0].as_py().day == 3


@pytest.mark.parametrize(
    ("names", "config", "message"),
    [
        (["decision_id", "ts", "loss"], CONFIG, "no column event_time.*decision_id, ts, loss"),
        (["event_time", "loss"], CONFIG, "no column decision_id"),
        (["decision_id", "event_time", "loss"], Config(), "no column arm"),
        (["decision_id", "event_time", "loss"], CONVEX, "no column probe"),
        (["decision_id", "event_time", "reward"], CONFIG, "setting outcome"),
        (["arm", "event_time", "loss", "loss"], CONFIG, "2 columns are named 'loss'"),
    ],
)
def test_missing_columns(names, config, message):
    with pytest.raises(InputError, match=message):
        conform(pa.table([pa.nulls(1)] * len(names), names), "loss", config)


@pytest.mark.parametrize(
    "options",
    [{"fields": {"ts": "x"}}, {"time_unit": "h"}, {"time_format": "dd/mm"}, {"encoding": "hex"}],
)
def test_wrong_layouts(options):
    with pytest.raises(SettingsError):
        Layout(**options)


def test_kinds_of_row():
    rows = [LOSS, beam.Row(**LOSS), namedtuple("Loss", LOSS)(**LOSS), "text", {"loss": 0}]
    table = from_rows(rows, "loss", CONFIG).table
    assert table["event_time"].to_pylist() == [START, START, START, None, None]
    assert [row for row, problem in enumerate(table[PROBLEM].to_pylist()) if problem] == [3]
    with pytest.raises(InputError, match="setting outcome"):
        from_rows([LOSS, {"reward": 1}], "loss", CONFIG)


def mutated(rng, text):
    for _ in range(rng.randrange(3)):
        at = rng.randrange(len(text) + 1)
        text = text[:at] + rng.choice(["", *"0129+-.,:eTZx _"]) + text[at + rng.randrange(2) :]
    return text


@pytest.mark.parametrize(
    ("name", "texts", "others"),
    [
        (
            "event_time",
            ["2026-01-02T10:00:00.123456+01:00", "2026-02-28 23:59", "1767348000"],
            [SECONDS, SECONDS + 0.1234567, START, 1e300, 2**63],
        ),
        ("loss", ["0.5", "-1e3", "1,234.5", "inf"], [1, True, 0.5, 2**53 + 1, 10**400]),
        ("decision_id", ["007", ""], [7, 7.0, -(2**63), True, b"\xff"]),
    ],
)
def test_a_row_reads_the_same_in_any_batch(name, texts, others):
    """Alone, most go through Arrow's casts. Together, all are read a cell at a time."""
    rng = random.Random(name)
    values = [mutated(rng, rng.choice(texts)) for _ in range(600)] + others + [None]
    rows, layout = [LOSS | {name: value} for value in values], Layout(time_unit="s")

    def numbers(rows):
        column = from_rows(rows, "loss", CONFIG, layout).table[name]
        if name != "event_time":
            return column.to_pylist()
        return [time if time and time > 0 else None for time in column.cast("int64").to_pylist()]

    for value, row, together in zip(values, rows, numbers(rows), strict=True):
        assert numbers([row]) == [together], value


@pytest.mark.parametrize("decimal", [None, ".", ","])
@pytest.mark.parametrize("time_unit", [None, "ms"])
def test_plain_cells_among_odd_ones_read_as_they_do_one_by_one(decimal, time_unit):
    rng, layout = random.Random(0), Layout(decimal=decimal, time_unit=time_unit)
    times = ["2026-01-12T10:00:00.123456789+01:00", "2026-03-11 23:59:07 UTC", "17673480001"]
    for texts, at_once, read_cell in (
        ([*times, "1999-12-13 01:02:03.5"], arrays.plain_times, cells.read_time),
        (["0.5", "-1e3", "0,25", "1.234", "12"], arrays.plain_numbers, cells.read_number),
    ):
        values = [mutated(rng, rng.choice(texts)) for _ in range(1500)]
        values = [value for value in values if not re.search("-(29|3.)[T ]", value)]
        plain = at_once(pa.array(values), layout)
        numbers = plain.cast("int64") if read_cell is cells.read_time else plain
        pairs = [pair for pair in zip(values, numbers.to_pylist(), strict=True) if pair[1]]
        assert len(pairs) > 300
        for value, number in pairs:
            assert read_cell(value, layout) == number, value


def test_columns_need_no_beam():
    code = "import sys, delayed_ops.columns; sys.exit('apache_beam' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)

"""Conditions, expressions and paths give the same from every kind of source."""

import json
from datetime import timedelta

import pyarrow as pa
import pytest

from delayed_ops.columns import Layout, conform, from_rows, sql
from delayed_ops.errors import InputError, SettingsError
from delayed_ops.io import inputs
from delayed_ops.tables.batch import PROBLEM, UNNAMED
from tests.io.logs import CONFIG, START, batches, write_log

FIELDS = {
    "decision_id": "string",
    "event_time": "string",
    "name": "string",
    "price": ["null", "double"],
    "quantity": "long",
    "bot": "boolean",
    "props": "string",
}
EVENTS = [
    dict(zip(FIELDS, cells, strict=True))
    for cells in (
        ("007", "2026-01-02T10:00:00Z", "click", None, 1, False, '{"rank": 3}'),
        ("b", "2026-01-02T10:00:01Z", "buy", 0.6, 2, False, '{"rank": 10}'),
        ("c", "2026-01-02T10:00:02Z", "buy", 10.0, 9, True, "{}"),
    )
]


@pytest.fixture(params=["avro", "parquet", "jsonl", "csv", "table", "rows"])
def events(request, tmp_path):
    def batch(**layout):
        if request.param == "rows":
            return from_rows(EVENTS, "loss", CONFIG, Layout(**layout))
        if request.param == "table":
            return conform(pa.Table.from_pylist(EVENTS), "loss", CONFIG, Layout(**layout))
        [only] = batches(
            write_log(tmp_path / f"log.{request.param}", EVENTS, FIELDS), "loss", **layout
        )
        assert only.files == ((str(tmp_path / f"log.{request.param}"), len(only.table)),)
        return only

    return batch


def test_values(events):
    for expression, expected in {
        "1": [1, 1, 1],
        "price * quantity": [None, 1.2, 90],
        "CASE name WHEN 'click' THEN 0.1 ELSE price END": [0.1, 0.6, 10],
        "coalesce(Price, 0) + quantity -- a comment": [1, 2.6, 19],
        "name = 'buy' AND NOT bot": [0, 1, 0],
        "props.rank": [3, 10, None],
        "1 / props.rank": [1 / 3, 0.1, None],
        "len(list_filter([1, 5], lambda x: x < quantity))": [0, 1, 2],
    }.items():
        table = events(fields={"loss": expression}).table
        assert table["loss"].to_pylist() == expected, expression
        assert PROBLEM not in table.column_names


def test_conditions(events):
    for condition, expected in {
        "name IN ('buy')": "bc",
        "price = 1": "",
        "price < 9e0": "b",
        "price > quantity": "c",
        "price IS NULL": ["007"],
        "decision_id = '007'": ["007"],
        "bot": "c",
        "props.rank > 4": "b",
        "props ->> 'rank' = '3'": ["007"],
        "event_time > TIMESTAMP '2026-01-02 10:00:01'": "c",
    }.items():
        batch = events(fields={"loss": "1"}, losses_where=condition)
        assert batch.table["decision_id"].to_pylist() == list(expected), condition
        assert batch.filtered == 3 - len(expected)


def test_times_and_ids_can_be_worked_out(events):
    fields = {"event_time": "event_time + INTERVAL 1 HOUR", "decision_id": "name || decision_id"}
    first = events(fields=fields | {"loss": "0"}).table.to_pylist()[0]
    assert (first["event_time"], first["decision_id"]) == (START + timedelta(hours=1), "click007")


@pytest.mark.parametrize("form", ["parquet", "jsonl", "csv"])
def test_lists(tmp_path, form):
    rows = [EVENTS[0] | {"tags": tags} for tags in (["a, b", "c"], ["d"])]
    fields, where = (
        {"loss": "len(list_distinct(tags))", "loss_id": "tags[1]"},
        "list_has(tags, 'c')",
    )
    path = write_log(tmp_path / f"log.{form}", rows)
    [batch] = batches(path, "loss", fields=fields, losses_where=where)
    assert batch.table.select(list(fields)).to_pylist() == [{"loss": 2, "loss_id": "a, b"}]


def test_null_takes_a_column_away(events):
    table = events(fields={"loss": "0", "learner_id": "name", "losses.learner_id": "NULL"}).table
    assert table[UNNAMED].to_pylist() == [True] * 3


def test_a_row_where_sql_fails_is_rejected_and_not_filtered(events):
    batch = events(fields={"loss": "1"}, losses_where="CAST(decision_id AS INT) = 7")
    assert [bool(problem) for problem in batch.table[PROBLEM].to_pylist()] == [False, True, True]
    batch = events(fields={"loss": "1"}, losses_where="name = 'click' AND decision_id > 5")
    assert (batch.table["decision_id"].to_pylist(), batch.filtered) == (["007"], 2)
    problems = events(fields={"loss": "2 * decision_id"}).table[PROBLEM].to_pylist()
    assert problems[:2] == [None, "decision_id is 'b', not a number"]


@pytest.mark.parametrize(
    "condition",
    [
        "EXISTS (FROM read_text('{path}'))",
        "true) FROM read_text('{path}') WHERE (true",
        "true); COPY (SELECT 1) TO '{path}'; SELECT (true",
        "read_text('{path}') IS NULL",
        "price > avg(price)",
        "row_number() OVER () = 1",
        "random() < 0.5",
        "no_such_function(price)",
        "(" * 4000 + "1" + ")" * 4000 + "x" * 4000,
    ],
    ids=range(9),
)
def test_sql_sees_only_its_own_row(tmp_path, condition):
    (path := tmp_path / "mine").write_text("mine")
    layout = Layout({"loss": "1"}, losses_where=condition.format(path=path))
    with pytest.raises((SettingsError, InputError)):
        from_rows(EVENTS, "loss", CONFIG, layout)
    assert path.read_text() == "mine"


def test_the_database_itself_opens_no_file(tmp_path):
    (path := tmp_path / "mine").write_text("mine")
    for statement in (
        f"FROM read_text('{path}')",
        f"COPY t TO '{path}'",
        "SET enable_external_access = true",
    ):
        with pytest.raises(sql.SqlError, match=r"disabled|locked"):
            sql.query(statement, a=pa.array([1]))


@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_a_slip_is_named_with_its_own_inputs_columns(tmp_path, form):
    losses = inputs.find_files([write_log(tmp_path / f"log.{form}", EVENTS)])
    decisions = inputs.find_files([write_log(tmp_path / "served.csv", [{"a": 1, "b": 2}])])
    for layout, message in (
        (Layout(losses_where='name = "buy"'), "no file has a column buy. The losses .* props.$"),
        (Layout({"probability": "props.rnk"}), r"props\.rnk. The decisions .*: a, b\. The losses"),
        (Layout({"loss": "price * * 2"}), "Nor is it SQL: syntax error"),
    ):
        with pytest.raises(InputError, match=message):
            inputs.check_fields({"decision": decisions, "loss": losses}, layout)


@pytest.mark.parametrize("source", ["rows", "table", "jsonl", "text"])
def test_lists_of_keys_and_values(tmp_path, source):
    def params(**values):
        return [{"key": key, "value": {"int_value": value}} for key, value in values.items()]

    rows = [EVENTS[0] | {"params": p} for p in (params(a=1, b=2), None, params(b=3), params(a=4))]
    fields = {"loss": "params.b.int_value"}
    if source == "text":
        rows = [row | {"params": json.dumps(row["params"])} for row in rows]
    if source == "jsonl":
        [batch] = batches(write_log(tmp_path / "log.jsonl", rows), "loss", fields=fields)
    elif source == "rows":
        batch = from_rows(rows, "loss", CONFIG, Layout(fields))
    else:
        batch = conform(pa.Table.from_pylist(rows), "loss", CONFIG, Layout(fields))
    assert batch.table["loss"].to_pylist() == [2, None, 3, None]

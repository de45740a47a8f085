import io
import json
import pickle
import random
import threading
from base64 import b64decode
from http.server import BaseHTTPRequestHandler, HTTPServer

import fastavro
import pytest

from delayed_ops.columns import Layout
from delayed_ops.config import Config
from delayed_ops.errors import SettingsError
from delayed_ops.io.messages import MessageDecoder, MessageFormat, RegistryError, message_format
from delayed_ops.records import avro_schema
from delayed_ops.tables.batch import PROBLEM, UNNAMED
from tests.io.logs import CONFIG, START

AN_ID = "123E4567-E89B-12D3-A456-426614174000"
CLICK = {
    "type": "record",
    "name": "Click",
    "fields": [
        {"name": "decisionId", "type": {"type": "string", "logicalType": "uuid"}},
        {"name": "eventTime", "type": {"type": "long", "logicalType": "timestamp-nanos"}},
        {"name": "born", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "name", "type": "string"},
        {"name": "price", "type": ["null", "double"]},
    ],
}
CLICKS = [
    {"decisionId": AN_ID, "eventTime": 1_767_348_000 * 10**9, "born": 2**62} | rest
    for rest in ({"name": "view", "price": None}, {"name": "buy", "price": 50.0})
]
LAYOUT = Layout({"loss": "price / 100"}, time_unit="ns", losses_where="name = 'buy'")
BOUGHT = {"learner_id": "default", "decision_id": AN_ID, "event_time": START, "loss": 0.5}


def avro(schema, record, schema_id=None):
    stream = io.BytesIO()
    fastavro.schemaless_writer(stream, schema, record)
    return (b"" if schema_id is None else b"\0" + schema_id.to_bytes(4)) + stream.getvalue()


def decoded(format, messages, kind="loss", layout=LAYOUT):
    """The good rows and the problems, each by its message's index."""
    decoder = pickle.loads(pickle.dumps(MessageDecoder(format, kind, CONFIG, layout)))
    batch = decoder.decode(messages, str)
    assert batch.filtered + len(batch.table) == len(messages)
    rows = {int(batch.locate(at)): row for at, row in enumerate(batch.table.to_pylist())}
    bad = {at: problem for at, row in rows.items() if (problem := row.pop(PROBLEM, None))}
    for at, problem in bad.items():
        assert b64decode(problem.rpartition("; base64:")[2]) == (messages[at] or b"")
    good = {at: row for at, row in rows.items() if at not in bad}
    return {
        at: {k: v for k, v in row.items() if v and k != UNNAMED} for at, row in good.items()
    }, bad


def encoded_clicks(name):
    if name == "json":
        return MessageFormat(name), [json.dumps(click, indent=1).encode() for click in CLICKS]
    schema_id = 7 if name == "confluent" else None
    messages = [avro(CLICK, click, schema_id) for click in CLICKS]
    return MessageFormat(name, {schema_id: json.dumps(CLICK)}), messages


@pytest.mark.parametrize("name", ["json", "avro", "confluent"])
class TestEachFormat:
    def test_messages_are_read_as_files_are(self, name):
        format, (viewed, bought) = encoded_clicks(name)
        messages = [None, viewed, bought, bought[:-1], b"\xff\xfe", bought + b"x", b"[1]", bought]
        good, bad = decoded(format, messages)
        assert (good, sorted(bad)) == ({2: BOUGHT, 7: BOUGHT}, [0, 3, 4, 5, 6])
        assert decoded(format, []) == decoded(format, [viewed]) == ({}, {})
        names = MessageDecoder(format, "loss", CONFIG, LAYOUT).column_names(messages)
        assert names == {"decision_id", "event_time", "loss"}

    def test_a_damaged_message_reads_the_same_alone_and_spoils_no_other(self, name, monkeypatch):
        monkeypatch.setattr("delayed_ops.io.formats.json_lines.FEW_ROWS", 1)
        format, (_, bought) = encoded_clicks(name)
        rng, messages = random.Random(name), []
        for _ in range(25):
            data = bytearray(bought)
            data[rng.randrange(len(data))] = rng.choice([0, 1, 2, 34, 255, rng.randrange(256)])
            messages += [bytes(data), bought]
        good, bad = decoded(format, messages)
        assert all(good[at] == BOUGHT for at in range(1, len(messages), 2))
        for at in range(0, len(messages), 2):
            alone, problems = decoded(format, [messages[at]])
            assert (alone.get(0), 0 in problems) == (good.get(at), at in bad)


def test_each_json_message_has_its_own_keys():
    loss = {"decision_id": "d", "event_time": "2026-01-02T10:00:00Z"}
    messages = [
        loss | {"loss": 1, "learner_id": "a"},
        {"Decision ID": 7, "at": loss["event_time"], "loss": "0.5"},
        loss | {"reward": 1},
    ]
    layout = Layout({"event_time": "at"})
    decoder = MessageDecoder(MessageFormat(), "loss", CONFIG, layout)
    rows = decoder.decode([json.dumps(message).encode() for message in messages]).table.to_pylist()
    assert [(r["learner_id"], r[UNNAMED], r["decision_id"], r["event_time"]) for r in rows[:2]] == [
        ("a", False, "d", START),
        ("default", True, "7", START),
    ]
    assert "setting outcome" in rows[2][PROBLEM]


def test_decisions_in_the_schema_of_release_0_1_still_decode():
    schema = avro_schema("decisions")
    released = schema | {"fields": schema["fields"][:7]}
    row = {"learner_id": "l", "decision_id": "d", "event_time": START, "arm": "a"}
    messages = [avro(released, row), avro(schema, row | {"candidates": ["a", "b"]})]
    good, _ = decoded(message_format("avro", None, "decisions"), messages, "decision", Layout())
    assert good == {0: row, 1: row | {"candidates": ["a", "b"]}}


def test_a_wrong_condition_is_refused_before_any_message():
    with pytest.raises(SettingsError, match="syntax error"):
        MessageDecoder(MessageFormat(), "loss", Config(), Layout(losses_where="name = = 1"))


@pytest.fixture
def registry():
    """A stand-in that has the two routes of the registry's API that the client uses."""
    money = {"type": "record", "name": "shop.Money", "fields": [{"name": "eur", "type": "int"}]}
    referring = CLICK | {"fields": [{"name": "fee", "type": "shop.Money"}, *CLICK["fields"]]}
    reference = {"name": "shop.Money", "subject": "money", "version": 1}
    answers = {
        "/schemas/ids/1": {"schema": json.dumps(CLICK)},
        "/schemas/ids/2": {"schema": json.dumps(referring), "references": [reference]},
        "/schemas/ids/3": {"schema": "{}", "schemaType": "JSON"},
        "/schemas/ids/4": {"schema": "", "schemaType": "PROTOBUF"},
        "/subjects/money/versions/1": reference | {"id": 9, "schema": json.dumps(money)},
    }

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.partition("?")[0]
            server.asked.append(path)
            status, body = 200, answers.get(path)
            if self.headers["Authorization"] != "Basic bWU6c2VjcmV0" or server.refuses:
                status, body = 401, {"error_code": 401, "message": "Unauthorized"}
            elif body is None:
                status, body = 404, {"error_code": 40403, "message": "Schema not found"}
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.asked, server.refuses = [], False
    server.url = f"http://me:secret@127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_schemas_come_from_a_registry(registry):
    plain = avro(CLICK, CLICKS[1])
    bodies = [plain, b"\x02" + plain, json.dumps(CLICKS[1]).encode(), plain, plain]
    messages = [b"\0" + (at + 1).to_bytes(4) + body for at, body in enumerate(bodies)]
    good, bad = decoded(message_format("confluent", None, "losses", registry.url), messages)
    assert good == dict.fromkeys(range(3), BOUGHT)
    assert "PROTOBUF" in bad[3]
    assert "no schema is given for the id 5" in bad[4]


def test_a_registry_that_refuses_rejects_no_message(registry):
    format = message_format("confluent", None, "losses", registry.url)
    decoder = MessageDecoder(format, "loss", CONFIG, LAYOUT)
    messages = [avro(CLICK, CLICKS[1], schema_id) for schema_id in (1, 5)]
    registry.refuses = True
    with pytest.raises(RegistryError, match="Unauthorized") as refusal:
        decoder.decode(messages)
    assert "secret" not in f"{refusal.value} {format}"
    registry.refuses, registry.asked = False, []
    for _ in range(2):
        assert decoder.decode(messages).table["loss"].to_pylist() == [0.5, None]
    assert registry.asked == ["/schemas/ids/1", "/schemas/ids/5"]
    pickle.dumps(decoder)

"""Training reads features as serving does, whatever form they come in."""

import json
import random
import struct
from collections import Counter
from datetime import date
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from delayed_ops import Config, Engine, Policy
from delayed_ops.errors import LimitError
from delayed_ops.families.contextual import rows
from delayed_ops.families.contextual.encoding import Encoder
from delayed_ops.families.feature_notices import notices
from delayed_ops.serving import features as rules
from tests.contextual.logs import at

EVERY_KIND = {
    "age": 31,
    "income": -1.5e9,
    "tiny": 2.5e-7,
    "member": True,
    "guest": False,
    "city": 'Zürich "😀"\n\\',
    "empty": "",
    "nothing": None,
    "tags": ["a", "b", None],
    "taste": [0.5, None, -2.0, 4.0],
    "user": {"home": {"country": "DE"}, "visits": 0, "seen": [{"topic": "art", "times": 2}]},
}


def contexts_of(column):
    """Each row's features, as `flatten` gives them."""
    found = []
    for row in column.to_pylist():
        words = np.frombuffer(row, np.int64)
        found.append(sorted(map(feature_of, words[1 : rows.ends(words[0])[0]].tolist())))
    return found


def feature_of(word):
    field, bits = word >> 32, word & 0xFFFFFFFF
    is_number = field % rules.KINDS == rules.NUMBER
    return field, struct.unpack("f", struct.pack("I", bits))[0] if is_number else bits


def encoded(**columns):
    size = len(next(iter(columns.values())))
    return Encoder({"arm": pa.array(["a"] * size), **columns})


@pytest.mark.parametrize(
    "columns",
    [
        {"context": pa.array([{"age": 1}, EVERY_KIND])[1:]},
        {"context": pa.array([json.dumps(EVERY_KIND)])},
        {"context": pa.array([json.dumps(EVERY_KIND, ensure_ascii=False, indent=2)])},
        {f"context.{name}": pa.array([value]) for name, value in EVERY_KIND.items()},
        {
            f"context.{name}": pa.array([json.dumps(v)], pa.json_())
            for name, v in EVERY_KIND.items()
        },
    ],
)
def test_every_kind_in_every_form(columns):
    wanted = sorted(rules.flatten(EVERY_KIND))
    assert len(wanted) == 16
    assert contexts_of(encoded(**columns).column) == [wanted]


def test_maps_decimals_dictionaries_and_numpy():
    inner = pa.map_(pa.int32(), pa.list_(pa.float32(), 2))
    maps = pa.array(
        [[("a", [(7, [1, 2])])], None, [("b", [(7, [3, 4])])]], pa.map_("string", inner)
    )
    encoder = encoded(
        **{
            "context": maps,
            "context.price": pa.array([Decimal("1.25"), None, Decimal(3)]),
            "context.kind": pa.array(["x", "y", None]).dictionary_encode(),
            "context.odd": pa.array([float("nan"), float("inf"), 1e300]),
        }
    )
    served = [
        {"a": {7: np.array([1.0, 2.0])}, "price": Decimal("1.25"), "kind": np.str_("x")},
        {"kind": "y", "odd": float("inf")},
        {"b": {7: (3, np.float32(4))}, "price": np.int8(3), "odd": 1e300},
    ]
    assert contexts_of(encoder.column) == [sorted(rules.flatten(one)) for one in served]


def test_random_json_is_read_as_python_reads_it():
    draw = random.Random(0)

    def value(depth):
        kind = draw.randrange(8 if depth < 4 else 6)
        if kind == 6:
            return [value(depth + 1) for _ in range(draw.randrange(4))]
        text = "".join(draw.choices('ab"\\/\n\x01é€😀{[,:', k=draw.randrange(4)))
        number = draw.gauss(0, 1) * 10.0 ** draw.randint(-30, 30)
        plain = [None, draw.random() < 0.5, draw.randint(-(10**20), 10**20), number, text, 7]
        return record(depth + 1) if kind == 7 else plain[kind]

    def record(depth):
        return {
            draw.choice("xyzé") * draw.randint(1, 2): value(depth) for _ in range(draw.randrange(5))
        }

    records = [record(0) for _ in range(500)]
    texts = [json.dumps(one, ensure_ascii=draw.random() < 0.5) for one in records]
    wanted = [sorted(rules.flatten(one)) for one in records]
    assert contexts_of(encoded(context=pa.array(texts)).column) == wanted
    cut_short = pa.array([text[: draw.randrange(1, len(text))] for text in texts])
    (fault,) = encoded(context=cut_short).faults
    assert fault.rows.all() and fault.complaint == "is not JSON"


def nested(depth):
    return {"x": nested(depth - 1)} if depth else 1


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"context": "{'age': 3}"}, "is not JSON"),
        ({"context": "[1, 2]"}, "is not a record"),
        ({"context": nested(17)}, "deeper than the limit of 16"),
        ({"context": {"taste": [0.5] * 4097}}, "limit of 4,096 features"),
        ({"context": {"tags": list(map(str, range(257)))}}, "256 that are not numbers"),
        ({"candidates": list(map(str, range(1001)))}, "limit of 1,000"),
        ({"candidates": [{"arm": "a", "style": [0.5] * 4097}]}, "limit of 4,096 features"),
    ],
)
def test_a_row_past_a_limit_is_rejected_alone(wrong, cause):
    row = {"event_time": at(0), "arm": "a", "loss": 0.5}
    step = Engine(Config(learner="contextual")).advance(
        None, [row | wrong, row | {"context": nested(16)}]
    )
    assert len(step.slots) == 1
    (rejected,) = step.rejected.to_pylist()
    assert rejected["reason"] == "invalid" and cause in rejected["detail"]


def test_a_server_has_the_same_limits():
    engine = Engine(Config(learner="contextual"))
    engine.advance(None, [{"event_time": at(0), "arm": "a", "loss": 0.5}])
    policy = Policy.from_record(engine.policies().to_pylist()[0])
    assert policy.choose("d", ["a", "b"], context=nested(16)).probability > 0
    for context in nested(17), {"taste": [0.5] * 4097}:
        with pytest.raises(LimitError):
            policy.choose("d", ["a", "b"], context=context)


def test_notices_count_and_name_over_batches():
    counts = Counter()
    counts += encoded(context=pa.array([{"age": 31, "day": date(2026, 1, 1)}] * 3)).counts
    counts += encoded(context=pa.array(['{"age": "31"}', '{"age": 5, "city": "x"}'])).counts
    counts += encoded(candidates=pa.array([["b"], ["a", "b"], None, ["c"]])).counts
    changed, unusable, stray = notices(counts)
    assert "'age' changes type (number: 4, text: 1)" in changed
    assert "'day' is a time or bytes (3 values)" in unusable
    assert stray.startswith("2 rows served an arm") and stray.endswith("'a' (2)")

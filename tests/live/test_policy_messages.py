"""A policy of any size reaches a server."""

import io
import json
import random

import fastavro
import pyarrow as pa
import pytest

from delayed_ops.errors import InputError
from delayed_ops.io.policy_messages import policy_messages
from delayed_ops.records import arrow_schema, avro_schema
from delayed_ops.serving.messages import PolicyReader, learner_of
from tests.logs import at


def policy(version, arms, learner="ads"):
    chance = random.Random(version)
    names = [chance.randbytes(200).hex() for _ in range(arms)]
    row = {"learner_id": learner, "as_of": at(version), "version": version, "final": False}
    return row | {"arms": names, "probabilities": [1 / arms] * arms}


def messages(*rows, format="json"):
    return list(policy_messages([pa.Table.from_pylist(rows, arrow_schema("policies"))], format))


def from_avro(data):
    return fastavro.schemaless_reader(io.BytesIO(data), avro_schema("policies"))


def test_a_small_policy_is_one_message_and_only_the_newest_is_sent():
    sent = dict(messages(policy(3, 2), policy(5, 2), policy(1, 2, "news"), policy(4, 2)))
    assert {key: json.loads(value)["version"] for key, value in sent.items()} == {
        b"ads": 5,
        b"news": 1,
    }


@pytest.mark.parametrize(("format", "decode"), [("json", json.loads), ("avro", from_avro)])
def test_large_policies_arrive_shuffled_doubled_or_compacted(format, decode):
    rows = [policy(1, 10_000), policy(2, 2), policy(3, 6_000)]
    sent = [message for row in rows for message in messages(row, format=format)]
    assert len(sent) > 4
    assert max(len(key) + len(value) for key, value in sent) < 999_000
    assert {learner_of(key) for key, _ in sent} == {"ads"}
    orders = [random.Random(seed).sample(sent * 2, 2 * len(sent)) for seed in range(4)]
    for order in (*orders, dict(sent).items()):
        reader = PolicyReader(decode)
        for message in order:
            reader.take(*message)
        assert reader.of("ads").arms == tuple(rows[-1]["arms"])


def test_a_policy_that_lacks_a_part_is_not_served():
    reader = PolicyReader()
    for message in messages(policy(1, 2)) + messages(policy(2, 10_000))[1:]:
        reader.take(*message)
    assert reader.of("ads").version == 1


@pytest.mark.parametrize("value", [b"", b"[]", b"{}", b"\xffDOP", b"\xffDOP" + bytes(30)])
def test_a_message_that_is_no_policy_is_named_as_such(value):
    with pytest.raises(InputError, match="not a policy"):
        PolicyReader().take(b"ads", value)

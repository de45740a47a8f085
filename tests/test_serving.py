import hashlib
import math
import subprocess
import sys
from collections import Counter
from decimal import Decimal

import fastavro.validation
import numpy as np
import pytest

from delayed_ops import Config, Engine, Policy
from delayed_ops.errors import InputError
from delayed_ops.records import avro_schema

ROW = {"learner_id": "ads", "version": 9, "arms": ["c", "a", "b"], "probabilities": [0.1, 0.6, 0.3]}
DRAWS = 20_000


def shares(policy, arms=None):
    choices = [policy.choose(number, arms) for number in range(DRAWS)]
    logged = {choice.arm: choice.probability for choice in choices}
    for arm, count in Counter(choice.arm for choice in choices).items():
        assert count / DRAWS == pytest.approx(logged[arm], abs=0.012)
    return logged


@pytest.mark.parametrize(
    ("arms", "expected"),
    [
        (None, {"a": 0.6, "b": 0.3, "c": 0.1}),
        (["c", "b"], {"b": 0.75, "c": 0.25}),
        (["a", "b", "c", "new"], {"a": 0.45, "b": 0.225, "c": 0.075, "new": 0.25}),
        ([7, "x", "x"], {"7": 0.5, "x": 0.5}),
    ],
)
def test_arms_are_served_as_often_as_their_logged_probability(arms, expected):
    assert shares(Policy.from_record(ROW), arms) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("given", "logged"),
    [(b"abc", "abc"), (12.0, "12"), (np.int64(7), "7"), (Decimal("3"), "3"), (0, "0")],
)
def test_an_id_is_logged_as_a_loss_would_name_it(given, logged):
    choice, engine = Policy().choose(given, [given]), Engine(Config(window=60))
    assert (choice.decision_id, choice.arm) == (logged, logged)
    loss = {"decision_id": given, "event_time": choice.event_time, "loss": 0.5}
    assert engine.advance([choice.record], [loss]).slots["decision_id"].to_pylist() == [logged]


@pytest.mark.parametrize(
    "given", [None, "", b"", b"\xff", 1.5, 2.0**60, math.nan, (1, 2)], ids=repr
)
def test_an_id_that_could_never_join_is_refused(given):
    with pytest.raises(InputError, match="text, a whole number or a UUID"):
        Policy().choose(given, ["a"])


@pytest.mark.parametrize(
    ("min_share", "arms", "expected"),
    [
        ("0.2", None, {"a": 0.6 * 0.8 / 0.9, "b": 0.3 * 0.8 / 0.9, "c": 0.2}),
        ("0.3", None, {"a": 0.4, "b": 0.3, "c": 0.3}),
        ("0.9", None, {"a": 1 / 3, "b": 1 / 3, "c": 1 / 3}),
        ('{"c": 0.5}', ["b", "c"], {"b": 0.5, "c": 0.5}),
        ('{"c": 0.5}', ["a", "b"], {"a": 2 / 3, "b": 1 / 3}),
    ],
)
def test_min_share_holds_among_the_arms_offered(min_share, arms, expected):
    policy = Policy.from_record(ROW | {"min_share": min_share})
    assert shares(policy, arms) == pytest.approx(expected)


def test_the_record_has_what_was_offered_and_the_context():
    context = {"age": 31}
    choice = Policy().choose("d", {"y": {"topic": "art"}, "x": None}, context=context)
    context["age"] = 0
    assert choice.record["candidates"] == [{"arm": "x"}, {"arm": "y", "topic": "art"}]
    assert (choice.record["context"], choice.probability) == ({"age": 31}, 0.5)
    assert Policy().choose("d", choice.record["candidates"]) == choice


def test_a_learner_without_a_policy_is_uniform():
    assert shares(Policy("new"), ["a", "b"]) == {"a": 0.5, "b": 0.5}
    with pytest.raises(InputError, match="no arm to choose"):
        Policy("new").choose("d1")


def test_a_choice_is_a_fixed_function_of_the_learner_and_the_id():
    policy = Policy.from_record(ROW)
    for name in map(str, range(200)):
        digest = hashlib.blake2b(f"3:ads{name}".encode(), digest_size=8).hexdigest()
        draw = int(digest, 16) / 2**64
        assert policy.choose(name).arm == ("a" if draw < 0.6 else "b" if draw < 0.9 else "c")
        assert policy.choose(name, ["b", "a", "c"]) == policy.choose(int(name))


def test_learners_choose_independently():
    one, other = (Policy(name, arms=["a", "b"]) for name in ("one", "other"))
    agreed = sum(one.choose(n).arm == other.choose(n).arm for n in range(DRAWS))
    assert agreed / DRAWS == pytest.approx(0.5, abs=0.012)


def test_a_convex_policy_gives_its_probes():
    row = {"learner_id": "price", "version": 3, "point": [1.0, 2.0], "delta": 0.5, "arms": None}
    choice = Policy.from_record(row).choose("d1")
    assert choice.points == ((1, 2), (1.5, 2), (1, 2.5))
    assert (choice.record["point"], choice.record["delta"], choice.version) == ([1, 2], 0.5, 3)


def test_the_record_is_a_decision():
    choice = Policy.from_record(ROW).choose("d1")
    assert fastavro.validation.validate(choice.record, avro_schema("decisions"), strict=True)
    assert (choice.record["arm"], choice.record["probability"]) == (choice.arm, choice.probability)


@pytest.mark.parametrize(
    "change",
    [
        {"probabilities": [0.5, 0.6, 0.3]},
        {"probabilities": [1.0]},
        {"arms": None},
        {"point": [1.0]},
    ],
    ids=str,
)
def test_a_wrong_row_is_refused(change):
    with pytest.raises(InputError):
        Policy.from_record(ROW | change)


def test_serving_imports_no_library():
    code = (
        f"import sys; from delayed_ops import Policy; Policy.from_record({ROW}).choose('d');"
        "assert not {'apache_beam', 'numba', 'numpy', 'pyarrow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)

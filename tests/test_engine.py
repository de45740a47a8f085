"""Rules that the worked cases and the random logs do not reach."""

import math
import subprocess
import sys
from datetime import UTC, datetime

import polars
import pyarrow as pa
import pytest

from delayed_ops import Config, Engine, limits
from delayed_ops.errors import DelayedOpsError, InputError, LimitError, StateError
from delayed_ops.join.cut import cut_of, latest_times
from delayed_ops.records import arrow_schema
from delayed_ops.state.folder import MANIFEST, Manifest
from delayed_ops.tables.interner import Interner, stable_hashes
from delayed_ops.times import DAY
from tests.logs import at, decision, loss

BALL = {"learner": "dbgd", "params": {"eta": 0.1, "delta": 0.1, "center": [0, 0], "radius": 1}}


def test_outputs_have_the_shipped_schemas_empty_or_not():
    engine = Engine(Config(window=5))
    full = engine.advance([decision("d", 1)], [loss("d", 2), loss("x", 2)], until=at(60))
    for step in (full, engine.advance(until=at(120))):
        for name in ("slots", "policies", "rejected"):
            assert getattr(step, name).schema == arrow_schema(name)
            assert len(getattr(step, name)) == (step is full)


@pytest.mark.parametrize(
    ("days", "cut"),
    [
        ([1, 2, 1000], 2),
        ([1, 1000], 1),
        ([1, 31, 61], 61),
        ([1] * 500 + [1000] * 100, 1),
        ([1] * 500 + [1000] * 101, 1000),
    ],
)
def test_a_stray_time_is_not_the_cut(days, cut):
    assert cut_of(latest_times([], [day * DAY for day in days])) == cut * DAY


def test_one_stray_loss_times_out_nothing():
    engine = Engine(Config(window=60, missing=1))
    step = engine.advance([decision("d1", 1), decision("d2", 2)], [loss("d1", 3), loss("x", 1e8)])
    assert (len(step.slots), engine.cut) == (0, at(3))
    assert engine.pending() == {"decisions": 2, "losses": 2}


@pytest.mark.parametrize(
    ("settings", "change", "detail"),
    [
        ({}, {"decision_id": "x" * 1025}, "longer than the limit of 1,024 bytes"),
        ({}, {"arm": ""}, "arm is"),
        ({}, {"probability": 0.0}, "probability 0.0 is not in (0, 1]"),
        ({}, {"probability": math.nan}, "probability nan"),
        ({}, {"event_time": datetime(2200, 1, 1, tzinfo=UTC)}, "2200-01-01T00:00:00.000000 is not"),
        ({}, {"event_time": datetime(1969, 12, 31, tzinfo=UTC)}, "is not from 1970"),
        (BALL, {"point": [1.0]}, "point [1.0] is not 2 finite numbers"),
        (BALL, {"point": [1.0, math.inf]}, "is not 2 finite numbers"),
        (BALL, {"delta": 0.0}, "delta 0.0"),
    ],
)
def test_a_wrong_decision_is_rejected_with_its_cause(settings, change, detail):
    engine = Engine(Config(window=60, **settings))
    (row,) = engine.advance([decision("ok", 1), decision("d", 1) | change]).rejected.to_pylist()
    assert row["reason"] == "invalid" and detail in row["detail"]
    assert engine.pending()["decisions"] == 1


def test_the_other_outcome_column_is_an_error_that_changes_nothing():
    engine = Engine(Config(window=60))
    with pytest.raises(DelayedOpsError, match="outcome"):
        engine.advance([decision("d", 1)], pa.Table.from_pylist([loss("d", 2, outcome="reward")]))
    assert engine.pending() == {"decisions": 0, "losses": 0}


def test_too_many_open_rows_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "MAX_PENDING_ROWS", 10)
    engine = Engine(Config(window=60))
    with pytest.raises(LimitError, match="11 rows are open"):
        engine.advance([decision(f"d{i}", i) for i in range(11)], until=at(20))
    with pytest.raises(StateError, match="failed half-way"):
        engine.advance()


def test_a_state_saved_into_a_replays_folder_is_the_one_that_loads(tmp_path):
    engine = Engine(Config(window=60))
    engine.save(tmp_path / "state")
    engine.advance([decision("d", 1)])
    engine.save(tmp_path)
    assert Engine.load(tmp_path).pending()["decisions"] == 1


def test_a_manifest_cannot_name_a_file_outside_its_folder(tmp_path):
    engine, other = Engine(Config(window=60)), tmp_path / "other"
    other.write_text("mine")
    engine.save(tmp_path / "state")
    manifest = Manifest.load(lambda name: (tmp_path / "state" / name).read_bytes(), "state")
    manifest.parts["../other"] = 0
    (tmp_path / "state" / MANIFEST).write_bytes(manifest.encode())
    with pytest.raises(StateError, match="damaged"):
        engine.save(tmp_path / "state")
    assert other.exists()


def test_interned_codes_are_those_of_a_dict():
    texts = ["", "a", "é" * 9, "x" * 8, "x" * 16, "x" * 17] + [
        f"{n % 700:012}" for n in range(3000)
    ]
    interner, codes = Interner(), []
    for start in range(0, len(texts), 501):
        codes += interner.codes(pa.array(texts).slice(start, 501)).tolist()
    distinct = list(dict.fromkeys(texts))
    assert codes == list(map(distinct.index, texts))
    assert interner.texts.to_pylist() == distinct


def test_the_hash_that_picks_a_key_group_never_changes():
    def mix(state, word):
        state = (state ^ word) * 0x9E3779B97F4A7C15 % 2**64
        return state ^ state >> 32

    def hashed(data):
        state, whole = mix(mix(0x9E3779B97F4A7C15, 0), len(data)), len(data) // 8 * 8
        for start in range(0, whole, 8):
            state = mix(state, int.from_bytes(data[start : start + 8], "little"))
        return mix(mix(state, int.from_bytes(data[whole:], "big")), 0x9E3779B97F4A7C15)

    names = ["default", "campaign-2026-é", "7"]
    assert stable_hashes(pa.array(names)).tolist() == [hashed(name.encode()) for name in names]


def test_the_core_imports_no_beam(tmp_path):
    code = (
        "import sys; from delayed_ops import Config, Engine; engine = Engine(Config(window=1));"
        "engine.advance(); engine.save(sys.argv[1]); Engine.load(sys.argv[1]);"
        "assert 'apache_beam' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)


@pytest.mark.parametrize(
    "form",
    [
        lambda row: row,
        lambda row: (row for _ in range(1)),
        lambda row: polars.DataFrame([row]),
        lambda row: pa.Table.from_pylist([row]).to_reader(),
    ],
    ids=["one dict", "a generator", "a data frame", "a reader"],
)
def test_the_forms_that_rows_may_have(form):
    engine = Engine(Config(window=5))
    assert len(engine.advance(iter(()), {}).slots) == 0
    step = engine.advance(form(decision("d", 1)), form(loss("d", 2, 0.25)))
    assert step.slots["loss"].to_pylist() == [0.25]


@pytest.mark.parametrize("wrong", ["losses.csv", 7, {"decision_id": ["d"], "loss": [1]}])
def test_what_is_not_rows_is_refused_and_harms_nothing(wrong):
    engine = Engine(Config(window=5))
    with pytest.raises(InputError, match="the losses are"):
        engine.advance([decision("d", 1)], wrong)
    assert engine.pending() == {"decisions": 0, "losses": 0}


def test_a_stray_time_does_not_stall_the_engine():
    engine = Engine(Config(window=5))
    for n in range(20):
        stray = [loss("x", 20 * 86_400)] * (n == 10)
        step = engine.advance([decision(f"d{n}", n * 60)], [loss(f"d{n}", n * 60 + 1), *stray])
        assert step.slots["decision_id"].to_pylist() == [f"d{n}"]

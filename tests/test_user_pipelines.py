"""The transforms among the other steps of a user's pipeline."""

import doctest
from datetime import datetime

import apache_beam as beam
import pyarrow.parquet as pq
import pytest
from apache_beam.testing.util import assert_that, equal_to

from delayed_ops import Config, JoinDelayedLosses, LearnFromDelayedLosses
from delayed_ops.errors import SettingsError
from delayed_ops.transforms import public
from tests.logs import at, decision, loss
from tests.running import BOUNDED_RUNNERS, FN_API, run_bounded, run_stream

DECISIONS = [decision(f"d{n}", n, arm="ab"[n % 2], user=n) for n in range(5)]
LOSSES = [loss(f"d{n}", 10 + n, n / 4) for n in range(5)] + [loss("d0", 9, 7.0)]


def inputs(pipeline, decisions=DECISIONS, losses=LOSSES):
    return pipeline | "D" >> beam.Create(decisions), pipeline | "L" >> beam.Create(losses)


def written(prefix):
    return pq.read_table(sorted(prefix.parent.glob(f"{prefix.name}-*"))).to_pylist()


def test_the_docstrings_examples():
    results = doctest.testmod(public)
    assert results.attempted and not results.failed


@pytest.mark.parametrize("runner", BOUNDED_RUNNERS)
def test_sinks_that_group_get_every_slot(runner, tmp_path, tiny_thresholds):
    with beam.Pipeline(runner) as pipeline:
        out = inputs(pipeline) | LearnFromDelayedLosses(Config(window=60, key_groups=3))
        _ = out.slots | beam.io.WriteToText(str(tmp_path / "text"))
        assert_that(out.rejected | beam.combiners.Count.Globally(), equal_to([1]))
    assert sum(len(file.read_text().splitlines()) for file in tmp_path.glob("text-*")) == 5


def test_rows_can_be_grouped_and_written(tmp_path):
    with beam.Pipeline(FN_API) as pipeline:
        given = dict(zip(("decisions", "losses"), inputs(pipeline), strict=True))
        out = given | LearnFromDelayedLosses({"window": 60, "carry": ["user"]}, rows=True)
        totals = out | beam.GroupBy("arm").aggregate_field("loss", sum, "total")
        assert_that(totals | beam.Map(tuple), equal_to([("a", 1.5), ("b", 1.0)]))
        for name in ("slots", "policies", "rejected"):
            _ = getattr(out, name) | name >> beam.io.WriteToParquet(str(tmp_path / name))

    slots = sorted(written(tmp_path / "slots"), key=lambda slot: slot["virtual_slot"])
    assert [(datetime.fromisoformat(s["event_time"]), s["user"]) for s in slots] == [
        (at(10 + n), str(n)) for n in range(5)
    ]
    assert [p["arms"] for p in written(tmp_path / "policies") if p["final"]] == [["a", "b"]]
    assert [row["reason"] for row in written(tmp_path / "rejected")] == ["out_of_range"]


def test_a_carried_column_keeps_the_type_that_its_schema_gives(tmp_path):
    def typed(row):
        time = row["event_time"].isoformat()
        return beam.Row(
            decision_id=str(row["decision_id"]),
            event_time=str(time),
            arm="a",
            user=int(row["user"]),
            learner_id="shop",
        )

    with beam.Pipeline(FN_API) as pipeline:
        decisions, losses = inputs(pipeline)
        join = JoinDelayedLosses({"window": 60}, ["user"], rows=True)
        _ = (decisions | beam.Map(typed), losses) | join | beam.io.WriteToParquet(f"{tmp_path}/s")
    assert sorted(slot["user"] for slot in written(tmp_path / "s")) == list(range(5))


def test_a_misspelt_setting_is_named():
    with pytest.raises(SettingsError, match="and not windw"):
        LearnFromDelayedLosses({"windw": 60})


def test_times_that_are_bare_numbers_fail_the_run_until_it_has_their_unit():
    rows = [
        [row | {"event_time": row["event_time"].timestamp()} for row in r]
        for r in (DECISIONS, LOSSES)
    ]
    with pytest.raises(Exception, match=r"time.unit"):
        run_bounded(LearnFromDelayedLosses({"window": 60}), *rows)
    out = run_bounded(LearnFromDelayedLosses({"window": 60}, layout={"time_unit": "s"}), *rows)
    assert len(out["slots"]) == 5


def unnamed(row):
    return {name: value for name, value in row.items() if name != "learner_id"}


SHOPS = [decision(f"d{n // 2}", n, learner=f"shop {n}") for n in range(8)]
CLICKS = [unnamed(loss(f"d{n}", 10 + n, n / 4)) for n in range(4)]
JOINED = {f"shop {n}": n // 2 / 4 for n in range(8)}


def values(out):
    return {slot["learner_id"]: slot["value"] for slot in out["slots"]}


@pytest.mark.parametrize("runner", BOUNDED_RUNNERS)
def test_losses_without_a_learner_join_every_learner_that_has_their_decision(runner):
    out = run_bounded(LearnFromDelayedLosses(Config(window=60)), SHOPS, CLICKS, runner)
    assert (values(out), out["rejected"]) == (JOINED, [])


def test_in_a_stream_they_need_one_key_group():
    script = [[("decision", row) for row in SHOPS], [("loss", row) for row in CLICKS]]
    assert (
        values(run_stream(LearnFromDelayedLosses({"window": 60, "key_groups": 1}), script))
        == JOINED
    )
    with pytest.raises(Exception, match="key_groups=1"):
        run_stream(LearnFromDelayedLosses({"window": 60, "key_groups": 2}), script)


def test_one_loss_that_lacks_the_others_learner_stops_no_stream():
    named = loss("d0", 9, learner="shop 0")
    script = [[("decision", row) for row in SHOPS], [("loss", named)], [("loss", CLICKS[1])]]
    out = run_stream(LearnFromDelayedLosses({"window": 60, "key_groups": 2}), script)
    assert values(out) == {"shop 0": 0.5}

"""Status 3: when it must be given, and when it must not."""

import pytest
from delayed_ops.pipelines.replay import sources

from tests.logs import at, decision, loss
from tests.nightly.nights import DAY, HOUR, Nights, counting, day_of_clicks


@pytest.fixture
def nights(tmp_path):
    return Nights(tmp_path)


def problem(summary):
    (text,) = summary["problems"]
    return text


def hour_of(row):
    return row["event_time"].hour


@pytest.mark.parametrize("window", ["1h", "7d"])
def test_one_learners_feed_is_dead_for_a_day(window, tmp_path):
    nights = Nights(tmp_path, [f"--window={window}"])
    for day in range(4):
        for learner in ("shop", "mail"):
            nights.land_day(day, learner=learner)
        if day == 2:
            nights.remove("losses", "2mail")
        summary = nights.run(status=(3,) if day == 2 else (0,))
        if day == 2:
            text = problem(summary)
    assert "learner 'mail' stop at 2026-01-02T23:56:00Z" in text and "shop" not in text
    assert "until 2026-01-03T23:55:00Z" in text and "288 decisions" in text
    assert "'mail'" in problem(
        Nights(tmp_path / "all", nights.flags).run(inputs=nights.inputs(), status=(3,))
    )


def test_until_runs_far_past_the_last_click(nights):
    nights.land_day(0)
    nights.land("decisions", "1", day_of_clicks(1)[0])
    assert "'shop' stop at" in problem(nights.run("--until", at(2 * DAY).isoformat(), status=(3,)))


@pytest.mark.parametrize("kind", ["quiet nights", "daily batches", "rare clicks", "a pause"])
@pytest.mark.parametrize("nightly", [False, True])
def test_usual_silences_are_no_alarm(kind, nightly, tmp_path):
    nights = Nights(tmp_path, ["--window=2d"])
    for day in range(3):
        served, clicks = day_of_clicks(day, every=120)
        if kind == "quiet nights":  # Decisions go on as by day.
            clicks = [row for row in clicks if not 12 <= hour_of(row) < 21]
        elif kind == "daily batches":
            clicks = [row | {"event_time": at((day + 1) * DAY - 3 * HOUR)} for row in clicks[:300]]
        elif kind == "rare clicks":
            clicks = clicks[:4] if day != 1 else []
        elif day == 1:
            served, clicks = [], []
        nights.land("decisions", day, served), nights.land("losses", day, clicks)
        if nightly or day == 2:
            nights.run("--until", at((day + 1) * DAY).isoformat())


def test_the_first_night_of_a_long_window(tmp_path):
    nights = Nights(tmp_path, ["--window=7d"])
    nights.land_day(0)
    assert nights.run()["updates"] == 0

    nights = Nights(tmp_path / "other ids", ["--window=7d"])
    served, clicks = day_of_clicks(0)
    nights.land("decisions", 0, served)
    nights.land("losses", 0, [row | {"decision_id": f"x{n}"} for n, row in enumerate(clicks)])
    assert "ids differ" in problem(nights.run(status=(3,)))


def orders(nights, change):
    served, clicks = day_of_clicks(0, every=60)
    nights.land("decisions", 0, served)
    nights.land("losses", 0, [row | change(n, row) for n, row in enumerate(clicks)])


def test_a_few_large_values_are_out_of_range_by_their_sum(nights):
    orders(nights, lambda n, _: {"reward": 900.0 if n == 7 else 1.0})
    text = problem(nights.run(status=(3,)))
    assert "1 of 720 losses, with 56% of the total reward" in text and "--range 0,900" in text


def test_one_value_just_out_of_range_is_no_alarm(nights):
    orders(nights, lambda n, _: {"reward": 1.5 if n == 7 else 1.0})
    assert nights.run()["rejected"] == {"out_of_range": 1}


def test_a_value_beyond_a_given_range_is_clipped(nights):
    orders(nights, lambda n, _: {"reward": 900.0 if n == 0 else 100.0})
    assert nights.run("--range=0,500")["clipped"] == 1
    first = min(counting(nights.runs[0], "slots"), key=lambda slot: slot["virtual_slot"])
    assert (first["value"], first["loss"]) == (900, 0)


def test_costs_of_minus_one_name_the_range(tmp_path):
    nights = Nights(tmp_path, [])
    nights.land("losses", 0, [loss(None, n, -float(n % 200 == 0), arm="a") for n in range(400)])
    text = problem(nights.run(status=(3,)))
    assert "--range -1,0" in text and "nothing to learn" not in text


@pytest.mark.parametrize(("hours", "words"), [(1, "1h ahead of"), (-2, "2h behind")])
def test_an_offset_between_the_logs_is_not_blamed_on_the_window(hours, words, tmp_path):
    nights = Nights(tmp_path, ["--window=20m"])
    orders(nights, lambda n, _: {})
    served = {row["decision_id"]: row["event_time"] for row in nights.files["decisions"][0]}
    shift = lambda n: at(hours * HOUR + n % 300) - at(0)  # noqa: E731
    orders(nights, lambda n, row: {"event_time": served[row["decision_id"]] + shift(n)})
    text = problem(nights.run(status=(3,)))
    assert words in text and "--time-zone" in text and "too short" not in text


@pytest.mark.parametrize(
    ("change", "words"),
    [({"reward": None}, "are wrong rows"), ({"decision_id": "other"}, "matched no decision")],
)
def test_lost_losses_that_are_all_one_learners(change, words, nights):
    nights.land_day(0, every=10)
    served, clicks = day_of_clicks(0, "mail", every=800)
    nights.land("decisions", "mail", served)
    nights.land("losses", "mail", [r | change if n % 4 else r for n, r in enumerate(clicks)])
    text = problem(nights.run(status=(3,)))
    assert "of learner 'mail'" in text and words in text


def test_a_fault_in_a_column_that_the_loss_does_not_use_costs_no_click(tmp_path):
    (tmp_path / "clicks.csv").write_text(
        "learner_id,decision_id,event_time,reward,arm,probability,probe\n"
        "shop,d1,2026-01-01T00:00:05Z,1,retired,n/a,first\n"
        "shop,d2,2026-01-01T00:00:06Z,1,,7,\n"
    )
    nights = Nights(tmp_path, ["--window=1m", "--arms=a,b", "--until", at(HOUR).isoformat()])
    nights.land("decisions", 0, [decision("d1", 1), decision("d2", 2)])
    summary = nights.run(inputs=[*nights.inputs(), f"--losses={tmp_path}/clicks.csv"])
    assert (summary["updates"], summary["defaulted"], summary["rejected"]) == (2, 0, {})


def test_a_doubt_about_the_reading_is_an_alarm(tmp_path):
    (tmp_path / "a.csv").write_text("event_time,arm,loss\n2026-01-01T00:00:00Z,1,1\n")
    (tmp_path / "b.jsonl").write_text(
        '{"event_time":"2026-01-01T00:01:00Z","arm":"1.0","loss":0}\n'
    )
    summary = Nights(tmp_path, []).run(inputs=[f"--losses={tmp_path}/[ab].*"], status=(0, 3))
    arms = {slot["arm"] for slot in counting(tmp_path / "runs" / "0", "slots")}
    assert arms == {"1"} or "1.0" in problem(summary)


def test_a_long_logs_rejected_rows_wait_on_disk(nights, monkeypatch):
    monkeypatch.setattr("delayed_ops.pipelines.replay.passes._INPUT_BYTES_IN_MEMORY", 0)
    set_aside, stored = sources._set_aside, []
    monkeypatch.setattr(
        sources, "_set_aside", lambda f, rows: stored.append(len(rows)) or set_aside(f, rows)
    )
    orders(nights, lambda n, _: {"reward": None} if n % 2 else {})
    assert "360 of 720 losses are invalid" in problem(nights.run(status=(3,)))
    assert stored == [360] and len(counting(nights.runs[0], "rejected")) == 360

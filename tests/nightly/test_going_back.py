"""`--resume` when files land late, twice, changed or not at all."""

import json
import shutil
from pathlib import Path

import pytest

from delayed_ops import Engine
from delayed_ops.io import files
from delayed_ops.io.history import history
from tests import compare
from tests.logs import at, decision, loss
from tests.nightly.nights import DAY, HOUR, Nights, contents, counting, day_of_clicks, summary_of
from tests.running import FN_API, replay

STORED = Path(__file__).parent / "format-1"


@pytest.fixture
def nights(tmp_path):
    return Nights(tmp_path)


def between(rows, start, end):
    return [row for row in rows if at(start) <= row["event_time"] < at(end)]


def days(count):
    return [[row for day in range(count) for row in day_of_clicks(day)[n]] for n in (0, 1)]


def run_days(nights, count):
    for day in range(count):
        nights.land_day(day)
        nights.run()


def test_a_clean_night_reads_only_its_own_files(nights):
    run_days(nights, 3)
    yesterday, today = map(summary_of, nights.runs[1:])
    assert (today["since"], today["decisions"]["read"]) == (yesterday["cut"], 288)
    assert summary_of(nights.runs[0])["since"] is None
    assert not list(nights.runs[-1].glob("state/*checkpoint*"))
    nights.assert_as(nights.long_run())


def test_the_better_arms_clicks_come_six_hours_late_each_night(nights):
    served, clicks = days(5)
    of_b = [row for row in clicks if int(row["decision_id"][-1]) % 2]
    of_a = [row for row in clicks if row not in of_b]
    for day in range(5):
        start, end = day * DAY, (day + 1) * DAY
        nights.land("decisions", day, between(served, start, end))
        late = between(of_b, start - 6 * HOUR, end - 6 * HOUR)
        nights.land("losses", day, between(of_a, start, end) + late)
        before = contents(nights.folder / "runs")
        summary = nights.run()
        assert (
            summary["rejected"] == {} and contents(nights.folder / "runs").items() > before.items()
        )
    # By now each night redoes a few hours, and reads no earlier file.
    assert at(4 * DAY - 9 * HOUR) < compare.moment(compare.micros(summary["since"]))
    assert summary["decisions"]["read"] == 288
    nights.assert_as(nights.long_run())


@pytest.mark.parametrize("kind", ["decisions", "losses"])
def test_a_file_comes_two_days_late(kind, nights):
    for day in range(4):
        nights.land_day(day)
        if day == 1:
            held_back = nights.remove(kind, "1")
        if day == 3:
            nights.land(kind, "1", held_back)
        summary = nights.run(status=(0,) if day in (0, 3) else (0, 3))
    assert summary["since"] == summary_of(nights.runs[0])["cut"]
    long_run = nights.long_run()
    nights.assert_as(long_run)
    compare.assert_same_rejected(counting(nights.runs[-1], "rejected"), [])


def test_exports_that_overlap_are_learned_once(nights):
    served, clicks = days(4)
    for day in range(4):
        for kind, rows in (("decisions", served), ("losses", clicks)):
            nights.land(kind, day, between(rows, day * DAY - 6 * HOUR, (day + 1) * DAY))
        nights.run()
    slots = counting(nights.runs[-1], "slots")
    assert len({slot["decision_id"] for slot in slots}) == len(slots) > 1100
    long_run = nights.long_run()
    nights.assert_as(long_run)
    compare.assert_same_rejected(*(counting(f, "rejected") for f in (nights.runs[-1], long_run)))


def joined_day(day):
    """Each row is there twice, and those are two events."""
    rows = [loss(None, day * DAY + n * 600, n % 3 / 2, arm="ab"[n % 2]) for n in range(144)]
    return rows * 2


@pytest.mark.parametrize("originals", ["deleted", "no longer asked for"])
def test_compacting_a_joined_log_learns_nothing_twice(originals, tmp_path):
    nights = Nights(tmp_path, [])
    for day in range(3):
        nights.land("losses", day, joined_day(day))
        nights.run()
    nights.land("losses", "compacted", joined_day(0) + joined_day(1))
    if originals == "deleted":
        nights.remove("losses", 0), nights.remove("losses", 1)
    nights.run(inputs=["--losses", nights.path("losses", "compacted"), nights.path("losses", 2)])
    assert len(counting(nights.runs[-1], "slots")) == 3 * 288


def test_a_copy_is_skipped_in_any_run_unless_its_folder_makes_it_differ(tmp_path):
    text = "event_time,arm,loss\n2026-01-01T00:00:00Z,a,1\n2026-01-01T00:00:00Z,a,1\n"
    for folder in ("learner_id=x/day=1", "learner_id=x/day=2", "learner_id=y/day=1"):
        (tmp_path / "log" / folder).mkdir(parents=True)
        (tmp_path / "log" / folder / "part.csv").write_text(text)
    assert replay("--losses", tmp_path / "log", "--output", tmp_path / "one") == 0
    shutil.copytree(tmp_path / "log/learner_id=y", tmp_path / "log/learner_id=z")
    again = ["--losses", tmp_path / "log", "--resume", tmp_path / "one"]
    assert replay(*again, "--output", tmp_path / "two") == 0
    slots = counting(tmp_path / "two", "slots")
    assert sorted(slot["learner_id"] for slot in slots) == list("xxyyzz")


@pytest.mark.parametrize("change", ["more rows", "fewer rows", "other values"])
def test_yesterdays_partition_is_rewritten(change, nights):
    run_days(nights, 2)
    nights.land_day(2)
    clicks = day_of_clicks(2)[1]
    nights.land("losses", "2", clicks[::2] if change == "more rows" else clicks)
    nights.run()
    zeros = [row | {"reward": 0.0} for row in clicks[:50]] + clicks[50:]
    nights.land("losses", "2", {"more rows": clicks, "fewer rows": clicks[2::2]}.get(change, zeros))
    nights.land_day(3)
    assert nights.run()["rejected"] == {}
    nights.assert_as(nights.long_run())


def test_a_file_with_one_name_holds_each_new_day(nights):
    """The earlier days are in the states alone, and a late row must not cost them."""
    served, clicks = days(4)
    late = []
    for day in range(4):
        own = between(clicks, day * DAY, (day + 1) * DAY)
        nights.land("decisions", "today", between(served, day * DAY, (day + 1) * DAY))
        nights.land("losses", "today", late + own[:-4] + own[-3:])
        late = own[-4:-3]
        summary = nights.run()
        # The first late row finds no state to go back to. From then on, there is a checkpoint.
        assert summary["rejected"] == ({"before_cut": 1} if day == 1 else {})
    slots = counting(nights.runs[-1], "slots")
    clicked = {row["decision_id"] for row in clicks if row is not late[0]}
    wrong = [slot for slot in slots if slot["value"] != (slot["decision_id"] in clicked)]
    assert len(slots) > 1100 and len(wrong) == 1


def test_one_file_is_both_inputs(tmp_path):
    def events(day):
        served, clicks = day_of_clicks(day)
        rows = [r | {"type": "view"} for r in served] + [r | {"type": "click"} for r in clicks]
        (tmp_path / f"events-{day}.jsonl").write_text(
            "".join(json.dumps(row | {"reward": 1}, default=str) + "\n" for row in rows)
        )

    inputs = [f"--{name}={tmp_path}/events-*.jsonl" for name in ("decisions", "losses")]
    flags = ["--window=1h", "--decisions-where=type = 'view'", "--losses-where=type = 'click'"]
    nights = Nights(tmp_path, flags)
    for day in (0, 2, 1):
        events(day)
        summary = nights.run(inputs=inputs)
        assert (summary["decisions"]["filtered"], summary["losses"]["filtered"]) == (144, 288)
    assert replay(*inputs, *flags, "--output", tmp_path / "long") == 0
    nights.assert_as(tmp_path / "long")


def test_a_file_is_read_again_with_the_options_that_it_was_first_read_with(tmp_path):
    (tmp_path / "a.csv").write_text("event_time,arm,loss\n1767225600,a,1\n1767225660,b,0\n")
    (tmp_path / "b.csv").write_text("event_time,arm,loss\n1767225630000,b,0.5\n")
    nights = Nights(tmp_path, ["--time-unit=s"])
    nights.run(inputs=[f"--losses={tmp_path}/a.csv"])
    nights.run("--time-unit=ms", inputs=[f"--losses={tmp_path}/b.csv"])
    assert [slot["value"] for slot in counting(nights.runs[-1], "slots")] == [1, 0.5, 0]


def test_rows_past_the_look_back_are_rejected(nights, capsys):
    run_days(nights, 4)
    old, recent = (loss(f"shop-{day}-2", day * DAY + 700, 1.0, outcome="reward") for day in (0, 3))
    nights.land("losses", "late", [old, old, recent])
    summary = nights.run("--look-back=2d", status=(3,))
    assert summary["rejected"] == {"before_cut": 2} and "--look-back" in capsys.readouterr().err
    assert summary["since"] == summary_of(nights.runs[2])["cut"]
    nights.land("losses", "late", [recent])
    nights.assert_as(nights.long_run())


@pytest.mark.parametrize("gone", ["inputs", "runs", "both"])
def test_when_what_going_back_needs_is_gone(gone, nights):
    run_days(nights, 3)
    before = counting(nights.runs[-1], "slots")
    nights.land("losses", "late", [loss("shop-1-2", DAY + 700, 1.0, outcome="reward")])
    long_run = nights.long_run()
    if gone != "inputs":
        shutil.rmtree(nights.runs[0])
    if gone != "runs":
        nights.remove("decisions", "0" if gone == "both" else "1")
    summary = nights.run(status=(0,) if gone == "runs" else (3,))
    if gone == "runs":  # The inputs alone will do.
        assert summary["since"] is None and history(nights.runs[-1]).missing is None
        nights.assert_as(long_run)
    else:
        assert summary["rejected"] == {"before_cut": 1}
        assert (
            counting(nights.runs[-1], "slots") == before[-len(counting(nights.runs[-1], "slots")) :]
        )
        assert history(nights.runs[-1]).missing == (str(nights.runs[0]) if gone == "both" else None)


def test_run_folders_may_be_moved_and_renamed(nights):
    run_days(nights, 3)
    (nights.folder / "runs").rename(moved := nights.folder / "archive")
    (moved / "0").rename(moved / "first")
    nights.runs = [moved / "first", moved / "1", moved / "2"]
    nights.land("losses", "late", [loss("shop-1-2", DAY + 700, 1.0, outcome="reward")])
    assert nights.run()["since"] == summary_of(moved / "first")["cut"]
    nights.assert_as(nights.long_run())


def test_rows_that_an_engine_took_are_not_lost_by_going_back(nights, tmp_path):
    run_days(nights, 1)
    engine = Engine.load(nights.runs[0])
    engine.advance(*day_of_clicks(1))
    engine.save(tmp_path / "saved")
    nights.runs.append(tmp_path / "saved")
    nights.land_day(2)
    nights.land("losses", "late", [loss("shop-0-2", 700, 1.0, outcome="reward")])
    assert nights.run()["rejected"] == {"before_cut": 1}
    assert max(slot["virtual_slot"] for slot in counting(nights.runs[-1], "slots")) > 840


def test_a_stray_time_moves_no_cut(nights):
    nights.land("losses", "stray", [loss("shop-0-2", 20 * DAY, 1.0, outcome="reward")])
    run_days(nights, 2)
    assert summary_of(nights.runs[-1])["updates"] == 288
    nights.assert_as(nights.long_run())


@pytest.fixture
def harmed(nights):
    """Two nights by release 0.1.0. A click of the first was 20 days ahead."""
    shutil.copytree(STORED / "harmed", nights.folder / "old")
    shutil.copytree(STORED / "logs", nights.folder / "logs")
    nights.runs.append(nights.folder / "old")
    nights.land_day(2)
    return nights.folder / "logs"


def test_a_harmed_state_is_redone_from_its_files(harmed, nights):
    inputs = [*nights.inputs(), f"--decisions={harmed}/d*", f"--losses={harmed}/l*"]
    assert nights.run(inputs=inputs)["since"] is None
    assert replay(*inputs, *nights.flags, "--output", nights.folder / "long") == 0
    nights.assert_as(nights.folder / "long")


def test_a_harmed_state_without_its_files_is_set_back(harmed, nights):
    summary = nights.run()
    assert summary["rejected"] == {} and summary["cut"].startswith("2026-01-03T23:56")
    slots = counting(nights.runs[-1], "slots")
    clicked = {row["decision_id"] for row in days(3)[1]}
    later = [slot for slot in slots if slot["decision_time"] >= at(DAY)]
    assert len(later) == 564 and not any(slot["late"] for slot in later)
    assert all(slot["value"] == (slot["decision_id"] in clicked) for slot in later)


def test_an_engine_sets_a_harmed_state_back():
    step = Engine.load(STORED / "harmed").advance(*day_of_clicks(2))
    assert len(step.slots) == 564 and len(step.rejected) == 0


def test_a_format_1_folder_is_gone_back_behind(nights):
    shutil.copytree(STORED / "sound", nights.folder / "old")
    nights.runs.append(nights.folder / "old")
    nights.land("losses", "late", [loss("shop-0-2", 700, 1.0, outcome="reward")])
    logs = STORED / "logs"
    inputs = [*nights.inputs(), f"--decisions={logs}/d*0.csv", f"--losses={logs}/l*0.csv"]
    nights.run(inputs=inputs)
    assert replay(*inputs, *nights.flags, "--output", nights.folder / "long") == 0
    nights.assert_as(nights.folder / "long")


def test_a_night_costs_no_more_after_many_files(tmp_path, monkeypatch):
    """The manifest stays as it is, and no earlier file or run is opened."""
    nights, opened, open_file = Nights(tmp_path, []), [], files.open_file
    for day in range(3):
        for n in range(1 if day != 1 else 300):
            nights.land("losses", f"{day}-{n}", [loss(None, day * DAY + n, n % 2, arm="a")])
        if day == 2:
            monkeypatch.setattr(files, "open_file", lambda p: opened.append(p) or open_file(p))
        nights.run()
    assert {path for path in opened if "/losses/" in path} == {str(nights.path("losses", "2-0"))}
    assert not [path for path in opened if "/runs/0/" in path]
    first, _, last = ((run / "state" / "manifest.json").stat().st_size for run in nights.runs)
    assert last < first + 200 * 25  # the times of the latest losses


def test_until_far_ahead_is_undone_by_the_rows_that_come(nights):
    nights.land_day(0)
    nights.run()
    nights.land("decisions", "1", day_of_clicks(1)[0] + [decision("odd", DAY)])
    nights.run("--until", at(3 * DAY).isoformat(), status=(3,))
    nights.land("losses", "1", day_of_clicks(1)[1])
    nights.run()
    nights.assert_as(nights.long_run())


def test_going_back_on_a_runner_that_encodes_its_elements(nights):
    for day in (0, 2, 1):
        nights.land_day(day, every=1800)
        summary = nights.run(f"--runner={FN_API}", "--key-groups=2")
    assert summary["since"] == summary_of(nights.runs[0])["cut"]
    nights.assert_as(nights.long_run())

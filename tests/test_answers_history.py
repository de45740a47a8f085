"""A chain of runs, a stream's folder and a format 1 folder give one long run's answers."""

import json
import random
import re
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pytest

from delayed_ops.evaluation import Evaluator, Run
from delayed_ops.evaluation.repeats import SeenSlots
from delayed_ops.io.outputs import read_output
from delayed_ops.io.sink import write_part
from delayed_ops.serving.loading import load_policies
from tests.test_evaluate import RANDOM_OPTIONS, START, hold_few_rows, random_log, replayed
from tests.test_report import report, words

FORMAT_1 = Path(__file__).with_name("format_1")


def at(seconds):
    return datetime.fromtimestamp(START + seconds, UTC)


def answers(folder, **narrowing):
    evaluator = Evaluator(Run(folder, **narrowing))
    comparison = evaluator.compare("z")
    tables = [evaluator.evaluate(target).learners for target in ("learned", "uniform", "arm=z")]
    return flat([table.to_pylist() for table in (*tables, comparison.learners, comparison.arms)])


def flat(value):
    items = value.values() if isinstance(value, dict) else value
    return (
        [leaf for item in items for leaf in flat(item)]
        if isinstance(value, dict | list)
        else [value]
    )


def section(page, name):
    return re.search(rf'(?s)<section id="{name}">.*?</section>', page)[0]


@pytest.fixture(scope="module")
def long_run(tmp_path_factory):
    return replayed(tmp_path_factory.mktemp("long"), *random_log(), *RANDOM_OPTIONS)


def test_the_size_of_the_batches_changes_nothing(long_run, monkeypatch):
    whole = answers(long_run)
    hold_few_rows(monkeypatch)
    assert answers(long_run) == pytest.approx(whole)


@pytest.mark.parametrize("late", [False, True], ids=["on time", "with a late file"])
def test_a_chain_of_runs(long_run, tmp_path, late):
    def night_of(row):
        return 2 if late and "loss" in row and 700 < row["t"] < 800 else min(row["t"] // 500, 2)

    folders = []
    for night, format in enumerate(["parquet", "jsonl", "parquet"]):
        rows = [[row for row in rows if night_of(row) == night] for rows in random_log()]
        options = ["--resume", folders[-1]] if folders else RANDOM_OPTIONS
        folders.append(replayed(tmp_path / str(night), *rows, *options, f"--format={format}"))
    assert answers(folders[-1]) == pytest.approx(answers(long_run))
    chain, whole = report(folders[-1]), report(long_run)
    for name in ("answer", "timeline", "delays"):
        assert section(chain, name) == section(whole, name)
    counts = json.loads((long_run / "summary.json").read_text())["decisions"]
    assert "decisions {applied} {pending} {rejected}".format(**counts) in words(chain)

    shutil.rmtree(folders[0])
    evaluation = Evaluator(Run(folders[-1])).evaluate()
    assert any("is gone" in note for note in evaluation.notes)
    assert all(row["earlier_run"] for row in evaluation.learners["left_out"].to_pylist())


def test_a_stream_that_wrote_rows_twice(tmp_path, monkeypatch):
    hold_few_rows(monkeypatch)
    replay = replayed(tmp_path, *random_log(), *RANDOM_OPTIONS, "--release=close")
    summary, stream = json.loads((replay / "summary.json").read_text()), tmp_path / "stream"
    stream.mkdir()
    kept = {key: summary[key] for key in ("format_version", "format", "settings")}
    (stream / "summary.json").write_text(json.dumps(kept | {"stream": True}))
    assert answers(stream) == [] and "No learner has a policy" in report(stream)

    for record in ("slots", "policies", "rejected"):
        rows = read_output(replay, record)
        third = len(rows) // 3
        for parts in ([rows[: 2 * third]], [rows[2 * third :], rows[third:]]):
            write_part(str(stream), record, parts, "parquet")
    assert answers(stream) == pytest.approx(answers(replay))
    assert f"no_loss decision {summary['rejected']['no_loss']} " in words(report(stream))


def test_seen_slots_are_those_of_a_set():
    rng, seen, known = random.Random(0), SeenSlots(), set()
    for _ in range(60):
        keys = [(rng.choice("ab"), rng.randint(1, 150)) for _ in range(rng.randint(1, 20))]
        table = pa.table(list(zip(*keys, strict=True)), ["learner_id", "virtual_slot"])
        assert seen.add(table).tolist() == [not (key in known or known.add(key)) for key in keys]


def test_since_and_until_take_the_decisions_of_that_time(long_run):
    slots = read_output(long_run, "slots").to_pylist()
    week = [
        s for s in slots if s["learner_id"] == "web" and at(500) <= s["decision_time"] < at(900)
    ]
    parts = [
        Evaluator(Run(long_run, since, until)).evaluate("learned", ["web"]).learners.to_pylist()[0]
        for since, until in [(None, at(500)), (at(500), at(900)), (at(900), None), (None, None)]
    ]
    assert parts[1]["scored"] == len(week)
    assert parts[1]["logged_mean"] == pytest.approx(sum(s["value"] for s in week) / len(week))
    *totals, total = (part["ips"] * part["scored"] for part in parts)
    assert sum(totals) == pytest.approx(total)
    page = words(report(long_run, "--since", at(500).isoformat(), "--until", at(900).isoformat()))
    assert "from, UTC 2026-01-01 00:08 until, UTC 2026-01-01 00:15" in page


@pytest.mark.parametrize("name", ["first", "resumed"])
def test_a_format_1_folder_gives_the_estimates_of_the_release(tmp_path, name):
    """format_1/ has what release 0.1.0 wrote for a part of `random_log`, and its `evaluate`."""
    folder = shutil.copytree(FORMAT_1 / name, tmp_path / name)
    released = json.loads((folder / "evaluate.json").read_text())
    for row in Evaluator(Run(folder)).evaluate().learners.to_pylist():
        expected = released.pop(row["learner_id"])
        assert expected.pop("left_out").items() <= row["left_out"].items()
        assert flat([row[key] for key in expected]) == pytest.approx(flat(expected))
    assert not released and load_policies(folder).keys() == {"web", "app", "mail"}
    assert "learners have a winner" in words(report(folder))

"""`delayed-ops demo`."""

import re

import pytest
from delayed_ops.pipelines.cli import main

from delayed_ops.io.outputs import read_output
from tests.running import replay


def demo(folder):
    return main(["demo", "--output", str(folder)])


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_it_finds_the_best_arm_and_replaces_only_its_own_run(tmp_path, capsys):
    folder = tmp_path / "my demo [1]"
    assert demo(folder) == 0
    out = capsys.readouterr().out
    rates = {arm: int(rate) for arm, rate in re.findall(r"(arm-\d) (\d+)%", out)}
    (final,) = [row for row in read_output(folder, "policies").to_pylist() if row["final"]]
    assert final["probabilities"][final["arms"].index(max(rates, key=rates.get))] > 0.9
    assert len(rates) == 5 and ": better (" in out
    page = (folder / "report.html").read_bytes()

    assert demo(folder) == 0
    assert (folder / "report.html").read_bytes() == page

    log = tmp_path / "mine.csv"
    log.write_text("event_time,arm,loss\n2026-01-01T00:00:00,a,1\n")
    assert replay("--losses", log, "--output", folder, "--overwrite") == 0
    before = contents(folder)
    assert demo(folder) == 2
    assert "not a demo's" in capsys.readouterr().err and contents(folder) == before


@pytest.mark.parametrize("name", ["summary.json", "report.html", "slots"])
def test_it_leaves_other_results_alone(tmp_path, name):
    (tmp_path / name).write_text("mine")
    assert demo(tmp_path) == 2
    assert contents(tmp_path) == {tmp_path / name: b"mine"}


def test_the_contextual_demo_beats_random_serving_and_shows_why(tmp_path, capsys):
    assert main(["demo", "--contextual", "--output", str(tmp_path)]) == 0
    assert ": better (" in capsys.readouterr().out
    page = (tmp_path / "report.html").read_text()
    assert "country = US" in page and "category = " in page

"""Logs as warehouses and trackers write them. Each folder has its call and the right result."""

import json
from pathlib import Path

import pytest
from delayed_ops.pipelines.cli import main

from delayed_ops.io.outputs import read_output

EXPORTS = Path(__file__).with_name("exports")


@pytest.mark.parametrize("name", sorted(path.name for path in EXPORTS.iterdir()))
def test_export(name, tmp_path, monkeypatch, capsys):
    case = json.loads((EXPORTS / name / "case.json").read_text())
    monkeypatch.chdir(EXPORTS / name)
    status = main(["replay", *case["args"], "--output", str(tmp_path / "out")])
    message = capsys.readouterr().err
    if "slots" in case:
        assert status == 0, message
        slots = read_output(
            tmp_path / "out", "slots", ["learner_id", "decision_id", "arm", "value"]
        )
        assert sorted(list(slot.values()) for slot in slots.to_pylist()) == sorted(case["slots"])
    else:
        assert status in case["or_status"]
        assert any(word in message for word in case["naming"]), message

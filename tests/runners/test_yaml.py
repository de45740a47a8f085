"""The Beam YAML example. It is here as Beam's `yaml` extra is too large for the quick tests."""

import json
from datetime import datetime
from pathlib import Path

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions

from tests.logs import loss
from tests.runners.installing import REPOSITORY
from tests.running import FN_API
from tests.test_user_pipelines import DECISIONS, written

pytestmark = pytest.mark.runners
EXAMPLE = REPOSITORY / "examples/pipeline.yaml"


@pytest.mark.parametrize("transform", ["LearnFromDelayedLosses", "JoinDelayedLosses"])
def test_the_yaml_example(transform, tmp_path, monkeypatch):
    from apache_beam.yaml import yaml_transform

    monkeypatch.chdir(tmp_path)
    clicks = [loss("d1", 20, 1, outcome="reward"), loss("x", 4000, 1, outcome="reward")]
    for name, rows in (("decisions", DECISIONS), ("clicks", clicks)):
        lines = (json.dumps(row, default=datetime.isoformat) + "\n" for row in rows)
        Path(f"{name}.jsonl").write_text("".join(lines))
    with beam.Pipeline(options=PipelineOptions([f"--runner={FN_API}"])) as pipeline:
        text = EXAMPLE.read_text().replace("LearnFromDelayedLosses", transform)
        yaml_transform.expand_pipeline(pipeline, text)

    values = {slot["decision_id"]: slot["value"] for slot in written(tmp_path / "out/slots")}
    assert values == {"d0": 0, "d1": 1, "d2": 0, "d3": 0, "d4": 0}
    assert bool(written(tmp_path / "out/policies")) == (transform == "LearnFromDelayedLosses")

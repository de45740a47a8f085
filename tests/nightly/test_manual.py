import os
import subprocess
import sys
from pathlib import Path

from tests.nightly.nights import counting, summary_of
from tests.test_docs import ROOT, blocks


def test_the_nightly_page(tmp_path):
    script = "".join(blocks(ROOT / "docs" / "nightly.md", "sh"))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(
        ["bash", "-ec", script], cwd=tmp_path, env=os.environ | {"PATH": path}, check=True
    )

    first, second = tmp_path / "runs" / "03-01", tmp_path / "runs" / "03-02"
    values = [
        {s["decision_id"]: s["value"] for s in counting(run, "slots")} for run in (first, second)
    ]
    assert values == [{"r1": 1, "r2": 0}, {"r1": 1, "r2": 1, "r3": 1}]
    assert summary_of(second)["since"] is None and (second / "report.html").exists()

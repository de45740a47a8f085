"""A server's install, as docs/serving.md gives it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from tests.running import replay

ROOT = Path(__file__).parents[1]


def test_a_server_needs_no_other_package(tmp_path):
    source, installed = tmp_path / "source", tmp_path / "installed"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "tests", "__pycache__"))
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-build-isolation"]
    subprocess.run([*pip, "--no-deps", "--target", installed, source], check=True)

    rows = [{"event_time": "2026-01-01", "arm": "ab"[n % 2], "reward": n % 2} for n in range(200)]
    (tmp_path / "log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert replay("--losses", tmp_path / "log.jsonl", "--output", tmp_path / "out") == 0

    server = "import delayed_ops as d; print(d.load_policies('../out')['default'].choose('r1').arm)"
    # -S hides every installed package.
    served = subprocess.check_output([sys.executable, "-S", "-c", server], cwd=installed, text=True)
    assert served == "b\n"


def test_the_version_is_the_packages():
    call = [sys.executable, "-m", "delayed_ops.pipelines", "--version"]
    version = subprocess.check_output(call, text=True).removeprefix("delayed-ops ").strip()
    assert f'version="{version}"' in (ROOT / "setup.py").read_text()

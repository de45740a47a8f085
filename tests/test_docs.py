"""The examples in the docs run, and the links lead somewhere."""

import doctest
import os
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.parametrize(
    "code",
    [
        pytest.param(code, id=f"{page.name}-{number}")
        for page in PAGES
        for number, code in enumerate(blocks(page, "python"), 1)
    ],
)
def test_python_example(code, tmp_path):
    (tmp_path / "example.py").write_text(code, encoding="utf-8")
    subprocess.run([sys.executable, "example.py"], cwd=tmp_path, check=True)


def test_the_first_replay(tmp_path):
    script = "".join(blocks(ROOT / "docs" / "first-replay.md", "sh"))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    printed = subprocess.check_output(
        ["bash", "-ec", script], cwd=tmp_path, env=os.environ | {"PATH": path}, text=True
    )
    assert "3 updates: 1 joined with a loss, 2 defaulted" in printed
    assert (tmp_path / "day1" / "report.html").exists() and (tmp_path / "day2" / "state").exists()


@pytest.mark.parametrize("module", ["config", "runtime.engine", "serving.policy"])
def test_docstring_examples(module):
    failed, attempted = doctest.testmod(import_module(f"delayed_ops.{module}"))
    assert attempted and not failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []

"""The walk-through and the demo, which both run examples/serve.py."""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from delayed_ops.io.outputs import read_output
from tests.test_docs import ROOT, blocks


def test_going_live(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "PORT": port, "no_proxy": "127.0.0.1"}
    script = "".join(blocks(ROOT / "docs/going-live.md", "sh"))
    shell = subprocess.Popen(["bash", "-ec", script], cwd=tmp_path, env=env, start_new_session=True)
    try:
        assert shell.wait(240) == 0
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    assert read_output(tmp_path / "live", "slots")["value"].to_pylist() == [1]
    assert (tmp_path / "live/report.html").exists()


def test_the_demos_traffic_moves_to_the_best_arm(tmp_path):
    command = [sys.executable, ROOT / "examples/live_demo.py", f"--output={tmp_path}"]
    printed = subprocess.check_output(command, text=True)
    shares = [int(share) for share in re.findall(r"green [# ]+(\d+)%", printed)]
    assert shares[0] < 60 < shares[-1]

"""Closes the loop with no broker: serve.py, made-up visitors, and `delayed-ops stream` on folders.

Each run starts afresh in a new folder under --output. The exit status is 1 unless most of the
traffic has moved to the best arm.
"""

import argparse
import heapq
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

CLICK_RATES = {"red": 0.10, "green": 0.30, "blue": 0.15}
BEST = max(CLICK_RATES, key=CLICK_RATES.__getitem__)
VISITORS_A_SECOND, LONGEST_DELAY = 100, 1.5
SETTINGS = ["--outcome=reward", "--window=2s", "--publish-every=1s", "--lateness=0.5s"]


@contextmanager
def running(log: Path, *arguments: Any) -> Iterator[subprocess.Popen[str]]:
    command = [sys.executable, *map(str, arguments)]
    with log.open("w") as messages:
        child = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=messages, text=True)
    try:
        yield child
    finally:
        child.terminate()
        child.communicate()
        if child.returncode > 0:
            print(log.read_text(), file=sys.stderr)


def post(address: str, path: str, request: dict[str, Any]) -> dict[str, Any]:
    connection = HTTPConnection(address, timeout=30)
    try:
        connection.request("POST", path, json.dumps(request | {"learner_id": "button"}))
        return json.load(connection.getresponse())
    finally:
        connection.close()


def seconds_of_traffic(address: str) -> Iterator[tuple[Counter[str], int]]:
    """The arms served in each second, and the policy's version. Clicks come after a delay."""
    clicks: list[tuple[float, str]] = []
    while True:
        served, start = Counter[str](), time.monotonic()
        for visitor in range(VISITORS_A_SECOND):
            time.sleep(max(0, start + visitor / VISITORS_A_SECOND - time.monotonic()))
            choice, now = post(address, "/choose", {}), time.monotonic()
            served[choice["arm"]] += 1
            if random.random() < CLICK_RATES[choice["arm"]]:
                click = now + random.uniform(0, LONGEST_DELAY), choice["decision_id"]
                heapq.heappush(clicks, click)
            while clicks and clicks[0][0] <= now:
                post(address, "/reward", {"decision_id": heapq.heappop(clicks)[1], "reward": 1})
        yield served, choice["version"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("demo-output"), metavar="DIR")
    parser.add_argument("--seconds", type=int, default=12, help="of traffic, once learning begins")
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="live-", dir=args.output))
    logs, out = folder / "logs", folder / "out"

    serve = [Path(__file__).with_name("serve.py"), "--port=0", f"--arms={','.join(CLICK_RATES)}"]
    stream = ["-m", "delayed_ops.pipelines", "stream", f"--output={out}", *SETTINGS]
    stream += [f"--{kind}={logs / kind}" for kind in ("decisions", "losses")]
    rates = ", ".join(f"{arm} {rate:.0%}" for arm, rate in CLICK_RATES.items())
    print(f"Three buttons are clicked at rates that the learner does not know: {rates}.")
    print("A first run compiles the learner, so its first policy takes longer.\n")
    with (
        running(folder / "serve.log", *serve, f"--logs={logs}", f"--stream={out}") as server,
        running(folder / "stream.log", *stream) as job,
    ):
        assert server.stdout
        address, left = server.stdout.readline().strip().rpartition("/")[2], args.seconds
        for second, (served, version) in enumerate(seconds_of_traffic(address), 1):
            shares = {arm: served[arm] / served.total() for arm in CLICK_RATES}
            bars = (f"{arm} {'#' * round(16 * s):16} {s:4.0%}" for arm, s in shares.items())
            print(f"{second:3}s  {'  '.join(bars)}", flush=True)
            left -= version > 0
            if left <= 0 or job.poll() is not None:
                break
    print(f"\n{BEST} has {shares[BEST]:.0%} of the traffic. Next: delayed-ops report {out}")
    return int(shares[BEST] <= 0.5 or job.returncode != 0)


if __name__ == "__main__":
    sys.exit(main())

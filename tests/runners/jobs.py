"""Launching the command line's jobs on the components, and steering them on Flink."""

import json
import sys
import urllib.request
from contextlib import contextmanager, suppress
from functools import partial

from tests.runners.components import FLINK_REST, HOST, process, wait_for
from tests.runners.installing import RELEASED

DELAYED_OPS = [sys.executable, "-m", "delayed_ops.pipelines"]


def on(job_endpoint):
    """Beam's options for a job server, with the Python workers in the launching process."""
    return [
        "--runner=PortableRunner",
        f"--job_endpoint={job_endpoint}",
        "--environment_type=LOOPBACK",
    ]


def call(port, path, body=None, method=None):
    request = urllib.request.Request(
        f"http://{HOST}:{port}/{path}",
        None if body is None else json.dumps(body).encode(),
        method=method,
    )
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with without_proxy.open(request, timeout=30) as response:
        return json.load(response)


_rest = partial(call, FLINK_REST)


def _running_jobs():
    """None while there is no cluster."""
    with suppress(OSError):
        return [job["id"] for job in _rest("jobs")["jobs"] if job["status"] == "RUNNING"]


class FlinkJob:
    def __init__(self, launcher):
        self.launcher = launcher
        (self._id,) = self.wait_for(_running_jobs, "the job to start")

    def wait_for(self, condition, what, seconds=180):
        def met():
            assert self.launcher.poll() is None, "the job has ended"
            return condition()

        return wait_for(met, what, seconds)

    def restores(self):
        return _rest(f"jobs/{self._id}/checkpoints")["counts"]["restored"]

    def checkpoint(self):
        self._operate("checkpoints", {}, "checkpoints")

    def stop(self, savepoints, drain=False):
        """As `flink stop`. Return the savepoint."""
        request = {"targetDirectory": str(savepoints), "drain": drain}
        savepoint = self._operate("stop", request, "savepoints")["location"]
        assert self.launcher.wait(120) == 0
        return savepoint

    def _operate(self, operation, request, results):
        ticket = _rest(f"jobs/{self._id}/{operation}", request)["request-id"]
        path = f"jobs/{self._id}/{results}/{ticket}"
        result = wait_for(lambda: _rest(path).get("operation"), operation)
        assert "failure-cause" not in result, result
        return result

    def cancel(self):
        with suppress(OSError):
            _rest(f"jobs/{self._id}?mode=cancel", method="PATCH")
        wait_for(lambda: _running_jobs() is None, "the cluster to end")


@contextmanager
def flink_stream(job_endpoint, arguments, log, released=False):
    command = [*DELAYED_OPS, "stream", *on(job_endpoint), "--parallelism=2", *arguments]
    with process(command, log, cwd=RELEASED if released else None) as launcher:
        job = FlinkJob(launcher)
        try:
            yield job
        finally:
            job.cancel()

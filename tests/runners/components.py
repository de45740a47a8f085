"""Installs, starts and stops the real components.

    python -m tests.runners.components install [NAME...]
    python -m tests.runners.components test [pytest's arguments]
    python -m tests.runners.components run MODULE [its arguments]

Beam's Java services listen on every interface, so `test` and `run` work in a network namespace
that has only loopback. Nothing outside can reach a component, and no port is ever taken.
"""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.runners.installing import HOME, NAMES, PRISM, PYTHON, install

HOST = "127.0.0.1"
FLINK_JOBS, FLINK_REST, PRISM_JOBS, EXPANSION = 8099, 8081, 8073, 8097
KAFKA, KAFKA_CONTROLLER, PUBSUB = 9092, 9093, 8085


def wait_for(condition, what, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.2)
    return result


@contextmanager
def process(command, log, **options):
    """Runs in a process group of its own, all of which ends with the block."""
    with open(log, "ab") as file:
        child = subprocess.Popen(
            list(map(str, command)), stdout=file, stderr=file, start_new_session=True, **options
        )
    try:
        yield child
    except BaseException:
        print(f"--- the end of {log}\n{Path(log).read_text(errors='replace')[-6000:]}")
        raise
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()


def require_isolation():
    if [name for _, name in socket.if_nameindex() if _is_up(name)] != ["lo"]:
        raise RuntimeError("run this through `python -m tests.runners.components`")


def _is_up(interface):
    return bool(subprocess.check_output(["ip", "link", "show", interface, "up"]))


def wait_for_port(port, child):
    def listens():
        if child.poll() is not None:
            raise RuntimeError(f"{child.args} ended with status {child.returncode}")
        with socket.socket() as probe:
            return probe.connect_ex((HOST, port)) == 0

    wait_for(listens, f"port {port}")


@contextmanager
def _server(command, port, folder):
    require_isolation()
    with process(command, folder / "log", cwd=folder) as child:
        wait_for_port(port, child)
        yield f"{HOST}:{port}"


def _java(component, main, *arguments):
    # Flink reaches into these packages, as its own start script allows it to.
    opened = [f"--add-opens=java.base/java.{name}=ALL-UNNAMED" for name in ("lang", "util", "nio")]
    return ["java", "-Xmx3g", *opened, "-cp", HOME / component / "lib/*", main, *arguments]


def flink(folder):
    """Beam's job server. It runs each job in a Flink cluster of its own, inside its JVM."""
    (folder / "config.yaml").write_text(
        f"rest.bind-port: {FLINK_REST}\nstate.checkpoints.dir: file://{folder}/checkpoints\n"
    )
    command = _java(
        "flink",
        "org.apache.beam.runners.flink.FlinkJobServerDriver",
        f"--job-host={HOST}",
        f"--job-port={FLINK_JOBS}",
        "--artifact-port=0",
        "--expansion-port=0",
        "--flink-master=[local]",
        f"--flink-conf-dir={folder}",
        f"--artifacts-dir={folder}/artifacts",
    )
    return _server(command, FLINK_JOBS, folder)


def expansion_service(folder):
    """For Flink: Kafka is read by a native source and written inside the task manager."""
    command = _java(
        "flink",
        "org.apache.beam.sdk.expansion.service.ExpansionService",
        EXPANSION,
        "--defaultEnvironmentType=EMBEDDED",
        "--experiments=use_deprecated_read",
        f"--filesToStage={next((HOME / 'flink/lib').glob('beam-sdks-java-io-kafka*'))}",
    )
    return _server(command, EXPANSION, folder)


def kafka(folder):
    settings = {
        "process.roles": "broker,controller",
        "node.id": 1,
        "controller.quorum.voters": f"1@{HOST}:{KAFKA_CONTROLLER}",
        "controller.listener.names": "CONTROLLER",
        "listeners": f"PLAINTEXT://{HOST}:{KAFKA},CONTROLLER://{HOST}:{KAFKA_CONTROLLER}",
        "log.dirs": folder / "data",
        "log.retention.ms": -1,  # The tests' events are old.
        "offsets.topic.replication.factor": 1,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
        "transaction.state.log.num.partitions": 1,
        "offsets.topic.num.partitions": 1,
        "auto.create.topics.enable": "false",
    }
    file = folder / "server.properties"
    file.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    storage = _java("kafka", "kafka.tools.StorageTool", "format", "-t", "local", "-c", file)
    with process(storage, folder / "log") as formatting:
        assert formatting.wait(120) == 0
    return _server(_java("kafka", "kafka.Kafka", file), KAFKA, folder)


def prism(folder):
    return _server([PRISM, f"--job_port={PRISM_JOBS}", "--serve_http=false"], PRISM_JOBS, folder)


def pubsub_emulator():
    """Its launcher, where `gcloud components install pubsub-emulator` puts it, or None."""
    if not (gcloud := shutil.which("gcloud")):
        return None
    sdk = Path(gcloud).resolve().parents[1]
    return shutil.which(sdk / "platform/pubsub-emulator/bin/cloud-pubsub-emulator")


def pubsub(folder):
    return _server([pubsub_emulator(), f"--host={HOST}", f"--port={PUBSUB}"], PUBSUB, folder)


def _run_isolated(*module):
    # As the first process of a PID namespace ends, so does every component that it started.
    namespaces = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    namespaces += ["--map-root-user"] if os.geteuid() else []
    script = ["sh", "-c", 'ip link set lo up && "$@"', "sh", str(PYTHON), "-m", *module]
    # Beam starts a worker process as plain `python`.
    os.environ["PATH"] = f"{PYTHON.parent}{os.pathsep}{os.environ['PATH']}"
    os.execvp("unshare", [*namespaces, *script])


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["install", *names] if set(names) <= set(NAMES):
            with ThreadPoolExecutor() as pool:
                list(pool.map(install, names or NAMES))
        case ["test", *arguments]:
            # Short runs gain nothing from Java's optimising compiler, and pay for it.
            os.environ["JDK_JAVA_OPTIONS"] = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
            _run_isolated("pytest", "-m", "runners", *(arguments or ["tests/runners"]))
        case ["run", module, *arguments]:
            _run_isolated(module, *arguments)
        case _:
            sys.exit(__doc__)

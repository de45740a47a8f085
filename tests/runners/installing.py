"""Fetching each component, from its makers' own artefacts, into `.components/`."""

import os
import subprocess
import sys
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
HOME = REPOSITORY / ".components"
PYTHON = HOME / "venv/bin/python"
PRISM = HOME / "prism/prism"

# Flink's runner and the Python SDK must be of one Beam release.
BEAM = "2.77.0"
PRISM_MODULE = "github.com/apache/beam/sdks/v2/go/cmd/prism@v2.79.0"
_JARS = {
    "flink": [
        f"org.apache.beam:beam-runners-flink-1.20:{BEAM}",
        f"org.apache.beam:beam-sdks-java-io-kafka:{BEAM}",
        "org.apache.kafka:kafka-clients:3.9.2",
        "com.github.jbellis:jamm:0.4.0",  # Beam's Java harness needs it, and does not say so.
        "org.slf4j:slf4j-simple:2.0.16",
    ],
    "kafka": ["org.apache.kafka:kafka_2.13:4.4.0", "org.slf4j:slf4j-simple:1.7.36"],
}
NAMES = ("venv", *_JARS, "prism", "released")
RELEASED, RELEASED_COMMIT = HOME / "released/package", "e4b3d12"  # 0.1.0


def install(name):
    folder = HOME / name
    folder.mkdir(parents=True, exist_ok=True)
    if name == "venv":
        _run(sys.executable, "-m", "venv", folder)
        wanted = [f"apache-beam[gcp,yaml]=={BEAM}", "confluent-kafka", "pytest", "pytest-timeout"]
        _run(PYTHON, "-m", "pip", "install", "--quiet", "--no-compile", *wanted, "-e", REPOSITORY)
    elif name == "released":
        _run("git", "archive", f"--output={folder}/source.tar", RELEASED_COMMIT, cwd=REPOSITORY)
        options = ["--quiet", "--no-deps", "--upgrade", f"--target={RELEASED}"]
        wanted = folder / "source.tar", "polars-avro>=0.13,<0.14"  # which only it needs
        _run(sys.executable, "-m", "pip", "install", *options, *wanted)
    elif name == "prism":
        _run("go", "install", PRISM_MODULE, env=os.environ | {"GOBIN": str(folder)})
    else:
        (folder / "pom.xml").write_text(_pom(_JARS[name]))
        copy = ["dependency:copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory=lib"]
        _run("mvn", "--batch-mode", "--quiet", *copy, cwd=folder)


def _run(*command, **options):
    subprocess.run(command, check=True, timeout=900, **options)


def _pom(coordinates):
    fields = "<groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>"
    # Beam's Kafka connector asks for Confluent's deserializers. The job reads plain bytes.
    unused = "<exclusion><groupId>io.confluent</groupId><artifactId>*</artifactId></exclusion>"
    wanted = (
        f"<dependency>{fields.format(*jar.split(':'))}<exclusions>{unused}</exclusions></dependency>"
        for jar in coordinates
    )
    return (
        f"<project><modelVersion>4.0.0</modelVersion>{fields.format('local', 'component', 1)}"
        f"<dependencies>{''.join(wanted)}</dependencies></project>"
    )

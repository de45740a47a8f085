"""Loading the newest policies from a run's folder, with the standard library alone."""

import json
import os
from importlib import import_module
from pathlib import Path

from delayed_ops.errors import InputError
from delayed_ops.serving.policy import Policy

LATEST_POLICIES = "latest_policies.jsonl"


def load_policies(folder: str | os.PathLike[str]) -> dict[str, Policy]:
    """The newest policy of each learner, by `learner_id`, from a replay's or a stream's folder.

    It reads one file, which is replaced atomically, so it may be called while a run writes.
    A remote folder, or one of format 1, needs the package's full install.
    """
    folder = os.path.expanduser(folder)
    try:
        data = Path(folder, LATEST_POLICIES).read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        data = _read_without_local_file(folder)
    try:
        rows = json.loads(b"[%b]" % b",".join(line for line in data.splitlines() if line.strip()))
        return {row["learner_id"]: Policy.from_record(row) for row in rows}
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder}/{LATEST_POLICIES} is damaged: {error}") from None


def _read_without_local_file(folder: str) -> bytes:
    try:
        # By name, as nothing else that a server imports may reach the layers above.
        reader = import_module("delayed_ops.io.latest_policies")
    except ImportError as error:
        raise InputError(
            f"{folder} has no local {LATEST_POLICIES}. Reading a remote folder, or one that "
            f"release 0.1 wrote, needs {error.name}: install delayed-ops with its dependencies"
        ) from None
    return reader.read_latest(folder)

"""What a stream's summary.json says from its start, with or without a cluster."""

import json
import os
import uuid
from typing import Any

from delayed_ops.config import Config
from delayed_ops.errors import SettingsError
from delayed_ops.io import files
from delayed_ops.io.history import SUMMARY, SUMMARY_VERSION, Run, iso


def first_summary(
    config: Config, format: str, output: str, start_from: str | None, start_cut: int
) -> dict[str, Any]:
    summary = {
        "format_version": SUMMARY_VERSION,
        "stream": True,
        "run": uuid.uuid4().hex,
        "format": format,
        "family": config.algorithm.family,
        "settings": config.to_json(),
        "since": iso(start_cut),
    }
    if start_from:
        folder = files.absolute(start_from).rstrip("/")
        is_drained = os.path.basename(folder).startswith("state-")
        if previous := Run.at(os.path.dirname(folder) if is_drained else folder):
            summary["previous"] = previous.link_from(output)
    return summary


def write_summary(output: str, summary: dict[str, Any]) -> None:
    """Launches of a job that share a folder are one run."""
    if earlier := Run.at(output):
        if not earlier.is_stream:
            raise SettingsError(f"{output} holds a replay: choose another --output")
        kept = {name: earlier.summary.get(name) for name in ("run", "since", "previous")}
        summary = summary | kept
    files.write_file(output, SUMMARY, json.dumps(summary, indent=2).encode() + b"\n")

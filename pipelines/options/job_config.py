"""A job's `Config`, from the settings that the user gave and those of its starting state."""

from collections.abc import Callable
from typing import Any

from delayed_ops.config import Config
from delayed_ops.state.folder import Manifest


def job_config(
    given: dict[str, Any],
    start: Manifest | None,
    has_decisions: bool,
    find_outcome: Callable[[], str],
    key_groups: int = Config.key_groups,
) -> Config:
    # Not the state's key groups: a local replay has few, and a stream's are fixed for life.
    settings: dict[str, Any] = {"key_groups": key_groups} | given
    if start:
        config = start.config(**settings)
    else:
        if not has_decisions:
            settings["window"] = None
        if "outcome" not in settings:
            settings["outcome"] = find_outcome()
        config = Config(**settings)
    if has_decisions:
        config.require_window()
    return config

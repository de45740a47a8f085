"""Whether a state may be carried on with the settings at hand."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from delayed_ops.config import Config
from delayed_ops.errors import SettingsError

_LONGEST_SHOWN = 120
_UPGRADES = "learner states upgraded"  # the earlier versions that the learner can take


def terms_of(config: Config, join_only: bool = False) -> dict[str, str]:
    """All that the meaning of a state depends on, short enough to keep beside each key."""
    terms = config.to_json()
    for name in ("lateness", "min_share", "clip"):  # These change no stored number's meaning.
        del terms[name]
    if not join_only:
        algorithm = config.algorithm
        terms["learner state"] = [
            algorithm.state_version,
            algorithm.shared_size,
            algorithm.row_size,
        ]
        if oldest := getattr(algorithm, "oldest_state_version", None):
            terms[_UPGRADES] = list(range(oldest, algorithm.state_version))
    terms["transform"] = "JoinDelayedLosses" if join_only else "LearnFromDelayedLosses"
    return {name: _shown(value) for name, value in terms.items()}


def check_fit(
    saved: Mapping[str, str], wanted: Mapping[str, str], free: Sequence[str] = ()
) -> None:
    free = [*free, _UPGRADES]
    if json.loads(saved.get("learner state", "[0]"))[0] in json.loads(wanted.get(_UPGRADES, "[]")):
        free.append("learner state")
    differing = [name for name in saved if name not in free and saved[name] != wanted.get(name)]
    if len(differing) > 1 and "learner state" in differing:
        differing.remove("learner state")  # it follows from the other one
    if differing:
        changes = (
            f"{name} is {wanted.get(name)} but the state has {saved[name]}" for name in differing
        )
        raise SettingsError(f"the settings do not fit the state: {'; '.join(changes)}")


def _shown(value: Any) -> str:
    # Through floats, so that 6 and 6.0 are the same param.
    text = json.dumps(json.loads(json.dumps(value), parse_int=float), sort_keys=True)
    if len(text) > _LONGEST_SHOWN:
        return f"{text[:60]}… (#{hashlib.sha256(text.encode()).hexdigest()[:12]})"
    return text if isinstance(value, dict) else json.dumps(value)

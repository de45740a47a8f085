"""The learning algorithms, one a file, and the way from a name to one of them."""

import inspect
import pkgutil
from collections.abc import Mapping
from typing import Any

from delayed_ops.errors import SettingsError
from delayed_ops.learners.base import ArmLearner, ConvexLearner, Learner

__all__ = ["BUILT_IN", "ArmLearner", "ConvexLearner", "Learner", "create", "name_of"]

BUILT_IN = {
    "adaptive-dexp3": "delayed_ops.learners.adaptive_dexp3:AdaptiveDexp3",
    "adaptive-dbgd": "delayed_ops.learners.adaptive_dbgd:AdaptiveDbgd",
    "contextual": "delayed_ops.learners.contextual:Contextual",
    "one-point": "delayed_ops.learners.one_point:OnePoint",
    "dexp3": "delayed_ops.learners.dexp3:Dexp3",
    "dbgd": "delayed_ops.learners.dbgd:Dbgd",
}


def name_of(learner: str | type[Learner]) -> str:
    """The name under which a state records its algorithm."""
    path = learner if isinstance(learner, str) else f"{learner.__module__}:{learner.__qualname__}"
    return next((name for name, known in BUILT_IN.items() if known == path), path)


def create(learner: str | type[Learner], params: Mapping[str, Any]) -> Learner:
    """Build an algorithm from a built-in name, a `module:Class` path or a class."""
    algorithm = _import(learner) if isinstance(learner, str) else learner
    if not (isinstance(algorithm, type) and hasattr(algorithm, "family")):
        raise SettingsError(f"learner {learner!r} is not an ArmLearner or a ConvexLearner class")
    signature = inspect.signature(algorithm)
    try:
        signature.bind(**params)
    except TypeError as error:
        takes = ", ".join(signature.parameters) or "none"
        raise SettingsError(f"learner {name_of(learner)}: {error} (its params: {takes})") from None
    return algorithm(**params)


def _import(name: str) -> Any:
    if name not in BUILT_IN and ":" not in name:
        raise SettingsError(
            f"unknown learner {name!r}: choose {', '.join(BUILT_IN)}, or give module:Class"
        )
    try:
        return pkgutil.resolve_name(BUILT_IN.get(name, name))
    except (ImportError, AttributeError, ValueError) as error:
        raise SettingsError(f"learner {name!r} cannot be imported: {error}") from None

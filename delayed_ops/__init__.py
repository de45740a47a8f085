"""Bandit learning from outcomes that come late, as an Apache Beam operator."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from delayed_ops.config import Config
    from delayed_ops.errors import DelayedOpsError
    from delayed_ops.runtime.engine import Engine
    from delayed_ops.serving.policy import Policy
    from delayed_ops.transforms import JoinDelayedLosses, LearnFromDelayedLosses

__all__ = [
    "Config",
    "DelayedOpsError",
    "Engine",
    "JoinDelayedLosses",
    "LearnFromDelayedLosses",
    "Policy",
    "load_policies",
]

# Loaded on first use, so that a server that needs `Policy` pays for neither Beam nor numba.
_MODULES = {
    "Config": "config",
    "DelayedOpsError": "errors",
    "Engine": "runtime.engine",
    "JoinDelayedLosses": "transforms",
    "LearnFromDelayedLosses": "transforms",
    "Policy": "serving",
    "load_policies": "serving.loading",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

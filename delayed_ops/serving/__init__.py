"""Serving a published policy. Nothing here imports more than numpy."""

from delayed_ops.serving.choice import Choice, draw
from delayed_ops.serving.policy import Policy

__all__ = ["Choice", "Policy", "draw"]

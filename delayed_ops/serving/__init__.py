"""Serving a published policy. Nothing here imports more than numpy."""

from delayed_ops.serving.policy import Choice, Policy, draw

__all__ = ["Choice", "Policy", "draw"]

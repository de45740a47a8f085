"""Closed-loop simulation: made-up worlds, served through `Engine` by `Policy`'s rule."""

from delayed_ops.simulation.arm_scenarios import ARM_SCENARIOS
from delayed_ops.simulation.comparison import Comparison, compare
from delayed_ops.simulation.delay_shapes import delays
from delayed_ops.simulation.logs import Logs, write_logs
from delayed_ops.simulation.loop import Run, simulate
from delayed_ops.simulation.scenarios import CONVEX_SCENARIOS, custom, scenario

__all__ = [
    "ARM_SCENARIOS",
    "CONVEX_SCENARIOS",
    "Comparison",
    "Logs",
    "Run",
    "compare",
    "custom",
    "delays",
    "scenario",
    "simulate",
    "write_logs",
]

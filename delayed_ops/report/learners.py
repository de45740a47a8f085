"""One card for each learner that the page shows: its policy over time, and its evaluation."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from delayed_ops.evaluation.policies import Policies
from delayed_ops.report.axes import Axis, number_axis, staircase, time_axis
from delayed_ops.tables.arrays import Array

_LINES = 6
_SAMPLES = 240


class Line(NamedTuple):
    name: str
    final: float
    path: str


@dataclass(frozen=True)
class Card:
    learner_id: str
    updates: int
    x: Axis
    y: Axis
    lines: list[Line]
    hidden: Array  # the final values that have no line
    estimates: dict[str, dict[str, Any]]  # by target

    @property
    def logged(self) -> dict[str, Any]:
        """The estimate that scored the most slots, for its logged mean."""
        return max(self.estimates.values(), key=lambda row: row["scored"])

    @property
    def value_axis(self) -> Axis:
        intervals = [self.logged["logged_interval"]]
        intervals += [row["interval"] for row in self.estimates.values() if row["interval"]]
        return number_axis(float(np.min(intervals)), float(np.max(intervals)))


def cards(
    policies: Policies, shown: Array, estimates: dict[str, list[dict[str, Any]]]
) -> list[Card]:
    """`estimates` has, for each target, a row for each of `shown`."""
    made: list[Card] = []
    for code, (times, history) in zip(shown, policies.histories(shown, _SAMPLES), strict=True):
        (final,) = policies.finals.slice(code, 1).to_pylist()
        if policies.convex:
            names = [f"x{k}" for k in range(1, history.shape[1] + 1)]
            order = np.arange(len(names))
        else:
            # Arms that led for a while matter too, not only those that lead at the cut.
            names, order = final["arms"], np.argsort(-history[-1] - history.mean(0), kind="stable")
            order[:_LINES] = sorted(order[:_LINES], key=lambda arm: -history[-1, arm])
        drawn = history[:, order[:_LINES]]
        x = time_axis(int(times[0]), int(times[-1]))
        if policies.convex:
            y = number_axis(drawn.min(), drawn.max())
        else:
            y = number_axis(0, drawn.max(initial=0) or 1, percent=True)
        lines = [
            Line(names[index], values[-1], staircase(x.place(times), y.place(values)))
            for index, values in zip(order, drawn.T, strict=False)
        ]
        own = {target: rows[len(made)] for target, rows in estimates.items()}
        hidden = history[-1, order[_LINES:]]
        made.append(Card(final["learner_id"], final["version"], x, y, lines, hidden, own))
    return made

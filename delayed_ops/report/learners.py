"""A card for each learner that the page shows: its arms, its policy over time, its evaluation."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from delayed_ops.evaluation.codes import both, codes_in, owners_of, starts_of
from delayed_ops.evaluation.conclusions import Conclusion, Units, earnings
from delayed_ops.evaluation.run import Run
from delayed_ops.report.axes import Axis, number_axis, staircase, time_axis
from delayed_ops.tables.arrays import Array, arrow, concat, decoded, numbers, whole
from delayed_ops.times import BEFORE_ALL

_LINES = 6
_SAMPLES = 240
_POLICY = ["learner_id", "arms", "probabilities", "point"]


class Line(NamedTuple):
    name: str
    final: float
    path: str


class History(NamedTuple):
    times: Array
    names: list[str]  # of arms, or of a point's coordinates
    values: Array  # by time and name


@dataclass
class Card:
    learner_id: str
    updates: int
    units: Units
    history: History | None
    conclusion: Conclusion | None
    estimate: dict[str, Any] | None  # of `learned`
    convex: bool

    def __post_init__(self) -> None:
        self.lines: list[Line] = []
        self.earnings = self.estimate and earnings(self.estimate, self.units)
        if self.history and self.history.names:
            self._draw(*self.history)

    @property
    def value_axis(self) -> Axis:
        row = self.estimate or {}
        intervals = [row[f"{name}interval"] for name in ("logged_", "", "baseline_")]
        ends = np.array([interval for interval in intervals if interval])
        return number_axis(ends.min(), ends.max(), self.units.is_rate, 4)

    @property
    def lift_axis(self) -> Axis:
        """A starved arm's interval may run off it."""
        arms = self.conclusion.arms if self.conclusion else []
        ends = np.array([arm["lift_interval"] or [0, 0] for arm in arms])
        widths = np.ptp(ends, axis=1)
        ends = ends[widths <= 3 * widths[widths > 0].min(initial=np.inf)]
        lifts = [arm["lift"] or 0 for arm in arms]
        return number_axis(min(ends.min(), *lifts), max(ends.max(), *lifts), self.units.is_rate, 4)

    def _draw(self, times: Array, names: list[str], values: Array) -> None:
        order = np.arange(len(names))
        if not self.convex:
            # Arms that led for a while matter too, not only those that lead at the end.
            order = np.argsort(-values[-1] - values.mean(0), kind="stable")
            order[:_LINES] = sorted(order[:_LINES], key=lambda arm: -values[-1, arm])
        drawn = values[:, order[:_LINES]]
        self.x = time_axis(int(times[0]), int(times[-1]))
        if self.convex:
            self.y = number_axis(drawn.min(), drawn.max())
        else:
            self.y = number_axis(0, drawn.max(initial=0) or 1, percent=True)
        self.lines = [
            Line(names[index], own[-1], staircase(self.x.place(times), self.y.place(own)))
            for index, own in zip(order, drawn.T, strict=False)
        ]
        self.hidden = values[-1, order[_LINES:]]  # the last values that have no line


def histories(run: Run, learners: pa.Array, first: int, last: int) -> list[History | None]:
    """Each learner's last policy in each of some hundred steps from `first` to `last`."""
    step = max(last - first, 0) // _SAMPLES + 1
    held = run.latest_policies.select([*_POLICY, "as_of"]).slice(0, 0 if run.narrowed else None)
    held = _thinned(held, learners, first, step)
    for table in run.policies(_POLICY):
        held = _thinned(
            concat([held, _thinned(table, learners, first, step)]), learners, first, step
        )
    codes = codes_in(held["learner_id"], learners)
    since = BEFORE_ALL if not run.narrowed else first
    return [_history(held.filter(arrow(codes == code)), since) for code in range(len(learners))]


def _thinned(policies: pa.Table, learners: pa.Array, first: int, step: int) -> pa.Table:
    codes, times = codes_in(policies["learner_id"], learners), numbers(policies["as_of"])
    rows = np.flatnonzero(codes >= 0)
    rows = rows[np.lexsort((-times[rows], codes[rows]))]
    keys = both(codes[rows], np.clip((times[rows] - first) // step + 1, 0, 2 * _SAMPLES))
    return decoded(policies.select([*_POLICY, "as_of"]).take(arrow(rows[starts_of(keys)][::-1])))


def _history(policies: pa.Table, since: int) -> History | None:
    if not len(policies):
        return None
    times = np.maximum(numbers(policies["as_of"]), since)
    if not policies["point"].null_count:
        values = np.array(policies["point"].to_pylist())
        return History(times, [f"x{k + 1}" for k in range(values.shape[1])], values)
    arms = whole(policies["arms"])
    coded = arms.flatten().dictionary_encode()
    values = np.zeros((len(times), len(coded.dictionary)))
    chances = numbers(whole(policies["probabilities"]).flatten())
    values[owners_of(arms), numbers(coded.indices)] = chances
    return History(times, coded.dictionary.to_pylist(), values)

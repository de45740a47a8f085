"""A learner's comparison and gain in plain words, for the terminal and the report."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from delayed_ops.display import figure, percent, printable
from delayed_ops.evaluation.comparison import Comparison
from delayed_ops.evaluation.estimates import CONFIDENCE
from delayed_ops.evaluation.verdicts import BETTER, WORSE
from delayed_ops.tables.arrays import numbers

Row = dict[str, Any]
_SHOWN_ARMS, _NAMED_ARMS = 8, 3
_STARVED = 0.25  # of an even share


class Units:
    """Rewards from 0 to 1 read as percentages, and their differences as points."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.is_rate = settings["outcome"] == "reward" and list(settings["range"]) == [0, 1]
        self.outcome, self.suffix = settings["outcome"], " points" if self.is_rate else ""

    def level(self, value: float | None) -> str:
        return f"{_rough(100 * value)}%" if self.is_rate and value is not None else figure(value)

    def change(self, value: float | None, sign: str = "+") -> str:
        if value is None:
            return "n/a"
        return _rough(100 * value if self.is_rate else value, sign)

    def levels(self, interval: Sequence[float] | None) -> str:
        return "n/a" if interval is None else " to ".join(map(self.level, interval))

    def changes(self, interval: Sequence[float] | None) -> str:
        return "n/a" if interval is None else " to ".join(map(self.change, interval))

    def estimate(self, value: float, interval: Sequence[float]) -> str:
        ends = f"{CONFIDENCE:.0%} interval {self.changes(interval)}"
        return f"{self.change(value)}{self.suffix} ({ends})"


class Lead(NamedTuple):
    """The winner or else the leader, against the control or, if it is that, the runner-up."""

    arm: str
    over: str
    lift: float
    interval: list[float]
    chance_best: float


@dataclass(frozen=True)
class Conclusion:
    learner: Row
    arms: list[Row]  # the likeliest best, and the winner and the control
    lead: Lead | None
    headline: str
    details: str
    warning: str | None

    @property
    def hidden_arms(self) -> int:
        return self.learner["arm_count"] - len(self.arms)


def conclusions(comparison: Comparison, units: Units, places: Sequence[int]) -> list[Conclusion]:
    """For the learners in these rows of the comparison."""
    sizes = numbers(comparison.learners["arm_count"])
    starts, made = np.cumsum(sizes) - sizes, []
    for place in places:
        (learner,) = comparison.learners.slice(place, 1).to_pylist()
        arms = comparison.arms.slice(starts[place], sizes[place]).to_pylist()
        kept = learner["winner"], learner["control"]
        shown = [arm for at, arm in enumerate(arms) if at < _SHOWN_ARMS or arm["arm"] in kept]
        lead = _lead(learner, arms, units) if learner["leader"] else None
        headline, *details = _sentences(learner, arms, lead, units)
        made.append(Conclusion(learner, shown, lead, headline, " ".join(details), _warning(arms)))
    return made


def earnings(row: Row, units: Units) -> str | None:
    """What the target of an evaluation earned, or would have, over its baseline."""
    if row["gain"] is None or row["gain_interval"] is None:
        return None
    low, high = row["gain_interval"]
    over = "an even split" if row["baseline"] == "uniform" else printable(row["baseline"][4:], 40)
    verb = "Learning changed" if row["served_by_target"] else "Learning would have changed"
    total = _rough(row["gain"] * row["scored"], "+")
    return (
        f"{verb} the mean {units.outcome} by {units.estimate(row['gain'], (low, high))} against "
        f"{over}: {total} in all, over {row['scored']:,} decisions."
        + (" That may be chance." if low <= 0 <= high else "")
    )


def chance(share: float | None) -> str:
    """An estimated chance is never 0 or 1."""
    return "n/a" if share is None else percent(min(max(share, 1e-4), 1 - 1e-4))


def _lead(learner: Row, arms: list[Row], units: Units) -> Lead:
    first = next(arm for arm in arms if arm["arm"] == (learner["winner"] or learner["leader"]))
    over, lift, interval = learner["control"], first["lift"], first["lift_interval"]
    if first["arm"] == over:
        met = [arm for arm in arms if arm is not first and arm["lift"] is not None]
        other = (max if units.outcome == "reward" else min)(met, key=lambda arm: arm["lift"])
        over, lift, interval = (
            other["arm"],
            -other["lift"],
            [-e for e in other["lift_interval"][::-1]],
        )
    return Lead(first["arm"], over, lift, interval, first["chance_best"])


def _sentences(learner: Row, arms: list[Row], lead: Lead | None, units: Units) -> Iterator[str]:
    control = learner["control"]
    if not learner["decisions"]:
        yield "No outcome is ripe yet. Keep the test running."
    elif control is None:
        yield "It does not have the control arm."
    elif len(arms) == 1:
        yield f"It has one arm, {_name(control)}, so there is nothing to compare."
    elif lead is None:
        yield f"No arm has yet been served beside {_name(control)}. Keep the test running."
    else:
        if not learner["winner"]:
            yield f"{_name(lead.arm)} leads, but there is no winner yet. Keep the test running."
        elif learner["fits_probabilities"]:
            yield f"{_name(lead.arm)} wins. The test can stop."
        else:
            yield f"{_name(lead.arm)} wins, but see the warning before you stop the test."
        over = _name(lead.over) if lead.over == control else f"the runner-up, {_name(lead.over)},"
        yield f"Its lift over {over} is {units.estimate(lead.lift, lead.interval)}."
        yield f"Its chance of being the best arm is {chance(lead.chance_best)}."
        others = [arm for arm in arms if arm["arm"] != lead.arm]
        rivals = [arm for arm in others if (arm["chance_best"] or 0) >= 1 - CONFIDENCE]
        if learner["winner"] and rivals:
            yield f"{_names(rivals)} may be as good: go on only if you need to tell them apart."
        share = (
            next(arm for arm in arms if arm["arm"] == control)["decisions"] / learner["decisions"]
        )
        if not learner["winner"] and share < _STARVED / len(arms):
            yield (
                f"{_name(control)} has had only {percent(share)} of the decisions, so a verdict "
                "may never come: hold its share with --min-share."
            )
        if learner["winner"] == control:
            yield "Every other arm is worse."
            return
        for verdict, words in ((BETTER, "Also better"), (WORSE, "Worse")):
            if judged := [arm for arm in others if arm["verdict"] == verdict]:
                yield f"{words} than {_name(control)}: {_names(judged)}."


def _warning(arms: list[Row]) -> str | None:
    if not (misfits := [arm for arm in arms if arm["excess"]]):
        return None
    worst = max(misfits, key=lambda arm: abs(arm["excess"]))
    return (
        "The arms' counts do not fit their logged probabilities: beside the control, "
        f"{_name(worst['arm'])} has {abs(worst['excess']):.0%} "
        f"{'more' if worst['excess'] > 0 else 'fewer'} decisions than they imply. Rows may have "
        "been lost, the probabilities may be wrong, or an arm was not on offer to everyone and "
        "`candidates` were not logged. Any of these can bias the answer."
    )


def _name(arm: str) -> str:
    return printable(arm, 40)


def _names(arms: list[Row]) -> str:
    more = f" and {len(arms) - _NAMED_ARMS:,} more" if len(arms) > _NAMED_ARMS else ""
    return ", ".join(_name(arm["arm"]) for arm in arms[:_NAMED_ARMS]) + more


def _rough(value: float, sign: str = "-") -> str:
    return figure(float(f"{value:.3g}") + 0.0, sign)

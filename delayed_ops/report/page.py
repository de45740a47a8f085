"""Filling the templates, which escape every value, and writing the page."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jinja2
import pyarrow as pa
import pyarrow.compute as pc

from delayed_ops.display import figure, percent, printable, span
from delayed_ops.evaluation import Evaluator, NotEvaluable, Run
from delayed_ops.evaluation.codes import rows_to_show
from delayed_ops.evaluation.conclusions import Units, chance, conclusions, earnings
from delayed_ops.evaluation.estimates import CONFIDENCE
from delayed_ops.evaluation.slots import Slots
from delayed_ops.io.files import inside, write_file
from delayed_ops.report.delays import Delays
from delayed_ops.report.features import Features, describe
from delayed_ops.report.learners import Card, histories
from delayed_ops.report.rows import fates, rejections
from delayed_ops.report.timeline import Timeline
from delayed_ops.tables.arrays import arrow
from delayed_ops.times import BEFORE_ALL, NEVER, describe_duration, to_datetime

_SHOWN_LEARNERS = 12


def write_report(
    evaluator: Evaluator, show: Sequence[str] | None = None, control: str | None = None
) -> str:
    """Write `report.html` in the run's folder, and give its path."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(
        figure=figure,
        span=span,
        duration=describe_duration,
        thousands="{:,}".format,
        percent=percent,
        chance=chance,
        printable=printable,
    )
    page = templates.get_template("page.html").render(_contents(evaluator, show, control))
    write_file(evaluator.run.folder, "report.html", page.encode())
    return inside(evaluator.run.folder, "report.html")


def _contents(
    evaluator: Evaluator, show: Sequence[str] | None, control: str | None
) -> dict[str, Any]:
    run, slots, units = evaluator.run, evaluator.slots, Units(evaluator.run.settings)
    shown = rows_to_show(slots.learners.values.take(arrow(slots.busiest)), show, _SHOWN_LEARNERS)
    codes, convex = slots.busiest[shown], not evaluator.has_arms
    names = slots.learners.values.take(arrow(codes))
    first, last = (slots.first, slots.last_update) if slots.total else (0, 0)
    with ThreadPoolExecutor(1) as thread:
        counting = thread.submit(_counts, slots, names)
        drawing = thread.submit(histories, run, names, first, last)
        comparison = None if convex else evaluator.compare(control)
        try:
            learned, refusal = evaluator.evaluate("learned"), None
        except NotEvaluable as error:
            learned, refusal = None, str(error)
    concluded = conclusions(comparison, units, shown) if comparison else [None] * len(shown)
    cards = [
        Card(
            name,
            int(slots.counts[code]),
            units,
            history,
            conclusion,
            learned.learners.slice(row, 1).to_pylist()[0] if learned else None,
            convex,
        )
        for name, code, row, history, conclusion in zip(
            names.to_pylist(), codes, shown, drawing.result(), concluded, strict=True
        )
    ]
    times = {"from": run.since, "until": run.until, "cut": run.cut or slots.last_update}
    return counting.result() | {
        "name": os.path.basename(os.path.abspath(run.folder)),
        "run": run,
        "summary": run.summary,
        "settings": run.settings,
        "times": {k: to_datetime(time) for k, time in times.items() if BEFORE_ALL < time < NEVER},
        "learner_count": len(slots.learners),
        "updates": slots.total,
        "confidence": f"{CONFIDENCE:.0%}",
        "units": units,
        "convex": convex,
        "better": evaluator.better,
        "values": evaluator.values,
        "comparison": comparison,
        "winners": comparison and pc.sum(comparison.learners["can_stop"]).as_py(),
        "misfits": comparison
        and pc.sum(pc.invert(comparison.learners["fits_probabilities"])).as_py(),
        "learned": learned,
        "total_earnings": learned and learned.overall and earnings(learned.overall, units),
        "refusal": refusal,
        "cards": cards,
        "described": _features(run, names) if evaluator.is_contextual else {},
        "chosen": bool(show),
    }


def _features(run: Run, shown: pa.Array) -> dict[str, Features]:
    rows = run.latest_policies.select(["learner_id", "model"])
    rows = rows.filter(pc.is_in(rows["learner_id"], shown)).to_pylist()
    return {row["learner_id"]: describe(row["model"]) for row in rows if row["model"]}


def _counts(slots: Slots, shown: pa.Array) -> dict[str, Any]:
    """The sections that count rows. They share one more pass over the slots' files."""
    run, rejected = slots.run, rejections(slots.run)
    delays = Delays(run, any(row["reason"] == "unmatched_loss" for row in rejected))
    timeline = Timeline(*((slots.first, slots.last) if slots.total else (0, 0)), shown)
    for table in run.slots(["learner_id", "value", *delays.columns]):
        delays.add(table)
        timeline.add(table)
    delays.finish()
    applied = {"decisions": slots.total - slots.anonymous, "losses": timeline.with_loss}
    return {
        "rejections": rejected,
        "fates": fates(run, rejected, applied),
        "delays": delays,
        "timeline": timeline,
    }

"""The likely cause of a failed join, found by looking a sample of the losses up again."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from delayed_ops.config import Config
from delayed_ops.io.inputs import Split
from delayed_ops.join.checks import check
from delayed_ops.records import Kind
from delayed_ops.tables.arrays import arrow
from delayed_ops.tables.batch import UNNAMED
from delayed_ops.tables.output import Output
from delayed_ops.times import SECOND, describe_duration, to_datetime

_SAMPLED_SPLITS = 4
_SAMPLED_ROWS = 500  # of each batch
_MINUTE = 60 * SECOND
_ZONE_STEP, _WIDEST_ZONES = 30 * _MINUTE, 14 * 60 * _MINUTE
_CLOCK_ERROR, _QUICK = _MINUTE, 10 * _MINUTE


class _Row(NamedTuple):
    learner: str | None  # None for a loss that names none
    id: str
    time: int

    @property
    def when(self) -> str:
        return to_datetime(self.time).isoformat()


_Pair = tuple[_Row, Any]  # a loss, and the decision that it seems to be meant for


def why_losses_do_not_join(splits: dict[Kind, list[Split]], config: Config) -> str | None:
    losses = _sample_losses(splits["loss"], config)
    if not losses:
        return None
    decisions, any_decision = _decisions_named_like(losses, splits["decision"], config)
    if any_decision is None:
        return "no sound decision was read"
    failed, gaps = defaultdict(list), []
    for loss in losses:
        candidates = decisions.get(_plain(loss.id), [])
        best = min(candidates, key=lambda decision: _distance(loss, decision), default=None)
        if best is None or best.id != loss.id:
            failed[_ids_differ].append((loss, best or any_decision))
        elif loss.learner not in (None, best.learner):
            failed[_learners_differ].append((loss, best))
        else:
            gaps.append(loss.time - best.time)
            if abs(gaps[-1]) > config.window_micros:
                failed[_times_differ].append((loss, best))
    if sum(map(len, failed.values())) < len(losses) / 10:
        return None
    explain = max(failed, key=lambda cause: len(failed[cause]))
    offset = _zone_offset(gaps, config) if explain is _times_differ else None
    return offset or explain(failed[explain], config)


def _zone_offset(gaps: list[int], config: Config) -> str | None:
    """The quickest outcomes come at once. Where they take just an hour, a clock is off by that."""
    quickest, usual = np.quantile(gaps, [0.02, 0.5])
    offset = (quickest + _CLOCK_ERROR) // _ZONE_STEP * _ZONE_STEP
    if not 0 < abs(offset) <= _WIDEST_ZONES:
        return None
    if quickest - offset > _QUICK or usual - offset > config.window_micros:
        return None
    return (
        f"the losses' times seem to be {describe_duration(abs(offset))} "
        f"{'ahead of' if offset > 0 else 'behind'} the decisions', as when one log is in another "
        "time zone: see --time-zone, as in losses=Europe/Paris"
    )


def _ids_differ(pairs: list[_Pair], config: Config) -> str:
    near = [pair for pair in pairs if _plain(pair[0].id) == _plain(pair[1].id)]
    loss, decision = (near or pairs)[0]
    if near:
        return (
            f"the ids are written differently: a loss has {loss.id!r}, its decision {decision.id!r}"
        )
    return (
        f"the ids differ, or decisions are missing: no decision has the id {loss.id!r}, "
        f"and theirs look like {decision.id!r}"
    )


def _learners_differ(pairs: list[_Pair], config: Config) -> str:
    loss, decision = pairs[0]
    cause = "the learner_id differs between the inputs"
    if decision.learner == "default":
        cause = "only the losses seem to have learner_id (see --field learner_id=NAME)"
    return (
        f"{cause}: decision {loss.id!r} belongs to learner {decision.learner!r}, "
        f"and its loss to {loss.learner!r}"
    )


def _times_differ(pairs: list[_Pair], config: Config) -> str:
    pairs = sorted(pairs, key=lambda pair: abs(pair[0].time - pair[1].time))
    loss, decision = pairs[len(pairs) // 2]
    example = f"decision {loss.id!r} is at {decision.when} and its loss at {loss.when}"
    if max(loss.time, decision.time) > 100 * min(loss.time, decision.time):
        return f"the times are in different units (see --time-unit): {example}"
    gaps = [pair[0].time - pair[1].time for pair in pairs]
    if np.median(gaps) < 0:
        return (
            f"losses come before their decisions, so the time zones or units may differ: {example}"
        )
    return (
        f"the window of {describe_duration(config.window_micros)} is too short: {example}. "
        f"--window {describe_duration(1.01 * np.quantile(gaps, 0.95, method='higher'))} "
        "would catch most of them"
    )


def _distance(loss: _Row, decision: _Row) -> tuple[bool, bool, int]:
    is_another_learners = loss.learner not in (None, decision.learner)
    return decision.id != loss.id, is_another_learners, abs(decision.time - loss.time)


# What two systems often write differently in one id: padding, separators and a number's ".0".
_DECORATION = r"^[\s0]+|\.0$|[\s{}_-]"


def _plain(name: str) -> str:
    return re.sub(_DECORATION, "", name.lower())


def _sample_losses(splits: list[Split], config: Config) -> list[_Row]:
    sample = []
    for split in splits[:: max(1, len(splits) // _SAMPLED_SPLITS)]:
        for losses in _events(split, "loss", config):
            rows = np.arange(0, len(losses), max(1, len(losses) // _SAMPLED_ROWS))
            sample += [row for row in _rows(losses.take(arrow(rows))) if row.id]
            break
    return sample


def _decisions_named_like(
    losses: list[_Row], splits: list[Split], config: Config
) -> tuple[dict[str, list[_Row]], _Row | None]:
    wanted = pa.array({_plain(loss.id) for loss in losses}, pa.string())
    found, first = defaultdict(list), None
    for split in splits:
        for decisions in _events(split, "decision", config):
            first = first or next(iter(_rows(decisions.slice(0, 1))), None)
            plain = pc.replace_substring_regex(
                pc.utf8_lower(decisions["decision_id"]), _DECORATION, ""
            )
            for row in _rows(decisions.filter(pc.is_in(plain, wanted))):
                found[_plain(row.id)].append(row)
    return found, first


def _events(split: Split, kind: Kind, config: Config) -> Iterator[pa.Table]:
    return (check(batch, kind, config, Output()) for batch in split.read())


def _rows(events: pa.Table) -> list[_Row]:
    columns = events["learner_id"], events["decision_id"], events["event_time"].cast(pa.int64())
    rows = list(map(_Row, *(column.to_pylist() for column in columns)))
    if UNNAMED not in events.column_names:
        return rows
    flags = events[UNNAMED].to_pylist()
    return [r._replace(learner=None) if flag else r for r, flag in zip(rows, flags, strict=True)]

"""The operator's steps, wired together."""

import os
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import StandardOptions
from apache_beam.runners.direct.direct_runner import BundleBasedDirectRunner
from apache_beam.typehints.typehints import normalize

from delayed_ops.columns import Layout
from delayed_ops.config import Config
from delayed_ops.errors import SettingsError
from delayed_ops.records import Kind
from delayed_ops.state.saving import open_state
from delayed_ops.tables.output import Output
from delayed_ops.times import to_micros
from delayed_ops.transforms import cut_tracker, key_group, routing
from delayed_ops.transforms.intake import OUTPUTS, TO_GROUPS, TO_TRACKER, Intake, in_global_window
from delayed_ops.transforms.local import Drafts
from delayed_ops.transforms.messages import STARTING_POLICIES, STATE, Message
from delayed_ops.transforms.metrics import Measure
from delayed_ops.transforms.plan import Plan
from delayed_ops.transforms.state_files import read_state_part


class Operator(beam.PTransform):
    """Gives the core's `Output`s and the state's blobs: the form that the jobs' sinks take.

    With `starting_policies` it gives a third PCollection: a stream's `Output`s with the policies of
    `start_from`. `for_any_sink` is for sinks that group: see `Plan.without_timers`.
    """

    def __init__(
        self,
        config: Config,
        *,
        layout: Layout | None = None,
        until: datetime | None = None,
        start_from: str | os.PathLike[str] | None = None,
        join_only: bool = False,
        overflow_folder: str | None = None,
        drafts: Drafts | None = None,
        starting_policies: bool = False,
        for_any_sink: bool = False,
    ) -> None:
        super().__init__()
        self._starting_policies, self._for_any_sink = starting_policies, for_any_sink
        self._overflow_folder, self._drafts = overflow_folder, drafts
        self._config, self._layout = config, layout or Layout()
        self._join_only = join_only
        self._until = None if until is None else to_micros(until)
        self._start = None if start_from is None else open_state(os.fspath(start_from))
        if self._start:
            self._start[1].check_fits(config, self._join_only)

    def expand(self, inputs: Any) -> Any:  # Beam would take a precise annotation for a type hint
        """The steps' names and their order are part of a stream's savepoints."""
        rows = by_kind(inputs)
        pipeline = rows["loss"].pipeline
        plan = self._plan(
            pipeline,
            streaming=not all(given.is_bounded for given in rows.values())
            or bool(pipeline.options.view_as(StandardOptions).streaming),
        )
        tags = (TO_GROUPS, TO_TRACKER, OUTPUTS)
        sources = [
            in_global_window(given, kind.title())
            | f"Check{kind.title()}" >> beam.ParDo(Intake(plan, kind)).with_outputs(*tags)
            for kind, given in rows.items()
        ]
        if self._start:
            folder, manifest = self._start
            read = beam.FlatMap(read_state_part, folder, plan.config.key_groups)
            parts = pipeline | "StateParts" >> beam.Create(manifest.parts.items(), reshuffle=False)
            sources.append(parts | "ReadState" >> read.with_outputs(*tags))

        for_groups, for_tracker = ([s[tag] for s in sources] for tag in (TO_GROUPS, TO_TRACKER))
        if "decision" in rows and not plan.streaming and plan.config.key_groups > 1:
            both = _merged("Rows", Message, for_groups), _merged("Losses", Message, for_groups[1:])
            routed, nothing = both | routing.OneGroupIfUnnamed()
            for_groups, for_tracker = [routed], [*for_tracker, nothing]
        to_tracker = _merged("ToTracker", Message, for_tracker)
        if not plan.streaming:
            to_tracker |= cut_tracker.OnceAllAreIn()
        track = beam.ParDo(cut_tracker.TrackCut(plan)).with_outputs(STATE, main="cuts")
        tracked = to_tracker | "TrackCut" >> track
        to_groups = _merged("ToGroups", Message, [tracked.cuts, *for_groups])
        if plan.without_timers:
            to_groups |= routing.EndLast()
        more = [STARTING_POLICIES] if plan.gives_starting_policies else []
        join = beam.ParDo(key_group.JoinAndLearn(plan)).with_outputs(STATE, *more, main="done")
        joined = to_groups | "JoinAndLearn" >> join
        outputs = _merged("Outputs", Output, [joined.done, *(s[OUTPUTS] for s in sources)])
        state = _merged("State", bytes, [tracked[STATE], joined[STATE]])
        starting = (_typed(joined[tag], Output) for tag in more)
        return outputs | "Measure" >> beam.ParDo(Measure()), state, *starting

    def _plan(self, pipeline: beam.Pipeline, streaming: bool) -> Plan:
        if streaming and self._until is not None:
            raise SettingsError("until is for bounded input: a stream's cut follows its losses")
        overflow_folder = None if streaming else self._overflow_folder
        bundle_based = isinstance(pipeline.runner, BundleBasedDirectRunner)
        plan = Plan(
            self._config,
            self._layout,
            self._join_only,
            streaming,
            self._until,
            overflow_folder,
            self._drafts,
            without_timers=self._for_any_sink and bundle_based and not streaming,
            gives_starting_policies=self._starting_policies,
        )
        if not self._start:
            return plan
        _, start = self._start
        latest = tuple(start.latest_losses)
        return replace(
            plan, start_cut=start.cut, start_late_until=start.late_until, start_latest_losses=latest
        )


def by_kind(inputs: Any) -> dict[Kind, beam.PCollection]:
    if isinstance(inputs, Mapping) and inputs.keys() <= {"decisions", "losses"}:
        inputs = inputs.get("decisions"), inputs.get("losses")
    match inputs:
        case (
            (beam.PCollection() as losses)
            | [beam.PCollection() as losses]
            | [None, beam.PCollection() as losses]
        ):
            return {"loss": losses}
        case [beam.PCollection() as decisions, beam.PCollection() as losses]:
            return {"decision": decisions, "loss": losses}
    raise SettingsError(
        "apply the transform to (decisions, losses), to a dict with the keys 'decisions' and "
        "'losses', or to the losses alone"
    )


def _typed(part: beam.PCollection, element_type: Any) -> beam.PCollection:
    part.element_type = normalize(element_type)
    return part


def _merged(label: str, element_type: Any, parts: list[beam.PCollection]) -> beam.PCollection:
    return [_typed(part, element_type) for part in parts] | label >> beam.Flatten()

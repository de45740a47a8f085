"""The public transforms."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.options.pipeline_options import StandardOptions
from apache_beam.typehints.typehints import normalize

from delayed_ops.columns import Layout
from delayed_ops.config import Config
from delayed_ops.errors import SettingsError
from delayed_ops.records import Kind
from delayed_ops.tables.arrays import as_rows, decoded
from delayed_ops.tables.output import TABLES, Output
from delayed_ops.times import to_micros
from delayed_ops.transforms import cut_tracker, key_group
from delayed_ops.transforms.intake import OUTPUTS, TO_GROUPS, TO_TRACKER, Intake, in_global_window
from delayed_ops.transforms.messages import STATE, Message
from delayed_ops.transforms.metrics import Measure
from delayed_ops.transforms.plan import Plan
from delayed_ops.transforms.state_files import open_state, read_state_part

_LOGGER = logging.getLogger(__name__)


class Outputs(NamedTuple):
    """The operator's outputs, all in the global window. True times are in the rows."""

    slots: beam.PCollection
    policies: beam.PCollection
    rejected: beam.PCollection
    state: beam.PCollection  # bytes for `WriteState`, once the input ends or is drained

    def __or__(self, transform: beam.PTransform) -> Any:
        """`outputs | transform` goes on from the main output, as after a multi-output ParDo."""
        return self.slots | transform


class Operator(beam.PTransform):
    """Gives the core's `Output`s and the state's blobs: the form that the jobs' sinks take."""

    def __init__(
        self,
        config: Config,
        *,
        layout: Layout | None = None,
        until: datetime | None = None,
        start_from: str | os.PathLike[str] | None = None,
        join_only: bool = False,
        overflow_folder: str | None = None,
    ) -> None:
        super().__init__()
        self._overflow_folder = overflow_folder
        self._config, self._layout = config, layout or Layout()
        self._join_only = join_only
        self._until = None if until is None else to_micros(until)
        self._start = None if start_from is None else open_state(os.fspath(start_from))
        if self._start:
            self._start[1].check_fits(config, self._join_only)

    def expand(self, inputs: Any) -> Any:  # Beam would take a precise annotation for a type hint
        rows = self._by_kind(inputs)
        pipeline = rows["loss"].pipeline
        plan = self._plan(
            streaming=not all(given.is_bounded for given in rows.values())
            or bool(pipeline.options.view_as(StandardOptions).streaming)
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

        def merged(label: str, element_type: Any, parts: list[beam.PCollection]) -> Any:
            for part in parts:
                part.element_type = normalize(element_type)
            return parts | label >> beam.Flatten()

        to_tracker = merged("ToTracker", Message, [source[TO_TRACKER] for source in sources])
        if not plan.streaming:
            to_tracker |= cut_tracker.OnceAllAreIn()
        track = beam.ParDo(cut_tracker.TrackCut(plan)).with_outputs(STATE, main="cuts")
        tracked = to_tracker | "TrackCut" >> track
        to_groups = merged("ToGroups", Message, [tracked.cuts, *(s[TO_GROUPS] for s in sources)])
        join = beam.ParDo(key_group.JoinAndLearn(plan)).with_outputs(STATE, main="done")
        joined = to_groups | "JoinAndLearn" >> join
        outputs = merged("Outputs", Output, [joined.done, *(s[OUTPUTS] for s in sources)])
        state = merged("State", bytes, [tracked[STATE], joined[STATE]])
        return outputs | "Measure" >> beam.ParDo(Measure()), state

    def _by_kind(self, inputs: Any) -> dict[Kind, beam.PCollection]:
        match inputs:
            case (beam.PCollection() as losses) | [beam.PCollection() as losses]:
                return {"loss": losses}
            case [beam.PCollection() as decisions, beam.PCollection() as losses]:
                return {"decision": decisions, "loss": losses}
        raise SettingsError("apply the transform to (decisions, losses), or to the losses alone")

    def _plan(self, streaming: bool) -> Plan:
        if streaming and self._until is not None:
            raise SettingsError("until is for bounded input: a stream's cut follows its losses")
        overflow_folder = None if streaming else self._overflow_folder
        plan = Plan(
            self._config, self._layout, self._join_only, streaming, self._until, overflow_folder
        )
        if not self._start:
            return plan
        _, start = self._start
        latest = tuple(start.latest_losses)
        return replace(
            plan, start_cut=start.cut, start_late_until=start.late_until, start_latest_losses=latest
        )


class LearnFromDelayedLosses(beam.PTransform):
    """Joins decisions with their late losses, and learns from them in their order of arrival.

        out = (decisions, losses) | LearnFromDelayedLosses(Config(window=3600))
        out.slots, out.policies, out.rejected, out.state

    The inputs hold dicts, Rows or Arrow batches, bounded or not, in any window. In a stream each
    element's timestamp should be its `event_time`. A log that is already joined needs only the
    losses. Results do not depend on the order of elements, on bundles or on workers.

    Learners share `config.key_groups` Beam keys. A key keeps its open rows in Beam state and in
    its worker's memory, so one busy learner is bound to one worker.

    Args:
      batches: give Arrow record batches, which is much faster than dicts.
      layout: where the input's columns differ from ours, or its times are bare numbers.
      until: the cut of a bounded run. By default it is the latest loss's time.
      start_from: a replay's output folder, or a folder that `WriteState` wrote.
    """

    _join_only = False

    def __init__(
        self,
        config: Config,
        *,
        batches: bool = False,
        layout: Layout | None = None,
        until: datetime | None = None,
        start_from: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__()
        self._batches = batches
        self._operator = Operator(
            config, layout=layout, until=until, start_from=start_from, join_only=self._join_only
        )

    def __ror__(self, inputs: Any, label: str | None = None) -> Any:
        # Beam refuses None, which is how `(decisions, losses)` says that there are no decisions.
        no_decisions = isinstance(inputs, tuple | list) and len(inputs) == 2 and inputs[0] is None
        return super().__ror__(inputs[1] if no_decisions else inputs, label)

    def expand(self, inputs: Any) -> Any:
        outputs, state = self._operator.expand(inputs)
        unpack = beam.FlatMap(_unpack, self._batches).with_outputs(*TABLES)
        tables = outputs | "Unpack" >> unpack
        return Outputs(tables.slots, tables.policies, tables.rejected, state)


class JoinDelayedLosses(LearnFromDelayedLosses):
    """The same join, for teams that train elsewhere: ordered slots, and no policies.

    Each slot also has the columns named in `carry`: its decision's or, where that has none, those
    of the loss that gave the value. A convex learner's slots have all of `probe_values`.
    """

    _join_only = True

    def __init__(
        self,
        config: Config,
        carry: Sequence[str] = (),
        **options: Any,
    ) -> None:
        super().__init__(replace(config, carry=carry or config.carry), **options)


def _unpack(output: Output, batches: bool) -> Iterator[Any]:
    for learner_id, refusal in (output.tally.withheld | output.tally.withheld_at_cut).items():
        _LOGGER.warning("no policy for learner %r: %s", learner_id, refusal)
    for name, table in output.tables:
        for element in decoded(table).to_batches() if batches else as_rows(table):
            yield beam.pvalue.TaggedOutput(name, element)

"""The transforms for users' own pipelines."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, replace
from datetime import datetime
from typing import Any, NamedTuple

import apache_beam as beam

from delayed_ops.columns import Layout
from delayed_ops.config import Config
from delayed_ops.errors import SettingsError
from delayed_ops.tables.arrays import as_rows, decoded
from delayed_ops.tables.output import TABLES, Output
from delayed_ops.transforms.operator import Operator, by_kind
from delayed_ops.transforms.rows import AsRows, carried_fields, fields_of, nullable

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


class _OutputsByName(dict[str, beam.PCollection]):
    """`Outputs` for inputs that came by name. Beam YAML finds names only in a dict."""

    def __getattr__(self, name: str) -> beam.PCollection:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __or__(self, transform: Any) -> Any:
        return self.slots | transform


class LearnFromDelayedLosses(beam.PTransform):
    """Joins decisions with their late losses, and learns from them in their order of arrival.

    Apply it to `(decisions, losses)`, to `{"decisions": ..., "losses": ...}` or, for a log that is
    already joined, to the losses alone. The inputs hold dicts, Rows or Arrow batches, bounded or
    not, in any window. In a stream each element's timestamp should be its `event_time`. Results do
    not depend on the order of elements, on bundles or on workers. It gives `Outputs`, of dicts.

    Learners share `config.key_groups` Beam keys. A key keeps its open rows in Beam state and in
    its worker's memory, so one busy learner is bound to one worker.

    Args:
      config: a `Config`, or a dict of its arguments.
      batches: give Arrow record batches, which is much faster than dicts.
      rows: give Rows with a Beam schema. Their times are ISO 8601 text.
      layout: a `Layout` or a dict of its arguments, where the input's columns differ from ours or
        its times are bare numbers.
      until: the cut of a bounded run. By default it is the latest loss's time.
      start_from: a replay's output folder, or a folder that `WriteState` wrote.

    >>> from apache_beam.testing.util import assert_that, equal_to
    >>> served = {"decision_id": "d1", "event_time": "2026-01-01T12:00:00Z", "arm": "a"}
    >>> outcome = {"decision_id": "d1", "event_time": "2026-01-01T12:05:00Z", "loss": 0.25}
    >>> with beam.Pipeline("BundleBasedDirectRunner") as p:
    ...     inputs = p | "D" >> beam.Create([served]), p | "L" >> beam.Create([outcome])
    ...     out = inputs | LearnFromDelayedLosses({"window": 3600}, rows=True)
    ...     learned = out.slots | beam.Map(lambda slot: (slot.arm, slot.loss))
    ...     _ = assert_that(learned, equal_to([("a", 0.25)]))
    """

    _join_only = False

    def __init__(
        self,
        config: Config | Mapping[str, Any],
        *,
        batches: bool = False,
        rows: bool = False,
        layout: Layout | Mapping[str, Any] | None = None,
        until: datetime | str | None = None,
        start_from: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__()
        if batches and rows:
            raise SettingsError("give batches=True or rows=True, not both")
        self._batches, self._rows, self._config = batches, rows, _built(Config, config)
        self._operator = Operator(
            self._config,
            layout=_built(Layout, layout or {}),
            until=datetime.fromisoformat(until) if isinstance(until, str) else until,
            start_from=start_from,
            join_only=self._join_only,
            for_any_sink=True,
        )

    def __ror__(self, inputs: Any, label: str | None = None) -> Any:
        # Beam refuses None, which is how the inputs say that there are no decisions.
        match inputs:
            case [None, losses]:
                inputs = losses
            case [beam.PCollection(), beam.PCollection()]:
                inputs = tuple(inputs)  # Beam would take a list for the elements themselves.
            case {"decisions": None, **others}:
                inputs = others
        return super().__ror__(inputs, label)

    def expand(self, inputs: Any) -> Any:
        outputs, state = self._operator.expand(inputs)
        unpack = beam.FlatMap(_unpack, self._batches or self._rows).with_outputs(*TABLES)
        unpacked = outputs | "Unpack" >> unpack
        tables = [unpacked[name] for name in TABLES]
        if self._rows:
            more = {"slots": carried_fields(self._config.carry, [*by_kind(inputs).values()])}
            if self._join_only and not self._config.family.has_arms:
                more["slots"].append(("probe_values", nullable(Sequence[float])))
            tables = [
                table | f"{name.title()}AsRows" >> AsRows(fields_of(name) + more.get(name, []))
                for name, table in zip(TABLES, tables, strict=True)
            ]
        result = Outputs._make([*tables, state])
        return _OutputsByName(result._asdict()) if isinstance(inputs, Mapping) else result


class JoinDelayedLosses(LearnFromDelayedLosses):
    """The same join, for teams that train elsewhere: ordered slots, and no policies.

    Args:
      config: as for `LearnFromDelayedLosses`, whose other arguments it takes too.
      carry: columns to keep in each slot: its decision's or, where that has none, those of the
        loss that gave the value. A convex learner's slots also have all of `probe_values`.

    >>> from apache_beam.testing.util import assert_that, equal_to
    >>> noon = {"decision_id": "d1", "event_time": "2026-01-01T12:00:00Z"}
    >>> with beam.Pipeline("BundleBasedDirectRunner") as p:
    ...     decisions = p | "D" >> beam.Create([noon | {"arm": "a", "user": "ann"}])
    ...     losses = p | "L" >> beam.Create([noon | {"loss": 0.25}])
    ...     out = (decisions, losses) | JoinDelayedLosses({"window": 3600}, carry=["user"])
    ...     joined = out.slots | beam.Map(lambda slot: (slot["user"], slot["value"]))
    ...     _ = assert_that(joined, equal_to([("ann", 0.25)]))
    """

    _join_only = True

    def __init__(
        self, config: Config | Mapping[str, Any], carry: Sequence[str] = (), **options: Any
    ) -> None:
        settings = _built(Config, config)
        super().__init__(replace(settings, carry=carry or settings.carry), **options)


def _built(kind: type[Any], given: Any) -> Any:
    if isinstance(given, kind):
        return given
    if not isinstance(given, Mapping):
        raise SettingsError(f"give a {kind.__name__} or a dict of its arguments, not {given!r}")
    names = [field.name for field in fields(kind)]
    if unknown := [name for name in given if name not in names]:
        raise SettingsError(f"{kind.__name__} takes {', '.join(names)}, and not {unknown[0]}")
    return kind(**given)


def _unpack(output: Output, batches: bool) -> Iterator[Any]:
    for learner_id, refusal in (output.tally.withheld | output.tally.withheld_at_cut).items():
        _LOGGER.warning("no policy for learner %r: %s", learner_id, refusal)
    for name, table in output.tables:
        for element in decoded(table).to_batches() if batches else as_rows(table):
            yield beam.pvalue.TaggedOutput(name, element)

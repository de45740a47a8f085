"""The replay job: logs in, an output folder out."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from delayed_ops.pipelines.options.job_config import job_config
from delayed_ops.pipelines.replay import summary
from delayed_ops.pipelines.replay.files_read import FilesRead
from delayed_ops.pipelines.replay.output_folder import OutputFolder, absolute
from delayed_ops.pipelines.replay.progress import Watched, announcing_compilation, showing_progress
from delayed_ops.pipelines.replay.staging import Ledger, StageOutputs
from delayed_ops.pipelines.runners import running

from delayed_ops.columns import Layout
from delayed_ops.config import Config
from delayed_ops.errors import InputError, SettingsError
from delayed_ops.io import inputs
from delayed_ops.io.files import is_local
from delayed_ops.io.inputs import InputFile, Split
from delayed_ops.records import Kind
from delayed_ops.state.folder import Manifest
from delayed_ops.tables.batch import Batch, BatchSource
from delayed_ops.times import BEFORE_ALL, END_OF_VALID_TIME, to_datetime, to_micros
from delayed_ops.transforms import WriteState
from delayed_ops.transforms.operator import Operator
from delayed_ops.transforms.state_files import open_state

# One process gains nothing from many keys, and pays for each. Results do not depend on it.
_LOCAL_KEY_GROUPS = 4
# Past this size, the checked rows wait in the staging area.
_INPUT_BYTES_IN_MEMORY = 256 << 20


@dataclass
class Replay:
    patterns: dict[Kind, list[str]]
    output: str
    settings: dict[str, Any] = field(default_factory=dict)  # the `Config` arguments given
    layout: Layout = field(default_factory=Layout)
    until: datetime | None = None
    resume: str | None = None
    format: str = "parquet"
    overwrite: bool = False
    tolerance: summary.Tolerance = field(default_factory=summary.Tolerance)

    def run(self, options: PipelineOptions) -> tuple[dict[str, Any], Ledger]:
        """Return what `summary.json` holds, and the ledger behind it."""
        state_folder, start = open_state(absolute(self.resume)) if self.resume else (None, None)
        folder = OutputFolder(self.output, self.overwrite, state_folder)
        self._check_until(start)
        read = FilesRead(self.patterns, start.inputs.get("files", ()) if start else ())
        files = read.new
        layout = self._layout(files, start)
        local = running.is_local(options)
        config = job_config(
            self.settings,
            start,
            has_decisions=bool(self.patterns.get("decision")),
            find_outcome=partial(_outcome_column, files["loss"], layout),
            key_groups=_LOCAL_KEY_GROUPS if local else Config.key_groups,
        )
        splits = {kind: inputs.plan(files[kind], kind, config, layout) for kind in files}
        size = sum(split.size for planned in splits.values() for split in planned)
        overflows = local and is_local(folder.path) and size > _INPUT_BYTES_IN_MEMORY
        operator = Operator(
            config,
            layout=layout,
            until=self.until,
            start_from=state_folder,
            overflow_folder=folder.staging if overflows else None,
        )
        record = read.start_record()

        pipeline = running.new_pipeline(options)
        outputs, state = _sources(pipeline, splits, local) | "Learn" >> operator
        _ = outputs | "StageOutputs" >> StageOutputs(folder.staging, self.format)
        _ = state | WriteState(folder.staged_state)
        folder.begin()
        try:
            with announcing_compilation(), showing_progress(size, local):
                running.run_to_end(pipeline)
            ledger, (_, manifest) = Ledger.read(folder.staging), open_state(folder.staged_state)
            manifest.inputs = {"files": record.result(), "layout": vars(layout)}
            result = summary.summarise(ledger, config, manifest.cut, self.format)
            result["problems"] = summary.problems(ledger, config, self.tolerance, splits, not start)
        except BaseException:
            folder.abandon()
            raise
        folder.commit(ledger.files, self.format, manifest, result)
        return result, ledger

    def _check_until(self, start: Manifest | None) -> None:
        if self.until is None:
            return
        if not 0 <= to_micros(self.until) < END_OF_VALID_TIME:
            raise SettingsError("--until is a time from 1970 to 2199")
        if start and start.cut != BEFORE_ALL and to_micros(self.until) < start.cut:
            raise SettingsError(
                f"--until is before the resumed run's cut, {to_datetime(start.cut)}"
            )

    def _layout(self, files: dict[Kind, list[InputFile]], start: Manifest | None) -> Layout:
        inputs.check_fields([*files["decision"], *files["loss"]], self.layout)
        earlier = start.inputs.get("layout", {}) if start else {}
        given = {n: v for n, v in vars(self.layout).items() if v != getattr(Layout(), n)}
        return Layout(**earlier | given)


def _outcome_column(files: list[InputFile], layout: Layout) -> str:
    renamed = {"loss", "reward"} & layout.renames("loss").keys()
    for file in files:
        found = {"loss", "reward"} & set(inputs.column_names(file, layout, "loss"))
        found = found & renamed or found
        if len(found) == 2:  # as in a log written with the shipped schema
            found = {outcome for outcome in found if _has_values(file, outcome, layout)}
        if len(found) == 2:
            raise InputError(f"{file.path} has both loss and reward: choose one with --outcome")
        if found:
            return found.pop()
    return "loss"  # Reading the files then says that the column is missing.


def _has_values(file: InputFile, outcome: str, layout: Layout) -> bool:
    splits = inputs.plan([file], "loss", Config(window=0, outcome=outcome), layout)
    first = next((batch for split in splits for batch in split.read()), None)
    return first is not None and first.table[outcome].null_count < len(first.table)


class _NoRows(BatchSource):
    def read(self) -> Iterator[Batch]:
        return iter(())


def _sources(
    pipeline: beam.Pipeline, splits: dict[Kind, list[Split]], local: bool
) -> tuple[beam.PCollection, ...]:
    # An empty source where there is no input, so that the operator still sees the run end.
    return tuple(
        pipeline
        | f"{kind.title()}Splits"
        >> beam.Create([*map(Watched, planned)] if planned else [_NoRows()], reshuffle=not local)
        for kind, planned in splits.items()
    )

"""The replay job: logs in, an output folder out."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any

import pyarrow as pa
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions
from delayed_ops.pipelines.options.job_config import job_config
from delayed_ops.pipelines.replay import sources, summary
from delayed_ops.pipelines.replay.diagnosis import why_losses_do_not_join
from delayed_ops.pipelines.replay.going_back import Resumed, Start, choose_start
from delayed_ops.pipelines.replay.input_files import InputFiles, columns_in_use
from delayed_ops.pipelines.replay.output_folder import OutputFolder
from delayed_ops.pipelines.replay.passes import Passes, Result
from delayed_ops.pipelines.replay.problems import Tolerance
from delayed_ops.pipelines.replay.replacements import Replacements, find_replacements
from delayed_ops.pipelines.runners import running

from delayed_ops.columns import Layout
from delayed_ops.config import Config
from delayed_ops.errors import InputError, SettingsError
from delayed_ops.io import inputs
from delayed_ops.io.files import InputFile
from delayed_ops.io.inputs import Split
from delayed_ops.join.checks import Reading
from delayed_ops.join.cut import cut_of, latest_times
from delayed_ops.records import KINDS, Kind
from delayed_ops.state.files_read import FileRead
from delayed_ops.tables.spans import Span
from delayed_ops.times import (
    BEFORE_ALL,
    DAY,
    END_OF_VALID_TIME,
    NEVER,
    SECOND,
    to_datetime,
    to_micros,
)

# One process pays for each key. But it holds only the few groups that it is working on, so a long
# log takes more of them. Results do not depend on their number.
_FEWEST_KEY_GROUPS, _MOST_KEY_GROUPS, _BYTES_A_KEY_GROUP = 4, 12, 16 << 20
_LOOK_BACK_SECONDS = 30 * DAY // SECOND


@dataclass
class Replay:
    patterns: dict[Kind, list[str]]
    output: str
    settings: dict[str, Any] = field(default_factory=dict)  # the `Config` arguments given
    layout: Layout = field(default_factory=Layout)
    until: datetime | None = None
    resume: str | None = None
    look_back: float | None = None  # seconds
    format: str = "parquet"
    overwrite: bool = False
    tolerance: Tolerance = field(default_factory=Tolerance)

    def run(self, options: PipelineOptions) -> summary.Finished:
        return _Run(self, options).finish()


class _Run:
    """Making one finds every wrong call, and writes nothing."""

    def __init__(self, replay: Replay, options: PipelineOptions) -> None:
        FileSystems.set_options(options)  # such as --s3_endpoint_url
        if not running.is_dry_run(options):
            running.require_shared(replay.output, options)
        self._replay, self._is_local = replay, running.is_local(options)
        resumed = self._resumed = Resumed(replay.resume) if replay.resume else None
        manifest = resumed.state.manifest if resumed else None
        self._kept = manifest.inputs if manifest else {}
        self._until = _checked_until(replay.until, resumed)
        self._folder = OutputFolder(
            replay.output, replay.overwrite, resumed.state.folder if resumed else None
        )

        self._layout = replay.layout.over(Layout(**self._kept.get("layout", {})))
        found = {kind: inputs.find_files(replay.patterns.get(kind, ())) for kind in KINDS}
        settings = (manifest.settings if manifest else {}) | replay.settings
        columns = columns_in_use(self._layout, settings)
        given = self._given = InputFiles(found, resumed.record if resumed else (), columns)
        self._folder.refuse_inputs(given.path_of(file) for kind in KINDS for file in found[kind])
        if all(given.new[kind] or not found[kind] for kind in KINDS):
            inputs.check_fields(given.new, replay.layout)
        size = sum(file.size for kind in KINDS for file in given.new[kind])
        local_groups = min(_FEWEST_KEY_GROUPS + size // _BYTES_A_KEY_GROUP, _MOST_KEY_GROUPS)
        self._config = job_config(
            replay.settings,
            manifest,
            has_decisions=bool(found["decision"]),
            find_outcome=partial(_outcome_column, given.new["loss"], self._layout),
            key_groups=local_groups if self._is_local else Config.key_groups,
        )
        if manifest:
            manifest.check_fits(self._config)
        self._splits = {kind: self._plan(given.new[kind], kind, self._layout) for kind in KINDS}
        self._passes = Passes(self._config, options, self._folder.staging, replay.format)

        self._look_back = self._kept.get("look_back", _LOOK_BACK_SECONDS)
        if replay.look_back is not None:
            self._look_back = replay.look_back
        cut = resumed.cut if resumed else BEFORE_ALL
        self._too_old = max(BEFORE_ALL, cut - round(self._look_back * SECOND) - 1)
        self._replaced, self._lateness = Replacements(), 0

    def finish(self) -> summary.Finished:
        folder, resumed = self._folder, self._resumed
        with folder.writing():
            self._given.start_fingerprints()
            result = self._go_on(resumed) if resumed else self._run(Start())
            finished = summary.finish(
                result,
                self._config,
                self._replay.tolerance,
                diagnose=partial(why_losses_do_not_join, self._splits, self._config),
                is_first=not resumed,
                has_filters=any(map(self._layout.where, KINDS)),
            )
            finished.went_back = resumed is not None and result.since < resumed.state.manifest.cut
            finished.summary |= {
                "copies_skipped": self._given.copies,
                "format": self._replay.format,
                "run": folder.run_name,
                "previous": resumed.run.link_from(folder.path) if resumed and resumed.run else None,
            }
            staged = self._passes.files_of(result, folder.run_name, *self._inputs_of(result))
            folder.commit(staged, finished.summary)
        return finished

    def _go_on(self, resumed: Resumed) -> Result:
        """Most nights bring nothing from before the cut, so a run counts on that, and starts again
        if it was wrong. Where it has cause to expect otherwise, it looks at the files first."""
        straight_on, result = Start(resumed.state, resumed.cut), None
        new_paths = {self._given.path_of(file) for kind in KINDS for file in self._given.new[kind]}
        not_given = self._given.not_given()
        has_rewrites = any(entry.path in new_paths for entry in not_given)
        if resumed.is_harmed or (self._is_local and (has_rewrites or self._kept.get("late"))):
            seen, latest = sources.survey(self._splits, self._config, self._too_old)
            cut = cut_of(latest_times(resumed.state.manifest.latest_losses, latest))
        else:
            result = self._run(straight_on, Reading(self._too_old, skipped_until=resumed.cut))
            seen, cut = result.staged.tally, result.manifest.cut

        spans = self._by_path(seen.spans)
        self._replaced = find_replacements(not_given, spans, self._sound_rows)
        late = [(s.first_usable, s.last) for kind in KINDS for s in spans[kind].values()]
        late = [times for times in late if times[0] <= resumed.cut]
        if resumed.is_harmed or self._replaced.whole or self._replaced.partial:
            firsts = [entry.first for entry in self._replaced.whole if entry.first > self._too_old]
            late += [(first, NEVER) for first in (resumed.cut + 1, *firsts)]
        if not late:
            return result or self._run(straight_on, Reading(self._too_old))
        between = min(first for first, _ in late), max(last for _, last in late)
        self._lateness = resumed.cut + 1 - between[0]
        are_joined = self._config.window is None
        start = choose_start(
            resumed, self._given, self._replaced, between, self._too_old, are_joined
        )
        return self._run(start, checkpoint=self._checkpoint(resumed.cut, cut))

    def _checkpoint(self, last_cut: int, cut: int) -> int:
        """Rows that were late tonight will be about as late tomorrow. An instant that far before
        the cut is where the next run will want to start, and no earlier state is still of use."""
        cut = cut if self._until is None else self._until
        margin = self._lateness * 5 // 4 + max(cut - last_cut, 0) // 24
        return cut - margin if self._lateness else BEFORE_ALL

    def _run(
        self, start: Start, reading: Reading | None = None, checkpoint: int = BEFORE_ALL
    ) -> Result:
        planned = {
            kind: [
                *(
                    (split, reading or Reading(start.refused_until[kind]))
                    for split in self._splits[kind]
                ),
                *(
                    (split, Reading(skipped_until=start.since, again=True))
                    for split in self._plan_again(start.again, kind)
                ),
            ]
            for kind in KINDS
        }
        return self._passes.run(start, planned, self._until, checkpoint)

    def _plan(self, chosen: list[InputFile], kind: Kind, layout: Layout) -> list[Split]:
        return inputs.plan(chosen, kind, self._config, layout)

    def _plan_again(self, entries: Iterable[FileRead], kind: Kind) -> list[Split]:
        """Each file with the options that it was first read with."""
        by_layout: dict[int, list[InputFile]] = {}
        for entry in entries:
            if entry.kind == kind:
                by_layout.setdefault(entry.layout, []).append(InputFile(*entry[1:4]))
        layouts = self._layouts()
        return [
            split
            for number, chosen in by_layout.items()
            for split in self._plan(chosen, kind, Layout(**layouts[number]))
        ]

    def _layouts(self) -> list[dict[str, Any]]:
        return self._kept.get("layouts", [self._kept["layout"]] if "layout" in self._kept else [])

    def _by_path(self, spans: dict[str, Span]) -> dict[Kind, dict[str, Span]]:
        return {
            kind: {
                self._given.path_of(file): spans[name]
                for file in self._given.new[kind]
                if (name := f"{kind} {file.path}") in spans
            }
            for kind in KINDS
        }

    def _sound_rows(self, kind: Kind, paths: set[str]) -> Iterable[tuple[str, pa.Table]]:
        for file in self._given.new[kind]:
            if (path := self._given.path_of(file)) in paths:
                splits = self._plan([file], kind, self._layout)
                yield from ((path, rows) for rows in sources.sound_rows(splits, kind, self._config))

    def _inputs_of(self, result: Result) -> tuple[dict[str, Any], list[FileRead]]:
        """What the next run needs to know of this one's inputs."""
        layouts, layout = self._layouts(), json.loads(json.dumps(vars(self._layout)))
        layouts = layouts if layout in layouts else [*layouts, layout]
        spans = result.staged.tally.spans
        record = self._given.record(spans, layouts.index(layout), self._replaced.whole)
        return {
            "layout": layout,
            "layouts": layouts,
            "look_back": self._look_back,
            "late": bool(self._lateness),
            "other_rows_until": self._resumed.other_rows_until if self._resumed else BEFORE_ALL,
        }, record


def _checked_until(until: datetime | None, resumed: Resumed | None) -> int | None:
    if until is None:
        return None
    if not 0 <= to_micros(until) < END_OF_VALID_TIME:
        raise SettingsError("--until is a time from 1970 to 2199")
    if resumed and to_micros(until) < resumed.cut:
        raise SettingsError(f"--until is before the resumed run's cut, {to_datetime(resumed.cut)}")
    return to_micros(until)


def _outcome_column(losses: list[InputFile], layout: Layout) -> str:
    renamed = {"loss", "reward"} & layout.renames("loss").keys()
    for file in losses:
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

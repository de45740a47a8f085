"""Running the Beam pipeline from a start to the cut, in two passes where it leaves a checkpoint."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from delayed_ops.pipelines.replay.going_back import Start, State
from delayed_ops.pipelines.replay.progress import PROGRESS, announcing_compilation, showing_progress
from delayed_ops.pipelines.replay.sources import NoRows, Source
from delayed_ops.pipelines.replay.staging import Staged, StageOutputs
from delayed_ops.pipelines.runners import running

from delayed_ops.config import Config
from delayed_ops.io import files, sink
from delayed_ops.io.inputs import Split
from delayed_ops.io.latest_policies import LatestPolicies
from delayed_ops.join.checks import Reading
from delayed_ops.join.cut import cut_of
from delayed_ops.records import KINDS, Kind
from delayed_ops.serving.loading import LATEST_POLICIES
from delayed_ops.state import codec, mending
from delayed_ops.state.files_read import FileRead, write_record
from delayed_ops.state.folder import MANIFEST, Manifest, run_blob
from delayed_ops.state.saving import load_manifest, load_snapshot, own_manifest, save_state
from delayed_ops.tables.output import TABLES
from delayed_ops.tables.tally import PLURAL
from delayed_ops.times import to_datetime
from delayed_ops.transforms import WriteState
from delayed_ops.transforms.local import Drafts
from delayed_ops.transforms.operator import Operator

# Past this size, the checked rows wait in the staging area.
_INPUT_BYTES_IN_MEMORY = 32 << 20

Planned = dict[Kind, list[tuple[Split, Reading]]]


@dataclass
class Result:
    since: int
    staged: Staged
    state: State
    checkpoint: State | None = None

    @property
    def manifest(self) -> Manifest:
        return self.state.manifest


class Passes:
    def __init__(self, config: Config, options: PipelineOptions, staging: str, format: str) -> None:
        self._config, self._options, self._staging, self._format = config, options, staging, format
        self._folders = (files.inside(staging, str(number)) for number in count())

    def run(self, start: Start, planned: Planned, until: int | None, checkpoint: int) -> Result:
        """`checkpoint` is an instant at which to keep a state too, if the run passes it."""
        state = self._prepared(start)
        if checkpoint > start.since:
            staged, kept = self._run_one(state, planned, checkpoint, is_last=False)
            if checkpoint <= (cut_of(kept.manifest.latest_losses) if until is None else until):
                rest, last = self._run_one(kept, {kind: [] for kind in KINDS}, until)
                _join(staged, rest)
                return Result(start.since, staged, last, kept)
        return Result(start.since, *self._run_one(state, planned, until))

    def files_of(
        self, result: Result, run_name: str, inputs: dict[str, Any], record: Sequence[FileRead]
    ) -> dict[str, str]:
        """Stage the rest of the result. Give each file's path, by its name in the output folder."""
        folder, staged = next(self._folders), dict[str, str]()
        for table in TABLES:
            paths = [path for path in result.staged.parts if path.split("/")[-2] == table]
            if not paths:  # so that the folder still reads as a table
                paths = [files.inside(folder, sink.write_part(folder, table, [], self._format))]
            if table == "slots" and self._config.carry and self._format == "parquet":
                sink.unify_parts(paths, table)
            staged |= {f"{table}/part-{n:05}.{self._format}": path for n, path in enumerate(paths)}

        inputs = inputs | {"run": run_name, "record": write_record(folder, record)}
        manifests, states = {}, [result.state]
        if result.checkpoint:
            name = own_manifest(f"{run_name}-checkpoint")
            manifests[name] = replace(result.checkpoint.manifest, inputs=inputs)
            inputs, states = (
                inputs | {"checkpoint": result.checkpoint.manifest.cut},
                [*states, result.checkpoint],
            )
        for name in (MANIFEST, own_manifest(run_name)):
            manifests[name] = replace(result.manifest, inputs=inputs)
        for name, manifest in manifests.items():
            files.write_file(folder, name, manifest.encode())
        places = {name: state.folder for state in states for name in state.manifest.parts}
        places |= dict.fromkeys([*manifests, inputs["record"]], folder)
        staged |= {f"state/{name}": files.inside(place, name) for name, place in places.items()}

        latest = LatestPolicies(folder)
        for policies in result.staged.final_policies():
            latest.add(policies)
        latest.write()
        return staged | {LATEST_POLICIES: files.inside(folder, LATEST_POLICIES)}

    def _prepared(self, start: Start) -> State | None:
        """The state as the pipeline is to find it, in a copy where that is not as it is stored."""
        state = start.state
        if not state or (start.keeps_waiting_rows and not mending.is_harmed(state.manifest)):
            return state
        snapshot, latest = load_snapshot(state.folder, state.manifest), state.manifest.latest_losses
        if mending.is_harmed(state.manifest):
            snapshot = mending.rewound(snapshot, state.manifest)
        if not start.keeps_waiting_rows:
            latest = [time for time in latest if time <= start.since]
            for kind in KINDS:
                snapshot.tables.pop(f"waiting_{kind}", None)
        blobs = [run_blob(self._config, False, latest, 1), *codec.from_snapshot(snapshot)]
        folder = next(self._folders)
        return State(folder, save_state(folder, blobs))

    def _run_one(
        self, start: State | None, planned: Planned, until: int | None, is_last: bool = True
    ) -> tuple[Staged, State]:
        folder, is_local = next(self._folders), running.is_local(self._options)
        size = sum(split.size for kind in KINDS for split, _ in planned[kind])
        overflows = is_local and files.is_local(folder) and size > _INPUT_BYTES_IN_MEMORY
        overflow_folder = self._staging if overflows else None
        pipeline = running.new_pipeline(self._options)
        rows = tuple(
            pipeline
            | f"{kind.title()}Splits"
            >> beam.Create(
                [Source(*read, overflow_folder) for read in planned[kind]] or [NoRows()],
                reshuffle=not is_local,
            )
            for kind in KINDS
        )
        outputs, state = rows | "Learn" >> Operator(
            self._config,
            until=None if until is None else to_datetime(until),
            start_from=start.path if start else None,
            overflow_folder=overflow_folder,
            drafts=Drafts(folder, self._format, _count_slots) if is_local else None,
        )
        _ = outputs | "StageOutputs" >> StageOutputs(folder, self._format, is_last)
        _ = state | WriteState(folder, check=False)
        with announcing_compilation(), showing_progress(size, is_local):
            running.run_to_end(pipeline)
        return Staged.read(folder), State(folder, load_manifest(folder))


def _join(first: Staged, second: Staged) -> None:
    """Make `first` what one pass would have given."""
    for name in PLURAL.values():
        del first.tally.counts[f"{name}_pending"], second.tally.counts[f"{name}_carried"]
    first.tally.withheld_at_cut.clear()
    # A silence that goes on past the checkpoint is for the second pass to judge.
    first.tally.outages = {
        learner: outage._replace(is_over=True)
        for learner, outage in first.tally.outages.items()
        if outage.is_over or outage.is_long
    }
    first.add(second)


def _count_slots(written: int) -> None:
    PROGRESS.add("slots", written)

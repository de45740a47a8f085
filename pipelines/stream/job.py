"""The stream job: topics in, a topic of policies and a folder of files out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from delayed_ops.pipelines.options.job_config import job_config
from delayed_ops.pipelines.runners import running
from delayed_ops.pipelines.stream.decoding import Reading
from delayed_ops.pipelines.stream.drain import Drain
from delayed_ops.pipelines.stream.files import WriteFiles
from delayed_ops.pipelines.stream.policies import KeepLatest, encode_policies
from delayed_ops.pipelines.stream.summary import first_summary, write_summary
from delayed_ops.pipelines.stream.topics import Topic

from delayed_ops.columns import Layout
from delayed_ops.errors import SettingsError
from delayed_ops.io import files
from delayed_ops.io.latest_policies import LatestPolicies
from delayed_ops.io.messages import MessageDecoder, MessageFormat
from delayed_ops.io.sink import unique_name
from delayed_ops.records import KINDS, Kind
from delayed_ops.state.saving import open_state
from delayed_ops.times import BEFORE_ALL
from delayed_ops.transforms import WriteState
from delayed_ops.transforms.operator import Operator


@dataclass
class Stream:
    sources: Mapping[Kind, Topic | None]
    formats: Mapping[Kind, MessageFormat]
    policies: Topic
    output: str
    settings: dict[str, Any] = field(default_factory=dict)  # the `Config` arguments given
    layout: Layout = field(default_factory=Layout)
    start_from: str | None = None
    policy_format: str = "json"
    format: str = "parquet"
    write_every: float = 60
    file_shards: int = 1

    def build(self, options: PipelineOptions) -> beam.Pipeline:
        """The steps' names are part of a savepoint, so they must never change."""
        folder, start = open_state(self.start_from) if self.start_from else (None, None)
        config = job_config(self.settings, start, bool(self.sources["decision"]), self._outcome)
        output = files.absolute(self.output)
        operator = Operator(config, layout=self.layout, start_from=folder, starting_policies=True)
        # Each launch has a folder of its own, as it may have started from the last one's.
        state_folder = files.inside(output, unique_name("state"))

        pipeline, drain, inputs = running.new_pipeline(options), Drain(state_folder), []
        for kind in KINDS:
            if topic := self.sources[kind]:
                decoder = MessageDecoder(self.formats[kind], kind, config, self.layout)
                reading = Reading(decoder, config.lateness_micros, drain)
                inputs.append(topic.rows(pipeline, kind.title(), reading))
        outputs, state, starting = tuple(inputs) | "Learn" >> operator
        encode = beam.FlatMap(encode_policies, self.policy_format)
        _ = outputs | "EncodePolicies" >> encode | "Publish" >> self.policies.write()
        quiet = (outputs, starting) | KeepLatest(output, self.policy_format, self.write_every)
        _ = quiet | "PublishAgain" >> self.policies.write()
        _ = outputs | WriteFiles(output, self.format, self.write_every, self.file_shards)
        _ = state | WriteState(state_folder, check=False)

        running.require_shared(self.output, options)
        if not running.is_dry_run(options):
            since = start.cut if start else BEFORE_ALL
            write_summary(
                output, first_summary(config, self.format, output, self.start_from, since)
            )
            LatestPolicies(output).write()
        return pipeline

    def _outcome(self) -> str:
        for names in (self.layout.renames("loss"), self.formats["loss"].columns()):
            if len(found := {"loss", "reward"} & set(names)) == 1:
                return found.pop()
        raise SettingsError("say which column the losses have, with --outcome loss|reward")

"""The stream job: topics in, a topic of policies and a folder of files out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import apache_beam as beam
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions
from delayed_ops.pipelines.options.job_config import job_config
from delayed_ops.pipelines.replay.output_folder import absolute
from delayed_ops.pipelines.runners import running
from delayed_ops.pipelines.stream.decoding import Decode
from delayed_ops.pipelines.stream.files import WriteFiles, unique_name
from delayed_ops.pipelines.stream.formats import MessageFormat
from delayed_ops.pipelines.stream.policies import EncodePolicies
from delayed_ops.pipelines.stream.topics import Keyed, Topic

from delayed_ops.columns import Layout
from delayed_ops.errors import SettingsError
from delayed_ops.records import Kind
from delayed_ops.transforms import WriteState
from delayed_ops.transforms.operator import Operator
from delayed_ops.transforms.state_files import open_state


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
        folder, start = open_state(absolute(self.start_from)) if self.start_from else (None, None)
        config = job_config(self.settings, start, bool(self.sources["decision"]), self._outcome)
        output = absolute(self.output)
        operator = Operator(config, layout=self.layout, start_from=folder)

        pipeline = running.new_pipeline(options)
        inputs = {
            kind: pipeline
            | f"Read{kind.title()}" >> topic.read()
            | f"Decode{kind.title()}"
            >> beam.ParDo(Decode(self.formats[kind], kind, config, self.layout))
            for kind, topic in self.sources.items()
            if topic
        }
        rows = (inputs["decision"], inputs["loss"]) if "decision" in inputs else inputs["loss"]
        outputs, state = rows | "Learn" >> operator
        encode = beam.ParDo(EncodePolicies(self.policy_format)).with_output_types(Keyed)
        _ = outputs | "EncodePolicies" >> encode | "Publish" >> self.policies.write()
        _ = outputs | WriteFiles(output, self.format, self.write_every, self.file_shards)
        # Each launch has a folder of its own, as it may have started from the last one's.
        _ = state | WriteState(FileSystems.join(output, unique_name("state")))
        return pipeline

    def _outcome(self) -> str:
        schemas = self.formats["loss"].schemas.values()
        named = {column["name"] for schema in schemas for column in schema["fields"]}
        for names in (self.layout.renames("loss"), named):
            if len(found := {"loss", "reward"} & set(names)) == 1:
                return found.pop()
        raise SettingsError("say which column the losses have, with --outcome loss|reward")

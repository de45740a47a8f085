"""A state folder as the start of a job, and as its end."""

import os
from collections.abc import Iterator
from functools import partial
from typing import Any

import apache_beam as beam

from delayed_ops.errors import SettingsError
from delayed_ops.io.files import exists, inside, read_file, write_file
from delayed_ops.state import codec
from delayed_ops.state import folder as state_folder
from delayed_ops.state.folder import MANIFEST, Manifest
from delayed_ops.tables.output import Output
from delayed_ops.transforms import messages
from delayed_ops.transforms.intake import OUTPUTS, TO_GROUPS, TO_TRACKER
from delayed_ops.transforms.local import DoFn
from delayed_ops.transforms.receipts import GatherReceipts, Receipt, receipt


def read_state_part(part: tuple[str, int], folder: str, key_groups: int) -> Iterator[Any]:
    """Share a part's rows out among this job's key groups. The tags are the intake's."""
    snapshot = codec.to_snapshot(state_folder.read_part(partial(read_file, folder), *part))
    for name, tables in snapshot.tables.items():
        for table in tables:
            for message in messages.by_key_group(key_groups, name, table):
                yield beam.pvalue.TaggedOutput(TO_GROUPS, message)
    output = Output()
    snapshot.count_undecided(output.tally, "carried")
    yield beam.pvalue.TaggedOutput(OUTPUTS, output)
    yield beam.pvalue.TaggedOutput(TO_TRACKER, messages.latest_losses([]))


class WriteState(beam.PTransform):
    """Writes the operator's `state` output as a folder that a job or an `Engine` can start from.

    The manifest appears last, and only once the state is whole. Without `check`, it does not look
    whether the folder already holds a state, which needs the network for a remote one.
    """

    def __init__(self, folder: str | os.PathLike[str], *, check: bool = True) -> None:
        super().__init__()
        self._folder = str(folder)
        if check and exists(inside(self._folder, MANIFEST)):
            raise SettingsError(f"{folder} already holds a state: choose another folder")

    def expand(self, state: beam.PCollection) -> beam.PCollection:
        write_manifest = partial(_write_manifest, self._folder)
        return (
            state
            | "WriteParts" >> beam.ParDo(_WriteParts(self._folder)).with_output_types(Receipt)
            | "WriteManifest" >> beam.ParDo(GatherReceipts(write_manifest))
        )


class _WriteParts(DoFn):
    def __init__(self, folder: str) -> None:
        self._folder = folder

    def start_bundle(self) -> None:
        self._blobs: list[bytes] = []
        self._receipts: list[dict[str, Any]] = []

    def process(self, blob: bytes) -> None:
        self._blobs.append(blob)
        if sum(map(len, self._blobs)) >= state_folder.PART_BYTES:
            self._write()

    def finish_bundle(self) -> Iterator[Any]:
        self._write()
        yield from map(receipt, self._receipts)

    def _write(self) -> None:
        self._receipts += state_folder.write_parts(partial(write_file, self._folder), self._blobs)
        self._blobs = []


def _write_manifest(folder: str, receipts: list[dict[str, Any]]) -> None:
    if manifest := Manifest.from_receipts(receipts, inputs={}):
        write_file(folder, MANIFEST, manifest.encode())

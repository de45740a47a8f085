"""Keeping the file that `load_policies` reads: a JSON line for each learner's newest policy."""

import json
import os
from contextlib import suppress
from datetime import datetime
from json.encoder import encode_basestring_ascii

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from delayed_ops.errors import InputError
from delayed_ops.io.files import read_file, write_file
from delayed_ops.io.outputs import parts_in, scan
from delayed_ops.records import TIMESTAMP, arrow_schema
from delayed_ops.serving.loading import LATEST_POLICIES
from delayed_ops.tables.arrays import arrow, numbers, whole
from delayed_ops.times import to_micros

_TEXT = pa.large_string()


class LatestPolicies:
    """The newest policy of each learner, starting from what `folder` already holds.

    Only the rows given to `add` are encoded, so a tick costs little more than the write.
    One process writes a folder's file.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder, self._written = os.fspath(folder), False
        self._held: dict[str, tuple[int, int, bytes]] = {}  # as_of, version and line
        with suppress(FileNotFoundError):
            for line in read_file(self._folder, LATEST_POLICIES).splitlines(keepends=True):
                row = json.loads(line)
                as_of = to_micros(datetime.fromisoformat(row["as_of"]))
                self._held[row["learner_id"]] = as_of, row["version"], line

    def add(self, policies: pa.Table | pa.RecordBatch) -> None:
        """Take rows of `policies/`, in any order. One older than the learner's held is ignored."""
        if not len(policies):
            return
        rows = _newest(pa.table(policies))
        learners, lines = rows["learner_id"].cast(_TEXT).to_pylist(), _lines(rows).to_pylist()
        as_of, versions = numbers(rows["as_of"]).tolist(), numbers(rows["version"]).tolist()
        for learner, *entry in zip(learners, as_of, versions, lines, strict=True):
            held = self._held.get(learner)
            if held is None or (entry[0], entry[1]) >= held[:2]:
                self._held[learner], self._written = (entry[0], entry[1], entry[2]), False

    @property
    def data(self) -> bytes:
        return b"".join([line for _, _, line in self._held.values()])

    def write(self) -> None:
        """Replace the file atomically, unless nothing was added since the last write."""
        if not self._written:
            write_file(self._folder, LATEST_POLICIES, self.data)
            self._written = True


def read_latest(folder: str) -> bytes:
    """The file or, for a format 1 folder, what it would hold."""
    with suppress(FileNotFoundError):
        return read_file(folder, LATEST_POLICIES)
    if not (paths := parts_in(folder, "policies")):
        raise InputError(f"{folder} holds no policies: it is not the --output of a run")
    # A running stream has no final rows.
    ended = any(pc.any(rows["final"]).as_py() for rows in scan(paths, "policies", ["final"]))
    latest = LatestPolicies(folder)
    for rows in scan(paths, "policies", arrow_schema("policies").names):
        latest.add(rows.filter(rows["final"]) if ended else rows)
    return latest.data


def _newest(rows: pa.Table) -> pa.Table:
    learners = numbers(whole(rows["learner_id"].cast(_TEXT).dictionary_encode()).indices)
    order = np.lexsort((numbers(rows["version"]), numbers(rows["as_of"]), learners))
    return rows.take(arrow(order[np.diff(learners[order], append=-1) != 0]))


def _lines(rows: pa.Table) -> pa.Array:
    """Arrow writes no JSON, and polars takes longer to import than a small replay to run."""
    parts: list[pa.Array | str] = []
    for name in rows.column_names:
        if rows[name].null_count < len(rows):
            parts += [f'{"," if parts else "{"}"{name}":', _json(whole(rows[name]))]
    return _joined(*parts, "}\n").cast(pa.large_binary())


def _json(values: pa.Array) -> pa.Array:
    if pa.types.is_list(values.type):
        offsets = pc.subtract(values.offsets, values.offsets[0])
        items = pa.LargeListArray.from_arrays(
            offsets, _json(values.flatten()), mask=values.is_null()
        )
        text = _joined("[", pc.binary_join(items, pa.scalar(",", _TEXT)), "]")
    elif values.type == TIMESTAMP:
        spaced = values.view(pa.timestamp("us")).cast(_TEXT)
        text = _joined('"', pc.binary_replace_slice(spaced, 10, 11, "T"), 'Z"')
    elif pa.types.is_primitive(values.type):
        text = values.cast(_TEXT)
    else:
        coded = values.cast(_TEXT).dictionary_encode()
        quoted = pa.array(map(encode_basestring_ascii, coded.dictionary.to_pylist()), _TEXT)
        text = quoted.take(coded.indices)
    return text.fill_null("null")


def _joined(*parts: pa.Array | str) -> pa.Array:
    typed = [pa.scalar(part, _TEXT) if isinstance(part, str) else part for part in (*parts, "")]
    return pc.binary_join_element_wise(*typed)

"""The record of the input files that a state has read, so that no run reads one twice.

It is a file of its own beside the manifest, as it grows with the number of inputs.
"""

import gzip
import json
import uuid
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from delayed_ops.errors import StateError
from delayed_ops.io import files
from delayed_ops.records import Kind
from delayed_ops.times import BEFORE_ALL, NEVER


class FileRead(NamedTuple):
    """One file as it was when it was read. A copy under another name has an entry of its own."""

    kind: Kind
    path: str  # absolute
    size: int
    modified: float
    fingerprint: str  # see `files.fingerprint`
    # Its sound rows: how many, and the earliest and latest time. The defaults mean unknown.
    rows: int = -1
    first: int = BEFORE_ALL
    last: int = NEVER
    sample: str = ""  # a few of them, by which they are known again in another file
    layout: int = 0  # its place in the manifest's `inputs["layouts"]`, where there are several


def read_record(folder: str, inputs: dict[str, Any]) -> list[FileRead]:
    """`inputs` is that of the state's manifest."""
    if "record" not in inputs:  # Format 1 listed the files in the manifest.
        return [FileRead(**entry) for entry in inputs.get("files", ())]
    try:
        rows = json.loads(gzip.decompress(files.read_file(folder, inputs["record"])))
    except (OSError, EOFError, zlib.error) as error:
        raise StateError(f"the state is damaged: cannot read {inputs['record']}: {error}") from None
    return list(map(FileRead._make, rows))


def write_record(folder: str, record: Sequence[FileRead]) -> str:
    """Return the file's name, for the manifest's `inputs["record"]`."""
    name = f"files-{uuid.uuid4().hex}.json.gz"
    files.write_file(folder, name, gzip.compress(json.dumps(record).encode(), 1))
    return name

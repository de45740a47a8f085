"""Finding, loading and saving a state folder, local or remote, without Beam."""

import os
import re
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from delayed_ops.errors import StateError
from delayed_ops.io import files
from delayed_ops.io.history import Run
from delayed_ops.state import codec
from delayed_ops.state.files_read import FileRead, write_record
from delayed_ops.state.folder import MANIFEST, Manifest, read_part, write_parts
from delayed_ops.state.snapshot import Snapshot

_OWN_MANIFEST = re.compile(r"/manifest-[\w-]+\.json$")


def open_state(folder: str | os.PathLike[str]) -> tuple[str, Manifest]:
    """Find the state in a run's output folder or in a state folder. Return where it is, too."""
    folder = files.absolute(folder)
    if _OWN_MANIFEST.search(folder):
        folder, name = folder.rsplit("/", 1)
        return folder, load_manifest(folder, name)
    run, inner = Run.at(folder), files.inside(folder, "state")
    if files.exists(files.inside(folder, MANIFEST)):
        manifest = load_manifest(folder)
        # An Engine may have saved here before a run was written to the same folder.
        if not run or run.summary.get("supersedes") != min(manifest.parts):
            return folder, manifest
    if not (run or files.exists(files.inside(inner, MANIFEST))):
        raise StateError(f"{folder} holds no finished state: it has no {MANIFEST}")
    return inner, manifest_of(run) if run else load_manifest(inner)


def manifest_of(run: Run) -> Manifest:
    """A replay keeps a second copy under its own name, for the moment in which `--overwrite` has
    replaced the summary and not yet the manifest."""
    folder, own = files.inside(run.folder, "state"), own_manifest(run.name)
    if not files.exists(files.inside(folder, own)):
        return load_manifest(folder)
    if files.exists(files.inside(folder, MANIFEST)):
        manifest = load_manifest(folder)
        if manifest.inputs.get("run", run.name) == run.name:
            return manifest
    return load_manifest(folder, own)


def own_manifest(run_name: str) -> str:
    return f"manifest-{run_name}.json"


def load_manifest(folder: str, name: str = MANIFEST) -> Manifest:
    return Manifest.load(lambda _: files.read_file(folder, name), folder)


def load_snapshot(folder: str, manifest: Manifest) -> Snapshot:
    parts = (read_part(partial(files.read_file, folder), *part) for part in manifest.parts.items())
    return codec.to_snapshot(blob for part in parts for blob in part)


def save_state(
    folder: str | os.PathLike[str],
    blobs: Iterable[bytes],
    inputs: dict[str, Any] | None = None,
    record: Sequence[FileRead] = (),
) -> Manifest:
    """Write a whole state. One that is there stays whole until it is replaced, and is then removed.

    `inputs` and `record` say how, and from which files, its rows were read.
    """
    folder = files.absolute(folder)
    replaced = load_manifest(folder).files if files.exists(files.inside(folder, MANIFEST)) else []
    # What else a replay noted holds only for the state that it wrote itself.
    inputs = {name: v for name, v in (inputs or {}).items() if name in ("layout", "layouts")}
    if record:
        inputs["record"] = write_record(folder, record)
    manifest = Manifest.from_receipts(write_parts(partial(files.write_file, folder), blobs), inputs)
    assert manifest is not None
    files.write_file(folder, MANIFEST, manifest.encode())
    files.delete([files.inside(folder, name) for name in replaced])
    return manifest

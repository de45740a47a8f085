"""A saved state as files: parts that hold the blobs, and a manifest that is written last.

Files are reached through `read` and `write` functions, so that Beam's file systems and plain paths
share this code.
"""

import json
import re
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from itertools import accumulate, groupby, tee
from typing import Any

import pyarrow as pa

from delayed_ops.config import Config
from delayed_ops.errors import SettingsError, StateError
from delayed_ops.learners import BUILT_IN
from delayed_ops.state import codec, migrations
from delayed_ops.state.fit import check_fit, terms_of

MANIFEST = "manifest.json"
PART_BYTES = 32 << 20
_OUR_NAME = r"part-\w+\.arrows|files-\w+\.json\.gz"

# Gives the bytes of a file of the folder by its name, or raises OSError.
Read = Callable[[str], bytes]
Write = Callable[[str, bytes], object]

_PART_SCHEMA = pa.schema([("piece", pa.large_binary())])
_PART_OPTIONS = pa.ipc.IpcWriteOptions(compression="lz4")


def run_blob(config: Config, join_only: bool, latest: list[int], snapshots: int) -> bytes:
    """What a state holds besides its learners."""
    return codec.pack(
        codec.RUN,
        settings=config.to_json(),
        terms=terms_of(config, join_only),
        latest_losses=latest,
        snapshots=snapshots,
    )


def write_parts(write: Write, contents: Iterable[bytes]) -> Iterator[dict[str, Any]]:
    """Give the receipt for each part, as `Manifest.from_receipts` takes them."""
    contents, measured = tee(contents)
    ends = accumulate(map(len, measured))
    for _, group in groupby(contents, lambda _: next(ends) // PART_BYTES):
        part, sink = list(group), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, _PART_SCHEMA, options=_PART_OPTIONS) as writer:
            for blob in part:
                writer.write_batch(pa.record_batch([[blob]], _PART_SCHEMA))
        name, data = f"part-{uuid.uuid4().hex}.arrows", sink.getvalue().to_pybytes()
        write(name, data)
        yield {
            "name": name,
            "crc32": zlib.crc32(data),
            "headers": list(map(codec.header_of, part)),
        }


def read_part(read: Read, name: str, crc32: int) -> list[bytes]:
    """The part's snapshot blobs."""
    try:
        data = read(name)
    except OSError as error:
        raise StateError(f"the state is incomplete: cannot read {name}: {error}") from None
    if zlib.crc32(data) != crc32:
        raise StateError(f"the state is damaged: {name} does not match its checksum")
    contents = pa.ipc.open_stream(data).read_all()["piece"].to_pylist()
    return [blob for blob in contents if codec.header_of(blob)["kind"] != codec.RUN]


@dataclass
class Manifest:
    settings: dict[str, Any]
    terms: dict[str, str]
    cut: int
    late_until: int
    latest_losses: list[int]
    parts: dict[str, int]  # each file's name and CRC-32
    inputs: dict[str, Any]  # how the input files were read, and the name of the `record` of them

    @property
    def files(self) -> list[str]:
        """All that belong to the state, but for the manifest itself."""
        return [*self.parts, *filter(None, [self.inputs.get("record")])]

    @classmethod
    def from_receipts(
        cls, receipts: Iterable[dict[str, Any]], inputs: dict[str, Any]
    ) -> "Manifest | None":
        """None until the parts hold a whole state."""
        parts = {receipt["name"]: receipt for receipt in receipts}
        headers = [header for receipt in parts.values() for header in receipt["headers"]]
        runs, clocks = ([h for h in headers if h["kind"] == k] for k in (codec.RUN, codec.CLOCK))
        if len(runs) != 1 or len(clocks) != runs[0]["snapshots"]:
            return None
        if len(headers) != 1 + sum(1 + clock["tables"] for clock in clocks):
            return None
        return cls(
            settings=runs[0]["settings"],
            terms=runs[0]["terms"],
            cut=max(clock["done_until"] for clock in clocks),
            late_until=max(clock["late_until"] for clock in clocks),
            latest_losses=runs[0]["latest_losses"],
            parts={name: receipt["crc32"] for name, receipt in parts.items()},
            inputs=inputs,
        )

    @classmethod
    def load(cls, read: Read, folder: str) -> "Manifest":
        try:
            stored = json.loads(read(MANIFEST))
            codec.check_version(version := stored.pop("format_version"))
            intact = stored.pop("crc32") == _checksum(stored)
            # Parts are read and replaced by these names, which must not lead out of the folder.
            names = [*stored["parts"], stored["inputs"].get("record", "files-0.json.gz")]
            intact &= all(re.fullmatch(_OUR_NAME, name) for name in names)
        except OSError:
            raise StateError(f"{folder} holds no finished state: it has no {MANIFEST}") from None
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError, AttributeError):
            intact = False
        if not intact:
            raise StateError(
                f"the state in {folder} is damaged: {MANIFEST} has been changed or cut"
            )
        if version == 1:
            stored["inputs"]["format"] = 1  # See `mending` for why it matters.
        return cls(**migrations.manifest(stored, version))

    def encode(self) -> bytes:
        body = asdict(self)
        whole = {"format_version": codec.FORMAT_VERSION, "crc32": _checksum(body), **body}
        return json.dumps(whole, indent=1).encode()

    def config(self, **given: Any) -> Config:
        """The state's settings, but for those `given`."""
        settings: dict[str, Any] = (
            self.settings | ({"clip": True} if "range" in given else {}) | given
        )
        # Importing a module runs it, so a stored file alone must not be able to name one.
        if "learner" not in given and settings["learner"] not in BUILT_IN:
            raise SettingsError(
                f"the state's learner {settings['learner']} is not built in: give it again"
            )
        return Config(**settings)

    def check_fits(self, config: Config, join_only: bool = False) -> None:
        check_fit(self.terms, terms_of(config, join_only), free=["key_groups"])


def _checksum(body: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(body, sort_keys=True).encode())

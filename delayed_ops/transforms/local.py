"""What is here only to make one process fast. No result depends on any of it.

docs/streams.md has what each of the three is worth.
"""

import mmap
import os
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple
from weakref import WeakValueDictionary

import apache_beam as beam
import pyarrow as pa

from delayed_ops.io.sink import Sink
from delayed_ops.state import codec
from delayed_ops.tables.output import Output
from delayed_ops.tables.tally import Tally
from delayed_ops.threads import THREADS

# The local runner fires timers one at a time. So a key group works out its next round on a thread,
# and groups overlap with each other and with the sink.
in_background = ThreadPoolExecutor(THREADS).submit
ROWS_WORTH_A_THREAD = 50_000
_SLOTS_BETWEEN_RELEASES = 200_000

# A map lasts while some table looks into it.
_MAPS: WeakValueDictionary[str, mmap.mmap] = WeakValueDictionary()


class DoFn(beam.DoFn):
    """The base of our DoFns."""

    def __dir__(self) -> list[str]:
        """Its own public names, without the thirty that every DoFn inherits.

        To find state and timers, Beam inspects the signature of each method that `dir` gives. The
        direct runner does so several times a bundle, which is most of what a small bundle costs.
        """
        own = (vars(kind) for kind in type(self).__mro__ if issubclass(kind, DoFn))
        return [name for names in own for name in names if not name.startswith("_")]


class Drafts(NamedTuple):
    """Where a replay's key groups write their slots and policies themselves.

    Passed on as elements, these would queue up in the local runner on their way to the sink.
    """

    folder: str
    format: str
    on_slots: Callable[[int], None]  # is told how many are written

    def write(self, outputs: Iterable[Output]) -> Iterator[Output]:
        """Give what is left for the sink: rejected rows, and tallies that name the drafts."""
        sink, unreleased = Sink(self.folder, self.format), 0
        for output in outputs:
            sink.add(Output(output.slots, output.policies))
            self.on_slots(slots := sum(map(len, output.slots)))
            yield Output(rejected=output.rejected, tally=output.tally)
            if (unreleased := unreleased + slots) >= _SLOTS_BETWEEN_RELEASES:
                release_pages()
                unreleased = 0
        yield Output(tally=Tally(drafts=sink.flush()))


class Overflow:
    """Keeps a long replay's checked rows out of memory, in one file in a local folder.

    A bounded run puts all its rows in Beam state before any timer fires, and the local runner's
    state is in memory. So the state gets a stub that says where they are. They are read through a
    memory map, whose pages the system can drop. The file must be whole before a stub is opened.
    """

    def __init__(self, folder: str) -> None:
        self._path = os.path.join(folder, f"{uuid.uuid4().hex}.rows")
        self._lock = threading.Lock()

    def stub_for(self, blob: bytes) -> bytes:
        with self._lock, open(self._path, "ab") as file:
            place = self._path, file.tell(), len(blob)
            file.write(blob)
        return codec.pack(**codec.header_of(blob), overflow=place)


def table_of(blob: bytes) -> pa.Table:
    """The rows of a blob, or of a stub."""
    if not (place := codec.header_of(blob).get("overflow")):
        return codec.table_of(blob)
    path, start, length = place
    if (mapped := _MAPS.get(path)) is None:
        with open(path, "rb") as file:
            mapped = _MAPS[path] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    release_pages()
    return codec.table_of(memoryview(mapped)[start : start + length])


def release_pages() -> None:
    """Hand back the pages read so far. One that is needed again is read again."""
    if hasattr(mmap, "MADV_DONTNEED"):  # not on Windows
        for mapped in list(_MAPS.values()):
            mapped.madvise(mmap.MADV_DONTNEED)

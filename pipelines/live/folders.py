"""A folder or glob that is watched for new files, and for rows added to the ends of old ones."""

import json
import os
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from delayed_ops.pipelines.live.checkpoint import Checkpoint
from delayed_ops.pipelines.live.growing_files import Contents, Stretch
from delayed_ops.pipelines.live.messages import Messages
from delayed_ops.pipelines.live.source import Source, wall_clock
from delayed_ops.pipelines.live.status import say

from delayed_ops.columns import Layout
from delayed_ops.config import Config
from delayed_ops.errors import InputError
from delayed_ops.io.files import InputFile, absolute, blaming, exists, fingerprint, stat
from delayed_ops.io.inputs import column_names, find_files, plan
from delayed_ops.io.messages import message_format
from delayed_ops.records import Kind
from delayed_ops.state.files_read import FileRead
from delayed_ops.tables.arrays import filled, numbers, whole
from delayed_ops.tables.batch import Batch
from delayed_ops.times import BEFORE_ALL

_QUIET_SECONDS = 2  # without a change, after which a file is taken to be finished
_BROKEN_SECONDS = 10  # and after which one that cannot be read is an error
_SMALL_BYTES = 4 << 20  # A file up to this size is read whole before any of it is used.


@dataclass(frozen=True)
class Taken:
    """What has been read of the file at one path."""

    seen: tuple[int, float] = (0, 0)  # its size and time of change, when nothing was left to read
    size: int = 0  # the bytes read
    fingerprint: str = ""  # of those bytes, unless they were read in several stretches
    beginning: str = ""  # these two digests tell it again once it has grown
    ends: str = ""
    latest: int = BEFORE_ALL  # the latest of its rows' times
    covered_until: int = BEFORE_ALL  # the same, of an earlier file at this path


class FolderSource(Source):
    """A file that was renamed or copied is known by its bytes, and is not read again."""

    def __init__(
        self, pattern: str, kind: Kind, layout: Layout, checkpoint: Checkpoint, output: str
    ) -> None:
        self._pattern, self._kind, self._layout = pattern, kind, layout
        self._output, self._sql = os.path.join(output, ""), checkpoint.execute
        self._table = f"{kind}_files"
        self._sql(f"CREATE TABLE IF NOT EXISTS {self._table} (path BLOB PRIMARY KEY, json TEXT)")
        self._by_path: dict[str, Taken] = {}
        self._by_digest: dict[str, Taken] = {}  # by `fingerprint`, and by `beginning`
        for path, text in self._sql(f"SELECT path, json FROM {self._table} ORDER BY rowid"):
            stored = json.loads(text)
            self._index(os.fsdecode(path), Taken(**stored | {"seen": tuple(stored["seen"])}))
        self._unread: deque[InputFile] = deque()
        self._unchanged_since: dict[InputFile, float] = {}
        self._has_said_empty = False

    def mark(self) -> None:
        files = find_files([self._pattern], required=False)
        if not (files or self._by_path or self._has_said_empty):
            say(f"no file matches {self._pattern} yet")
            self._has_said_empty = True
        self._unread = deque(file for file in files if file.size and self._has_changed(file))
        now, known = time.time(), self._unchanged_since
        self._unchanged_since = {f: known.get(f, min(now, f.modified)) for f in self._unread}
        self.lag = len(self._unread)

    def read(self, config: Config) -> Iterator[Batch]:
        if self._unread:
            yield from self._read(self._unread.popleft(), config)
            self.lag = len(self._unread)

    def outcomes(self) -> set[str] | None:
        self.mark()
        for file in self._unread:
            try:
                if names := column_names(file, self._layout, self._kind):
                    return {"loss", "reward"} & set(names)
            except InputError:
                if self._is_broken(file):
                    raise
        return None

    def files_read(self) -> Iterator[FileRead]:
        for path, taken in list(self._by_path.items()):
            read = Stretch(path, taken.size, taken.seen[1])
            if not taken.fingerprint:
                with suppress(InputError):  # It has gone.
                    taken = replace(taken, fingerprint=fingerprint(read))
                    self._remember(path, taken)
            yield FileRead(self._kind, absolute(path), read.size, read.modified, taken.fingerprint)

    def close(self) -> None:
        for path, taken in self._by_path.items():
            if taken.size < taken.seen[0] and exists(path):
                say(f"{path} ends in a line that is not whole")

    def _read(self, file: InputFile, config: Config) -> Iterator[Batch]:
        is_quiet = time.time() - self._unchanged_since[file] > _QUIET_SECONDS
        try:
            with blaming(file.path), file.open() as stream:
                contents = Contents(stream, file.path)
                stop = contents.whole_until(file.size, is_quiet)
                # Neither a large file nor a line of CSV can be taken back once it is used.
                if not is_quiet and contents.header is None and stop > _SMALL_BYTES:
                    return self._try_again(file)
                is_unsure = not is_quiet and bool(contents.header) and stop < file.size
                before = self._read_before(file, contents, stop)
                taken = replace(
                    before,
                    seen=(0, 0) if is_unsure else (file.size, file.modified),
                    size=max(stop, before.size),
                    fingerprint="" if 0 < before.size < stop else before.fingerprint,
                    beginning=contents.beginning(),
                    ends=contents.ends(max(stop, before.size)),
                )
            batches = self._batches(file, contents.header, before.size, taken.size, config)
        except InputError:
            if self._is_broken(file):
                raise
            return self._try_again(file)
        self.covered_until, latest, now = taken.covered_until, taken.latest, wall_clock()
        for batch in batches:
            times = numbers(filled(whole(batch.table["event_time"]).view("int64"), BEFORE_ALL))
            latest = int(times[times <= now].max(initial=latest))
            yield batch
        self._remember(file.path, replace(taken, latest=latest))
        if is_unsure and taken.size == before.size:
            self._try_again(file)

    def _batches(
        self, file: InputFile, header: bytes | None, start: int, stop: int, config: Config
    ) -> Iterable[Batch]:
        if start == stop:
            return []
        repeated = header if header and start else b""
        added = Stretch(file.path, len(repeated) + stop - start, file.modified, repeated, start)
        try:
            splits = plan([added], self._kind, config, self._layout)
            batches: Iterable[Batch] = (batch for split in splits for batch in split.read())
            if start:
                batches = (_counted_from(start, batch) for batch in batches)
            return list(batches) if added.size <= _SMALL_BYTES else batches
        except InputError:
            if not (start and header == b""):
                raise
        # A few bad JSON lines would be refused as a file. As messages, each is rejected alone.
        with blaming(file.path), added.open() as stream:
            lines = list(filter(bytes.strip, stream))
        messages = Messages(message_format("json", None, "losses"), self._kind, self._layout)
        batch = messages.decode(lines, lambda row: f"{file.path} line {row + 1}", config)
        return [_counted_from(start, batch)]

    def _read_before(self, file: InputFile, contents: Contents, stop: int) -> Taken:
        """What has been read of these bytes, under any name."""
        here = self._by_path.get(file.path)
        if contents.header is not None:
            found = filter(None, [here, self._by_digest.get(contents.beginning())])
            if same := [t for t in found if t.size and t.ends == contents.ends(t.size)]:
                return max(same, key=lambda taken: taken.size)
        digest = fingerprint(Stretch(file.path, stop, file.modified))
        # A replaced file may hold the old rows again. A rotated log holds none that is so early.
        latest = here.latest if here else BEFORE_ALL
        new = Taken(fingerprint=digest, latest=latest, covered_until=latest)
        return self._by_digest.get(digest, new)

    def _try_again(self, file: InputFile) -> None:
        """Its writer has not finished, or has moved it. The stream goes no further meanwhile."""
        time.sleep(0.05)
        if not (now := stat(file.path)):
            return self.mark()  # to find its new name
        self._unread.append(now)
        self._unchanged_since.setdefault(now, time.time())

    def _is_broken(self, file: InputFile) -> bool:
        quiet = time.time() - self._unchanged_since[file]
        return quiet > _BROKEN_SECONDS and stat(file.path) == file

    def _has_changed(self, file: InputFile) -> bool:
        if taken := self._by_path.get(file.path):
            return taken.seen != (file.size, file.modified)
        return not absolute(file.path).startswith(self._output)

    def _remember(self, path: str, taken: Taken) -> None:
        self._index(path, taken)
        row = os.fsencode(path), json.dumps(vars(taken))
        self._sql(f"REPLACE INTO {self._table} VALUES (?, ?)", row)

    def _index(self, path: str, taken: Taken) -> None:
        self._by_path[path] = taken
        self._by_digest |= dict.fromkeys(filter(None, [taken.fingerprint, taken.beginning]), taken)


def _counted_from(start: int, batch: Batch) -> Batch:
    locate = batch.locate or str
    return replace(batch, locate=lambda row: f"{locate(row)} of what follows byte {start:,}")

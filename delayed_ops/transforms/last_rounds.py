"""A key group's work once the input is over, which in a replay is all of it.

It goes in rounds of a bounded output, a firing each, so that the runner can pass slots on before
all are made. First come the slots, then the rows after the cut, and last the final policies and
the rest of the state. Rows after the cut go straight to the state, and never meet the driver.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from delayed_ops.runtime.driver import Driver, clock_blob
from delayed_ops.state import codec
from delayed_ops.tables.arrays import trimmed
from delayed_ops.tables.events import instants
from delayed_ops.tables.output import Output
from delayed_ops.tables.tally import Tally
from delayed_ops.transforms import local

_ROUND_BYTES = 24 << 20


@dataclass
class Round:
    done_until: int
    passed_on: int  # how many blobs of rows after the cut this round and the earlier ones gave
    outputs: list[Output] = field(default_factory=list)
    state: list[bytes] = field(default_factory=list)
    is_last: bool = False


class LastRounds:
    """`earlier` says how far the rounds so far have come, should they have run elsewhere.

    `arrived` are the blobs of rows that the driver lacks. `tally` counts the late ones. A stream
    has a `read_until`: late losses can lead it past the cut, as far as that.
    """

    def __init__(
        self,
        driver: Driver,
        arrived: Iterable[bytes],
        cut: int,
        read_until: int | None,
        earlier: Round,
        tally: Tally,
        drafts: local.Drafts | None = None,
    ) -> None:
        self._drafts = drafts
        self._driver, self._cut, self._read_until = driver, cut, read_until
        self._after_cut: list[tuple[bytes, int]] = []  # each with its first such row
        self._passed_on = earlier.passed_on
        for blob in sorted(arrived):  # A bag keeps no order.
            self._take(blob, tally)
        for _ in driver.advance(earlier.done_until):
            pass  # Earlier rounds gave these outputs.
        self.is_long = driver.shard.size >= local.ROWS_WORTH_A_THREAD
        self._next = local.in_background(self._work)

    def next_round(self) -> Round:
        done = self._next.result()
        if not done.is_last:
            self._next = local.in_background(self._work)
        return done

    def _take(self, blob: bytes, tally: Tally) -> None:
        rows, shard = local.table_of(blob), self._driver.shard
        needed = len(rows)
        if self._read_until is None:
            needed = int(instants(rows).searchsorted(max(self._cut, shard.late_until), "right"))
        if needed:
            shard.add(codec.header_of(blob)["kind"], rows.slice(0, needed), tally)
        if needed < len(rows):
            self._after_cut.append((blob, needed))

    def _work(self) -> Round:
        driver, outputs, sizes = self._driver, [], list[int]()
        made = driver.advance(self._cut, lambda: sum(sizes) < _ROUND_BYTES)
        for output in self._drafts.write(made) if self._drafts else made:
            outputs.append(output)
            sizes.append(output.nbytes)
        pending, state = Output(), []
        if driver.shard.done_until >= self._cut:
            while self._passed_on < len(self._after_cut) and sum(sizes) < _ROUND_BYTES:
                state.append(self._pass_on(pending.tally))
                sizes.append(4 * len(state[-1]))  # as often as writing it copies it
        local.release_pages()
        done = Round(driver.shard.done_until, self._passed_on, [*outputs, pending], state)
        if done.done_until >= self._cut and self._passed_on == len(self._after_cut):
            self._close(done)
        return done

    def _pass_on(self, tally: Tally) -> bytes:
        blob, first = self._after_cut[self._passed_on]
        kind, rows = codec.header_of(blob)["kind"], local.table_of(blob).slice(first)
        tally.count(kind, "pending", len(rows))
        self._passed_on += 1
        return codec.pack(f"waiting_{kind}", trimmed(rows))

    def _close(self, done: Round) -> None:
        driver = self._driver
        if self._read_until is not None:
            done.outputs += driver.use_late_losses(self._read_until)
        done.outputs.append(driver.final_output())
        done.outputs[-1].tally.counts["key_groups_finished"] = 1
        _, *tables = codec.from_snapshot(driver.shard.snapshot())
        done.state += [clock_blob(driver.shard, len(tables) + self._passed_on), *tables]
        done.is_last = True

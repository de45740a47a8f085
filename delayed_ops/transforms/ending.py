"""A key group's work once the input is over, which in a replay is all of it.

It goes in rounds of a bounded output, a firing each, so that the runner can pass slots on before
all are made. A round is worked out on a thread ahead of its firing. Groups then overlap with each
other and with the sink, although a runner may fire their timers one at a time.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from delayed_ops.runtime.driver import Driver
from delayed_ops.state import codec
from delayed_ops.tables.output import Output
from delayed_ops.threads import THREADS
from delayed_ops.transforms import overflow

_ROUND_BYTES = 24 << 20
_ROWS_WORTH_A_THREAD = 50_000
_POOL = ThreadPoolExecutor(THREADS)


@dataclass
class Round:
    done_until: int = 0
    outputs: list[Output] = field(default_factory=list)
    state: list[bytes] | None = None  # in the last round


class Ending:
    def __init__(self, driver: Driver, cut: int, streaming: bool) -> None:
        self._driver, self._cut, self._streaming = driver, cut, streaming
        self.is_long = driver.shard.size >= _ROWS_WORTH_A_THREAD
        self._next = _POOL.submit(self._work)

    def next_round(self) -> Round:
        done = self._next.result()
        if done.state is None:
            self._next = _POOL.submit(self._work)
        return done

    def _work(self) -> Round:
        shard, done, sizes = self._driver.shard, Round(), list[int]()
        for output in shard.advance(self._cut, lambda: sum(sizes) < _ROUND_BYTES):
            done.outputs.append(output)
            sizes.append(output.nbytes)
        overflow.release()
        done.done_until = shard.done_until
        if shard.done_until < self._cut:
            return done
        if self._streaming:
            done.outputs += self._driver.use_late_losses()
        last = self._driver.final_output()
        last.tally.counts["key_groups_finished"] = 1
        done.outputs.append(last)
        done.state = codec.from_snapshot(shard.snapshot())
        return done

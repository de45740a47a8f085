"""Overlapping work on threads. The compiled loops and Arrow release the GIL, so it pays."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")

# More would mostly wait for the GIL, and each holds a batch in memory.
THREADS = min(8, os.cpu_count() or 1)


def ahead(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map(work, items)`, one at a time, but each begun before the last one's result is used."""
    remaining = iter(items)
    for first in remaining:
        result = work(first)
        with ThreadPoolExecutor(1) as thread:  # it starts no thread until it is given work
            for item in remaining:
                running = thread.submit(work, item)
                yield result
                result = running.result()
        yield result


class Workers(Generic[R]):
    """Runs tasks on threads, with few unfinished at a time, and gives their results in order."""

    def __init__(self, threads: int = THREADS) -> None:
        self._pool, self._threads = ThreadPoolExecutor(threads), threads
        self._running: deque[Future[R]] = deque()

    def submit(self, task: Callable[..., R], *args: Any) -> list[R]:
        """Return the results of the earlier tasks that had to be waited for."""
        self._running.append(self._pool.submit(task, *args))
        return self._results(leave=2 * self._threads)

    def finish(self) -> list[R]:
        with self._pool:
            return self._results(leave=0)

    def _results(self, leave: int) -> list[R]:
        try:
            return [self._running.popleft().result() for _ in range(len(self._running) - leave)]
        except BaseException:
            self._pool.shutdown(cancel_futures=True)
            raise

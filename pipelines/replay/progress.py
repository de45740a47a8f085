"""Showing on a terminal how far a run has come."""

import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from numba.core import event


class _Progress:
    """What the workers in this process have done. Beam's metrics move only between bundles."""

    def __init__(self) -> None:
        self.done: Counter[str] = Counter()
        self._lock = threading.Lock()

    def add(self, name: str, amount: int) -> None:
        with self._lock:
            self.done[name] += amount


PROGRESS = _Progress()


@contextmanager
def showing_progress(input_bytes: int, in_this_process: bool) -> Iterator[None]:
    PROGRESS.done.clear()
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.spinner import Spinner
    from rich.table import Table

    spinner = Spinner("dots")

    def line() -> Table:
        read, slots = PROGRESS.done["bytes"], PROGRESS.done["slots"]
        grid = Table.grid(padding=(0, 1))
        if not in_this_process:
            grid.add_row(spinner, "Waiting for the runner")
        elif read < input_bytes:
            sizes = f"{read / 1e6:,.0f} of {input_bytes / 1e6:,.0f} MB"
            grid.add_row(spinner, "Reading", ProgressBar(input_bytes, read, width=30), sizes)
        else:
            grid.add_row(spinner, f"Joining and learning: {slots:,} slots written")
        return grid

    with Live(console=Console(stderr=True), get_renderable=line, transient=True) as live:
        live.refresh()  # Its own first drawing comes only after a quarter of a second.
        yield


class _FirstCompilation(event.Listener):
    said = False  # once in a process, as the demo runs several commands

    def on_start(self, _: event.Event) -> None:
        if not _FirstCompilation.said:
            _FirstCompilation.said = True
            print("Compiling the join and the learner. Later runs skip this.", file=sys.stderr)

    def on_end(self, _: event.Event) -> None:
        pass


def announcing_compilation() -> AbstractContextManager[object]:
    return event.install_listener("numba:compile", _FirstCompilation())

"""What a running stream shows: a status line, and metrics for Prometheus."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

from delayed_ops.display import printable
from delayed_ops.errors import SettingsError
from delayed_ops.records import KINDS, Kind
from delayed_ops.tables.tally import PLURAL, Tally
from delayed_ops.times import BEFORE_ALL, SECOND, to_datetime

_SECONDS_BETWEEN_LINES = 60  # where the output is a log and not a terminal
_COUNTERS = {
    "updates": "Updates of the learners",
    "defaulted": "Updates that took the value of --missing",
    "clipped": "Values clipped to --range",
    "policies": "Rows of policies/",
    "policies_withheld": "Policies that were not fit to publish",
}


def say(text: str) -> None:
    print(f"delayed-ops: {printable(text)}", file=sys.stderr, flush=True)


@dataclass(eq=False)
class Status:
    """The loop replaces these values and never changes one, so other threads may read them."""

    activity: str = "starting"
    tally: Tally = field(default_factory=Tally)  # since the folder's first start
    lag: dict[Kind, int] = field(default_factory=dict)
    done_until: int = BEFORE_ALL
    read_through: float = field(default_factory=time.time)  # when the sources held no more
    committed_at: float = field(default_factory=time.time)
    unreachable: bool = False
    _logged: tuple[str, float] = ("", 0)

    def line(self) -> str:
        tally = self.tally
        counts = {
            "read": sum(tally.rows(kind, "read") for kind in KINDS),
            "slots": tally.counts["updates"],
            "pending": sum(pending(tally, kind) for kind in KINDS),
            "rejected": sum(tally.rejected(kind).total() for kind in KINDS),
            "late": sum(tally.rows(kind, "late") for kind in KINDS),
            "lag": sum(self.lag.values()),
        }
        text = f"{self.activity}: {', '.join(f'{name} {n:,}' for name, n in counts.items())}"
        if self.done_until > BEFORE_ALL:
            text += f", learned to {to_datetime(self.done_until):%Y-%m-%d %H:%M:%S}Z"
        return text

    def log(self) -> None:
        activity, due = self._logged
        if not sys.stderr.isatty() and (activity != self.activity or time.monotonic() > due):
            self._logged = self.activity, time.monotonic() + _SECONDS_BETWEEN_LINES
            say(self.line())

    def collect(self) -> Iterator[Any]:
        """As prometheus-client asks of a collector."""
        from prometheus_client.core import CounterMetricFamily as Counter
        from prometheus_client.core import GaugeMetricFamily as Gauge

        tally, now = self.tally, time.time()
        for outcome in ("read", "carried", "filtered", "applied", "late"):
            counts = {(kind,): tally.rows(kind, outcome) for kind in KINDS}
            yield _family(Counter, f"rows_{outcome}", f"Rows that were {outcome}", counts)
        reasons = {(kind, why): n for kind in KINDS for why, n in tally.rejected(kind).items()}
        yield _family(Counter, "rows_rejected", "Rows that were not used", reasons)
        for name, meaning in _COUNTERS.items():
            yield Counter(f"delayed_ops_{name}", meaning, tally.counts[name])
        undecided = {(kind,): pending(tally, kind) for kind in KINDS}
        yield _family(Gauge, "rows_pending", "Rows that are undecided", undecided)
        unread = {(kind,): lag for kind, lag in self.lag.items()}
        yield _family(Gauge, "lag", "Messages or files that are known to be unread", unread)
        gauges = {
            "lag_seconds": ("Since the sources held nothing unread", now - self.read_through),
            "checkpoint_age_seconds": ("Since the last commit", now - self.committed_at),
            "learned_until_seconds": ("The event time reached", max(0, self.done_until) / SECOND),
            "source_unreachable": ("1 while a source is waited for", self.unreachable),
        }
        for name, (meaning, value) in gauges.items():
            yield Gauge(f"delayed_ops_{name}", meaning, value)


def pending(tally: Tally, kind: Kind) -> int:
    taken = tally.rows(kind, "read") + tally.rows(kind, "carried")
    return taken - tally.rows(kind, "applied") - tally.rejected(kind).total()


def _family(metric: Any, name: str, meaning: str, values: dict[Any, int]) -> Any:
    family = metric(f"delayed_ops_{name}", meaning, labels=["input", "reason"])
    for (kind, *reason), value in values.items():
        family.add_metric([PLURAL[kind], *reason], value)
    return family


@contextmanager
def showing_status(metrics_host: str, metrics_port: int | None) -> Iterator[Status]:
    status = Status()
    with ExitStack() as stack:
        if metrics_port is not None:
            from prometheus_client import CollectorRegistry, start_http_server

            registry = CollectorRegistry()
            registry.register(status)
            try:
                server, _ = start_http_server(metrics_port, metrics_host, registry)
            except (OSError, OverflowError) as error:
                raise SettingsError(f"--metrics-port {metrics_port}: {error}") from None
            stack.callback(server.server_close)
            stack.callback(server.shutdown)
            say(f"metrics are at http://{metrics_host}:{server.server_port}/metrics")
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.live import Live

            console = Console(stderr=True, markup=False, highlight=False)
            stack.enter_context(Live(console=console, get_renderable=status.line))
        yield status

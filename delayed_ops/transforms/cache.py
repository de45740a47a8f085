"""The drivers in this process. Rebuilding one from Beam state for each firing would cost what is
open, not what is new.

A driver stays here under a token that its key's state also holds. After a retry or a move the two
differ, and the driver is rebuilt.
"""

import threading
import time
import uuid
from typing import Any

from delayed_ops.times import SECOND
from delayed_ops.transforms.plan import Plan


class _Cache:
    """An entry is out of the cache while a firing changes it, so a failure leaves nothing
    half-done behind."""

    def __init__(self) -> None:
        self._entries: dict[tuple[str, str], tuple[str, Any, float]] = {}
        self._lock = threading.Lock()

    def take(self, plan: Plan, key: str, token: str | None) -> Any:
        with self._lock:
            entry = self._entries.pop((plan.identity, key), None)
        return entry[1] if entry and entry[0] == token else None

    def put(self, plan: Plan, key: str, held: Any) -> str:
        token, now = uuid.uuid4().hex, time.monotonic()
        # A key that has moved to another worker never asks for its entry again.
        expiry = now + max(900, 10 * plan.config.tick_micros / SECOND)
        with self._lock:
            self._entries[plan.identity, key] = token, held, expiry
            while self._entries[oldest := next(iter(self._entries))][2] < now:
                del self._entries[oldest]
        return token


CACHE = _Cache()

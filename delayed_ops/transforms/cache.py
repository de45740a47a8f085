"""What a process keeps between bundles: drivers, and a stream's Kafka readers. Rebuilding a driver
from Beam state for each firing would cost what is open, not what is new.

An entry stays here under a token that its key's state also holds. After a retry or a move the two
differ, and it is rebuilt.
"""

import threading
import time
import uuid
from typing import Any


class _Cache:
    """An entry is out of the cache while a firing changes it, so a failure leaves nothing
    half-done behind."""

    def __init__(self) -> None:
        self._entries: dict[tuple[str, str], tuple[str, Any, float]] = {}
        self._lock = threading.Lock()

    def take(self, name: tuple[str, str], token: str | None) -> Any:
        with self._lock:
            entry = self._entries.pop(name, None)
        return entry[1] if entry and entry[0] == token else None

    def put(self, name: tuple[str, str], held: Any, seconds: float = 0) -> str:
        """`seconds` is how soon it will be asked for. A key that has moved away never asks."""
        token, now = uuid.uuid4().hex, time.monotonic()
        with self._lock:
            self._entries[name] = token, held, now + max(900, 10 * seconds)
            while self._entries[oldest := next(iter(self._entries))][2] < now:
                del self._entries[oldest]
        return token


CACHE = _Cache()

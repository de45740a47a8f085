"""Pub/Sub, through Google's client. A message is acknowledged once it is in the checkpoint."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent import futures
from typing import Any

from delayed_ops.pipelines.live.checkpoint import Checkpoint
from delayed_ops.pipelines.live.messages import Messages
from delayed_ops.pipelines.live.source import PolicyTopic, Source
from google.api_core import exceptions, retry
from google.auth.exceptions import GoogleAuthError
from google.cloud import pubsub_v1

from delayed_ops.config import Config
from delayed_ops.errors import InputError, SettingsError
from delayed_ops.serving.messages import learner_of
from delayed_ops.tables.batch import Batch

# What a killed stream had not acknowledged comes again after this many seconds.
_LEASE = 10
# Pub/Sub does not say how much it holds. A subscription counts as read up to a moment once it has
# for `_QUIET` seconds given nothing from before that moment that took over `_DELIVERY` to come.
_QUIET, _DELIVERY = 5, 1
_IDS_KEPT = 3600  # seconds of running
_FLOW = pubsub_v1.types.FlowControl(
    max_messages=50_000, max_bytes=64 << 20, max_duration_per_lease_extension=_LEASE
)


def _client(kind: Any) -> Any:
    try:
        return kind()
    except GoogleAuthError as error:
        raise SettingsError(f"Pub/Sub: {error}") from None


class PubSubSource(Source):
    """Pub/Sub may deliver a message twice, so the checkpoint remembers which were taken."""

    def __init__(self, subscription: str, messages: Messages, checkpoint: Checkpoint) -> None:
        self._path, self._messages, self._sql = subscription, messages, checkpoint.execute
        self._table = f"{messages.kind}_messages"
        self._sql(f"CREATE TABLE IF NOT EXISTS {self._table} (id TEXT UNIQUE)")
        self._received: deque[Any] = deque()
        self._unacknowledged: list[Any] = []
        self._forget_at, self._forget_through = time.monotonic() + _IDS_KEPT, 0
        note = f"has read {messages.kind}"
        self._behind_until = time.monotonic() + _QUIET + (_LEASE if checkpoint.get(note) else 0)
        checkpoint.put(note, True)
        self._marked_at = time.time()
        self._client = _client(pubsub_v1.SubscriberClient)
        self._pull = self._client.subscribe(subscription, self._received.append, _FLOW)

    def mark(self) -> None:
        self._check_pull()
        self._marked_at, self.lag = time.time(), len(self._received)

    @property
    def caught_up(self) -> bool:
        return not self.lag and time.monotonic() > self._behind_until

    def read(self, config: Config) -> Iterator[Batch]:
        self._check_pull()
        taken = [self._received.popleft() for _ in range(len(self._received))]
        self._unacknowledged += taken
        self.lag = 0
        if not (new := list(filter(self._is_new, taken))):
            return
        oldest = min(message.publish_time for message in new).timestamp()
        if oldest < min(self._marked_at, time.time() - _DELIVERY):
            self._behind_until = max(self._behind_until, time.monotonic() + _QUIET)
        name = self._path.rpartition("/")[2]
        yield self._messages.decode(
            [message.data for message in new],
            lambda row: f"{name} message {new[row].message_id}",
            config,
        )

    def outcomes(self) -> set[str] | None:
        self._check_pull()
        return self._messages.outcomes([message.data for message in self._received.copy()])

    def save(self) -> None:
        if time.monotonic() > self._forget_at:
            self._sql(f"DELETE FROM {self._table} WHERE rowid < ?", (self._forget_through,))
            newest = self._sql(f"SELECT max(rowid) FROM {self._table}").fetchone()[0]
            self._forget_at, self._forget_through = time.monotonic() + _IDS_KEPT, newest or 0

    def committed(self) -> None:
        for message in self._unacknowledged:
            message.ack()
        self._unacknowledged = []

    def close(self) -> None:
        self._pull.cancel()
        futures.wait([self._pull], 5)  # for the last acknowledgements
        self._client.close()

    def _is_new(self, message: Any) -> bool:
        identity = f"{message.message_id} {message.publish_time.timestamp()}"
        added = self._sql(f"INSERT OR IGNORE INTO {self._table} VALUES (?)", (identity,))
        return bool(added.rowcount)

    def _check_pull(self) -> None:
        """The client waits out what passes, and ends only on what does not."""
        if self._pull.done():
            raise InputError(f"cannot read {self._path}: {self._pull.exception()}")


class PubSubPolicies(PolicyTopic):
    def __init__(self, topic: str) -> None:
        self._path, self._client = topic, _client(pubsub_v1.PublisherClient)
        passing = (exceptions.ServerError, exceptions.TooManyRequests, exceptions.Aborted)
        self._retry = retry.Retry(retry.if_exception_type(*passing), maximum=5, timeout=None)
        self._sending: set[futures.Future[str]] = set()

    def send(self, messages: Iterable[tuple[bytes, bytes]]) -> None:
        for key, value in messages:
            sent = self._client.publish(
                self._path, value, retry=self._retry, learner_id=learner_of(key)
            )
            self._sending.add(sent)

    def wait(self, seconds: float) -> bool:
        done, self._sending = futures.wait(self._sending, seconds)
        for sent in done:
            if error := sent.exception():
                raise InputError(f"cannot publish to {self._path}: {error}")
        return not self._sending

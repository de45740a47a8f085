"""Pub/Sub, through Google's client. A message is acknowledged once it is in the checkpoint."""

import math
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent import futures
from typing import Any

from delayed_ops.pipelines.live.checkpoint import Checkpoint
from delayed_ops.pipelines.live.messages import Messages
from delayed_ops.pipelines.live.source import PolicyTopic, Source, Unreachable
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
_MESSAGES_A_REQUEST = 1000  # Pub/Sub's most
_PULLS_HELD, _BYTES_HELD = 50, 64 << 20
_PASSING = (exceptions.ServerError, exceptions.TooManyRequests, exceptions.Aborted)


def _client(kind: Any) -> Any:
    try:
        return kind()
    except GoogleAuthError as error:
        raise SettingsError(f"Pub/Sub: {error}") from None


class PubSubSource(Source):
    """Pub/Sub may deliver a message twice, so the checkpoint remembers which were taken.

    It uses plain pulls. The client's streaming pull would hide an outage, which then looks like
    a subscription that has been read to its end.
    """

    def __init__(self, subscription: str, messages: Messages, checkpoint: Checkpoint) -> None:
        self._path, self._messages, self._sql = subscription, messages, checkpoint.execute
        self._table = f"{messages.kind}_messages"
        self._sql(f"CREATE TABLE IF NOT EXISTS {self._table} (id TEXT UNIQUE)")
        self._pulled: deque[Any] = deque()  # responses, as protocol buffers
        self._unacknowledged: list[str] = []
        self._forget_at, self._forget_through = time.monotonic() + _IDS_KEPT, 0
        # A killed stream's last pull can outlive it, and lease once more what the stream had held.
        leases = 2 if self._sql(f"SELECT 1 FROM {self._table} LIMIT 1").fetchone() else 1
        self._behind_until = time.monotonic() + leases * _LEASE + _QUIET
        self._marked_at = time.time()
        self._failure: tuple[Exception, float] | None = None  # and until when it holds
        self._client, self._closing = _client(pubsub_v1.SubscriberClient), threading.Event()
        self._requests = futures.ThreadPoolExecutor(4)
        threading.Thread(target=self._keep_pulling, daemon=True).start()

    def mark(self) -> None:
        self._check_pulls()
        self._marked_at = time.time()
        self.lag = sum(len(pull.received_messages) for pull in self._pulled.copy())

    @property
    def caught_up(self) -> bool:
        return not self.lag and time.monotonic() > self._behind_until

    def read(self, config: Config) -> Iterator[Batch]:
        self._check_pulls()
        pulls = [self._pulled.popleft() for _ in range(len(self._pulled))]
        taken = [received for pull in pulls for received in pull.received_messages]
        self._unacknowledged += [received.ack_id for received in taken]
        self.lag = 0
        if not (new := [received.message for received in taken if self._is_new(received.message)]):
            return
        oldest = min(message.publish_time.ToMicroseconds() for message in new) / 1e6
        if oldest < min(self._marked_at, time.time() - _DELIVERY):
            self._behind_until = max(self._behind_until, time.monotonic() + _QUIET)
        name = self._path.rpartition("/")[2]
        yield self._messages.decode(
            [message.data for message in new],
            lambda row: f"{name} message {new[row].message_id}",
            config,
        )

    def outcomes(self) -> set[str] | None:
        self._check_pulls()
        first = self._pulled[0].received_messages if self._pulled else []
        return self._messages.outcomes([received.message.data for received in first])

    def save(self) -> None:
        if time.monotonic() > self._forget_at:
            self._sql(f"DELETE FROM {self._table} WHERE rowid < ?", (self._forget_through,))
            newest = self._sql(f"SELECT max(rowid) FROM {self._table}").fetchone()[0]
            self._forget_at, self._forget_through = time.monotonic() + _IDS_KEPT, newest or 0

    def committed(self) -> None:
        ids, self._unacknowledged = self._unacknowledged, []
        for start in range(0, len(ids), _MESSAGES_A_REQUEST):
            self._request(self._client.acknowledge, ids[start : start + _MESSAGES_A_REQUEST])

    def close(self) -> None:
        self._closing.set()
        self._requests.shutdown()
        self._client.close()

    def _request(self, call: Any, ids: list[str], **more: Any) -> None:
        """Where it fails the messages come again, and are known by their ids."""
        self._requests.submit(
            call, subscription=self._path, ack_ids=ids, retry=None, timeout=5, **more
        )

    def _is_new(self, message: Any) -> bool:
        identity = f"{message.message_id} {message.publish_time.seconds}"
        added = self._sql(f"INSERT OR IGNORE INTO {self._table} VALUES (?)", (identity,))
        return bool(added.rowcount)

    def _keep_pulling(self) -> None:
        request, failures = {"subscription": self._path, "max_messages": _MESSAGES_A_REQUEST}, 0
        while not self._closing.is_set():
            held = self._pulled.copy()
            if len(held) >= _PULLS_HELD or sum(pull.ByteSize() for pull in held) >= _BYTES_HELD:
                self._closing.wait(0.05)
                continue
            try:
                response, failures = self._client.pull(request, retry=None, timeout=120), 0
                pull = type(response).pb(response)  # Its wrapper is slow to read.
                if ids := [received.ack_id for received in pull.received_messages]:
                    self._pulled.append(pull)
                    self._request(
                        self._client.modify_ack_deadline, ids, ack_deadline_seconds=_LEASE
                    )
            except exceptions.DeadlineExceeded:
                pass
            except _PASSING as error:
                if (failures := failures + 1) > 1:  # A single one is routine.
                    self._failure = error, time.monotonic() + 2
                    self._closing.wait(0.5)
            except Exception as error:  # for the stream's own thread to raise
                self._failure = error, math.inf
                return

    def _check_pulls(self) -> None:
        if self._failure and time.monotonic() < self._failure[1]:
            if not isinstance(error := self._failure[0], _PASSING):
                raise InputError(f"cannot read {self._path}: {error}")
            self._behind_until = time.monotonic() + _LEASE + _QUIET
            raise Unreachable(self._path, str(error))


class PubSubPolicies(PolicyTopic):
    def __init__(self, topic: str) -> None:
        self._path, self._client = topic, _client(pubsub_v1.PublisherClient)
        self._retry = retry.Retry(retry.if_exception_type(*_PASSING), maximum=5, timeout=None)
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

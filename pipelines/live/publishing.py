"""Policies on their way to servers: the folder's small file, and the topic if there is one.

They go out before they are committed, which would only delay them. After a kill the same rows are
learned again, and servers ignore versions that they have passed.
"""

import time

import pyarrow as pa
from delayed_ops.pipelines.live.source import PolicyTopic
from delayed_ops.pipelines.live.status import say

from delayed_ops.io.latest_policies import LatestPolicies
from delayed_ops.io.policy_messages import newest, policy_messages
from delayed_ops.tables.arrays import concat, decoded

_SECONDS_AT_STOP = _SECONDS_TO_WARN = 10
_HELD_BYTES = 8 << 20


class Publisher:
    def __init__(self, folder: str, topic: PolicyTopic | None, format: str) -> None:
        self._file, self._topic, self._format = LatestPolicies(folder), topic, format
        self._offered: list[pa.Table] = []
        self._room = _HELD_BYTES
        self._unsent: list[pa.Table] = []  # while the topic has not taken the last ones
        self._warn_at: float | None = None

    def offer(self, policies: list[pa.Table]) -> None:
        self._offered += policies
        self._room -= sum(table.nbytes for table in policies)
        if self._room < 0:
            self._offered = _newest_of(self._offered)
            self._room = _HELD_BYTES + self._offered[0].nbytes

    def send(self) -> None:
        offered, self._offered, self._room = _newest_of(self._offered), [], _HELD_BYTES
        if self._topic and offered:
            self._unsent = _newest_of(self._unsent + offered) if self._unsent else offered
        self._send_to_topic(0)
        for table in offered:
            self._file.add(table)
        self._file.write()

    def finish(self) -> None:
        self.send()
        self._send_to_topic(_SECONDS_AT_STOP / 2)
        if self._topic and (self._unsent or not self._topic.wait(_SECONDS_AT_STOP / 2)):
            say("the policy topic has not taken the last policies: the next start sends them")

    def _send_to_topic(self, seconds: float) -> None:
        if not self._topic:
            return
        if not self._topic.wait(seconds):
            if self._warn_at and time.monotonic() > self._warn_at:
                say("the policy topic is away, or does not exist: its policies wait")
                self._warn_at = None
        elif self._unsent:
            self._topic.send(policy_messages(self._unsent, self._format))
            self._unsent, self._warn_at = [], time.monotonic() + _SECONDS_TO_WARN


def _newest_of(tables: list[pa.Table]) -> list[pa.Table]:
    return [newest(concat([decoded(newest(table)) for table in tables]))] if tables else []

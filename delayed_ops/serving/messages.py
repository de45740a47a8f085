"""Policies on a topic. This module needs the standard library alone.

A policy is one message, keyed by its learner. One that Kafka would refuse for its size is
compressed with zlib and sent in parts, each of them

    0xFF "DOP" | version, u64 | CRC-32 of the whole, u32 | index, u32 | count, u32 | bytes

Numbers are big-endian. A part's key is the learner, a zero byte and the index in digits, so a
compacted topic keeps them all.
"""

import json
import struct
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from delayed_ops.errors import InputError
from delayed_ops.serving.policy import Policy

# Kafka's clients and brokers take 1,000,000 bytes by default, with the key and their own framing.
MAX_MESSAGE_BYTES = 990_000
_MAX_POLICY_BYTES = 1 << 30
# Neither JSON nor an Avro record that starts with a string can begin with these bytes.
_MAGIC = b"\xffDOP"
_HEADER = struct.Struct(">4sQIII")


def as_messages(learner_id: str, version: int, encoded: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The keys and values that carry one encoded policy."""
    key = learner_id.encode()
    if len(encoded) <= MAX_MESSAGE_BYTES:
        yield key, encoded
        return
    packed, room = zlib.compress(encoded, 1), MAX_MESSAGE_BYTES - _HEADER.size
    starts, checksum = range(0, len(packed), room), zlib.crc32(packed)
    for index, start in enumerate(starts):
        header = _HEADER.pack(_MAGIC, version, checksum, index, len(starts))
        yield b"%b\0%d" % (key, index), header + packed[start : start + room]


def learner_of(key: bytes) -> str:
    return key.partition(b"\0")[0].decode()


class _Part(NamedTuple):
    version: int
    checksum: int
    data: bytes


class PolicyReader:
    """Keeps each learner's newest policy, from the messages of a stream's policy topic.

    Messages may come twice and in any order. One thread may call `take` while others call `of`.

    Parameters:
        decode: turns an encoded policy into a row. Give an Avro reader for `--policy-format avro`.

    >>> reader = PolicyReader()
    >>> row = b'{"learner_id": "ads", "version": 7, "arms": ["a"], "probabilities": [1]}'
    >>> reader.take(b"ads", row)
    >>> reader.of("ads").version, reader.of("news").version
    (7, 0)
    """

    def __init__(self, decode: Callable[[bytes], Mapping[str, Any]] = json.loads) -> None:
        self._decode = decode
        self._policies: dict[str, Policy] = {}
        self._parts: dict[bytes, dict[int, _Part]] = {}

    def of(self, learner_id: str) -> Policy:
        """For a learner that has published nothing, it is uniform over the arms offered."""
        return self._policies.get(learner_id) or Policy(learner_id)

    def take(self, key: bytes | None, value: bytes | None) -> None:
        """Raises InputError for a message that is no policy. On Pub/Sub, the key is the
        attribute `learner_id`, encoded."""
        try:
            if value and value.startswith(_MAGIC):
                value = self._assemble((key or b"").partition(b"\0")[0], value)
            if value is None:  # a tombstone, or parts are lacking
                return
            policy = Policy.from_record(self._decode(value))
        except Exception as error:  # Decoders have no common base for their complaints.
            raise InputError(f"the message is not a policy: {error}") from error
        # A stream that recovers publishes older versions again.
        if policy.version >= self.of(policy.learner_id).version:
            self._policies[policy.learner_id] = policy

    def _assemble(self, learner: bytes, message: bytes) -> bytes | None:
        _, version, checksum, index, count = _HEADER.unpack_from(message)
        # Only the newest of each index is kept, as one partition may be read far ahead of another.
        parts = self._parts.setdefault(learner, {})
        if index not in parts or parts[index].version <= version:
            parts[index] = _Part(version, checksum, message[_HEADER.size :])
        if not all(n in parts and parts[n][:2] == (version, checksum) for n in range(count)):
            return None
        packed = b"".join(parts.pop(n).data for n in range(count))
        unpacker = zlib.decompressobj()
        encoded = unpacker.decompress(packed, _MAX_POLICY_BYTES)
        if not unpacker.eof:
            raise ValueError(f"it is cut short, or over {_MAX_POLICY_BYTES:,} bytes")
        return encoded

"""Writers' schemas from a Confluent Schema Registry."""

import time
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from delayed_ops.errors import DelayedOpsError, SettingsError

_UNKNOWN_ID = 40403  # the registry's own code. Any other 404 may come from a wrong address.
_SECONDS_UNKNOWN = 60  # before an unknown id is asked for again
_MOST_UNKNOWN = 10_000


class RegistryError(DelayedOpsError):
    """The registry does not answer. That says nothing of the messages: decode them again later."""


class WriterSchema(NamedTuple):
    text: str
    type: str = "AVRO"
    references: tuple[str, ...] = ()  # each after those that it refers to


class Registry:
    """`url` may hold `user:password@`, and may be several, with commas between."""

    def __init__(self, url: str) -> None:
        try:
            from confluent_kafka.schema_registry import SchemaRegistryClient
        except ImportError:
            raise SettingsError(
                "a schema registry needs pip install 'delayed-ops[kafka]'"
            ) from None
        if not url.startswith(("http://", "https://")):
            raise SettingsError("a schema registry's address begins with http:// or https://")
        self._client = SchemaRegistryClient({"url": url, "timeout": 10, "max.retries": 2})
        self._host = urlsplit(url.partition(",")[0]).netloc.rpartition("@")[2]
        self._known: dict[int, WriterSchema] = {}
        self._unknown: dict[int, float] = {}

    def schema(self, schema_id: int) -> WriterSchema | None:
        if schema_id not in self._known and self._unknown.get(schema_id, 0) <= time.monotonic():
            try:
                found = self._client.get_schema(schema_id)
                referred = tuple(self._referred(found, {}).values())
            except Exception as error:  # The client passes on its HTTP library's errors.
                if getattr(error, "error_code", None) != _UNKNOWN_ID:
                    raise RegistryError(
                        f"the schema registry at {self._host} gave no schema {schema_id}: {error}"
                    ) from None
                if len(self._unknown) >= _MOST_UNKNOWN:
                    self._unknown.clear()
                self._unknown[schema_id] = time.monotonic() + _SECONDS_UNKNOWN
            else:
                kind = found.schema_type or "AVRO"
                self._known[schema_id] = WriterSchema(found.schema_str or "", kind, referred)
        return self._known.get(schema_id)

    def _referred(self, schema: Any, texts: dict[Any, str]) -> dict[Any, str]:
        for reference in schema.references or ():
            if (key := (reference.subject, reference.version)) not in texts:
                inner = self._client.get_version(*key).schema
                self._referred(inner, texts)
                texts[key] = inner.schema_str or ""
        return texts

"""How one input's messages become rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from threading import Event
from typing import TypeVar

from delayed_ops.pipelines.live.status import say

from delayed_ops.columns import Layout
from delayed_ops.config import Config
from delayed_ops.io.messages import MessageDecoder, MessageFormat, RegistryError
from delayed_ops.records import Kind
from delayed_ops.tables.batch import Batch

T = TypeVar("T")
_SECONDS_BEFORE_RETRY = 5


@dataclass
class Messages:
    format: MessageFormat
    kind: Kind
    layout: Layout
    stop: Event = field(default_factory=Event)
    _decoder: MessageDecoder | None = None

    def decode(
        self, values: Sequence[bytes | None], locate: Callable[[int], str], config: Config
    ) -> Batch:
        if not self._decoder:
            self._decoder = MessageDecoder(self.format, self.kind, config, self.layout)
        return self._patiently(partial(self._decoder.decode, values, locate))

    def outcomes(self, values: Sequence[bytes | None]) -> set[str] | None:
        """As `Source.outcomes`, for these messages."""
        if not values:
            return None
        decoder = MessageDecoder(self.format, self.kind, Config(), self.layout)
        return {"loss", "reward"} & self._patiently(partial(decoder.column_names, values))

    def _patiently(self, decode: Callable[[], T]) -> T:
        """Wait for a schema registry that is away. A stop meanwhile commits nothing."""
        while True:
            try:
                return decode()
            except RegistryError as error:
                say(f"waiting, as {error}")
                if self.stop.wait(_SECONDS_BEFORE_RETRY):
                    raise

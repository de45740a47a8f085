"""What a stream in one process asks of its sources and of its policy topic."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

from delayed_ops.config import Config
from delayed_ops.state.files_read import FileRead
from delayed_ops.tables.batch import Batch
from delayed_ops.times import BEFORE_ALL, SECOND


def wall_clock() -> int:
    return int(time.time() * SECOND)


class Unreachable(Exception):
    """A source cannot be read just now. Its arguments are what, and why. The stream waits."""


class Source(ABC):
    """One input. It keeps its position in the checkpoint."""

    lag = 0  # the messages or files that are known to be unread
    covered_until = BEFORE_ALL  # of the batch in hand, rows up to this time were read before

    @abstractmethod
    def mark(self) -> None:
        """Note what the source holds now."""

    @property
    def caught_up(self) -> bool:
        """Whether all that it held at the last `mark` has been read."""
        return not self.lag

    @abstractmethod
    def read(self, config: Config) -> Iterator[Batch]:
        """Some of what is unread. The position counts only once the batches are all taken."""

    @abstractmethod
    def outcomes(self) -> set[str] | None:
        """Which of `loss` and `reward` the next rows have, if there are any. They stay unread."""

    def files_read(self) -> Iterable[FileRead]:
        """For the state, so that a replay which resumes it reads none of them again."""
        return ()

    def save(self) -> None:  # noqa: B027
        """Put the position in the checkpoint, which is about to be committed."""

    def committed(self) -> None:  # noqa: B027
        pass

    def close(self) -> None:  # noqa: B027
        pass


class PolicyTopic(ABC):
    @abstractmethod
    def send(self, messages: Iterable[tuple[bytes, bytes]]) -> None:
        """Start sending these keys and values."""

    @abstractmethod
    def wait(self, seconds: float) -> bool:
        """Whether all that was sent has arrived. Raises where the topic refuses a message."""

"""Input rows on their way to the checks: what every reader gives and the core takes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import pyarrow as pa

PROBLEM = "_problem"
UNNAMED = "_unnamed"  # true for a loss whose input has no learner_id


@dataclass(frozen=True)
class Batch:
    """Rows of one kind, under our column names and in the types of `schemas/`.

    A column that the input lacks is absent, except `learner_id`, which is then `default`.
    `learner_id` and `arm` may be dictionary-encoded. Where some row could not be read, the
    string column PROBLEM says why, and is null for the others.
    """

    table: pa.Table
    # Says where row i came from, such as "losses.csv line 17". Only called for rejected rows.
    locate: Callable[[int], str] | None = None
    filtered: int = 0  # rows of the input that a condition left out of the table
    # Causes to distrust the run however few rows they touch, by a short name for each kind.
    doubts: Mapping[str, str] = field(default_factory=dict)
    files: tuple[
        tuple[str, int], ...
    ] = ()  # the path and the count of each run of rows from a file


class BatchSource(ABC):
    """A small, picklable element that stands for rows which a worker has yet to read."""

    @abstractmethod
    def read(self) -> Iterator[Batch]:
        """Give the rows, or raise InputError. Several sources are read at once, on threads."""

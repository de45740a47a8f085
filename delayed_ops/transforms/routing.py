"""Two ways in which a bounded run's messages are changed on their way to the key groups."""

from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam

from delayed_ops.state import codec
from delayed_ops.transforms import messages
from delayed_ops.transforms.messages import Message

_ROUTED, _NOTHING = "routed", "nothing"


class OneGroupIfUnnamed(beam.PTransform):
    """A loss without a learner_id may be any learner's, so then all rows go to one key group.

    It takes the rows, and those of them that can be such losses. Besides the rows it gives an empty
    PCollection, which ends only once they have all been passed on.
    """

    def expand(self, inputs: Any) -> Any:
        rows, losses = inputs
        unnamed = beam.pvalue.AsIter(losses | "Find" >> beam.FlatMap(_if_unnamed))
        route = beam.Map(_routed, unnamed).with_outputs(_NOTHING, main=_ROUTED)
        routed = rows | "Route" >> route
        return routed[_ROUTED], routed[_NOTHING]


def _if_unnamed(message: Message) -> list[bool]:
    return [True] if codec.header_of(message[1]).get("unnamed") else []


def _routed(message: Message, unnamed: Iterable[bool]) -> Message:
    return ("0", message[1]) if any(unnamed) else message


class EndLast(beam.PTransform):
    """Gives each group's messages in one bundle, with END last, for a plan `without_timers`."""

    def expand(self, to_groups: beam.PCollection) -> beam.PCollection:
        return to_groups | beam.GroupByKey() | "InOrder" >> beam.FlatMapTuple(_in_order)


def _in_order(key: str, blobs: Iterable[bytes]) -> Iterator[Message]:
    for blob in sorted(blobs, key=lambda blob: codec.header_of(blob)["kind"] == messages.END):
        yield key, blob

"""Workers say in a receipt what they have written. One step gathers them when the input ends."""

import json
from collections.abc import Callable
from typing import Any

import apache_beam as beam
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.transforms.userstate import BagStateSpec, TimerSpec, on_timer
from apache_beam.transforms.window import GlobalWindows

from delayed_ops.transforms.local import DoFn
from delayed_ops.transforms.plan import END_OF_INPUT

Receipt = tuple[str, bytes]
_STORED_NAME = "notes"  # of the key and the state, in savepoints


def receipt(content: dict[str, Any]) -> Any:
    """A receipt as `finish_bundle` must emit it."""
    return GlobalWindows.windowed_value((_STORED_NAME, json.dumps(content).encode()), END_OF_INPUT)


class GatherReceipts(DoFn):
    """Calls `record` with all the receipts so far. The last call has them all.

    A GroupByKey would not do: the bundle-based direct runner does not hold the watermark for
    a timer, so it would close the group before the operator's last outputs come.
    """

    RECEIPTS = BagStateSpec(_STORED_NAME, beam.coders.BytesCoder())
    TIMER = TimerSpec("record", TimeDomain.WATERMARK)

    def __init__(self, record: Callable[[list[dict[str, Any]]], None]) -> None:
        self._record = record

    def process(
        self,
        element: Receipt,
        receipts: Any = beam.DoFn.StateParam(RECEIPTS),
        timer: Any = beam.DoFn.TimerParam(TIMER),
    ) -> None:
        receipts.add(element[1])
        timer.set(END_OF_INPUT)

    @on_timer(TIMER)
    def record(self, receipts: Any = beam.DoFn.StateParam(RECEIPTS)) -> None:
        self._record(list(map(json.loads, receipts.read())))

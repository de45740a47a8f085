"""What a team would use instead. Each function gives the seconds that its work took, without
imports or other start-up."""

import gc
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import apache_beam as beam
import fastavro
import pyarrow as pa
import pyarrow.compute as pc
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.transforms.userstate import BagStateSpec, TimerSpec, on_timer
from river.bandit import Exp3

FN_API_RUNNER = "--runner=apache_beam.runners.portability.fn_api_runner.FnApiRunner"


def write_joined(decisions: pa.Table, losses: pa.Table, path: Path) -> None:
    """Vowpal Wabbit's text format, in the losses' order, with no features: its quickest."""
    joined = decisions.take(pc.index_in(losses["decision_id"], decisions["decision_id"]))
    actions = pc.add(pc.utf8_slice_codeunits(joined["arm"], len("arm-")).cast(pa.int64()), 1)
    label = (
        column.cast(pa.string()) for column in (actions, losses["loss"], joined["probability"])
    )
    labels = pc.binary_join_element_wise(*label, ":").to_pylist()
    path.write_text("".join(f"{text} |\n" for text in labels))


def _teach(learner: Exp3, decision: dict[str, Any], loss: float) -> None:
    # river divides by the chances of its last `pull`. Giving it the logged one is right for a
    # replay, and spares it the pull.
    learner._probabilities[decision["arm"]] = decision["probability"]
    learner.update(decision["arm"], 1 - loss)


def _exp3(arms: int) -> Exp3:
    learner = Exp3(gamma=0.001)  # so small that its weights do not overflow
    learner._weights.update({f"arm-{number}": 1.0 for number in range(arms)})
    return learner


def dict_join_and_river(folder: Path, arms: int, window: int) -> float:
    def records(name: str) -> Iterator[Any]:
        for path in sorted((folder / name).iterdir()):
            with path.open("rb") as file:
                yield from fastavro.reader(file)

    gc.disable()  # with millions of live dicts it would take a large part of the time
    start = time.perf_counter()
    decisions = {(row["learner_id"], row["decision_id"]): row for row in records("decisions")}
    learners: dict[str, Exp3] = {}
    for loss in records("losses"):
        name = loss["learner_id"]
        decision = decisions.pop((name, loss["decision_id"]), None)
        if decision and (loss["event_time"] - decision["event_time"]).seconds <= window:
            if name not in learners:
                learners[name] = _exp3(arms)
            _teach(learners[name], decision, loss["loss"])
    seconds = time.perf_counter() - start
    gc.enable()
    return seconds


class _OneDictAnElement(beam.DoFn):
    """The least that such a DoFn can do: buffer each row, and join and learn in one timer."""

    ROWS = BagStateSpec("rows", beam.coders.FastPrimitivesCoder())
    END = TimerSpec("end", beam.TimeDomain.WATERMARK)

    def process(
        self,
        element: Any,
        rows: Any = beam.DoFn.StateParam(ROWS),
        end: Any = beam.DoFn.TimerParam(END),
    ) -> None:
        rows.add(element[1])
        end.set(beam.window.GlobalWindow().max_timestamp())

    @on_timer(END)
    def learn(self, rows: Any = beam.DoFn.StateParam(ROWS)) -> Iterator[dict[str, Any]]:
        events = sorted(rows.read(), key=lambda row: row["event_time"])
        learner, waiting = _exp3(len({row["arm"] for row in events if "arm" in row})), {}
        for row in events:
            if "loss" not in row:
                waiting[row["decision_id"]] = row
            elif decision := waiting.pop(row["decision_id"], None):
                _teach(learner, decision, row["loss"])
                yield decision | row


class DictDoFn(beam.PTransform):
    def expand(self, inputs: Any) -> Any:
        by_learner = beam.Map(lambda row: (row["learner_id"], row)).with_output_types(
            tuple[str, Any]
        )
        return inputs | beam.Flatten() | by_learner | beam.ParDo(_OneDictAnElement())


class InMemory(beam.PTransform):
    """Rows that this process already has. `Create` would add the cost of encoding them."""

    _rows: ClassVar[dict[int, list[Any]]] = {}

    def __init__(self, rows: list[Any]) -> None:
        super().__init__()
        self._number = id(rows)
        self._rows[self._number] = rows

    def expand(self, start: Any) -> Any:
        return start | beam.Impulse() | beam.FlatMap(_rows_in_memory, self._number)


def _rows_in_memory(_: bytes, number: int) -> Any:
    return InMemory._rows.pop(number)


def on_beam(sources: list[beam.PTransform], transform: beam.PTransform) -> float:
    pipeline = beam.Pipeline(options=PipelineOptions([FN_API_RUNNER]))
    _ = tuple(pipeline | f"Source{n}" >> source for n, source in enumerate(sources)) | transform
    start = time.perf_counter()
    pipeline.run().wait_until_finish()
    return time.perf_counter() - start

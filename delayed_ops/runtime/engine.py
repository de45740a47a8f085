"""The join and the learners in one process, without Beam."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any, TypeAlias

import pyarrow as pa

from delayed_ops.columns import Layout, conform, from_rows
from delayed_ops.config import Config
from delayed_ops.errors import InputError, SettingsError, StateError
from delayed_ops.records import Kind, RecordName, arrow_schema
from delayed_ops.runtime.driver import Driver
from delayed_ops.runtime.shard import Shard
from delayed_ops.serving.policy import Policy
from delayed_ops.state import mending
from delayed_ops.state.files_read import FileRead, read_record
from delayed_ops.state.saving import load_snapshot, open_state, save_state
from delayed_ops.tables.arrays import concat, decoded
from delayed_ops.tables.batch import Batch
from delayed_ops.tables.output import TABLES, Output
from delayed_ops.tables.tally import PLURAL, Tally
from delayed_ops.times import BEFORE_ALL, to_datetime, to_micros

Rows: TypeAlias = pa.Table | pa.RecordBatch | Iterable[Any] | None


@dataclass(frozen=True)
class Step:
    """What one `Engine.advance` gave, with the columns of `schemas/`."""

    slots: pa.Table
    policies: pa.Table
    rejected: pa.Table
    # The learners whose algorithm would not publish a policy, each with the cause.
    withheld: dict[str, str]


class Engine:
    """Any number of learners, fed as their rows come. One thread at a time may use it.

    >>> from datetime import datetime
    >>> noon = datetime(2026, 1, 1, 12)
    >>> engine = Engine(Config(window=3600, arms=["a", "b"]))
    >>> decision = {"decision_id": "d1", "event_time": noon, "arm": "a", "probability": 0.5}
    >>> loss = {"decision_id": "d1", "event_time": noon, "loss": 0.25}
    >>> engine.advance([decision], [loss], until=noon).slots["loss"].to_pylist()
    [0.25]
    """

    def __init__(self, config: Config, *, layout: Layout | None = None) -> None:
        self.config = config
        self._layout = layout or Layout()
        self._driver: Driver | None = Driver(config)
        # Of a replay's state, kept so that a later replay still reads no file twice.
        self._inputs: dict[str, Any] = {}
        self._files_read: list[FileRead] = []

    @property
    def cut(self) -> datetime | None:
        """Every instant up to and including this one is done."""
        done_until = self._whole_driver().shard.done_until
        return None if done_until == BEFORE_ALL else to_datetime(done_until)

    def advance(
        self, decisions: Rows = None, losses: Rows = None, until: datetime | None = None
    ) -> Step:
        """Take the rows, and do every instant up to `until`, by default the latest loss's.

        Each input is an Arrow table or a data frame, any iterable of dicts or Rows, or one of them.
        Rows after `until` wait for a later call. Rows at or before an earlier call's are late.
        """
        if not (until is None or isinstance(until, datetime)):
            raise SettingsError(f"until is a datetime, not {until!r}")
        driver, intake = self._whole_driver(), Output()
        given: dict[Kind, Rows] = {"decision": decisions, "loss": losses}
        checked = {
            kind: driver.check(kind, batch, intake)
            for kind, rows in given.items()
            if rows is not None and (batch := self._batch(rows, kind))
        }
        self._driver = None  # until it is known to be whole again
        for kind, events in checked.items():
            driver.add(kind, events, intake.tally)
        outputs = [intake, *driver.advance(None if until is None else to_micros(until))]
        self._driver = driver
        withheld = {n: why for output in outputs for n, why in output.tally.withheld.items()}
        slots, policies, rejected = (_gather(name, outputs) for name in TABLES)
        return Step(slots, policies, rejected, withheld)

    def policies(self) -> pa.Table:
        """Every learner's policy at the cut, as rows with `final` set."""
        return _gather("policies", [self._whole_driver().shard.final_policies()])

    def first_policy(self, learner_id: str = "default") -> Policy:
        """What to serve for a learner that has published nothing yet."""
        shard = Shard(self.config)
        shard.introduce(pa.array([str(learner_id)]))
        return Policy.from_record(_gather("policies", [shard.final_policies()]).to_pylist()[0])

    def pending(self) -> dict[str, int]:
        """How many `decisions` and `losses` are undecided. It reads the whole state."""
        tally = Tally()
        self._whole_driver().shard.snapshot().count_undecided(tally, "pending")
        return {
            "decisions": tally.rows("decision", "pending"),
            "losses": tally.rows("loss", "pending"),
        }

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the state as a replay's `state/`, in a local folder or one such as `s3://…`.

        One that is there stays whole until it is replaced.
        """
        save_state(folder, self._whole_driver().state(), self._inputs, self._files_read)

    @classmethod
    def load(
        cls,
        folder: str | os.PathLike[str],
        config: Config | None = None,
        *,
        layout: Layout | None = None,
    ) -> "Engine":
        """Go on from a saved state, or from a replay's output folder.

        `config` must fit the state. Only a learner that is not built in needs it.
        """
        path, manifest = open_state(folder)
        config = config or manifest.config()
        manifest.check_fits(config)
        engine, start = cls(config, layout=layout), load_snapshot(path, manifest)
        if mending.is_harmed(manifest):
            start = mending.rewound(start, manifest)
        engine._driver = Driver(config, start, latest_losses=manifest.latest_losses)
        engine._inputs, engine._files_read = manifest.inputs, read_record(path, manifest.inputs)
        return engine

    def _batch(self, rows: Any, kind: Kind) -> Batch | None:
        if isinstance(rows, pa.RecordBatchReader):
            rows = rows.read_all()
        if isinstance(rows, pa.Table | pa.RecordBatch):
            return conform(rows, kind, self.config, self._layout) if len(rows) else None
        if isinstance(rows, str | bytes | os.PathLike) or not isinstance(rows, Iterable):
            raise InputError(
                f"the {PLURAL[kind]} are an Arrow table or rows, not a {type(rows).__name__}"
            )
        if hasattr(rows, "__arrow_c_stream__"):  # a data frame, which iterates over its columns
            return self._batch(pa.table(rows), kind)
        if isinstance(rows, Mapping):
            is_columns = all(isinstance(cells, list | tuple) for cells in rows.values())
            if rows and is_columns:
                raise InputError(
                    f"the {PLURAL[kind]} are a dict of columns: give pyarrow.table() of it"
                )
            rows = [rows] if rows else []
        elif hasattr(rows, "_asdict"):  # one named tuple, or Beam Row
            rows = [rows]
        listed = list(rows)
        return from_rows(listed, kind, self.config, self._layout) if listed else None

    def _whole_driver(self) -> Driver:
        if self._driver is None:
            raise StateError("an earlier advance failed half-way: load a saved state to go on")
        return self._driver


def _gather(name: RecordName, outputs: list[Output]) -> pa.Table:
    tables = [decoded(table) for output in outputs for table in getattr(output, name)]
    return concat(tables) if tables else _empty(name)


@cache
def _empty(name: RecordName) -> pa.Table:
    return pa.Table.from_batches([], arrow_schema(name))

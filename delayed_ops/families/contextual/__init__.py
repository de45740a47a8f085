"""The learner that chooses by the features of the request and of each candidate."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from delayed_ops.families.arms import ArmFamily
from delayed_ops.families.base import Columns, Fault, Model
from delayed_ops.families.contextual import rows
from delayed_ops.records import Kind
from delayed_ops.tables.arrays import arrow, numbers
from delayed_ops.tables.output import Output

if TYPE_CHECKING:
    from delayed_ops.config import Config
    from delayed_ops.tables.interner import Interner

_FEATURES = ("probability", "candidates", "candidate_features", "context")


class ContextualFamily(ArmFamily):
    columns = {  # noqa: RUF012
        "decision": Columns(("arm",), _FEATURES),
        "loss": Columns((), ("arm", *_FEATURES)),
    }

    def prepare(
        self, kind: Kind, given: dict[str, pa.Array], config: "Config", output: Output
    ) -> tuple[dict[str, pa.Array], Iterable[Fault]]:
        from delayed_ops.families.contextual.encoding import Encoder  # as it loads the compiler

        riding = {name: given[name] for name in ("candidates",) if name in given}
        if "arm" not in given:
            return riding, ()
        wanted = np.ones(len(given["arm"]), bool)
        if kind == "loss" and config.window is not None and "decision_id" in given:
            wanted = numbers(pc.binary_length(given["decision_id"]).fill_null(0)) == 0
        if not wanted.any():
            return riding, ()
        some = (
            {name: column.filter(arrow(wanted)) for name, column in given.items()}
            if not wanted.all()
            else given
        )
        encoder = Encoder(some)
        output.tally.features.update(encoder.counts)
        column, faults = encoder.column, encoder.faults
        if some is not given:
            places = np.cumsum(wanted) - 1
            column = column.take(arrow(places, valid=wanted))
            faults = [replace(fault, rows=wanted & fault.rows[places]) for fault in faults]
        return riding | {rows.COLUMN: column}, faults

    def model(self, config: "Config", arm_names: "Interner") -> Model:
        from delayed_ops.families.contextual.model import ContextualModel

        return ContextualModel(config, arm_names)


FAMILY = ContextualFamily

"""Convex learners that serve one point a decision, scattered around their own."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from delayed_ops.families.base import Columns
from delayed_ops.families.convex import ConvexFamily
from delayed_ops.learners import ConvexLearner
from delayed_ops.learners.one_point import KNOTS
from delayed_ops.tables.arrays import Array, arrow, lists


class OnePointFamily(ConvexFamily):
    columns = {"decision": Columns(("point",)), "loss": Columns(("decision_id",))}  # noqa: RUF012
    silence_is_failure = True

    def __init__(self, algorithm: ConvexLearner) -> None:
        super().__init__(algorithm)
        self.probes, self.policy_size = 1, (1 + KNOTS) * self.dimensions

    def policy_columns(self, policies: Array) -> dict[str, pa.Array]:
        points, shares = np.hsplit(policies, [self.dimensions])
        texts = arrow(shares.ravel().round(6)).cast(pa.string())
        joined = pc.binary_join(lists(np.full(len(shares), shares.shape[1]), texts), ",")
        domain = json.dumps(self.algorithm.params.tolist())
        start = f'{{"kind":"one_point","domain":{domain},"shares":['
        model = pc.binary_join_element_wise(start, joined, "]}", "")
        return super().policy_columns(points) | {"model": model}


FAMILY = OnePointFamily

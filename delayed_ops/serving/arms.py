"""An arm learner's chances among the arms offered. This module needs the standard library alone.

Far behind the leader all probabilities are about 0, so they cannot rank the arms where the leader
is not offered. The `model` of a policy can. It is `{"kind": "arms", "scores": TEXT}`, where TEXT is
the base64 of three little-endian float32 for each of the policy's `arms`:

    loss      its estimated loss, less any constant
    variance  of that estimate, above 0
    extra     a share that it gets whatever its loss
"""

import math
import struct
from base64 import b64decode
from collections.abc import Mapping, Sequence
from typing import Any

from delayed_ops.errors import InputError

# The leader is the arm offered with the lowest loss plus standard error. An arm that trails it by z
# standard errors has the weight exp(-SLOPE·z - z²/2).
SLOPE = 3.0


class Scorer:
    """Gives `Policy` the chances among the arms offered."""

    def __init__(
        self, model: Mapping[str, Any], arms: Sequence[str], probabilities: Sequence[float]
    ) -> None:
        try:
            scores = struct.iter_unpack("<3f", b64decode(model["scores"]))
            self._scores = dict(zip(arms, scores, strict=True))
        except (KeyError, TypeError, ValueError, struct.error):
            raise InputError("a policy's model needs three scores for each of its arms") from None
        self._published = dict(zip(arms, probabilities, strict=True))

    def chances(
        self, names: Sequence[str], features: Any = None, context: Any = None
    ) -> list[float]:
        """An arm that the policy does not know gets 1/K, and the known ones share the rest."""
        known = [self._scores[name] for name in names if name in self._scores]
        if len(known) == len(self._scores) == len(names):
            return [self._published[name] for name in names]
        if len(known) == len(self._scores):
            weights = [self._published[name] for name in names if name in self._scores]
        else:
            weights = _weights(known) if known else []
        scale = len(known) / len(names) / sum(weights) if known else 0.0
        each = iter(weights)
        return [next(each) * scale if name in self._scores else 1 / len(names) for name in names]


def _weights(scores: list[tuple[float, ...]]) -> list[float]:
    best, best_variance, _ = min(scores, key=lambda score: score[0] + math.sqrt(score[1]))
    weights = []
    for loss, variance, _ in scores:
        z = max(loss - best, 0.0) / math.sqrt(variance + best_variance)
        weights.append(math.exp(-z * (SLOPE + z / 2)))
    total = sum(weights)
    return [weight / total + score[2] for weight, score in zip(weights, scores, strict=True)]

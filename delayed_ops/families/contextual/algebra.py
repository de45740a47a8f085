"""Linear algebra for the blocks. Unlike LAPACK's, it is the same on any number of cores."""

import math

import numpy as np

from delayed_ops.compiled import compiled
from delayed_ops.tables.arrays import Array


@compiled
def add_evidence(means: Array, covariances: Array, precisions: Array, pulls: Array) -> None:
    """Add to each weight's precision, and to its precision times its mean.

    A change of prior is such evidence too, and may be negative.
    """
    blocks, size = means.shape
    for block in range(blocks):
        mean, covariance = means[block], covariances[block]
        for weight in range(size):
            precision, pull = precisions[block, weight], pulls[block, weight]
            if not (precision or pull):
                continue
            spread = covariance[weight].copy()
            scale = 1 / max(1 + precision * spread[weight], 1e-3)
            step = (pull - precision * mean[weight]) * scale
            mean += step * spread
            spread *= math.sqrt(abs(precision) * scale)  # which keeps the symmetry exact
            for row in range(size):
                factor, target = math.copysign(1, precision) * spread[row], covariance[row]
                for column in range(np.uint64(size)):
                    target[column] -= factor * spread[column]


@compiled
def factors(covariances: Array) -> Array:
    """The upper triangle of each U with UᵀU = the covariance, row after row."""
    blocks, size, _ = covariances.shape
    out = np.empty((blocks, size * (size + 1) // 2), np.float32)
    for block in range(blocks):
        rest, at = covariances[block].copy(), 0
        for pivot in range(size):
            upper = rest[pivot, pivot:] / math.sqrt(max(rest[pivot, pivot], 1e-12))
            out[block, at : at + len(upper)] = upper
            at += len(upper)
            for row in range(1, len(upper)):
                factor, target, source = upper[row], rest[pivot + row, pivot + row :], upper[row:]
                for column in range(np.uint64(len(source))):
                    target[column] -= factor * source[column]
    return out

"""The state of an algorithm that is static functions over `params`, `shared` and a `table`.

The functions are called by their addresses, so a family's loop is compiled once for all its
algorithms, and can be kept on disk.
"""

import inspect
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
import pyarrow as pa
from numba.types import float64

from delayed_ops.compiled import compiled, compiled_in_place
from delayed_ops.learners import Learner
from delayed_ops.tables.arrays import Array, Growing, arrow, lists, numbers, ranges, whole

VECTOR = float64[::1]
STATE = (VECTOR, VECTOR, float64[:, ::1])  # how every function's arguments begin
# A learner's table is `size` rows of the pool from `start` on, with room for `capacity`.
_EXTENT = np.dtype([("start", "i8"), ("size", "i4"), ("capacity", "i4")], align=True)


class Memory(NamedTuple):
    params: Array
    extents: Array
    shared: Array
    pool: Array
    labels: Array  # a code beside each row of the pool, such as its arm's


class Tables:
    """Many learners' numbers. Their tables lie end to end in one pool."""

    def __init__(self, algorithm: Learner) -> None:
        self._params = np.array(algorithm.params, np.float64)
        self.extents = Growing(_EXTENT)
        self.shared = Growing(np.float64, width=algorithm.shared_size)
        self.pool = Growing(np.float64, width=algorithm.row_size)
        self.labels = Growing(np.int32)

    @property
    def memory(self) -> Memory:
        arrays = self.extents, self.shared, self.pool, self.labels
        return Memory(self._params, *(array.values for array in arrays))

    def add_learners(self, total: int, size: int | Array) -> int:
        """Give the new ones `size` rows each. Return how many there were before."""
        known = len(self.extents)
        if total > known:
            added = self.extents.grow_to(total)
            self.shared.grow_to(total)
            sizes = np.zeros(total - known, np.int64) + size
            self.reserve(np.arange(known, total), sizes)
            added["size"] = sizes
            self.labels.values[len(self.pool) - sizes.sum() :] = ranges(0 * sizes, sizes)
        return known

    def reserve(self, learners: Array, capacities: Array) -> None:
        """Move these learners' tables to new room at the end of the pool."""
        extents, end = self.extents.values, len(self.pool)
        starts = end + np.cumsum(capacities) - capacities
        sizes = extents["size"][learners]
        old_rows, new_rows = ranges(extents["start"][learners], sizes), ranges(starts, sizes)
        for pool in (self.pool, self.labels):
            pool.grow_to(end + int(capacities.sum()))
            pool.values[new_rows] = pool.values[old_rows]
        extents["start"][learners], extents["capacity"][learners] = starts, capacities

    def rows_in_use(self) -> tuple[Array, Array]:
        """Each learner's number of rows, and all their places in the pool."""
        sizes = self.extents.values["size"].astype(np.int64)
        return sizes, ranges(self.extents.values["start"], sizes)

    def export(self) -> dict[str, pa.Array]:
        shared, (sizes, rows) = self.shared.values, self.rows_in_use()
        tables = self.pool.values[rows]
        return {
            "shared": lists(np.full(len(shared), shared.shape[1]), arrow(shared.flatten())),
            "table": lists(sizes * tables.shape[1], arrow(tables.ravel())),
        }

    def restore(self, learners: pa.Table, sizes: int | Array) -> None:
        self.add_learners(len(learners), sizes)
        for name, target in (("shared", self.shared.values), ("table", self.pool.values)):
            target[:] = numbers(whole(learners[name]).flatten()).reshape(target.shape)


def addresses_of(algorithm: Any, signatures: Mapping[str, Any]) -> Array:
    """Compile the algorithm's functions of these names."""
    kind: Any = type(algorithm)
    return _compile(kind, tuple(signatures.items()))[0]


@cache  # which also keeps the functions alive for as long as their addresses
def _compile(algorithm: Any, signatures: tuple[tuple[str, Any], ...]) -> tuple[Array, list[Any]]:
    build = compiled if algorithm.allocates else compiled_in_place
    functions: list[Any] = [build(_stamped(algorithm, name)) for name, _ in signatures]
    addresses = []
    for function, (_, signature) in zip(functions, signatures, strict=True):
        function.compile(signature)
        code = function.overloads[signature.args]
        addresses.append(code.library.get_pointer_to_function(code.fndesc.llvm_func_name))
    return np.array(addresses, np.int64), functions


def _stamped(algorithm: Any, name: str) -> Any:
    """The function, under a name that changes with the other modules that it calls.

    numba names its file on disk after the function, so no stale machine code is loaded.
    """
    function = getattr(algorithm, name)
    if not algorithm.modules:
        return function
    sources = b"".join(Path(inspect.getfile(module)).read_bytes() for module in algorithm.modules)
    stamped = FunctionType(function.__code__, function.__globals__)
    stamped.__qualname__ = f"{function.__qualname__}_{crc32(sources):x}"
    return stamped

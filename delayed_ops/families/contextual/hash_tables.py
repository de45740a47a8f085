"""Making and reading the loop's hash tables: arrays of records, in which key 0 is a free place."""

import numpy as np

from delayed_ops.families.contextual import loop
from delayed_ops.tables.arrays import Array


def table_of(entries: Array, least: int) -> Array:
    """Its length is the least power of 2 from `least` on."""
    table = np.zeros(1 << max(least - 1, 0).bit_length(), entries.dtype)
    table.put(_places(table, entries["key"], claim=True), entries)
    return table


def looked_up(table: Array, keys: Array) -> Array:
    """All zeros for a key that is absent."""
    return table.take(_places(table, keys, claim=False))


def entries_of(table: Array) -> Array:
    """By key, so that nothing depends on the order in which they came."""
    used = np.flatnonzero(table["key"])
    return table.take(used[table["key"][used].argsort()])


def _places(table: Array, keys: Array, claim: bool) -> Array:
    found = np.empty(len(keys), np.int64)
    loop.find_places(table, np.array(keys, np.int64), claim, found)
    return found

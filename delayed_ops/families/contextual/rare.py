"""The upkeep of the rare terms' rows, between the compiled loop's runs."""

from typing import NamedTuple

import numpy as np

from delayed_ops.families.contextual.hash_tables import entries_of, looked_up, table_of
from delayed_ops.families.contextual.state import PRECISION, PULL, Rare
from delayed_ops.serving.contextual import UNKNOWN
from delayed_ops.tables.arrays import Array

MOST_WEIGHTS = 3 << 16  # of one side. A row counts as at least `_NARROWEST`.
_NARROWEST, _FEWEST_ROWS = 6, 32


class Weights(NamedTuple):
    """A row for each term, in the order of their keys."""

    keys: Array
    groups: Array
    priors: Array
    means: Array
    variances: Array


def weights_of(rare: Rare, terms: Array, priors: Array) -> Weights:
    """`priors` has a row for each of this side's groups, and a column for each slot."""
    entries = entries_of(rare.table)
    fields, evidence = looked_up(terms, entries["field"]), rare.evidence[entries["row"]]
    groups = np.where(fields["key"], fields["group"], UNKNOWN)
    own = priors[groups]
    variances = own / (1 + own * evidence[..., PRECISION])
    return Weights(entries["key"], groups, own, evidence[..., PULL] * variances, variances)


def rebuilt(entries: Array, evidence: Array, width: int, room: int | None = None) -> Rare:
    """With room to spare. At the limit, the terms that were taught longest ago are forgotten."""
    if room is None:
        most = MOST_WEIGHTS // max(width, _NARROWEST)
        room = min(max(2 * len(entries), _FEWEST_ROWS), most)
        if 2 * len(entries) > most:
            entries = entries.take(np.argsort(-entries["last_taught"], kind="stable")[: most // 2])
    kept = np.zeros((room, width, 2), np.float32)
    kept[: len(entries), : evidence.shape[1]] = evidence[entries["row"]]
    entries["row"] = np.arange(len(entries))
    return Rare(table_of(entries, 2 * room), kept)


def take_out(
    rare: Rare, promoted: list[tuple[int, int, float]], fresh: list[int], shape: tuple[int, int]
) -> tuple[Rare, Array]:
    """Without the terms that now have slots, and what was known of those: a row for each slot.

    `fresh` are the other side's slots that start anew.
    """
    rare.evidence[:, [slot for slot in fresh if slot < rare.evidence.shape[1]]] = 0
    known, keys = np.zeros((*shape, 2)), np.array([key for key, _, _ in promoted], np.int64)
    for (_, slot, value), found in zip(promoted, looked_up(rare.table, keys), strict=True):
        if found["key"]:
            known[slot, : rare.evidence.shape[1]] += rare.evidence[found["row"]] * (1, value)
    entries = entries_of(rare.table)
    return rebuilt(
        entries[np.isin(entries["key"], keys, invert=True)], rare.evidence, shape[1]
    ), known

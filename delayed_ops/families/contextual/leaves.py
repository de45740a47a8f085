"""From Arrow's records, maps and lists to flat features, by the rules of `serving.features`."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from delayed_ops.serving import features as rules
from delayed_ops.tables.arrays import Array, arrow, nulls, numbers, ranges, whole

NO_KIND = -1  # of a value that is not a feature, such as a time
TOO_DEEP = -2


class Leaf(NamedTuple):
    """Values of one kind. Those that are null are absent."""

    kind: int
    values: pa.Array
    owners: Array  # beside each value: the row or the candidate that has it
    names: list[str]
    # Beside each value, or empty where that is 0 for all: its name, and its place in a list.
    name_codes: Array
    places: Array


NONE = np.zeros(0, np.int32)


def leaves_of(name: str, column: pa.Array, depth: int = 0) -> Iterator[Leaf]:
    """With an empty name, the column's fields are named by themselves."""
    owners = np.arange(len(column), dtype=np.int32)
    return _walk(Leaf(NO_KIND, column, owners, [name], NONE, NONE), depth)


def _walk(node: Leaf, depth: int) -> Iterator[Leaf]:
    values, kind, is_ = node.values, node.values.type, pa.types
    if values.null_count == len(values):
        return
    if isinstance(kind, pa.BaseExtensionType):
        is_uuid = kind.extension_name == "arrow.uuid"
        plain = pa.array([v and str(v) for v in values.to_pylist()]) if is_uuid else values.storage
        yield from _walk(node._replace(values=plain), depth)
    elif is_.is_dictionary(kind):
        yield from _walk(node._replace(values=values.dictionary_decode()), depth)
    elif is_.is_boolean(kind):
        yield node._replace(kind=rules.BOOLEAN)
    elif is_.is_integer(kind) or is_.is_floating(kind) or is_.is_decimal(kind):
        yield node._replace(kind=rules.NUMBER, values=values.cast(pa.float64(), safe=False))
    elif is_.is_string(kind) or is_.is_large_string(kind) or is_.is_string_view(kind):
        yield node._replace(kind=rules.TEXT, values=values.cast(pa.string()))
    elif not is_.is_nested(kind):
        yield node
    elif depth >= rules.MAX_DEPTH:
        yield node._replace(kind=TOO_DEEP)
    elif is_.is_union(kind):
        for number, code in enumerate(kind.type_codes):
            rows = np.flatnonzero(
                numbers(values.type_codes)[values.offset :][: len(values)] == code
            )
            at = numbers(values.offsets)[values.offset + rows] if kind.mode == "dense" else rows
            yield from _walk(_spread(node, values.field(number).take(arrow(at)), rows), depth)
    elif is_.is_struct(kind):
        for field, child in zip(kind, values.flatten(), strict=True):
            names = [_path(name, field.name) for name in node.names]
            yield from _walk(node._replace(values=child, names=names, places=NONE), depth + 1)
    elif is_.is_map(kind):
        yield from _walk(_entries(node), depth + 1)
    else:
        items, parents, lengths = items_of(values)
        places = ranges(0 * lengths, lengths).astype(np.int32)
        yield from _walk(_spread(node, items, parents)._replace(places=places), depth + 1)


def items_of(lists: pa.Array) -> tuple[pa.Array, Array, Array]:
    """The items end to end, the list that holds each, and each list's length."""
    lengths = numbers(pc.list_value_length(lists).fill_null(0))
    return lists.flatten(), np.repeat(np.arange(len(lists), dtype=np.int32), lengths), lengths


def _entries(node: Leaf) -> Leaf:
    """A map's values, each named by its key."""
    kind = node.values.type
    pairs, parents, _ = items_of(
        node.values.cast(pa.list_(pa.struct([kind.key_field, kind.item_field])))
    )
    keys, values = pairs.flatten()
    keys = whole(keys.cast(pa.string()).dictionary_encode())
    node, texts = _spread(node, values, parents), keys.dictionary.to_pylist()
    codes = numbers(keys.indices).astype(np.int64)
    if len(node.name_codes):
        codes += len(texts) * node.name_codes.astype(np.int64)
    used, codes = np.unique(codes, return_inverse=True)
    names = [_path(node.names[c // len(texts)], texts[c % len(texts)]) for c in used.tolist()]
    return node._replace(names=names, name_codes=codes.astype(np.int32), places=NONE)


def _spread(node: Leaf, values: pa.Array, parents: Array) -> Leaf:
    codes, places = (part[parents] if len(part) else part for part in node[-2:])
    return Leaf(NO_KIND, values, node.owners[parents], node.names, codes, places)


def _path(parent: str, name: str) -> str:
    return f"{parent}.{name}" if parent else name


def present(leaf: Leaf) -> Array:
    if leaf.kind == rules.NUMBER:
        return np.abs(numbers(leaf.values)) < rules.LARGEST
    return ~nulls(leaf.values)

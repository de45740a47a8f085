"""The compiled loops that hash features and pack them into the words of `rows`."""

from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from delayed_ops.compiled import compiled, compiled_in_place, inlined
from delayed_ops.families.contextual.rows import END_BITS, LABEL_BYTES, NO_CANDIDATES
from delayed_ops.serving.features import (
    ARM,
    BOOLEAN,
    FIELD_MASK,
    KINDS,
    LARGEST,
    MASK,
    MATCH_FIELD,
    MAX_TEXTS,
    MIX,
    NUMBER,
    SHORTEST_EMBEDDING,
    TEXT,
)
from delayed_ops.tables.arrays import Array

_CRC_TABLE = np.array([crc32(bytes([byte]), MASK) ^ MASK for byte in range(256)], np.int64)
MOST_WORDS = (1 << END_BITS) - 1  # of a row


class Values(NamedTuple):
    """A `Leaf` as plain arrays."""

    kind: int
    present: Array
    payloads: Array  # 32 bits each
    owners: Array
    fields: Array  # of each name
    name_codes: Array
    places: Array
    name_offsets: Array
    name_bytes: Array
    text_offsets: Array
    text_bytes: Array


class Loose(NamedTuple):
    """The features of each owner, and the labels of each row, before they are put together."""

    label_rows: Array  # the row that an owner's labels go to, or -1
    ends: Array  # of each owner's words so far
    label_ends: Array
    words: Array  # empty while they are only counted
    labels: Array


@compiled_in_place
def hash_texts(offsets: Array, data: Array, out: Array) -> None:
    """As `zlib.crc32`."""
    for row in range(len(out)):
        crc = MASK
        for at in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            crc = _CRC_TABLE[np.uint64((crc ^ data[at]) & 255)] ^ crc >> 8
        out[row] = crc ^ MASK


@compiled_in_place
def find_served(arms: Array, starts: Array, candidates: Array, out: Array) -> None:
    for row in range(len(arms)):
        out[row] = -1
        for candidate in range(starts[row + 1] - 1, starts[row] - 1, -1):
            if candidates[candidate] == arms[row]:
                out[row] = candidate


@compiled_in_place
def scatter(values: Values, loose: Loose) -> None:
    """Add the values to their owners."""
    writes, has_text = len(loose.words) > 0, values.kind in (TEXT, ARM)
    for at in range(len(values.owners)):
        if not values.present[at]:
            continue
        owner, code = values.owners[at], values.name_codes[at] if len(values.name_codes) else 0
        field, payload = values.fields[code], np.int64(values.payloads[at])
        place = values.places[at] if len(values.places) and values.kind == NUMBER else 0
        if writes:
            loose.words[loose.ends[owner]] = (field + KINDS * place) << 32 | payload
        loose.ends[owner] += 1
        row = loose.label_rows[owner]
        if row < 0 or place:
            continue
        name, text = values.name_offsets[code], values.text_offsets[at] if has_text else 0
        name_size = min(values.name_offsets[code + 1] - name, LABEL_BYTES)
        text_size = min(values.text_offsets[at + 1] - text, LABEL_BYTES) if has_text else 0
        if writes:
            to, key = (
                loose.label_ends[row],
                field if values.kind == NUMBER else _key(field, payload),
            )
            for byte in range(4):
                loose.labels[to + byte] = key >> 8 * byte
            loose.labels[to + 4], loose.labels[to + 5] = name_size, text_size
            _copy(values.name_bytes, name, loose.labels, to + 6, name_size)
            _copy(values.text_bytes, text, loose.labels, to + 6 + name_size, text_size)
        loose.label_ends[row] += 6 + name_size + text_size


@inlined
def _key(field: int, value: Any) -> int:
    return (field * MIX + value) & MASK


@inlined
def _copy(source: Array, start: int, target: Array, to: int, count: int) -> None:
    for step in range(count):
        target[np.uint64(to + step)] = source[np.uint64(start + step)]


@compiled
def sort_owners(words: Array, ends: Array, texts: Array) -> None:
    """So that the order of fields changes no result. Count what each has besides numbers."""
    start = 0
    for owner, end in enumerate(ends):
        if end - start > 32:
            words[start:end].sort()
        count = 0
        for at in range(start, end):
            word, to = words[at], at
            count += (word >> 32) % KINDS in (TEXT, BOOLEAN)
            while to > start and words[to - 1] > word:
                words[to] = words[to - 1]
                to -= 1
            words[to] = word
        texts[owner], start = count, end


@compiled_in_place
def assemble(
    loose: Loose, starts: Array, served: Array, sound: Array, out: Array, out_ends: Array
) -> bool:
    """The owners are the rows' contexts, all the candidates, and then the rows' arms.

    Return whether `out` had room. A row that is not `sound`, or is too long, is left empty.
    """
    rows, words, ends, to = len(served), loose.words, loose.ends, 0
    out_bytes, out_numbers = out.view(np.uint8), out.view(np.float32)
    for row in range(rows):
        out_ends[row] = header = to
        if not sound[row]:
            continue
        context = words[ends[row - 1] if row else 0 : ends[row]]
        if to + 1 + len(context) > len(out):
            return False
        _copy(context, 0, out, to + 1, len(context))
        to += 1 + len(context)
        out[header] = to - header | NO_CANDIDATES * (starts[row] == starts[row + 1])
        first = served[row] if served[row] >= 0 else starts[rows] + row
        embedded = _next_embedding(context, 0)[1] > 0
        for place in range(starts[row] - 1, starts[row + 1]):
            if place == first and place >= starts[row]:
                continue
            owner = rows + (place if place >= starts[row] else first)
            own = words[ends[owner - 1] : ends[owner]]
            if to + len(own) + 2 * MAX_TEXTS > len(out):
                return False
            _copy(own, 0, out, to, len(own))
            to = _add_matches(context, own, out, to + len(own))
            if embedded:
                to = _add_products(context, own, out, out_numbers, to)
            if place < starts[row]:
                out[header] |= (to - header) << END_BITS
        out[header] |= (to - header) << 2 * END_BITS
        start = loose.label_ends[row - 1] if row else 0
        size = loose.label_ends[row] - start
        if to + size // 8 + 1 > len(out):
            return False
        out[to + size // 8] = 0
        _copy(loose.labels, start, out_bytes, 8 * to, size)
        to += size // 8 + 1
        out_ends[row] = to = to if to - header <= MOST_WORDS else header
    return True


@inlined
def _add_matches(context: Array, own: Array, out: Array, to: int) -> int:
    limit = to + MAX_TEXTS
    for word in own:
        if (word >> 32) % KINDS in (TEXT, ARM):
            for other in context:
                if (word ^ other) & MASK == 0 and (other >> 32) % KINDS == TEXT and to < limit:
                    out[to] = MATCH_FIELD << 32 | _key(other >> 32, word >> 32)
                    to += 1
    return to


@compiled_in_place
def _add_products(context: Array, own: Array, out: Array, out_numbers: Array, to: int) -> int:
    """The dot product of each two embeddings of the same length."""
    limit, (start, size) = to + MAX_TEXTS, _next_embedding(context, 0)
    while size:
        own_start, own_size = _next_embedding(own, 0)
        while own_size:
            if own_size == size and to < limit:
                product = 0.0
                for step in range(size):
                    product += _number(context[start + step]) * _number(own[own_start + step])
                if abs(product) < LARGEST:
                    out[to] = (_key(context[start] >> 32, own[own_start] >> 32) & FIELD_MASK) << 32
                    out_numbers[2 * to] = product
                    to += 1
            own_start, own_size = _next_embedding(own, own_start + own_size)
        start, size = _next_embedding(context, start + size)
    return to


@inlined
def _number(word: int) -> float:
    return np.float64(np.uint32(word).view(np.float32))


@compiled_in_place
def _next_embedding(words: Array, start: int) -> Any:
    """Where it starts, and its length, which is 0 if there is none."""
    while start < len(words):
        field, size = words[start] >> 32, 1
        while start + size < len(words) and words[start + size] >> 32 == field + KINDS * size:
            size += 1
        if size >= SHORTEST_EMBEDDING and field % KINDS == NUMBER:
            return start, size
        start += size
    return start, 0

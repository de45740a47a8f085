"""From JSON text to flat features, in one compiled pass that keeps each value's own type."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from delayed_ops.compiled import compiled_in_place, inlined
from delayed_ops.errors import LimitError
from delayed_ops.families.contextual.leaves import Leaf
from delayed_ops.serving.features import BOOLEAN, MAX_DEPTH, NUMBER, TEXT
from delayed_ops.tables.arrays import Array, arrow, nulls, numbers
from delayed_ops.tables.interner import string_buffers

SOUND, NOT_JSON, TOO_DEEP, WRONG_SHAPE = range(4)
RECORD, RECORDS, ANY = range(3)  # what a text must hold
_QUOTE, _BACKSLASH, _COMMA, _COLON, _DOT, _MINUS, _PLUS, _ZERO = b'"\\,:.-+0'
_OPEN_RECORD, _CLOSE_RECORD, _OPEN_LIST, _CLOSE_LIST, _E, _U = b"{}[]eu"
_WORDS = tuple(
    np.frombuffer(w, np.uint8) for w in (b"false", b"true", b"null", b"NaN", b"Infinity")
)
_ESCAPES = np.zeros(256, np.uint8)
_ESCAPES[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_HEX = np.array(
    [int(chr(c), 16) if c in b"0123456789abcdefABCDEF" else -(1 << 20) for c in range(256)]
)
_POWERS = 10.0 ** np.arange(309)
_LONGEST_PATH = 1 << 12
_NO_ROOM = -2

_VALUE = np.dtype(
    [("number", "f8"), ("kind", "i4"), ("row", "i4"), ("item", "i4"), ("place", "i4")], align=True
)


class _Found(NamedTuple):
    values: Array
    name_offsets: Array
    names: Array
    text_offsets: Array
    texts: Array
    # For each level that is open: whether it is a record, its path's length, and its items so far.
    levels: Array
    path: Array


def json_leaves(name: str, column: pa.Array, shape: int) -> tuple[list[tuple[Leaf, Array]], Array]:
    """Each leaf with its values' places in the outermost list, and each row's fault.

    The leaves' owners are rows.
    """
    column = column.cast(pa.string())
    (offsets, data), faults = string_buffers(column), np.zeros(len(column), np.int8)
    size = int(offsets[-1] - offsets[0])
    prefix = np.frombuffer(name.encode()[: _LONGEST_PATH // 2], np.uint8)
    room, count = size // 8 + 64, _NO_ROOM
    path = np.pad(prefix, (0, _LONGEST_PATH + 4 - len(prefix)))
    while count == _NO_ROOM:
        if 16 * room + _LONGEST_PATH >= 2**31:
            raise LimitError("the features' names in one batch are past the limit of 2 GB")
        found = _Found(
            np.empty(room, _VALUE),
            np.zeros(room + 1, np.int32),
            np.empty(16 * room + _LONGEST_PATH, np.uint8),
            np.zeros(room + 1, np.int32),
            np.empty(size + 4, np.uint8),
            np.zeros((MAX_DEPTH + 2, 3), np.int64),
            path,
        )
        count = _read_all(offsets, data, nulls(column), len(prefix), shape, found, faults)
        room *= 4
    names, texts = (
        pa.Array.from_buffers(pa.binary(), count, [None, *map(pa.py_buffer, buffers)])
        for buffers in ((found.name_offsets, found.names), (found.text_offsets, found.texts))
    )
    coded, values, leaves = names.dictionary_encode(), found.values[:count], []
    spelled = [text.decode(errors="surrogatepass") for text in coded.dictionary.to_pylist()]
    for kind in (NUMBER, TEXT, BOOLEAN):
        if len(at := np.flatnonzero(values["kind"] == kind)):
            own = texts.take(arrow(at)) if kind == TEXT else arrow(values["number"][at])
            codes = numbers(coded.indices)[at]
            leaf = Leaf(kind, own, values["row"][at], spelled, codes, values["place"][at])
            leaves.append((leaf, values["item"][at]))
    return leaves, faults


@compiled_in_place
def _read_all(
    offsets: Array,
    data: Array,
    absent: Array,
    prefix: int,
    shape: int,
    found: _Found,
    faults: Array,
) -> int:
    count = 0
    for row in range(len(faults)):
        if not absent[row]:
            text = data[offsets[row] : offsets[row + 1]]
            reached, faults[row] = _read(text, row, prefix, shape, found, count)
            if reached == _NO_ROOM:
                return _NO_ROOM
            count = count if faults[row] else reached
    return count


@compiled_in_place
def _read(text: Array, row: int, path: int, shape: int, found: _Found, count: int) -> Any:
    """Return the number of values found so far, and this text's fault."""
    levels, depth, at = found.levels, 0, _after_space(text, 0)
    if at == len(text):
        return count, SOUND
    while True:
        if at >= len(text):
            return count, NOT_JSON
        if count == len(found.values) or found.name_offsets[count] + path > len(found.names):
            return _NO_ROOM, SOUND
        first, value, kind = text[at], found.values[count], -1
        text_end = found.text_offsets[count] + 0
        if first in (_OPEN_RECORD, _OPEN_LIST):
            if depth == 0 and shape == (RECORD if first == _OPEN_LIST else RECORDS):
                return count, WRONG_SHAPE
            if depth + (shape == ANY) - (shape == RECORDS) >= MAX_DEPTH:
                return count, TOO_DEEP
            levels[depth, 0], levels[depth, 1], levels[depth, 2] = first == _OPEN_RECORD, path, -1
            depth, at = depth + 1, at + 1
        elif first == _QUOTE:
            kind, (at, text_end) = TEXT, _string(text, at + 1, found.texts, text_end)
        else:
            at, kind, value.number = _scalar(text, at)
        if at < 0:
            return count, NOT_JSON
        if kind >= 0:
            if depth == 0 and shape != ANY:
                return count, WRONG_SHAPE
            value.kind, value.row, value.item = kind, row, levels[0, 2]
            value.place = levels[depth - 1, 2] if depth and not levels[depth - 1, 0] else 0
            start = found.name_offsets[count]
            for step in range(path):
                found.names[start + step] = found.path[step]
            count += 1
            found.name_offsets[count], found.text_offsets[count] = start + path, text_end

        at = _after_space(text, at)
        while depth and _peek(text, at) == (_CLOSE_RECORD if levels[depth - 1, 0] else _CLOSE_LIST):
            depth, at = depth - 1, _after_space(text, at + 1)
        if not depth:
            return count, SOUND if at == len(text) else NOT_JSON
        level = levels[depth - 1]
        if level[2] >= 0:
            if _peek(text, at) != _COMMA:
                return count, NOT_JSON
            at = _after_space(text, at + 1)
        level[2] += 1
        path = level[1]
        if level[0]:
            if _peek(text, at) != _QUOTE:
                return count, NOT_JSON
            found.path[path] = _DOT
            at, path = _string(text, at + 1, found.path, path + (path > 0))
            if at < 0 or _peek(text, _after_space(text, at)) != _COLON:
                return count, NOT_JSON
            at = _after_space(text, _after_space(text, at) + 1)


@inlined
def _peek(text: Array, at: int) -> Any:
    return np.int64(text[at]) if at < len(text) else 0


@inlined
def _after_space(text: Array, at: int) -> int:
    while at < len(text) and text[at] <= 32:
        at += 1
    return at


@compiled_in_place
def _string(text: Array, at: int, out: Array, to: int) -> Any:
    """Copy it without its escapes. Return where it ends, or -1, and where `out` then ends."""
    while at < len(text) and to + 4 < len(out):
        byte = text[at]
        at += 1
        if byte == _QUOTE:
            return at, to
        if byte != _BACKSLASH:
            out[to] = byte
        elif _ESCAPES[_peek(text, at)]:
            out[to] = _ESCAPES[text[at]]
            at += 1
        else:
            point, at = _code_point(text, at), at + 5
            if point < 0:
                break
            if point >> 10 == 0x36 and _peek(text, at) == _BACKSLASH:
                low = _code_point(text, at + 1)
                if low >> 10 == 0x37:
                    point, at = 0x10000 + ((point & 1023) << 10 | low & 1023), at + 6
            more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000)
            out[to] = point >> 6 * more | (0xFF80 >> more if more else 0)
            for left in range(more - 1, -1, -1):
                to += 1
                out[to] = 0x80 | point >> 6 * left & 63
        to += 1
    return -1, to


@compiled_in_place
def _code_point(text: Array, at: int) -> int:
    """Of `u` and four hexadecimal digits, or negative."""
    point = 0 if _peek(text, at) == _U else -1
    for step in range(1, 5):
        point = 16 * point + _HEX[_peek(text, at + step)]
    return point


@compiled_in_place
def _scalar(text: Array, at: int) -> Any:
    """Where it ends or -1, its kind or -1 where it is absent, and its number."""
    sign = -1.0 if text[at] == _MINUS else 1.0
    at += sign < 0
    if not 0 <= _peek(text, at) - _ZERO <= 9:
        for number, word in enumerate(_WORDS):
            same = 0
            while same < len(word) and _peek(text, at + same) == word[same]:
                same += 1
            if same == len(word):
                return at + same, BOOLEAN if number < 2 else -1, float(number)
        return -1, -1, 0.0
    digits, exponent, fraction = 0.0, 0, False
    while 0 <= _peek(text, at) - _ZERO <= 9 or (_peek(text, at) == _DOT and not fraction):
        if text[at] == _DOT:
            fraction = True
        elif digits < 1e18:
            digits, exponent = 10 * digits + (text[at] - _ZERO), exponent - fraction
        else:
            exponent += not fraction
        at += 1
    if _peek(text, at) | 32 == _E:
        negative, written = _peek(text, at + 1) == _MINUS, 0
        at += 1 + (negative or _peek(text, at + 1) == _PLUS)
        while 0 <= _peek(text, at) - _ZERO <= 9:
            written, at = min(10 * written + _peek(text, at) - _ZERO, 9999), at + 1
        exponent += -written if negative else written
    power = _POWERS[min(abs(exponent), 308)]
    return at, NUMBER, sign * (digits * power if exponent > 0 else digits / power)

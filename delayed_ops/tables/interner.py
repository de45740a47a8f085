"""Dense integer codes for strings, so that the join compares numbers."""

from typing import Any

import numpy as np
import pyarrow as pa
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from delayed_ops.compiled import compiled, compiled_in_place, inlined
from delayed_ops.tables.arrays import Array, Growing, arrow, numbers, whole

ABSENT = -1
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)
_LOOK_AHEAD = 16  # rows
_LOW_HALF = np.uint64(0xFFFFFFFF)


class Interner:
    """Numbers each distinct (scope, text) from 0, in the order in which it is first seen.

    Arrow's own hash tables are built anew for each call. This one lasts, so a call costs what
    its rows cost, however many codes there are.
    """

    def __init__(self) -> None:
        # Each cell is 0, or the upper half of a hash over 1 + its code.
        self._cells = np.zeros(16, np.uint64)
        self._scopes = Growing(np.int64)
        self._offsets = Growing(np.int64)
        self._offsets.grow_to(1)
        self._bytes = Growing(np.uint8)

    def __len__(self) -> int:
        return len(self._scopes)

    @property
    def texts(self) -> pa.LargeStringArray:
        """The text of each code, without a copy."""
        buffers = [None, pa.py_buffer(self._offsets.values), pa.py_buffer(self._bytes.values)]
        return pa.Array.from_buffers(pa.large_string(), len(self), buffers)

    @property
    def scopes(self) -> Array:
        return self._scopes.values

    def codes(self, texts: Any, scopes: Array | None = None, *, add: bool = True) -> Array:
        """The code of each row of an Arrow column. With `add=False`, ABSENT for a new one.

        A null text is read as empty, but in a dictionary column it gives ABSENT.
        """
        texts = whole(texts)
        if pa.types.is_dictionary(texts.type):
            return self._dictionary_codes(texts, add)
        offsets, data = string_buffers(texts)
        return self._look_up(offsets, data, scopes, add)

    def number_codes(self, scopes: Array, *, add: bool = True) -> Array:
        """Codes for scopes alone."""
        offsets = _read_only(np.zeros(len(scopes) + 1, np.int32))
        return self._look_up(offsets, _NO_BYTES, scopes, add)

    def take_room_from(self, earlier: "Interner") -> None:
        """Its `texts` stay valid, and nothing else of it does."""
        self._cells, self._scopes = earlier._cells, earlier._scopes
        self._cells.fill(0)
        self._scopes.keep(0)
        self._offsets.room(len(earlier._offsets))
        self._bytes.room(len(earlier._bytes))

    def _make_cells(self, codes: int) -> None:
        if 2 * codes > len(self._cells):
            self._cells = _rehashed(self._cells, 1 << (2 * codes).bit_length())

    def _dictionary_codes(self, column: pa.DictionaryArray, add: bool) -> Array:
        # Only names that some row has may get a code: a learner exists once it has a row.
        names = column.dictionary
        indices = numbers(
            column.indices.fill_null(len(names)) if column.null_count else column.indices
        )
        used = np.flatnonzero(np.bincount(indices, minlength=len(names))[: len(names)])
        codes = np.full(len(names) + 1, ABSENT, np.int32)
        codes[used] = self.codes(names.take(arrow(used)), add=add)
        return codes.take(indices)

    def _look_up(self, offsets: Array, data: Array, scopes: Array | None, add: bool) -> Array:
        rows = len(offsets) - 1
        scopes = np.zeros(rows, np.int64) if scopes is None else scopes.astype(np.int64)
        self._make_cells(len(self) + rows)
        codes = np.empty(rows, np.int32)
        known_offsets = self._offsets.room(rows)
        size = _intern(
            self._cells,
            self._scopes.room(rows),
            known_offsets,
            self._bytes.room(int(offsets[-1] - offsets[0])),
            len(self),
            _hashes(offsets, data, scopes),
            scopes,
            offsets,
            data,
            add,
            codes,
        )
        self._scopes.keep(size)
        self._offsets.keep(size + 1)
        self._bytes.keep(int(known_offsets[size]))
        return codes


def stable_hashes(texts: pa.Array) -> Array:
    """The same in every process and release: Beam's keys, and so savepoints, depend on it."""
    return _hashes(*string_buffers(texts), np.zeros(len(texts), np.int64))


def string_buffers(texts: pa.Array) -> tuple[Array, Array]:
    """The offsets and the bytes of a string or binary array."""
    if pa.types.is_large_string(texts.type):
        texts = texts.cast(pa.string())
    _, offsets, data = texts.buffers()
    if not len(texts):
        return _read_only(np.zeros(1, np.int32)), _NO_BYTES
    return (
        _read_only(np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)),
        _NO_BYTES if data is None else _read_only(np.frombuffer(data, np.uint8)),
    )


def _read_only(array: Array) -> Array:
    # numba would compile each loop once more for writable arrays.
    array.flags.writeable = False
    return array


_NO_BYTES = _read_only(np.zeros(0, np.uint8))


def _word_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), ir.IntType(64).as_pointer())


@intrinsic
def _load_word(typing_context: Any, data: Any, at: Any) -> Any:
    """The eight bytes from `data[at]` on."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_word_pointer(context, builder, signature, args), align=1)

    return types.uint64(data, types.int64), generate


@intrinsic
def _store_word(typing_context: Any, data: Any, at: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _word_pointer(context, builder, signature, args), align=1)
        return context.get_dummy_value()

    return types.void(data, types.int64, types.uint64), generate


@intrinsic
def _prefetch(typing_context: Any, cells: Any, at: Any) -> Any:
    """Ask the processor to start loading `cells[at]`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer, flag = _word_pointer(context, builder, signature, args), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, flag, flag, flag])
        prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(prefetch, [pointer, flag(0), flag(3), flag(1)])  # read, keep close, data
        return context.get_dummy_value()

    return types.void(cells, types.uint64), generate


@inlined
def _mix(state: Any, word: Any) -> Any:
    state = (state ^ word) * _MULTIPLIER
    return state ^ (state >> _HALF)


@compiled
def _hashes(offsets: Array, data: Array, scopes: Array) -> Array:
    hashes = np.empty(len(scopes), np.uint64)
    for row in range(len(scopes)):
        at, end = np.int64(offsets[row]), np.int64(offsets[row + 1])
        state = _mix(_mix(_MULTIPLIER, np.uint64(scopes[row])), np.uint64(end - at))
        while at + 8 <= end:
            state = _mix(state, _load_word(data, at))
            at += 8
        tail = np.uint64(0)
        for index in range(at, end):
            tail = tail << np.uint64(8) | np.uint64(data[index])
        hashes[row] = _mix(_mix(state, tail), _MULTIPLIER)
    return hashes


@inlined
def _same_bytes(left: Array, left_at: int, right: Array, right_at: int, length: int) -> bool:
    at = 0
    while at + 8 <= length and _load_word(left, left_at + at) == _load_word(right, right_at + at):
        at += 8
    while at < length and left[left_at + at] == right[right_at + at]:
        at += 1
    return at == length


@inlined
def _copy_bytes(source: Array, source_at: int, target: Array, target_at: int, length: int) -> None:
    at = 0
    while at + 8 <= length:
        _store_word(target, target_at + at, _load_word(source, source_at + at))
        at += 8
    while at < length:
        target[target_at + at] = source[source_at + at]
        at += 1


@compiled_in_place
def _intern(
    cells: Array,
    known_scopes: Array,
    known_offsets: Array,
    known_bytes: Array,
    size: int,
    hashes: Array,
    scopes: Array,
    offsets: Array,
    data: Array,
    add: bool,
    codes: Array,
) -> int:
    mask = np.uint64(len(cells) - 1)
    for row in range(len(codes)):
        _prefetch(cells, (hashes[min(row + _LOOK_AHEAD, len(codes) - 1)] >> _HALF) & mask)
        start, length = offsets[row], offsets[row + 1] - offsets[row]
        tag = hashes[row] >> _HALF
        at = tag & mask
        code = ABSENT
        while cells[at]:
            if cells[at] >> _HALF == tag:
                known: Any = np.int64(cells[at] & _LOW_HALF) - 1
                known_start = known_offsets[known]
                if (
                    known_scopes[known] == scopes[row]
                    and known_offsets[known + 1] - known_start == length
                    and _same_bytes(data, start, known_bytes, known_start, length)
                ):
                    code = known
                    break
            at = (at + np.uint64(1)) & mask
        if code == ABSENT and add:
            code = size
            size += 1
            cells[at] = tag << _HALF | np.uint64(size)
            known_scopes[code] = scopes[row]
            known_offsets[size] = known_offsets[code] + length
            _copy_bytes(data, start, known_bytes, known_offsets[code], length)
        codes[row] = code
    return size


@compiled
def _rehashed(cells: Array, size: int) -> Array:
    larger = np.zeros(size, np.uint64)
    mask = np.uint64(size - 1)
    for cell in cells:
        if cell:
            at = (cell >> _HALF) & mask
            while larger[at]:
                at = (at + np.uint64(1)) & mask
            larger[at] = cell
    return larger

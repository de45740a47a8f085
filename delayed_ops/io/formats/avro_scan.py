"""The compiled loops that read and write Avro's values. They check every length themselves."""

from typing import Any

import numpy as np

from delayed_ops.compiled import compiled_in_place, inlined
from delayed_ops.tables.arrays import Array

# A schema becomes a program. Each step has an operation and its argument; the column that keeps
# its value; and, where it may be null, the null's branch and the step to go on with then.
OPERATION, ARGUMENT, COLUMN, NULL_BRANCH, AFTER = range(5)
NUMBER, TEXT, WORD, SPAN, CHOICE, UNION, JUMP, LIST, ITEM, CALL, RETURN = range(11)
NONE = -1
SOUND, MISFIT, TOO_DEEP = range(3)  # what can be said of a block
MAX_DEPTH = 200
PADDING = 32  # bytes. One value may be read past a block's end before that is noticed.
LOW_HALF = 2**32 - 1
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def words_of(buffer: Any) -> Array:
    """A view whose item i is the eight bytes from byte i on."""
    return np.ndarray((len(buffer) - 7,), "<i8", buffer, strides=(1,))


@inlined
def _read_long(words: Array, at: int) -> tuple[int, int]:
    zigzag, shift = 0, 0
    while True:
        byte = words[np.uint64(at)] & 255
        at += 1
        zigzag |= (byte & 127) << shift
        shift += 7
        if byte < 128 or shift == 70:
            return ((zigzag >> 1) & (2**63 - 1)) ^ -(zigzag & 1), at


@compiled_in_place
def scan(
    words: Array,
    blocks: Array,
    program: Array,
    stack: Array,
    cursors: Array,
    values: Array,
    valid: Array,
    verdicts: Array,
) -> None:
    """Run the program for each record of `blocks`, whose rows are a start, an end and a count.

    Column c fills `values` from `cursors[c, 0]` to `cursors[c, 1]`, and past that only counts. A
    value is a number, a float's bits, a branch, a list's length or a span: start << 32 | size.
    """
    for block in range(len(blocks)):
        at, end, records = blocks[block, 0], blocks[block, 1], blocks[block, 2]
        budget = 64 * (end - at) + 10_000  # Items and calls may take no bytes, so they count.
        step = depth = 0
        verdict = MISFIT
        while records and at <= end:
            row = np.uint64(step)
            operation, argument = program[row, OPERATION], program[row, ARGUMENT]
            step += 1
            value, is_valid = 0, True
            if program[row, NULL_BRANCH] != NONE:
                branch = words[np.uint64(at)] & 255
                at += 1
                if branch & ~2:
                    break
                is_valid = branch != 2 * program[row, NULL_BRANCH]
            if not is_valid:
                step = program[row, AFTER]
            elif operation == TEXT:
                value, at = _read_long(words, at)
                if not 0 <= value <= end:
                    break
                value, at = at << 32 | value, at + value
            elif operation == NUMBER:
                value, at = _read_long(words, at)
            elif operation == WORD:
                value, at = words[np.uint64(at)], at + argument
            elif operation == RETURN:
                if depth:
                    depth -= 1
                    step = stack[np.uint64(depth), 0]
                else:
                    step, records = 0, records - 1
            elif operation == ITEM:  # comes after each item, and once before the first
                top = np.uint64(depth - 1)
                if not stack[top, 0]:
                    count, at = _read_long(words, at)
                    if count < 0:
                        count = -count
                        _, at = _read_long(words, at)  # their size in bytes
                    if not 0 <= count <= budget // 16:
                        break
                    budget -= 16 * count
                    stack[top, 0] = count
                    stack[top, 1] += count
                if stack[top, 0]:
                    stack[top, 0] -= 1
                    step = argument
                    continue
                value, depth = stack[top, 1], depth - 1
            elif operation == SPAN:
                value, at = at << 32 | argument, at + argument
            elif operation == JUMP:
                step = argument
            elif operation <= UNION:  # A union's step is followed by a jump for each branch.
                value, at = _read_long(words, at)
                if not 0 <= value < argument:
                    break
                step += value * (operation == UNION)
            else:
                budget -= 1
                if depth == MAX_DEPTH or budget < 0:
                    verdict = TOO_DEEP
                    break
                stack[np.uint64(depth), 0] = step * (operation == CALL)
                stack[np.uint64(depth), 1] = 0
                step, depth = argument, depth + 1
                continue
            column = program[row, COLUMN]
            if column != NONE:
                place = cursors[np.uint64(column), 0]
                cursors[np.uint64(column), 0] = place + 1
                if place < cursors[np.uint64(column), 1]:
                    values[np.uint64(place)] = value
                    if not is_valid:
                        valid[np.uint64(place)] = False
        verdicts[block] = SOUND if not records and at == end else verdict


@compiled_in_place
def write_longs(values: Array, target: Array, offsets: Array) -> None:
    at = np.uint64(0)
    for row in range(len(values)):
        zigzag = np.uint64((values[row] << 1) ^ (values[row] >> 63))
        while zigzag > np.uint64(127):
            target[at] = zigzag | np.uint64(128)
            at, zigzag = at + np.uint64(1), zigzag >> np.uint64(7)
        target[at] = zigzag
        at += np.uint64(1)
        offsets[row + 1] = at


@compiled_in_place
def gather(words: Array, spans: Array, target: Array, offsets: Array) -> None:
    """Copy the texts end to end, and note where each ends."""
    end = 0
    for row in range(len(spans)):
        start, size, step = spans[row] >> 32, spans[row] & LOW_HALF, 0
        while step < size:
            target[np.uint64(end + step)] = words[np.uint64(start + step)]
            step += 8
        end += size
        offsets[row + 1] = end


@inlined
def _word_of(words: Array, span: int, step: int) -> int:
    """Up to eight bytes of a text, without what follows it."""
    left = (span & LOW_HALF) - step
    return words[np.uint64((span >> 32) + step)] << (8 * max(8 - left, 0))


@compiled_in_place
def number_texts(
    words: Array, spans: Array, valid: Array, cells: Array, codes: Array, distinct: Array
) -> int:
    """Give each row a code and each code a span. `cells` is a hash table of codes + 1.

    It hashes names where they lie. To copy them out for Arrow's table made the reading of a plain
    decision take a quarter more CPU time (133 ns against 107). `Interner` too needs that copy.
    """
    count, mask = 0, np.uint64(len(cells) - 1)
    for row in range(len(spans)):
        if not valid[row]:
            continue
        span = spans[row]
        size, step = span & LOW_HALF, 0
        mixed = np.uint64(size)
        while step < size:
            mixed = (mixed ^ np.uint64(_word_of(words, span, step))) * _MULTIPLIER
            mixed ^= mixed >> np.uint64(32)
            step += 8
        cell = ((mixed * _MULTIPLIER) >> np.uint64(32)) & mask
        while cells[cell]:
            known, step = distinct[np.uint64(cells[cell] - 1)], 0
            differs = (known & LOW_HALF) ^ size
            while step < size and not differs:
                differs = _word_of(words, span, step) ^ _word_of(words, known, step)
                step += 8
            if not differs:
                break
            cell = (cell + np.uint64(1)) & mask
        if not cells[cell]:
            distinct[count] = span
            count += 1
            cells[cell] = count
        codes[row] = cells[cell] - 1
    return count

"""JSON input: an object on each line, an array of objects, or objects back to back."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from delayed_ops.columns import json_text
from delayed_ops.columns.layout import Layout
from delayed_ops.columns.names import Sought
from delayed_ops.columns.paths import spellings
from delayed_ops.columns.raw import Raw
from delayed_ops.columns.tables import columns_of
from delayed_ops.errors import InputError
from delayed_ops.io.formats import text
from delayed_ops.io.formats.base import Log, Part, Piece
from delayed_ops.tables.arrays import whole

FEW_ROWS = 200
_MOST_FLAT_KEYS = 10
_SAMPLED_LINES, _SAMPLED_BYTES, _MOST_LINES_WITHOUT_OBJECTS = 20, 1 << 16, 1000
_BETWEEN_VALUES = re.compile(r"[\s,\ufeff\x1a\x1e]*")
_SKIP_VALUE = json.JSONDecoder(parse_int=len, parse_float=len).raw_decode
Rewrite = Callable[[text.Chunk], text.Chunk]


def survey(
    log: Log, sought: Sought, layout: Layout, rewrite: Rewrite | None = None
) -> tuple[Raw, list[Part]]:
    """The sample is the first few objects. A part's header is the sought keys that they have."""
    part, records, first_line = Part(log, log.file.size), [], ""
    for chunk in _chunks(part, layout, _SAMPLED_BYTES, rewrite):
        for start in range(0, len(chunk.lines), _SAMPLED_LINES):
            for line in chunk.lines[start : start + _SAMPLED_LINES].to_pylist():
                first_line = first_line or line.strip()
                with suppress(ValueError):  # a number of thousands of digits
                    records += [json.loads(v) for _, v in _values(line)[0] if v.startswith("{")]
            if records:
                columns = columns_of(records, list({key: 0 for row in records for key in row}))
                sample = Raw(columns, len(records), form="json")
                return sample, [part._replace(header=frozenset(sought.among(columns)))]
        if chunk.numbers[-1] > _MOST_LINES_WITHOUT_OBJECTS and first_line:
            break
    if first_line:
        raise InputError(f"it holds no JSON objects, or is cut short: {_fault(first_line)}")
    return Raw({}, 0), []


def pieces(
    part: Part, sought: Sought, layout: Layout, rewrite: Rewrite | None = None
) -> Iterator[Piece]:
    for lines, numbers, ends_in_mid_line in _chunks(part, layout, text.CHUNK_BYTES, rewrite):
        last = lines[0].as_py() if ends_in_mid_line else ""
        if last.startswith("{") and _values(last)[1] < len(last):
            raise text.cut_short(numbers[0])
        yield Piece(part.header, lines, len(lines), lines.nbytes, text.locator(part, numbers))


def decode(pieces: Sequence[Piece], frame: Raw, sought: Sought) -> Raw:
    lines = whole(pa.chunked_array(piece.content for piece in pieces))
    raw, known = objects(lines, sought), pieces[0].key
    counts, several = np.ones(len(lines), int), {}  # objects on each line
    for row in raw.problems:
        values, end = _values(line := lines[row].as_py())
        if end == len(line) and all(value.startswith("{") for _, value in values):
            counts[row], several[row] = len(values), [value for _, value in values]
    if any(several.values()):
        texts = [t for row, line in enumerate(lines.to_pylist()) for t in several.get(row, [line])]
        raw = objects(pa.array(texts), sought)
    elif several:
        raw = raw.at(np.flatnonzero(counts))
    frame = frame.at(np.repeat(np.arange(len(lines)), counts)) if several else frame
    # Writers leave out the keys of nulls. But a file that starts without learners has a default.
    columns: dict[str, Any] = dict.fromkeys(known, pa.nulls(raw.size, json_text.JSON))
    columns |= raw.columns
    for key in columns.keys() - (set(sought.repetitive.among(columns)) - known):
        if columns[key].null_count and len(spellings(columns, key)) == 1:
            columns[key] = json_text.marked(columns[key].storage.fill_null("null"))
    return replace(frame, columns=dict(sorted(columns.items())), problems=raw.problems, form="json")


def objects(texts: pa.Array, sought: Sought) -> Raw:
    """A row for each text."""
    if len(texts) <= FEW_ROWS:
        with suppress(ValueError, TypeError, RecursionError):
            return _few_objects(texts.to_pylist(), sought)
    bare = json_text.in_braces(texts)
    keys = _flat_keys(bare[:_SAMPLED_LINES].drop_null().to_pylist())
    if keys:  # Counting them can spare a pass over the text to list them.
        columns, is_object = json_text.members(bare, keys)
    if not keys or json_text.most_keys(bare) > sum(len(c) - c.null_count for c in columns.values()):
        wanted = sought.among(json_text.keys_of(bare))
        if not keys or set(wanted) - set(keys):
            columns, is_object = json_text.members(bare, wanted)
    columns = {key: columns[key] for key in sought.among(sorted(columns))}
    rows = np.flatnonzero(~is_object)
    problems = dict(zip(rows.tolist(), map(_fault, texts.take(rows).to_pylist()), strict=True))
    return Raw(columns, len(texts), None, problems, "json")


def _flat_keys(texts: list[str]) -> list[str]:
    """The keys of these objects, if they are few and nothing is nested."""
    with suppress(ValueError, RecursionError):
        found = {key: value for text in texts for key, value in json.loads(text).items()}
        is_flat = not any(isinstance(value, dict | list) for value in found.values())
        if is_flat and len(found) <= _MOST_FLAT_KEYS and all(map(str.isprintable, found)):
            return list(found)
    return []


def _few_objects(texts: list[str], sought: Sought) -> Raw:
    """DuckDB takes 0.1 s to load and 2 ms a call. It still judges whatever is at all odd."""
    records = [json.loads(text, object_pairs_hook=_without_repeats) for text in texts]
    if {*map(type, records)} - {dict} or re.search(r"\\u(d|0000)", "".join(texts), re.IGNORECASE):
        raise ValueError
    columns = {}
    for key in sought.among(sorted(set().union(*records))):
        cells = [json_text.dumped(record[key]) if key in record else None for record in records]
        columns[key] = json_text.marked(pa.array(cells, pa.string()))
    return Raw(columns, len(texts), form="json")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(pairs)) < len(pairs):
        raise ValueError
    return record


def _fault(line: str) -> str:
    try:
        json.loads(line)
        fault = "it is not a JSON object" if line.lstrip()[0] != "{" else "it is not valid JSON"
    except RecursionError:
        fault = "it is nested too deeply"
    except ValueError as error:
        fault = f"it is not JSON ({getattr(error, 'msg', 'a number is too long')})"
    return f"{fault}: {line.strip()[:80]!r}"


def _has_lines(part: Part, layout: Layout) -> bool:
    """A first line that is merely broken leaves the second a whole object."""
    heads = text.read_text(part, layout, text.HEAD_BYTES // 4)
    head = next(filter(None, map(str.lstrip, heads)), "")
    first, line_break, rest = head.partition("\n")
    if re.match(r"\[\s*(\{|\]|$)", head):
        return False
    values, end = _values(first)
    if end == len(first):
        return bool(line_break) or len(values) < 2
    return not (values or _values(head)[0] or (first.strip() == "{" and rest[:1].isspace()))


def _chunks(part: Part, layout: Layout, size: int, rewrite: Rewrite | None) -> Iterator[text.Chunk]:
    if _has_lines(part, layout):
        chunks = text.read_chunks(part, layout, size)
    else:
        chunks = _split(text.read_text(part, layout, size))
    return map(rewrite, chunks) if rewrite else chunks


def _split(texts: Iterable[str]) -> Iterator[text.Chunk]:
    """The values of a file whose lines tell nothing. Brackets around them are passed over."""
    rest, line, depth = "", 1, 0
    for more in texts:
        rest += more
        values, line_numbers, at, counted = [], [], 0, 0
        while True:
            found, at = _values(rest, at, stop_at="[]")
            for start, value in found:
                line, counted = line + rest.count("\n", counted, start), start
                values.append(value)
                line_numbers.append(line)
            if rest[at : at + 1] != "[]"[depth]:
                break
            at, depth = at + 1, 1 - depth
        line, rest = line + rest.count("\n", counted, at), rest[at:]
        if values:
            yield text.Chunk(pa.array(values), np.array(line_numbers))
        if len(rest) > text.MAX_LINE_CHARACTERS:
            raise InputError(f"the value at line {line} is damaged, or past the limit of 16 MiB")
    if rest or depth:
        fault = _fault(rest) if rest else "its array has no end"
        raise InputError(f"it is cut short or damaged at line {line}: {fault}")


def _values(text: str, at: int = 0, stop_at: str = "") -> tuple[list[tuple[int, str]], int]:
    """The whole values that follow one another, each with its start, and where they end."""
    values = []
    while (at := _BETWEEN_VALUES.match(text, at).end()) < len(text) and text[at] not in stop_at:  # type: ignore[union-attr]
        try:
            start, at = at, _SKIP_VALUE(text, at)[1]
        except (ValueError, RecursionError):
            break
        values.append((start, text[start:at]))
    return values, at

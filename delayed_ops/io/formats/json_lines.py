"""JSON input: an object on each line, an array of objects, or objects back to back."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from delayed_ops.columns import json_text
from delayed_ops.columns.layout import Layout
from delayed_ops.columns.names import Sought
from delayed_ops.columns.raw import Raw
from delayed_ops.errors import InputError
from delayed_ops.io.formats import text
from delayed_ops.io.formats.base import Log, Part

_BETWEEN_VALUES = re.compile(r"[\s,\ufeff\x1a\x1e]*")
_SKIP_VALUE = json.JSONDecoder(parse_int=len, parse_float=len).raw_decode
Rewrite = Callable[[text.Chunk], text.Chunk]


def survey(
    log: Log, sought: Sought, layout: Layout, rewrite: Rewrite | None = None
) -> tuple[Raw, list[Part]]:
    """The sample is the start of the file. A part's header is the sought keys that are there."""
    part = Part(log, log.file.size)
    for chunk in _chunks(part, layout, text.HEAD_BYTES, rewrite):
        if not (keys := json_text.keys_of(chunk.lines)):  # Each line may have several objects.
            values = [v for line in chunk.lines[:100].to_pylist() for _, v in _values(line)[0]]
            if keys := json_text.keys_of(pa.array(values, pa.string())):
                chunk = text.Chunk(pa.array(values), chunk.numbers[:1].repeat(len(values)))
        if keys:
            known = sought.among(keys)
            raw = objects(chunk.lines, sought, known)
            columns = dict.fromkeys(keys, pa.nulls(raw.size)) | dict(raw.columns)
            sample = replace(raw, columns=columns, locate=text.locator(part, chunk.numbers))
            return sample, [part._replace(header=known)]
        if lines := [line for line in chunk.lines.to_pylist() if line.strip()]:
            if chunk.ends_in_mid_line and lines[0].startswith("{"):
                raise text.cut_short(chunk.numbers[0])
            raise InputError(f"it holds no JSON objects: {_fault(lines[0])}")
    return Raw({}, 0), []


def read(
    part: Part, sought: Sought, layout: Layout, rewrite: Rewrite | None = None
) -> Iterator[Raw]:
    for chunk in _chunks(part, layout, text.CHUNK_BYTES, rewrite):
        raw = objects(chunk.lines, sought, part.header)
        keep, further, line_numbers = np.ones(raw.size, bool), [], []
        for row in raw.problems:
            line = chunk.lines[row].as_py()
            values, end = _values(line)
            if end == len(line) and all(value.startswith("{") for _, value in values):
                keep[row] = False  # It is blank, or has several objects.
                further += [value for _, value in values]
                line_numbers += [chunk.numbers[row]] * len(values)
            elif chunk.ends_in_mid_line and line.startswith("{"):
                raise text.cut_short(chunk.numbers[row])
        raw = replace(raw, locate=text.locator(part, chunk.numbers))
        yield replace(raw.only(keep), filtered=0)
        if further:
            raw = objects(pa.array(further), sought, part.header)
            yield replace(raw, locate=text.locator(part, line_numbers))


def objects(texts: pa.Array, sought: Sought, known: Collection[str] = ()) -> Raw:
    """A row for each text. A `known` key is null where it is left out, as writers do with nulls."""
    keys = sorted({*known, *sought.among(json_text.keys_of(texts))})
    columns, is_object = json_text.members(texts, keys)
    for key in known:
        if columns[key].null_count:
            columns[key] = json_text.marked(columns[key].storage.fill_null("null"))
    rows = np.flatnonzero(~is_object)
    problems = dict(zip(rows.tolist(), map(_fault, texts.take(rows).to_pylist()), strict=True))
    return Raw(columns, len(texts), None, problems, "json")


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

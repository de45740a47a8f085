"""CSV input: Arrow's reader where each line is a good row, and Python's where some are not."""

import csv
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from delayed_ops.columns.layout import Layout
from delayed_ops.columns.names import Needs, Shape, refuse_repeats, roots, select, simplified
from delayed_ops.errors import InputError
from delayed_ops.io.files import InputFile
from delayed_ops.io.formats import text
from delayed_ops.io.formats.base import Part, part_by_part
from delayed_ops.tables.batch import Batch

_DELIMITERS = ",;\t|"
_MOST_TITLE_LINES = 100

csv.field_size_limit(max(csv.field_size_limit(), text.MAX_LINE_CHARACTERS))


class _Header(NamedTuple):
    names: list[str]
    line: int
    delimiter: str
    padded: bool  # Spaces stand around the names, and so around the cells.
    width: int  # cells in a row, counting empty ones after the last name


class _Row(NamedTuple):
    cells: list[str]
    line: int
    problem: str | None = None


def shape(file: InputFile, layout: Layout) -> Shape:
    header = _find_header(file, layout)
    return dict.fromkeys(header.names if header else ())


def divide(file: InputFile, needs: Needs, layout: Layout) -> list[Part]:
    if (header := _find_header(file, layout)) is None:
        return []
    _positions(header, needs, layout)
    return [Part(file, file.size)]


@part_by_part
def read(part: Part, needs: Needs, layout: Layout) -> Iterator[Batch]:
    if (header := _find_header(part.file, layout)) is None:
        return
    positions = _positions(header, needs, layout)
    splitter = _Splitter(header)

    def as_cells(rows: list[_Row]) -> text.Cells:
        columns = {name: [row.cells[at] for row in rows] for name, at in positions.items()}
        problems = {index: row.problem for index, row in enumerate(rows) if row.problem}
        return text.Cells(columns, [row.line for row in rows], problems)

    def in_bulk(chunk: text.Chunk) -> text.Cells | None:
        return None if splitter.waiting else _in_bulk(chunk, header, positions)

    for chunk in _chunks_below(header, part.file, layout):
        cells = text.parse(chunk, in_bulk, lambda block: as_cells(splitter.feed(block)))
        yield cells.to_batch(part.file, needs, layout)
    yield as_cells(splitter.finish()).to_batch(part.file, needs, layout)


def _positions(header: _Header, needs: Needs, layout: Layout) -> dict[str, int]:
    paths = select(dict.fromkeys(header.names), needs, layout)
    refuse_repeats(header.names, roots(paths))
    return {name: header.names.index(path[0]) for name, path in paths.items()}


def _find_header(file: InputFile, layout: Layout) -> _Header | None:
    """The first line that names two useful columns, or else the likeliest of the first lines."""
    sought = set(map(simplified, text.sought_names(layout)))
    lines: list[str] = []
    for chunk in text.read_chunks(file, layout, 8192):
        lines += chunk.text.split("\n")[:-1]
        enough = len(lines) > _MOST_TITLE_LINES or sum(map(len, lines)) > text.HEAD_BYTES
        if enough and any(lines):
            break
    best, best_score = None, (0, 0)
    for index, line in enumerate(lines):
        for delimiter in _DELIMITERS:
            cells = _cells(line, delimiter)
            score = (len(sought.intersection(map(simplified, cells))), _filled(cells))
            if score > best_score:
                best, best_score = (index, delimiter), score
        if best_score[0] >= 2:
            break
    return None if best is None else _header_at(lines, *best)


def _header_at(lines: list[str], index: int, delimiter: str) -> _Header:
    cells = _cells(lines[index], delimiter)
    names = [cell.strip() for cell in cells]
    padded = names != cells or f"{delimiter} " in lines[index].replace('"', "")
    while not names[-1]:
        names.pop()
    for above, line in enumerate(lines[:index]):
        if _filled(_cells(line, delimiter)) >= len(names) > 2 and not line.startswith("#"):
            raise InputError(f"line {above + 1} looks like a row, but is above the header")
    first_row = _cells("".join(lines[index + 1 : index + 2]), delimiter)
    width = len(cells) if any(first_row[len(cells) :]) else max(len(cells), len(first_row))
    return _Header(names, index + 1, delimiter, padded, width)


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _chunks_below(header: _Header, file: InputFile, layout: Layout) -> Iterator[text.Chunk]:
    for chunk in text.read_chunks(file, layout, text.CHUNK_BYTES):
        skipped = max(0, header.line + 1 - chunk.lines.start)
        if skipped < len(chunk.lines):
            yield chunk._replace(
                text=chunk.text.split("\n", skipped)[-1], lines=chunk.lines[skipped:]
            )


def _in_bulk(chunk: text.Chunk, header: _Header, positions: dict[str, int]) -> text.Cells | None:
    if header.padded:
        return None
    names = [str(position) for position in range(header.width)]
    used = dict.fromkeys((names[position] for position in positions.values()), pa.string())
    # An open quote on the last line would swallow this extra one, and show in the count.
    data = (chunk.text + header.delimiter * (header.width - 1) + "\n").encode()
    try:
        table = pa.csv.read_csv(
            pa.BufferReader(data),
            pa.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
            pa.csv.ParseOptions(delimiter=header.delimiter, newlines_in_values=True),
            pa.csv.ConvertOptions(check_utf8=False, column_types=used, include_columns=list(used)),
        )
    except pa.ArrowInvalid:
        return None
    lines = chunk.lines if len(table) == len(chunk.lines) + 1 else chunk.filled_lines()
    if len(table) != len(lines) + 1:
        return None
    columns = {name: table[names[at]][:-1] for name, at in positions.items()}
    # A row without a time may be no row at all: a spreadsheet's empty one, or a header.
    times, heading = columns["event_time"], header.names[positions["event_time"]]
    is_timed = pc.and_(pc.match_substring_regex(times, r"\d"), pc.not_equal(times, heading))
    return text.Cells(columns, lines, {}) if pc.all(is_timed).as_py() else None


class _Splitter:
    """Lines to rows, such that a stray quote spoils its own line and swallows no others."""

    def __init__(self, header: _Header) -> None:
        self._header = header
        self._dialect: dict[str, Any] = {
            "delimiter": header.delimiter,
            "skipinitialspace": header.padded,
        }
        self.waiting: list[str] = []  # the lines of a row whose quote is still open
        self._first_line = self._left_open = 0

    def feed(self, chunk: text.Chunk) -> list[_Row]:
        self._first_line = chunk.lines.start - len(self.waiting)
        self.waiting += [line + "\n" for line in chunk.text.split("\n")[:-1]]
        # Trying an open quote again with each block would take quadratic time.
        if len(self.waiting) < 2 * self._left_open and not chunk.ends_in_mid_line:
            return []
        rows = self._split(more_may_come=not chunk.ends_in_mid_line)
        self._left_open = len(self.waiting)
        if chunk.ends_in_mid_line and rows and rows[-1].line in chunk.lines and rows[-1].problem:
            cells = _cells(chunk.text.rstrip("\n"), self._header.delimiter)
            if len(cells) < len(self._header.names) or chunk.text.count('"') % 2:
                raise text.cut_short(rows[-1].line)
        return rows

    def finish(self) -> list[_Row]:
        return self._split(more_may_come=False)

    def _split(self, more_may_come: bool) -> list[_Row]:
        lines, rows, start, reread = self.waiting, [], 0, 0
        reader = None
        while start < len(lines):
            if reader is None:
                rest = map(lines.__getitem__, range(start, len(lines)))
                reader, base = csv.reader(chain(rest, "\n"), **self._dialect), start
            try:
                cells, stop = next(reader), base + reader.line_num
            except csv.Error:  # a cell past the limit
                cells, stop = [], base + reader.line_num
            if stop > len(lines) and more_may_come:
                break
            if stop == start + 1 or self._is_one_row(lines[start:stop]):
                if row := self._row(cells, self._first_line + start, lines[start]):
                    rows.append(row)
                start = stop
                continue
            reread += stop - start
            if reread > 20 * len(lines) + 1000:
                raise InputError(
                    f"its quotes do not pair up, around line {self._first_line + start}"
                )
            rows.append(self._bad(self._first_line + start, "a quote is not closed", lines[start]))
            reader, start = None, start + 1
        self.waiting, self._first_line = lines[start:], self._first_line + start
        return rows

    def _is_one_row(self, lines: list[str]) -> bool:
        try:
            cells = next(csv.reader(lines, strict=True, **self._dialect))
        except csv.Error:
            return False
        return len(self._header.names) <= len(cells) <= self._header.width

    def _row(self, cells: list[str], line: int, source: str) -> _Row | None:
        names = self._header.names
        stripped = [cell.strip() for cell in cells]
        if not any(stripped) or names[1:] == stripped[1 : len(names)]:
            return None  # an empty row, or the header of a further file joined on
        if not len(names) <= len(cells) <= self._header.width:
            return self._bad(
                line, f"the row has {len(cells)} cells and the header {len(names)}", source
            )
        return _Row(stripped if self._header.padded else cells, line)

    def _bad(self, line: int, problem: str, source: str) -> _Row:
        return _Row([""] * self._header.width, line, f"{problem}: {source[:80].rstrip()!r}")

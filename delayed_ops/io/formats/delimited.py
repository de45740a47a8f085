"""CSV input: Arrow's reader for the lines that are plain rows, and Python's for the others."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from delayed_ops.columns.json_text import text_bytes
from delayed_ops.columns.layout import OUR_COLUMNS, Layout
from delayed_ops.columns.names import Sought
from delayed_ops.columns.paths import simplified
from delayed_ops.columns.raw import Raw
from delayed_ops.errors import InputError
from delayed_ops.io.formats import text
from delayed_ops.io.formats.base import Log, Part, Piece, decoded_piece, end_to_end
from delayed_ops.tables.arrays import Array, arrow, numbers, whole

_DELIMITERS = ",;\t|"
_MOST_TITLE_LINES = 100

csv.field_size_limit(max(csv.field_size_limit(), text.MAX_LINE_CHARACTERS))
decode = end_to_end


class _Header(NamedTuple):
    names: list[str]
    line: int
    delimiter: str
    padded: bool  # Spaces stand around the names, and so around the cells.
    width: int  # cells in a row, counting empty ones after the last name

    def split(self, lines: list[str], strict: bool = False) -> list[list[str]]:
        options: Any = {"skipinitialspace": self.padded, "strict": strict and not self.padded}
        with suppress(csv.Error):
            return list(csv.reader(lines, delimiter=self.delimiter, **options))
        return []

    def fits(self, cells: list[str]) -> bool:
        return len(self.names) <= len(cells) <= self.width


def survey(log: Log, sought: Sought, layout: Layout) -> tuple[Raw, list[Part]]:
    part = Part(log, log.file.size)
    if (header := _find_header(part, sought, layout)) is None:
        return Raw({}, 0), []
    sought.among(header.names)
    sample = Raw(dict.fromkeys(header.names, pa.nulls(0, pa.string())), 0, form="csv")
    return sample, [part._replace(header=header)]


def pieces(part: Part, sought: Sought, layout: Layout) -> Iterator[Piece]:
    header = part.header
    positions = {name: header.names.index(name) for name in sought.among(header.names)}
    for chunk, spanning in _whole_rows(part, layout):
        is_plain = np.full(len(chunk.lines), not header.padded and not chunk.ends_in_mid_line)
        by_python = dict.fromkeys(range(len(is_plain)) if not is_plain.all() else ())
        for row, (cells, length) in spanning.items():
            is_plain[row : row + length], by_python[row] = False, cells
            for inner in range(row + 1, row + length):
                by_python.pop(inner, None)
        if len(rows := np.flatnonzero(is_plain)):
            columns, kept = _in_bulk(chunk.lines, rows, header, positions)
            locate = text.locator(part, chunk.numbers[kept])
            yield decoded_piece(Raw(columns, len(kept), locate, form="csv"))
            is_plain[kept] = False
            by_python |= dict.fromkeys(np.flatnonzero(is_plain).tolist())
        if by_python:
            yield decoded_piece(_one_by_one(chunk, by_python, part, positions))


def _find_header(part: Part, sought: Sought, layout: Layout) -> _Header | None:
    """The first line that names two useful columns, or else the likeliest of the first lines."""
    useful = sought.names.union(map(simplified, OUR_COLUMNS))
    lines: list[str] = []
    for chunk in text.read_chunks(part, layout, 8192):
        lines += [line[:-1] for line in chunk.lines.to_pylist()]
        enough = len(lines) > _MOST_TITLE_LINES or sum(map(len, lines)) > text.HEAD_BYTES
        if enough and any(lines):
            break
    best, best_score = None, (0, 0)
    for index, line in enumerate(lines):
        for delimiter in _DELIMITERS:
            cells = _cells(line, delimiter)
            score = (len(useful.intersection(map(simplified, cells))), _filled(cells))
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


def _whole_rows(part: Part, layout: Layout) -> Iterator[tuple[text.Chunk, dict[int, Any]]]:
    """Chunks below the header that end with a row, each with its `_spanning` rows."""
    waiting = text.Chunk(pa.nulls(0, pa.string()), np.zeros(0, int))
    for chunk in text.read_chunks(part, layout, text.CHUNK_BYTES):
        first = chunk.numbers.searchsorted(part.header.line, "right")
        lines, line_numbers = chunk.lines[first:], chunk.numbers[first:]
        if len(waiting.lines):
            lines = pa.concat_arrays([waiting.lines, lines])
            line_numbers = np.append(waiting.numbers, line_numbers)
        spanning, end = _spanning(lines, part.header, more_may_come=not chunk.ends_in_mid_line)
        waiting = text.Chunk(lines[end:], line_numbers[end:])
        yield text.Chunk(lines[:end], line_numbers[:end], chunk.ends_in_mid_line), spanning
    yield waiting, _spanning(waiting.lines, part.header, more_may_come=False)[0]


def _spanning(lines: pa.Array, header: _Header, more_may_come: bool) -> tuple[dict[int, Any], int]:
    """The rows that begin with an odd number of quotes, and where the last whole row ends.

    Such a row runs to the next such line if that makes a good row, and is then given as its cells
    and its count of lines. So a stray quote spoils its own line and swallows no others.
    """
    ends, data = text_bytes(lines)
    quotes = np.flatnonzero(data[ends[0] : ends[-1]] == ord('"'))
    odd = np.flatnonzero(np.diff(quotes.searchsorted(ends - ends[0])) % 2).tolist()
    rows: dict[int, Any] = {}
    end = 0
    for first, last in zip(odd, [*odd[1:], None], strict=False):
        if first < end:
            continue
        if last is None and more_may_come and ends[-1] - ends[first] < text.MAX_LINE_CHARACTERS:
            return rows, first
        rows[first] = None, 1
        # Most stray quotes show at once, in a row that the first two lines would end too soon.
        if last and len(header.split(lines[first : first + 2].to_pylist(), strict=False)) == 1:
            found = header.split(lines[first : last + 1].to_pylist(), strict=True)
            if len(found) == 1 and header.fits(found[0]):
                rows[first], end = (found[0], last + 1 - first), last + 1
    return rows, len(lines)


def _in_bulk(
    lines: pa.Array, rows: Array, header: _Header, positions: dict[str, int]
) -> tuple[dict[str, pa.Array], Array]:
    """The cells of these lines, and which lines they are: the others are not plain rows."""
    ends, data = text_bytes(lines if len(rows) == len(lines) else lines.take(arrow(rows)))
    names, skipped = [str(position) for position in range(header.width)], []
    used = dict.fromkeys((names[at] for at in positions.values() or [0]), pa.string())
    table = pa.csv.read_csv(
        pa.BufferReader(data[ends[0] : ends[-1]]),
        pa.csv.ReadOptions(use_threads=False, block_size=int(ends[-1]) + 1, column_names=names),
        pa.csv.ParseOptions(
            delimiter=header.delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=lambda row: skipped.append(row.number - 1) or "skip",  # type: ignore[func-returns-value]
        ),
        pa.csv.ConvertOptions(check_utf8=False, column_types=used, include_columns=list(used)),
    )
    # Quotes can pair up in number and still run on into the next line, or past the last.
    if len(table) + len(skipped) != len(rows) or _runs_on(lines[rows[-1]].as_py(), header):
        table, rows, skipped = table[:0], rows[:0], []
    # A row whose cells are blank or headings may be no row at all.
    doubtful = np.arange(len(table))
    for name, at in positions.items():
        cells = table[names[at]] if len(doubtful) == len(table) else table[names[at]].take(doubtful)
        cells = pc.utf8_trim(cells, ' \t\ufeff"')
        doubtful = doubtful[numbers(pc.or_(pc.equal(cells, ""), pc.equal(cells, name)))]
    rows = np.delete(rows, skipped)
    if len(doubtful):
        table, rows = (
            table.take(np.delete(np.arange(len(rows)), doubtful)),
            np.delete(rows, doubtful),
        )
    return {name: whole(table[names[at]]) for name, at in positions.items()}, rows


def _runs_on(line: str, header: _Header) -> bool:
    return '"' in line and len(header.split([line, "\n"])) < 2


def _one_by_one(
    chunk: text.Chunk, rows: dict[int, Any], part: Part, positions: dict[str, int]
) -> Raw:
    """`rows` are the lines to read, each with its cells where those are known."""
    header, line_numbers = part.header, []
    table: list[list[str]] = []
    problems: dict[int, str] = {}
    places = sorted(rows)
    for row, line in zip(places, chunk.lines.take(places).to_pylist(), strict=True):
        cells: list[str] = rows[row] or next(iter(header.split([line])), [])
        stripped = [cell.strip() for cell in cells]
        problem = None
        if not rows[row] and _runs_on(line, header):
            problem = "a quote is not closed"
        elif not any(stripped) or header.names[1:] == stripped[1 : len(header.names)] != []:
            continue  # an empty row, or the header of a further file joined on
        elif not header.fits(cells):
            problem = f"the row has {len(cells)} cells and the header {len(header.names)}"
        if problem:
            is_last = chunk.ends_in_mid_line and row == len(chunk.lines) - 1
            if is_last and len(cells) <= header.width:
                raise text.cut_short(chunk.numbers[row])
            problems[len(table)] = f"{problem}: {line[:80].rstrip()!r}"
        table.append([""] * header.width if problem else stripped if header.padded else cells)
        line_numbers.append(chunk.numbers[row])
    columns = {n: pa.array([row[at] for row in table], pa.string()) for n, at in positions.items()}
    return Raw(columns, len(table), text.locator(part, line_numbers), problems, "csv")

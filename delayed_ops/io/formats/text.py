"""What the text formats share: a file as chunks of whole lines, in bounded memory."""

import codecs
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import compress
from typing import Any, NamedTuple

import pyarrow as pa

from delayed_ops.columns.conversion import Column, to_batch
from delayed_ops.columns.layout import OUR_COLUMNS, Layout
from delayed_ops.columns.names import Needs
from delayed_ops.errors import InputError
from delayed_ops.io.files import InputFile
from delayed_ops.io.formats.base import open_stream
from delayed_ops.tables.batch import Batch

MAX_LINE_CHARACTERS = 16 << 20
CHUNK_BYTES = 12 << 20
BLOCK_LINES = 500
HEAD_BYTES = 1 << 20  # read to learn a file's columns


class Chunk(NamedTuple):
    text: str  # Each line ends with "\n", however it was saved.
    lines: range  # their numbers in the file
    ends_in_mid_line: bool = False  # It is the file's last line, which had no line break.

    def blocks(self) -> Iterator["Chunk"]:
        """Its lines in small parts, so that a bad line slows the reading of few others."""
        lines = self.text.split("\n")
        for start in range(0, len(self.lines), BLOCK_LINES):
            numbers = self.lines[start : start + BLOCK_LINES]
            text = "\n".join([*lines[start : start + len(numbers)], ""])
            yield Chunk(text, numbers, self.ends_in_mid_line)

    def filled_lines(self) -> Sequence[int]:
        """The numbers of the lines that are not empty."""
        return list(compress(self.lines, self.text.split("\n")))


class Cells(NamedTuple):
    """Rows as a parser gives them, under our column names."""

    columns: Mapping[str, Column]
    lines: Sequence[int]  # of each row
    problems: Mapping[int, str]  # by row

    def to_batch(self, file: InputFile, needs: Needs, layout: Layout) -> Batch:
        def locate(row: int) -> str:
            return f"{file.path} line {lines[row]}"

        lines = self.lines  # alone, so that the batch does not keep the cells alive
        return to_batch(self.columns, needs, layout, locate, self.problems)


def parse(
    chunk: Chunk, in_bulk: Callable[[Chunk], Cells | None], one_by_one: Callable[[Chunk], Cells]
) -> Cells:
    """In bulk, but for the blocks of lines that `in_bulk` will not take."""
    if whole := in_bulk(chunk):
        return whole
    blocks = [in_bulk(block) or one_by_one(block) for block in chunk.blocks()]
    lines: list[int] = []
    problems: dict[int, str] = {}
    for block in blocks:
        problems |= {len(lines) + row: problem for row, problem in block.problems.items()}
        lines += block.lines
    columns = {name: _joined([b.columns[name] for b in blocks]) for name in blocks[0].columns}
    return Cells(columns, lines, problems)


def _joined(parts: list[Any]) -> Column:
    """Arrow's columns and Python's lists, as Arrow's where they are of one type."""
    kinds = {part.type for part in parts if not isinstance(part, list)}
    with suppress(pa.ArrowException, ValueError, TypeError, OverflowError):
        # Left to infer, since Arrow would cut 1.5 down to fit a column of integers.
        tables = [pa.table({"cells": part}) for part in parts]
        joined = pa.concat_tables(tables, promote_options="permissive")["cells"]
        if {joined.type} == kinds:
            return joined
    return [cell for p in parts for cell in (p if isinstance(p, list) else p.to_pylist())]


def read_chunks(file: InputFile, layout: Layout, size: int) -> Iterator[Chunk]:
    encoding = codecs.lookup(layout.encoding).name
    decoder = io.IncrementalNewlineDecoder(
        codecs.getincrementaldecoder("utf-8-sig" if encoding == "utf-8" else encoding)(), True
    )
    rest, line = "", 1
    with open_stream(file) as stream:
        while True:
            data = stream.read(size)
            try:
                text = rest + decoder.decode(data, final=not data)
            except UnicodeError as error:
                raise _not_text(
                    line + data.count(b"\n", 0, getattr(error, "start", 0)), layout
                ) from None
            if line == 1 and "\0" in text[:8]:  # Binary files and UTF-16 can pass as UTF-8.
                raise _not_text(line, layout)
            end = text.rfind("\n") + 1
            if (text.find("\n") if end else len(text)) > MAX_LINE_CHARACTERS:
                raise InputError(f"line {line} is past the limit of 16 MiB")
            rest, lines = text[end:], range(line, line + text.count("\n"))
            if lines:
                yield Chunk(text[:end], lines)
            line = lines.stop
            if not data:
                break
    if rest.strip("\x1a"):  # Some Windows tools end a file with Ctrl-Z.
        yield Chunk(rest + "\n", range(line, line + 1), ends_in_mid_line=True)


def sought_names(layout: Layout) -> set[str]:
    """Every name under which a column might be of use."""
    return {*OUR_COLUMNS, *layout.carry}.union(*layout.renames(None).values())


def cut_short(line: int) -> InputError:
    return InputError(f"it is cut short: line {line}, its last, is not a whole row")


def _not_text(line: int, layout: Layout) -> InputError:
    return InputError(
        f"line {line} is not {layout.encoding.upper()} text: save the file as UTF-8, or name its"
        " encoding with --encoding, such as cp1252 or utf-16"
    )

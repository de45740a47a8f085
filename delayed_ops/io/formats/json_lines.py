"""JSON Lines input: Arrow's reader where a chunk is regular, and Python's where it is not."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from delayed_ops.columns.conversion import DEFAULT_LEARNER, NUMBER_COLUMNS
from delayed_ops.columns.layout import Layout
from delayed_ops.columns.names import Needs, Path, Shape, find, select
from delayed_ops.columns.rows import values_at
from delayed_ops.columns.tables import columns_at
from delayed_ops.errors import InputError
from delayed_ops.io.files import InputFile
from delayed_ops.io.formats import text
from delayed_ops.io.formats.base import Part, part_by_part
from delayed_ops.tables.batch import Batch

MAX_DEPTH = 100  # of a path to a column; Python's parser has its own limit for a line
_SAMPLED_LINES = 20
_BYTES_A_THREAD = 1 << 20  # A longer line is left to Python.
_ARROW_TYPES = {
    int: pa.int64(),
    float: pa.float64(),
    bool: pa.bool_(),
    list: pa.list_(pa.float64()),
}


def shape(file: InputFile, layout: Layout) -> dict[str, Any]:
    """The keys at the start of the file, each with an example of its values."""
    examples: dict[str, Any] = {}
    for chunk in text.read_chunks(file, layout, text.HEAD_BYTES):
        sample = chunk.text.lstrip().split("\n", _SAMPLED_LINES)[:_SAMPLED_LINES]
        records, _, problems = _parse(sample, 0)
        if not records:
            continue
        if len(problems) == len(records) or sample[0].strip() in ("[", "{"):
            raise InputError(
                f"it is not JSON Lines, which has one object on each line: {problems[0]}."
                " `jq -c '.[]'` converts an array, and `jq -c .` indented objects"
            )
        _note_keys(examples, records)
        _note_rare_keys(examples, chunk, text.sought_names(layout))
        break
    return examples


def divide(file: InputFile, needs: Needs, layout: Layout) -> list[Part]:
    if not any(chunk.text.strip() for chunk in text.read_chunks(file, layout, 1024)):
        return []
    select(shape(file, layout), needs, layout)
    return [Part(file, file.size)]


@part_by_part
def read(part: Part, needs: Needs, layout: Layout) -> Iterator[Batch]:
    examples = shape(part.file, layout)
    names_learners = "learner_id" in select(examples, needs, layout)
    sought = {*needs.used, *layout.carry, *needs.carry}.union(*layout.renames(needs.kind).values())
    for chunk in text.read_chunks(part.file, layout, text.CHUNK_BYTES):
        _note_rare_keys(examples, chunk, sought)
        paths = select(examples, needs, layout)
        in_bulk = partial(_in_bulk, paths, pa.schema(_fields(paths, examples)))
        cells = text.parse(chunk, in_bulk, partial(_one_by_one, paths, examples))
        batch = cells.to_batch(part.file, needs, layout)
        yield batch if names_learners else _with_default_learner(batch)


def _one_by_one(paths: dict[str, Path], examples: dict[str, Any], chunk: text.Chunk) -> text.Cells:
    records, lines, problems = _parse(chunk.text.split("\n"), chunk.lines.start)
    if problems and chunk.ends_in_mid_line and chunk.text.startswith("{"):
        raise text.cut_short(chunk.lines.start)
    _note_keys(examples, records[:: 1 + len(records) // 10])
    columns = {name: values_at(records, path) for name, path in paths.items()}
    return text.Cells(columns, lines, problems)


def _in_bulk(paths: dict[str, Path], schema: pa.Schema, chunk: text.Chunk) -> text.Cells | None:
    # Arrow pays no heed to lines. JSON has `}` before `{` only between values, so this and the
    # count of rows prove that each line is one object.
    if chunk.text.count("}\n{") != len(chunk.lines) - 1 or not chunk.text.startswith("{"):
        return None
    data = chunk.text.encode()
    try:
        table = pa.json.read_json(
            pa.BufferReader(data),
            pa.json.ReadOptions(block_size=_BYTES_A_THREAD),
            pa.json.ParseOptions(schema, unexpected_field_behavior="ignore"),
        )
        table.validate(full=True)
    except pa.ArrowException:
        return None
    if len(table) != len(chunk.lines):
        return None
    return text.Cells(columns_at(table, paths), chunk.lines, {})


def _fields(paths: dict[str, Path], examples: Shape) -> list[tuple[str, pa.DataType]]:
    """Types for the used keys only. Left to infer, Arrow would read some ids as dates."""
    fields = {}
    for name, (key, *steps) in paths.items():
        if steps:
            below = {name: path[1:] for name, path in paths.items() if path[0] == key and path[1:]}
            fields[key] = pa.struct(_fields(below, examples[key]))
        elif name in NUMBER_COLUMNS and (examples[key] is None or type(examples[key]) is int):
            fields.setdefault(key, pa.float64())
        else:
            fields.setdefault(key, _ARROW_TYPES.get(type(examples[key]), pa.string()))
    return list(fields.items())


def _parse(lines: Iterable[str], first: int) -> tuple[list[Any], list[int], dict[int, str]]:
    """A record and a number for each line that is not blank, and what is wrong with some."""
    records: list[Any] = []
    numbers, problems = [], {}
    for number, line in enumerate(lines, first):
        if not (line := line.strip().removeprefix("\ufeff")):
            continue
        try:
            record, problem = json.loads(line), "the line is not a JSON object"
        except RecursionError:
            record, problem = None, "the line is nested too deeply"
        except ValueError as error:
            record, problem = (
                None,
                f"the line is not JSON ({getattr(error, 'msg', 'a number is too long')})",
            )
        if not isinstance(record, dict):
            problems[len(records)] = f"{problem}: {line[:80]!r}"
            record = {}
        records.append(record)
        numbers.append(number)
    return records, numbers, problems


def _note_keys(examples: dict[str, Any], records: Iterable[Any], depth: int = 0) -> None:
    for record in records:
        for key, value in record.items():
            if isinstance(value, dict) and depth < MAX_DEPTH:
                if not isinstance(examples.get(key), dict):
                    examples[key] = {}
                _note_keys(examples[key], [value], depth + 1)
            elif examples.get(key) is None:
                examples[key] = value


def _note_rare_keys(examples: dict[str, Any], chunk: text.Chunk, sought: set[str]) -> None:
    """Writers leave out the keys of nulls, so a useful one may first come on any line."""
    if not (unseen := [name for name in sought if not find(examples, name)]):
        return
    # In any of the spellings that `find` takes.
    letters = (re.findall(r"[^\s_-]", name.rpartition(".")[2]) for name in unseen)
    keys = (r"[\s_-]*".join(map(re.escape, key)) for key in letters)
    pattern = rf'(?i)[".][\s_-]*({"|".join(keys)})[\s_-]*"\s*:'
    whole = pa.array([chunk.text])
    if not pc.match_substring_regex(whole, pattern)[0].as_py():
        return
    lines = pc.split_pattern(whole, "\n").flatten()
    hits = lines.filter(pc.match_substring_regex(lines, pattern)).to_pylist()
    _note_keys(examples, _parse(hits, 0)[0])


def _with_default_learner(batch: Batch) -> Batch:
    index = batch.table.schema.get_field_index("learner_id")
    learners = batch.table.column(index).fill_null(DEFAULT_LEARNER)
    return Batch(batch.table.set_column(index, "learner_id", learners), batch.locate)

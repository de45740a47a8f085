"""Users' SQL: a condition or a value, worked out for each row from that row alone."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import combinations, islice, product
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from delayed_ops.columns import json_text
from delayed_ops.columns.arrays import without_empties
from delayed_ops.columns.conversion import TARGETS, Converted, convert
from delayed_ops.columns.layout import Layout
from delayed_ops.columns.paths import TEXT_TYPES, Column
from delayed_ops.columns.sql import SqlError, query, quoted
from delayed_ops.errors import InputError, SettingsError
from delayed_ops.tables.arrays import nulls

MAX_CHARACTERS = 10_000
_MOST_TYPINGS = 500
_AS_NUMBER, _AS_TIME = "loss", "event_time"  # our columns that read text in those ways
_ARITHMETIC = ("*", "/", "//", "%", "**", "^")  # `+` and `-` also take times
_ORDERINGS = ("COMPARE_LESS", "COMPARE_GREATER", "COMPARE_BETWEEN")
_OF_LISTS = re.compile(r"(list|array)_(?!value|pack)")
_BARE_NAME = re.compile(r"(?!(?i:true|false|null)$)[^\W\d][\w.]*")


class Expression:
    """Its `names` are the columns or dotted paths that it reads.

    CSV and JSON have no types that hold for a whole column, so a column of text is read as
    numbers, times or lists where the expression needs that. What other rows hold never matters.
    """

    def __init__(self, text: str) -> None:
        """Raises SqlError for anything but one expression over one row."""
        if len(text) > MAX_CHARACTERS:
            raise SqlError(f"it is past the limit of {MAX_CHARACTERS:,} characters")
        self.text = text
        self.names: list[str] = []
        self._numeric: set[str] = set()
        self._lists: set[str] = set()
        self._typings: dict[tuple[pa.DataType, ...], Mapping[str, str]] = {}
        tree, frame = (_parse(f"SELECT ({inner}\n)") for inner in (text, "1"))
        selected = tree["statements"][0]["node"].get("select_list", [])
        frame["statements"][0]["node"]["select_list"] = selected[:1]
        if tree != frame:
            raise SqlError("it is not one expression")
        self._rename(selected, frozenset())
        [sql] = query(f"SELECT json_deserialize_sql({quoted(json.dumps(tree))})", _=pa.nulls(1))
        self._sql = sql[0].as_py().removeprefix("SELECT ")
        self._lists &= set(self.names)  # not a lambda's parameter
        try:
            self._run(dict.fromkeys(self.names, pa.nulls(0)), 0, False)
        except SqlError as error:
            if re.search("TRY|in try|UNNEST", str(error)):
                raise SqlError("its value does not come from one row alone") from None
            if "Catalog Error" in str(error):
                raise

    def evaluate(
        self, columns: Mapping[str, Column], size: int, layout: Layout, condition: bool = False
    ) -> Converted:
        """A row where it fails, or is null for want of a cell that can be read, has a problem."""
        given = {name: _for_sql(columns[name]) for name in self.names}
        for name in self._lists:
            if given[name].type == pa.string():
                [given[name]] = query("SELECT TRY_CAST(v AS VARCHAR[]) FROM t", v=given[name])
        problems: dict[int, str] = {}
        needs_option = None
        for name, like in self._typing(given).items():
            source = columns[name]
            source = json_text.typed(source) if _is_json(source) else source
            given[name], unread, row = convert(name, source, layout, like)
            problems |= unread
            needs_option = needs_option if row is None else row
        try:
            boxed = self._run(given, size, condition)
        except SqlError as error:
            raise InputError(f"{self.text} cannot be worked out: {self._plain(error)}") from None
        values = boxed.flatten()
        if boxed.null_count:
            values = json_text.where(pc.list_element(boxed, 0), boxed.is_valid())
        if problems:
            is_null = nulls(values)
            problems = {r: p for r, p in problems.items() if is_null[r] or r == needs_option}
        for row in np.flatnonzero(nulls(boxed)).tolist():
            problems.setdefault(row, f"{self.text[:200]} cannot be worked out for this row")
        return Converted(values, problems, needs_option)

    def _run(self, given: Mapping[str, pa.Array], size: int, condition: bool) -> pa.Array:
        """Each value is in a list, which is null where it failed. TRY also refuses aggregates."""
        sql = f"CAST({self._sql} AS BOOLEAN)" if condition else self._sql
        columns = {f"column_{at}_": given[name] for at, name in enumerate(self.names)}
        return query(f"SELECT TRY([{sql}]) FROM t", _=pa.nulls(size), **columns)[0]

    def _typing(self, given: Mapping[str, pa.Array]) -> Mapping[str, str]:
        """The fewest columns of text to read as numbers or times, for DuckDB to accept it."""
        types = tuple(column.type for column in given.values())
        if types not in self._typings:
            texts = [name for name in given if given[name].type == pa.string()]
            certain = {name: _AS_NUMBER for name in texts if name in self._numeric}
            complaints = []
            for guess in islice(_typings([n for n in texts if n not in certain]), _MOST_TYPINGS):
                typing = certain | guess
                empty = {name: pa.nulls(0, TARGETS[like].type) for name, like in typing.items()}
                try:
                    self._run(
                        {name: column[:0] for name, column in given.items()} | empty, 0, False
                    )
                    break
                except SqlError as error:
                    complaints.append(self._plain(error))
            else:
                raise InputError(f"{self.text} does not fit its columns' types: {complaints[0]}")
            self._typings[types] = typing
        return self._typings[types]

    def _rename(self, node: Any, bound: frozenset[str]) -> None:
        """Point each name at a column of our making. `bound` are the parameters of lambdas."""
        if isinstance(node, list):
            for item in node:
                self._rename(item, bound)
        if not isinstance(node, dict):
            return
        if node.get("class") in ("SUBQUERY", "STAR", "POSITIONAL_REFERENCE", "PARAMETER"):
            raise SqlError(
                "it may name only the row's own columns, with no subquery. A dotted path"
                " reaches into a list of keys and values, as event_params.page.string_value"
            )
        if node.get("syntax_type") == "LAMBDA_KEYWORD":
            parameters = [node["lhs"], *_operands(node["lhs"])]
            bound |= set(filter(None, map(_name_in, parameters)))
        if (name := _name_in(node)) and node["column_names"][0] not in bound:
            self.names += [] if name in self.names else [name]
            node["column_names"] = [f"column_{self.names.index(name)}_"]
        elif node.get("type") == "ARRAY_EXTRACT" or _OF_LISTS.match(node.get("function_name", "")):
            # Given a list as text, DuckDB would take its first character for its first item.
            self._lists.update(name for name in map(_name_in, _operands(node)[:1]) if name)
        elif _wants_numbers(node):
            self._numeric.update(filter(None, map(_name_in, _operands(node))))
        self._rename(list(node.values()), bound)

    def _plain(self, error: SqlError) -> str:
        return re.sub(r"column_(\d+)_", lambda found: self.names[int(found[1])], str(error))


@lru_cache(maxsize=256)
def expression_in(theirs: str) -> Expression | str:
    """What a `--field` means where it names no column: an expression, or why it is none."""
    try:
        return "" if _BARE_NAME.fullmatch(theirs) else Expression(theirs)
    except SqlError as error:
        return str(error)
    except RecursionError:
        return "it is nested too deeply"


@lru_cache(maxsize=64)
def condition_in(text: str) -> Expression:
    if isinstance(found := expression_in(text + " "), str):  # The space makes a bare name SQL.
        raise SettingsError(f"the condition {text[:200]!r} cannot be used: {found}")
    return found


def _parse(statement: str) -> Any:
    [answer] = query(f"SELECT json_serialize_sql({quoted(statement)})", _=pa.nulls(1))
    tree = json.loads(answer[0].as_py())
    if tree["error"]:
        raise SqlError(tree["error_message"])
    return tree


def _name_in(node: Mapping[str, Any]) -> str:
    return ".".join(node["column_names"]) if node.get("class") == "COLUMN_REF" else ""


def _operands(node: Mapping[str, Any]) -> list[Any]:
    sides = [node[side] for side in ("left", "right", "input", "lower", "upper") if side in node]
    return sides + node.get("children", []) + [a["expression"] for a in node.get("arguments", [])]


def _wants_numbers(node: Mapping[str, Any]) -> bool:
    """Given text, DuckDB would round 0.6 to compare it with 1, and would put 10 before 9."""
    if not str(node.get("type")).startswith("COMPARE_"):
        return node.get("function_name") in _ARITHMETIC
    operands = _operands(node)
    return (node["type"].startswith(_ORDERINGS) and all(map(_name_in, operands))) or any(
        side.get("literal", {}).get("kind") in ("INTEGER", "NUMERIC")
        or side.get("function_name") in _ARITHMETIC
        for side in operands
    )


def _typings(names: list[str]) -> Iterator[dict[str, str]]:
    for count in range(len(names) + 1):
        for likes in product((_AS_NUMBER, _AS_TIME), repeat=count):
            for chosen in combinations(names, count):
                yield dict(zip(chosen, likes, strict=True))


def _is_json(column: Column) -> bool:
    return not isinstance(column, list) and column.type == json_text.JSON


def _for_sql(column: Column) -> pa.Array:
    if isinstance(column, list):
        column = json_text.marked(pa.array([json_text.dumped(v) for v in column], pa.string()))
    if _is_json(column):
        column = json_text.unquoted(column)
    if isinstance(column, pa.DictionaryArray):
        column = column.dictionary_decode()
    return without_empties(column) if column.type in TEXT_TYPES else column

"""An Avro schema, as the program that `avro_scan` runs and the tree of the columns it fills."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from delayed_ops.errors import InputError
from delayed_ops.io.formats import avro_scan as op

MAX_STEPS = 100_000
_KEPT_RECURSIONS = 2  # A record within itself is read this deep, and skipped below.
_PRIMITIVES = {
    "null": (op.WORD, 0),
    "boolean": (op.WORD, 1),
    "float": (op.WORD, 4),
    "double": (op.WORD, 8),
    **dict.fromkeys(("int", "long"), (op.NUMBER, 0)),
    **dict.fromkeys(("string", "bytes"), (op.TEXT, 0)),
}


@dataclass
class Node:
    """A value that is kept. Its children have a value only where it is not null."""

    type: dict[str, Any]
    column: int
    children: dict[Any, "Node"] = field(default_factory=dict)  # fields, branches or parts of items


class Program:
    """`keeps` chooses among the top-level fields. `known` are schemas that this one refers to."""

    def __init__(self, schema: Any, keeps: Callable[[list[str]], list[str]], known: Any = ()):
        self._named: dict[str, dict[str, Any]] = {}
        self._steps: list[list[int]] = []
        self._calls: list[tuple[list[int], dict[str, Any]]] = []
        self._open: list[dict[str, Any]] = []
        self._keeps = keeps
        self.columns = 0
        self.names: list[str] = []  # of all top-level fields
        try:
            *_, top = [self._resolved(each, "") for each in (*known, schema)]
            self.root = self._value(top, keep=True, is_top=True)
            self._add(op.RETURN)
            self._add_subroutines()
        except RecursionError:
            raise InputError("its Avro schema is nested too deeply") from None
        except (KeyError, TypeError, AttributeError, OverflowError) as error:
            raise InputError(f"it is damaged: its Avro schema is not valid ({error})") from None
        if not self.names:
            raise InputError("its Avro values are not records")
        self.steps = np.array(self._steps, np.int64)

    def _resolved(self, schema: Any, namespace: str) -> dict[str, Any]:
        """Every type as a dict, with a name replaced by the very dict that defines it."""
        if isinstance(schema, list):
            return {"type": "union", "branches": [self._resolved(s, namespace) for s in schema]}
        if isinstance(schema, str):
            if schema in _PRIMITIVES:
                return {"type": schema}
            return self._named.get(f"{namespace}.{schema}") or self._named[schema]
        kind, own = schema["type"], dict(schema)
        if kind in ("record", "error", "enum", "fixed"):
            outer = "" if "." in own["name"] else own.get("namespace", namespace)
            name = f"{outer}.{own['name']}" if outer else own["name"]
            self._named[name], namespace = own, name.rpartition(".")[0]
        if kind in ("record", "error"):
            fields = {f["name"] + "": self._resolved(f["type"], namespace) for f in own["fields"]}
            if len(fields) < len(own["fields"]):
                raise KeyError("a field is there twice")
            own.update(type="record", fields=fields)
        elif kind in ("array", "map"):
            inner = self._resolved(own["items" if kind == "array" else "values"], namespace)
            own["parts"] = [inner] if kind == "array" else [{"type": "string"}, inner]
        elif kind not in ("enum", "fixed", *_PRIMITIVES):
            return self._resolved(kind, namespace)
        return own

    def _add(self, operation: int, argument: int = 0) -> list[int]:
        if len(self._steps) >= MAX_STEPS:
            raise InputError(f"its Avro schema is past the limit of {MAX_STEPS:,} fields")
        self._steps.append([operation, argument, op.NONE, op.NONE, 0])
        return self._steps[-1]

    def _value(self, schema: dict[str, Any], keep: bool, is_top: bool = False) -> Node:
        null_branch = op.NONE
        kinds = (
            [branch["type"] for branch in schema["branches"]] if schema["type"] == "union" else []
        )
        if len(kinds) == 2 and kinds.count("null") == 1 and "union" not in kinds:
            null_branch = kinds.index("null")
            schema = schema["branches"][1 - null_branch]
        kind, node = schema["type"], Node(schema, self.columns)
        self.columns += keep
        first = last = self._add(*_PRIMITIVES.get(kind, (op.WORD, 0)))
        repeats = sum(schema is outer for outer in self._open)
        if kind == "record" and (repeats >= _KEPT_RECURSIONS or not keep):
            # Skipping leaves a null, and takes one subroutine however often the record is named.
            node.type = {"type": "null"}
            self._calls.append((self._add(op.CALL), schema))
        elif kind == "record":
            self._open.append(schema)
            kept = self._keeps(list(schema["fields"])) if is_top else schema["fields"]
            self.names += schema["fields"] if is_top else []
            children = {n: self._value(inner, n in kept) for n, inner in schema["fields"].items()}
            node.children = {name: children[name] for name in kept}
            self._open.pop()
        elif kind in ("array", "map"):
            body = len(self._steps)
            node.children = dict(enumerate(self._value(part, keep) for part in schema["parts"]))
            first[:2] = op.LIST, len(self._steps)
            last = self._add(op.ITEM, body)
        elif kind == "union":
            first[:2] = op.UNION, len(kinds)
            entries, exits = [self._add(op.JUMP) for _ in kinds], []
            for at, branch in enumerate(schema["branches"]):
                entries[at][op.ARGUMENT] = len(self._steps)
                node.children[at] = self._value(branch, keep, is_top)
                exits.append(self._add(op.JUMP))
            for jump in exits:
                jump[op.ARGUMENT] = len(self._steps)
        elif kind == "enum":
            first[:2] = op.CHOICE, len([symbol + "" for symbol in schema["symbols"]])
        elif kind == "fixed":
            first[:2] = op.SPAN, range(2**31)[abs(schema["size"]) % 2**31]
        first[op.COLUMN] = last[op.COLUMN] = node.column if keep else op.NONE
        first[op.NULL_BRANCH], first[op.AFTER] = null_branch, len(self._steps)
        return node

    def _add_subroutines(self) -> None:
        starts: dict[int, int] = {}
        for call, record in self._calls:  # It grows meanwhile.
            if id(record) not in starts:
                starts[id(record)] = len(self._steps)
                for inner in record["fields"].values():
                    self._value(inner, keep=False)
                self._add(op.RETURN)
            call[op.ARGUMENT] = starts[id(record)]

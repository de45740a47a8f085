"""The logs of Azure Personalizer and Vowpal Wabbit, whose lines are decisions already joined."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from delayed_ops.columns import json_text
from delayed_ops.columns.names import Sought
from delayed_ops.columns.paths import as_list
from delayed_ops.columns.raw import Raw
from delayed_ops.io.formats import json_lines, text
from delayed_ops.io.formats.base import Piece

_NOTE = "dsjsonnote"  # a key of our own
_NOT_AN_EVENT = "it is not a dsjson event with one action, a cost and a list _multi"


def decode(pieces: Sequence[Piece], frame: Raw, sought: Sought) -> Raw:
    raw = json_lines.decode(pieces, frame, sought._replace(names=sought.names | {_NOTE}))
    notes = as_list(raw.columns.get(_NOTE, [None] * raw.size))
    faults = {row: _NOT_AN_EVENT for row, note in enumerate(notes) if note == "fault"}
    raw = replace(raw, problems={**raw.problems, **faults})
    return raw.only(np.array([note != "skipped" for note in notes], bool))


def _rewrite(chunk: text.Chunk) -> text.Chunk:
    return chunk._replace(lines=pa.array(map(_as_ours, chunk.lines.to_pylist()), pa.string()))


survey = partial(json_lines.survey, rewrite=_rewrite)
pieces = partial(json_lines.pieces, rewrite=_rewrite)


def _as_ours(line: str) -> str:
    try:
        event = json.loads(line)
        row = {key: value for key, value in event.items() if key not in ("c", "a", "p", "o")}
    except (ValueError, AttributeError, RecursionError):
        return line  # The JSON reader says what is wrong with it.
    row |= {"decision_id": event.get("EventId"), "event_time": event.get("Timestamp")}
    if event.get("_skipLearn"):  # It was ranked but never shown.
        return json_text.dumped(row | {_NOTE: "skipped"})
    with suppress(LookupError, TypeError, AttributeError, RecursionError):
        actions = [_features(action) | {"arm": _name(action)} for action in event["c"]["_multi"]]
        shown = event["a"][0] if event.get("a") else event["_label_Action"]  # counted from 1
        chance = event.get("_label_probability") or (event.get("p") or [None])[0]
        row |= {
            "arm": dict(enumerate(actions, 1))[shown]["arm"],
            "probability": chance,
            "reward": 0 - event["_label_cost"],
            "context": _features(event["c"]),
            "candidates": actions,
        }
        return json_text.dumped(row)
    return json_text.dumped(row | {_NOTE: "fault"})


def _name(action: dict[str, Any]) -> str:
    """An action without a name is known by its features, never by its position."""
    own = action.get("i") if isinstance(action.get("i"), dict) else {}
    for name in (action.get("_tag"), own.get("id"), action.get("_id"), action.get("id")):  # type: ignore[union-attr]
        if isinstance(name, str | int) and name != "":
            return str(name)
    return hashlib.sha256(json.dumps(action, sort_keys=True).encode()).hexdigest()[:16]


def _features(record: dict[str, Any]) -> dict[str, Any]:
    """A list of records is one namespace, and keys that begin with `_` are not features."""
    features: dict[str, Any] = {}
    for key, value in record.items():
        if key == "_text" and isinstance(value, str):
            features[key] = value.split()
        elif not key.startswith("_"):
            if type(value) is list and value and all(type(item) is dict for item in value):
                value = {name: inner for item in value for name, inner in item.items()}
            features[key] = _features(value) if type(value) is dict else value
    return features

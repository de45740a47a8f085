"""A learner as bytes for the state, and as JSON for servers."""

import base64
import json
import math
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from delayed_ops.families.contextual import algebra
from delayed_ops.families.contextual.hash_tables import entries_of
from delayed_ops.families.contextual.learner import Learner
from delayed_ops.families.contextual.rare import Weights, rebuilt
from delayed_ops.families.contextual.state import OPEN, Rare, State, new_state
from delayed_ops.serving.contextual import LAYOUT
from delayed_ops.tables.arrays import Array

_OPEN_WORDS_A_PART = 1 << 16
# A rare term is left out of a policy while the data move no mean or deviation of its by this much.
_NEGLIGIBLE = 1e-3


def arrays_of(state: State) -> list[Array]:
    return [array for part in state for array in (part if isinstance(part, Rare) else [part])]


def saved(learner: Learner) -> tuple[str, bytes]:
    """Its names and its arrays' shapes as JSON, and their bytes. Open decisions are apart."""
    state, clock = learner.state, learner.state.clock[0]
    sides = state.rare_context, state.rare_arms
    of_context, of_arms = (
        Rare(entries_of(side.table), side.evidence[:used])
        for side, used in zip(sides, clock["rare_rows"], strict=True)
    )
    in_use = state._replace(
        covariances=state.covariances[:, *np.triu_indices(len(state.columns))],
        rare_context=of_context,
        rare_arms=of_arms,
        arms=state.arms[: clock["arms"]],
        sample=state.sample[: clock["sample_words"]],
        open=state.open[:0],
        open_words=state.open_words[:0],
    )
    arrays, rooms = arrays_of(in_use), [len(side.evidence) for side in sides]
    header = {"names": learner.names, "shapes": [array.shape for array in arrays], "rooms": rooms}
    return json.dumps(header), b"".join(array.tobytes() for array in arrays)


def loaded(text: str, data: bytes) -> Learner:
    header, arrays, at, empty = json.loads(text), [], 0, new_state()
    for like, shape in zip(arrays_of(empty), header["shapes"], strict=True):
        size = math.prod(shape) * like.itemsize
        arrays.append(np.frombuffer(bytearray(data[at : at + size]), like.dtype).reshape(shape))
        at += size
    rest, rooms = iter(arrays), iter(header["rooms"])
    parts: list[Any] = []
    for part in empty:
        if isinstance(part, Rare):
            entries, evidence = next(rest), next(rest)
            parts.append(rebuilt(entries, evidence, evidence.shape[1], next(rooms)))
        else:
            parts.append(next(rest))
    state = State(*parts)
    covariances, upper = (
        np.empty((*state.means.shape, len(state.columns))),
        np.triu_indices(len(state.columns)),
    )
    covariances[:, *upper] = covariances[:, *upper[::-1]] = state.covariances
    return Learner(state._replace(covariances=covariances), header["names"])


def open_parts(learner: Learner) -> Iterator[tuple[bytes, bytes]]:
    """Its open decisions and their words, in parts of a bounded size."""
    decisions, words = learner.still_open()
    for start in range(0, max(len(words), len(decisions) * OPEN.itemsize // 8), _OPEN_WORDS_A_PART):
        part = slice(8 * start, 8 * (start + _OPEN_WORDS_A_PART))
        yield decisions.view(np.uint8)[part].tobytes(), words.view(np.uint8)[part].tobytes()


def _packed(array: Array, kind: str) -> str:
    return base64.b64encode(zlib.compress(array.astype(kind).tobytes(), 1)).decode()


def model_text(learner: Learner, exploration: float) -> str:
    """What `serving.contextual.Scorer` reads."""
    state, (of_context, of_arms) = learner.state, learner.rare_weights()
    model = {
        "kind": "contextual",
        "layout": LAYOUT,
        "exploration": exploration,
        "context": _side(state.context_terms, state.columns, learner.names["context"], of_context),
        "arm": _side(state.arm_terms, state.blocks, learner.names["arm"], of_arms),
        "priors": _packed(state.priors, "<f4"),
        "means": _packed(state.means, "<f4"),
        "factors": _packed(algebra.factors(state.covariances), "<f2"),
        "kernels": {
            "inputs": state.kernel_inputs.tolist(),
            "columns": state.kernel_columns.tolist(),
            "centres": _packed(state.centres, "<f4"),
            "scale": float(state.clock["kernel_scale"][0]),
        },
    }
    return json.dumps(model, separators=(",", ":"))


def _side(terms: Array, slots: Array, names: dict[str, Any], rare: Weights) -> dict[str, Any]:
    moved = np.maximum(np.abs(rare.means), rare.priors**0.5 - rare.variances**0.5)
    kept = moved.max(axis=1) > _NEGLIGIBLE
    return {
        "groups": names["groups"],
        "opposite": names.get("opposite"),
        "slots": [
            [group, round(share, 3), text]
            for (_, group, _, share), text in zip(slots.tolist(), names["texts"], strict=True)
        ],
        "terms": [
            term if term[-1] else (*term[:3], term[5]) for term in entries_of(terms).tolist()
        ],
        "rare_keys": _packed(rare.keys[kept], "<u4"),
        "rare_means": _packed(rare.means[kept], "<f2"),
        "rare_deviations": _packed(rare.variances[kept] ** 0.5, "<f2"),
    }

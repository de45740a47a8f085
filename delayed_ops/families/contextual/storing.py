"""A learner as bytes for the state, and as JSON for servers."""

import base64
import json
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from delayed_ops.families.contextual import algebra
from delayed_ops.families.contextual.learner import Learner
from delayed_ops.families.contextual.state import OPEN, State, new_state
from delayed_ops.families.contextual.vocabulary import entries_of
from delayed_ops.serving.contextual import CROSS_PARTS, LAYOUT
from delayed_ops.tables.arrays import Array

_OPEN_WORDS_A_PART = 1 << 16
# A cross is left out of a policy while the data move its mean and its deviation by less than this.
_NEGLIGIBLE = 2e-3


def saved(learner: Learner) -> tuple[str, bytes]:
    """Its names and its arrays' shapes as JSON, and their bytes. Open decisions are apart."""
    state, clock = learner.state, learner.state.clock[0]
    arrays = state._replace(
        sample=state.sample[: clock["sample_words"]],
        arms=state.arms[: clock["arms"]],
        crosses=entries_of(state.crosses),
        open=state.open[:0],
        open_words=state.open_words[:0],
    )
    shapes = [array.shape for array in arrays]
    arrays = arrays._replace(covariances=state.covariances[:, *np.triu_indices(len(state.columns))])
    header = {"names": learner.names, "shapes": shapes, "room": len(state.crosses)}
    return json.dumps(header), b"".join(array.tobytes() for array in arrays)


def loaded(text: str, data: bytes) -> Learner:
    header, arrays, at = json.loads(text), [], 0
    for name, like, shape in zip(State._fields, new_state(), header["shapes"], strict=True):
        if name == "covariances":
            upper, array = np.triu_indices(shape[1]), np.empty(shape)
            flat = np.frombuffer(data, float, shape[0] * len(upper[0]), at)
            array[:, *upper] = array[:, *upper[::-1]] = flat.reshape(shape[0], -1)
        else:
            flat = np.frombuffer(data, like.dtype, int(np.prod(shape)), at)
            array = flat.reshape(shape).copy()
        arrays.append(array)
        at += flat.nbytes
    learner = Learner(State(*arrays), header["names"])
    learner.keep_crosses(learner.state.crosses, header["room"])
    return learner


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
    state, crosses = learner.state, entries_of(learner.state.crosses)
    prior = state.priors[crosses["context"], crosses["arm"]]
    variance = prior / (1 + prior * crosses["precision"])
    moved = np.maximum(np.abs(crosses["pull"] * variance), prior**0.5 - variance**0.5)
    crosses = crosses[moved > _NEGLIGIBLE]
    parts = {"context": crosses["key"] >> 32, "arm": crosses["key"]}
    model = {
        "kind": "contextual",
        "layout": LAYOUT,
        "exploration": exploration,
        "context": _side(state.context_terms, state.columns, learner.names["context"]),
        "arm": _side(state.arm_terms, state.blocks, learner.names["arm"]),
        "priors": _packed(state.priors, "<f4"),
        "means": _packed(state.means, "<f4"),
        "factors": _packed(algebra.factors(state.covariances), "<f2"),
        "kernels": {
            "inputs": state.kernel_inputs.tolist(),
            "columns": state.kernel_columns.tolist(),
            "centres": _packed(state.centres, "<f4"),
            "scale": float(state.clock["kernel_scale"][0]),
        },
        "crosses": {
            name: _packed(parts[name] if name in parts else crosses[name], kind)
            for name, kind in CROSS_PARTS
        },
    }
    return json.dumps(model, separators=(",", ":"))


def _side(terms: Array, slots: Array, names: dict[str, Any]) -> dict[str, Any]:
    return {
        "groups": names["groups"],
        "slots": [
            [*slot[:2], round(slot[3], 3), text]
            for slot, text in zip(slots.tolist(), names["texts"], strict=True)
        ],
        "terms": [term if term[-1] else term[:3] for term in entries_of(terms).tolist()],
    }

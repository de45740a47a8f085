"""What a contextual policy has learned: which features matter, and who gets which arm.

It reads the weights of the frequent features alone, as rare ones have no names in a policy.
"""

import json
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from delayed_ops.serving.contextual import CONSTANT, KERNEL, unpacked
from delayed_ops.tables.arrays import Array

_FEATURES, _GROUPS, _FAVOURED = 10, 12, 2
_LEAST_SHARE = 0.01  # of all the effect, for a feature to be shown
_LEAST_LIFT = 0.05  # in log-odds


class Group(NamedTuple):
    who: str
    share: float | None  # of the requests. None for the high or low end of a number.
    favoured: list[tuple[str, str]]  # an arm or a feature of arms, and by how much


class Features(NamedTuple):
    matter: list[tuple[str, float]]  # each with its share of the variance between candidates
    groups: list[Group]


class _Slots(NamedTuple):
    groups: Array
    shares: Array
    is_number: Array
    fields: list[str]
    names: list[str]


def _slots(side: dict[str, Any]) -> _Slots:
    groups, shares, texts = zip(*side["slots"], strict=True)
    fields = [side["groups"][group][0] for group in groups]
    names = [
        field if text is None else text if field in ("arm", "match") else f"{field} = {text}"
        for field, text in zip(fields, texts, strict=True)
    ]
    is_number = np.array([text is None for text in texts])
    sizes = np.where(is_number, 1.0, (1.0, *shares[1:]))  # their mean squares
    return _Slots(np.array(groups), sizes, is_number, fields, names)


def _centred(weights: Array, slots: _Slots) -> Array:
    """What all the values of a category have in common moves to the constant, in row 0."""
    weights = weights.copy()
    for group in set(slots.groups[~slots.is_number].tolist()) - {CONSTANT}:
        own = slots.groups == group
        if own.sum() > 1 and (total := slots.shares[own].sum()) > 0.5:
            mean = slots.shares[own] @ weights[own] / total
            weights[own] -= mean
            weights[0] += mean * total
    return weights


def describe(model_json: str) -> Features:
    model = json.loads(model_json)
    blocks = model["arm"]["slots"]
    weights = unpacked(model["means"], "<f4").reshape(len(blocks), -1).astype(float)
    if model["arm"]["opposite"]:  # the second of two arms, which share a block
        block, name = model["arm"]["opposite"]
        blocks.append([blocks[block][0], 1 - blocks[block][1], name])
        weights = np.vstack([weights, -weights[block]])
    context, arms = _slots(model["context"]), _slots(model["arm"])
    weights = _centred(weights, arms).T  # a row for each of the context's columns
    weights[:, 0] = 0  # What all candidates share changes no choice.
    effects: Any = Counter()
    if kernels := model["kernels"]["columns"]:
        # Over their centres, which lie where the requests do: a slope for each number, and a rest.
        inputs = model["kernels"]["inputs"]
        centres = unpacked(model["kernels"]["centres"], "<f4").reshape(len(inputs), -1).T
        distances = ((centres[:, None] - centres) ** 2).sum(axis=2)
        curves = np.exp(-model["kernels"]["scale"] * distances) @ weights[kernels]
        design = np.column_stack([np.ones(len(centres)), centres])
        slopes = np.linalg.solve(
            design.T @ design + 0.1 * np.eye(len(inputs) + 1), design.T @ curves
        )
        weights[[0, *inputs]] += slopes
        rest = (curves - design @ slopes).var(axis=0) @ arms.shares
        named = list(dict.fromkeys(context.fields[column] for column in inputs))
        effects[f"curves in {', '.join(named[:3])}{', …' * (len(named) > 3)}"] = float(rest)
        weights[kernels] = 0
    weights = _centred(weights, context)

    variances = context.shares[:, None] * weights**2 * arms.shares
    for field, variance in zip(context.fields[1:], variances[1:].sum(axis=1), strict=True):
        effects[field] += variance
    for field, variance in zip(arms.fields[1:], variances[0, 1:], strict=True):
        effects["the arm, for everyone" if field == "arm" else f"{field}, for everyone"] += variance
    total = sum(effects.values()) or 1.0
    matter = [(name, float(effect / total)) for name, effect in effects.most_common(_FEATURES)]

    groups = []
    for column in np.argsort(-variances[1:].sum(axis=1), kind="stable") + 1:
        if context.groups[column] == KERNEL or variances[column].sum() < _LEAST_SHARE * total:
            continue
        name, is_number = context.names[column], context.is_number[column]
        if context.names.count(name) > 1:  # One number of an embedding means nothing to a reader.
            continue
        for who, x in [(f"{name} high", 1.5), (f"{name} low", -1.5)] if is_number else [(name, 1)]:
            share = None if is_number else float(context.shares[column])
            groups.append(Group(who, share, _favoured(weights[0] + x * weights[column], arms)))
    shown = sorted((group for group in groups[:_GROUPS] if group.favoured), key=lambda g: g.who)
    return Features([pair for pair in matter if pair[1] >= _LEAST_SHARE], shown)


def _favoured(lifts: Array, arms: _Slots) -> list[tuple[str, str]]:
    sizes = np.where(arms.is_number, np.abs(lifts), lifts)
    return [
        (
            arms.names[at] + (" high" if lifts[at] > 0 else " low") * bool(arms.is_number[at]),
            f"odds ×{np.exp(min(sizes[at], 20)):.1f}",
        )
        for at in np.argsort(-sizes, kind="stable")[:_FAVOURED]
        if sizes[at] > _LEAST_LIFT
    ]

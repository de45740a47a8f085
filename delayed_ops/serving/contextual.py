"""Scoring candidates by a contextual policy. `families.contextual.state` describes the model."""

import base64
import zlib
from collections.abc import Mapping, Sequence
from math import asinh, exp, sqrt
from operator import mul
from types import NoneType
from typing import Any, NamedTuple

import numpy as np

from delayed_ops.errors import InputError, LimitError
from delayed_ops.serving import features as rules
from delayed_ops.serving.features import KINDS, NUMBER, TEXT, Feature, flatten, hashed, key_of

LAYOUT = 1  # of the model's JSON
# The groups that every model has. A weight's prior goes by its context's group and its arm's.
CONSTANT, UNKNOWN, KERNEL = range(3)
CONSTANT_KEY, NO_SLOT = 1, -1
FARTHEST = 4.0  # standard deviations, to which a scaled number is clipped
# An arm's score is its log-odds plus OPTIMISM standard errors. One that trails the best score by
# z × SOFTNESS standard errors of the gap has the weight exp(−TAIL·z − z²/2).
OPTIMISM, SOFTNESS, TAIL = 0.7, 0.3, 1.5
LEAST_WEIGHT = 1e-5  # so that no probability is 0, and other policies can be evaluated
_KEPT = 10_000  # candidates

# Its slot or, for a rare one, a negative number of its own; its value; and a rare one's row.
Term = tuple[int, float, int]


def unpacked(text: str, kind: str) -> Any:
    """An array of a model's JSON: little-endian, deflated, in base64."""
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), kind)


class _Side:
    """The context's terms, or the candidates'."""

    def __init__(self, side: Mapping[str, Any], priors: Any) -> None:
        """`priors` has a row for each of its groups, and a column for each of the other's slots."""
        self._known = {key: rest for key, *rest in side["terms"]}
        keys = unpacked(side["rare_keys"], "<u4").tolist()
        self._rows = dict(zip(keys, range(len(priors), len(priors) + len(keys)), strict=True))
        means, deviations = (
            unpacked(side[f"rare_{name}"], "<f2").reshape(len(keys), priors.shape[1]).astype("f4")
            for name in ("means", "deviations")
        )
        # A row for an unseen term of each group, and then for each rare one: means, then variances.
        self.rare = np.block([[0 * priors, priors], [means, deviations**2]])

    def term(self, field: int, value: Any) -> Term:
        known = self._known.get(field)
        if field % KINDS == NUMBER:
            if known and len(known) > 3:
                _, slot, centre, width, shift, gain = known
                x = (asinh((value - centre) / width) - shift) * gain
                return slot, max(-FARTHEST, min(x, FARTHEST)), NO_SLOT
            if value != 1 or not self._known:
                return 0, 0.0, NO_SLOT
            value = rules.ONE
        key = key_of(field, value)
        if frequent := self._known.get(key):
            return frequent[1], frequent[2], NO_SLOT
        return -1 - key, 1.0, self._rows.get(key, known[0] if known else UNKNOWN)


class _Candidate(NamedTuple):
    features: list[Feature]
    texts: frozenset[int]
    # Its value for each block; its rare terms' means by column, and their variances; and the
    # squares of those values.
    vector: bytes
    rare: dict[int, tuple[float, int]]  # the value and the row of each, but for its name


class Scorer:
    """What `Policy` asks for the chances of a policy whose model is `contextual`."""

    def __init__(self, model: Mapping[str, Any], *_: Any) -> None:
        if model["layout"] != LAYOUT:
            raise InputError("the contextual policy is from a later release: upgrade delayed-ops")
        self._exploration = model["exploration"]
        columns, blocks = ([slot[0] for slot in model[s]["slots"]] for s in ("context", "arm"))
        size, self._blocks, kernels = len(columns), len(blocks), model["kernels"]
        priors = unpacked(model["priors"], "<f4").reshape(len(model["context"]["groups"]), -1)
        self._context = _Side(model["context"], priors[:, blocks])
        self._arm = _Side(model["arm"], priors[columns].T)
        # The rows of each block's covariance's Cholesky factor, and then each block's means.
        factors = np.zeros((len(blocks), size, size), np.float32)
        factors[:, *np.triu_indices(size)] = unpacked(model["factors"], "<f2").reshape(
            len(blocks), -1
        )
        means = unpacked(model["means"], "<f4").reshape(-1, size)
        self._weights = np.concatenate([factors.reshape(-1, size), means])
        self._ones = np.ones(size, np.float32)

        self._inputs, self._kernels = kernels["inputs"], np.array(kernels["columns"], np.intp)
        centres = unpacked(kernels["centres"], "<f4").reshape(len(self._inputs), len(self._kernels))
        # Times the inputs, their sum of squares and 1, this gives the kernels' exponents.
        ones = np.ones(len(self._kernels))
        exponents = np.vstack([-2.0 * centres, ones, (centres.astype(float) ** 2).sum(axis=0)])
        self._exponents = -kernels["scale"] * exponents.T
        self._candidates: dict[str, Any] = {}  # by name: its features, and what they gave

    def chances(
        self,
        names: Sequence[str],
        features: Sequence[Mapping[str, Any] | None],
        context: Mapping[str, Any] | None,
    ) -> list[float]:
        if len(names) > rules.MAX_CANDIDATES:
            raise LimitError(f"{len(names):,} arms are past the limit of {rules.MAX_CANDIDATES:,}")
        request = flatten(context) if context else []
        candidates = self._matched(self._candidates_of(names, features), request)
        effects, blocks = self._effects(request), self._blocks
        vectors = np.frombuffer(b"".join([one.vector for one in candidates]), np.float32)
        vectors = vectors.reshape(len(names), -1)
        means, variances = effects.dot(vectors.T).tolist()
        optimism, softness = OPTIMISM * self._exploration, SOFTNESS * self._exploration
        scores = [mean + optimism * sqrt(own) for mean, own in zip(means, variances, strict=True)]
        best = max(scores)
        leader = scores.index(best)

        # A term that an arm shares with the leader adds less to the variance of their gap.
        of_blocks = effects[1, -blocks:]
        shared = vectors[:, :blocks].dot(vectors[leader, :blocks] * of_blocks).tolist()
        for term, (x, row) in candidates[leader].rare.items():
            size = len(self._ones)
            variance = float(self._arm.rare[row, size:].dot(effects[1, -blocks - size : -blocks]))
            for at, candidate in enumerate(candidates):
                shared[at] += x * candidate.rare.get(term, (0.0,))[0] * variance
        weights, leaders = [], variances[leader]
        for score, variance, common in zip(scores, variances, shared, strict=True):
            errors = (best - score) / softness / sqrt(abs(variance + leaders - 2 * common) + 1e-12)
            weights.append(exp(-errors * (TAIL + errors / 2)) + LEAST_WEIGHT)
        total = sum(weights)
        return [weight / total for weight in weights]

    def _candidates_of(
        self, names: Sequence[str], features: Sequence[Mapping[str, Any] | None]
    ) -> list[_Candidate]:
        found, kept = [], self._candidates
        for name, own in zip(names, features, strict=True):
            known: Any = kept.get(name)
            try:
                is_same = known is not None and known[0] == (own or {})
            except ValueError:  # An array has taken a number's place.
                is_same = False
            found.append(known[1] if is_same else self._candidate(name, own))
        return found

    def _candidate(self, name: str, features: Mapping[str, Any] | None) -> _Candidate:
        own = {key: value for key, value in (features or {}).items() if key != "arm"}
        candidate = self._with_terms([(rules.ARM_FIELD, hashed(name)), *flatten(own)])
        # A list or a record could change in place, so a candidate that has one is not kept.
        if all(type(value) in (str, int, float, bool, NoneType) for value in own.values()):
            if len(self._candidates) >= _KEPT:
                self._candidates.clear()
            self._candidates[name] = own, candidate
        return candidate

    def _with_terms(self, features: list[Feature]) -> _Candidate:
        blocks, size = self._blocks, len(self._ones)
        values, rare = [0.0] * blocks, dict[int, tuple[float, int]]()
        for feature in features:
            term, x, row = self._arm.term(*feature)
            if term >= 0:
                values[term] += x
            else:
                rare[term] = x + rare.get(term, (0.0,))[0], row
        vector = np.array([*values, *[0.0] * 2 * size, *map(mul, values, values)], np.float32)
        for x, row in rare.values():
            own = self._arm.rare[row]
            vector[blocks:-blocks] += own if x == 1 else own * np.repeat([x, x * x], size)
        rare.pop(-1 - key_of(*features[0]), None)
        texts = frozenset(value for field, value in features if field % KINDS in (TEXT, rules.ARM))
        return _Candidate(features, texts, vector.tobytes(), rare)

    def _matched(self, candidates: list[_Candidate], request: list[Feature]) -> list[_Candidate]:
        """With a feature for each text shared with the context, and each product of embeddings."""
        texts = {value for field, value in request if field % KINDS == TEXT}
        is_wide = len(request) - len(texts) >= rules.SHORTEST_EMBEDDING
        embeddings = rules.embeddings(request) if is_wide else []
        for number, candidate in enumerate(candidates):
            if not embeddings and texts.isdisjoint(candidate.texts):
                continue
            matches: list[Feature] = [
                (rules.MATCH_FIELD, key_of(field, own_field))
                for own_field, own in candidate.features
                if own in texts and own_field % KINDS in (TEXT, rules.ARM)
                for field, value in request
                if value == own and field % KINDS == TEXT
            ]
            matches += [
                (rules.product_field(field, own_field), product)
                for own_field, own in (rules.embeddings(candidate.features) if embeddings else ())
                for field, numbers in embeddings
                if len(own) == len(numbers)
                and abs(product := sum(map(mul, own, numbers))) < rules.LARGEST
            ]
            candidates[number] = self._with_terms(candidate.features + matches)
        return candidates

    def _effects(self, request: list[Feature]) -> Any:
        """Two rows, which times a candidate's vector give its log-odds and their variance."""
        size, blocks = len(self._ones), self._blocks
        listed, rows = [1.0] + [0.0] * (size - 1), list[int]()
        for feature in sorted(request) if len(request) > rules.MAX_TEXTS else request:
            term, x, row = self._context.term(*feature)
            if term >= 0:
                listed[term] += x
            elif len(rows) < rules.MAX_TEXTS:
                rows.append(row)
        values, effects = (
            np.array(listed, np.float32),
            np.zeros((2, 2 * (blocks + size)), np.float32),
        )
        effects[0, blocks : blocks + size] = values
        effects[1, blocks + size : -blocks] = values * values
        if self._inputs:
            inputs = [listed[column] for column in self._inputs]
            inputs += sum(map(mul, inputs, inputs)), 1.0
            values[self._kernels] = np.exp(self._exponents.dot(inputs))
        products = self._weights.dot(values)
        means, roots = products[-blocks:], products[:-blocks]
        variances = (roots * roots).reshape(blocks, size).dot(self._ones)
        for row in rows:
            means += self._context.rare[row, :blocks]
            variances += self._context.rare[row, blocks:]
        effects[0, :blocks], effects[1, -blocks:] = means, variances
        return effects

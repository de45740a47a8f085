"""Scoring candidates by a contextual policy. `families.contextual.state` describes the model."""

import base64
import zlib
from collections.abc import Mapping, Sequence
from math import asinh, exp, sqrt
from operator import mul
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
_KEPT = 20_000  # candidates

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
    terms: dict[int, float]  # the value of each
    rare: dict[int, int]  # the row of each that has no block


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
        self._candidates: dict[Any, _Candidate] = {}

    def chances(
        self,
        names: Sequence[str],
        features: Sequence[Mapping[str, Any] | None],
        context: Mapping[str, Any] | None,
    ) -> list[float]:
        if len(names) > rules.MAX_CANDIDATES:
            raise LimitError(f"{len(names):,} arms are past the limit of {rules.MAX_CANDIDATES:,}")
        request = flatten(context) if context else []
        candidates = self._matched(list(map(self._candidate, names, features)), request)
        means, variances = self._effects(request, candidates)
        optimism, softness = OPTIMISM * self._exploration, SOFTNESS * self._exploration
        scores, own_variances = [], []
        for candidate in candidates:
            mean = variance = 0.0
            for term, x in candidate.terms.items():
                mean += x * means[term]
                variance += x * x * variances[term]
            scores.append(mean + optimism * sqrt(variance))
            own_variances.append(variance)
        best = max(scores)
        at = scores.index(best)
        leader, weights = candidates[at].terms, []
        for score, variance, candidate in zip(scores, own_variances, candidates, strict=True):
            variance += own_variances[at]  # of the gap, to which a term that both have adds less
            for term, x in candidate.terms.items():
                if term in leader:
                    variance -= 2 * x * leader[term] * variances[term]
            errors = (best - score) / (softness * sqrt(abs(variance) + 1e-12))
            weights.append(exp(-errors * (TAIL + errors / 2)) + LEAST_WEIGHT)
        total = sum(weights)
        return [weight / total for weight in weights]

    def _candidate(self, name: str, features: Mapping[str, Any] | None) -> _Candidate:
        # With the types, because True equals 1.
        key: Any = (name, *features.items(), *map(type, features.values())) if features else name
        try:
            return self._candidates[key]
        except TypeError:  # A list or a record is among the features.
            key = None
        except KeyError:
            if len(self._candidates) >= _KEPT:
                self._candidates.clear()
        own = flatten({k: value for k, value in features.items() if k != "arm"}) if features else []
        candidate = self._with_terms([(rules.ARM_FIELD, hashed(name)), *own])
        if key:
            self._candidates[key] = candidate
        return candidate

    def _with_terms(self, features: list[Feature]) -> _Candidate:
        terms: dict[int, float] = {}
        rare = {}
        for feature in features:
            term, x, row = self._arm.term(*feature)
            terms[term] = terms.get(term, 0.0) + x
            if term < 0:
                rare[term] = row
        texts = frozenset(value for field, value in features if field % KINDS in (TEXT, rules.ARM))
        return _Candidate(features, texts, terms, rare)

    def _matched(self, candidates: list[_Candidate], request: list[Feature]) -> list[_Candidate]:
        """With a feature for each text shared with the context, and each product of embeddings."""
        texts = {value for field, value in request if field % KINDS == TEXT}
        embeddings = rules.embeddings(request)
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

    def _effects(
        self, request: list[Feature], candidates: list[_Candidate]
    ) -> tuple[dict[int, Any], dict[int, float]]:
        """The mean and the variance of what a unit of each term adds to the log-odds."""
        size, blocks = len(self._ones), self._blocks
        listed, rows = [1.0] + [0.0] * (size - 1), list[int]()
        for feature in sorted(request) if len(request) > rules.MAX_TEXTS else request:
            term, x, row = self._context.term(*feature)
            if term >= 0:
                listed[term] += x
            elif len(rows) < rules.MAX_TEXTS:
                rows.append(row)
        values = np.array(listed, np.float32)
        rare: dict[int, int] = {}
        for candidate in candidates:
            rare.update(candidate.rare)
        own = self._arm.rare.take(list(rare.values()), axis=0)
        means = dict(zip(rare, own[:, :size].dot(values).tolist(), strict=True))
        variances = dict(zip(rare, own[:, size:].dot(values * values).tolist(), strict=True))
        if self._inputs:
            inputs = [listed[column] for column in self._inputs]
            inputs += sum(map(mul, inputs, inputs)), 1.0
            values[self._kernels] = np.exp(self._exponents.dot(inputs))
        products = self._weights.dot(values)
        of_blocks = np.square(products[:-blocks]).reshape(blocks, -1).dot(self._ones)
        effects = np.concatenate((products[-blocks:], of_blocks))
        for row in rows:
            effects += self._context.rare[row]
        listed = effects.tolist()
        means.update(enumerate(listed[:blocks]))
        variances.update(enumerate(listed[blocks:]))
        return means, variances

"""Scoring candidates by a contextual policy. `families.contextual.state` describes the model."""

import base64
import math
import zlib
from collections.abc import Mapping, Sequence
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
# An arm that trails the leader by z standard errors has the weight exp(−TAIL·z − z²/2).
TAIL = 1.5
LEAST_WEIGHT = 1e-5  # so that no probability is 0, and other policies can be evaluated
_KEPT = 20_000  # candidates, and terms

Term = tuple[int, float, int, int]  # its key, value, group and slot


def unpacked(text: str, kind: str) -> Any:
    """An array of a model's JSON: little-endian, deflated, in base64."""
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), kind)


class _Vocabulary:
    """The context's terms, or the candidates'."""

    def __init__(self, side: Mapping[str, Any]) -> None:
        self.keys = [key for key, *_ in side["slots"]]
        self.groups = [group for _, group, *_ in side["slots"]]
        self._known = {key: rest for key, *rest in side["terms"]}

    def term(self, field: int, value: Any) -> Term:
        known = self._known.get(field)
        if field % KINDS == NUMBER:
            if known and len(known) > 2:
                group, slot, centre, width, shift, gain = known
                x = (math.asinh((value - centre) / width) - shift) * gain
                return field, max(-FARTHEST, min(x, FARTHEST)), group, slot
            if value != 1 or not self._known:
                return field, 0.0, UNKNOWN, NO_SLOT
            value = rules.ONE
        key = key_of(field, value)
        group, slot = self._known.get(key) or (known[0] if known else UNKNOWN, NO_SLOT)
        return key, 1.0, group, slot


class _Candidate(NamedTuple):
    features: list[Feature]
    texts: frozenset[int]
    terms: dict[int, float]  # the value of each key
    rare: list[tuple[int, int]]  # the key and group of those without a block


class Scorer:
    """What `Policy` asks for the chances of a policy whose model is `contextual`."""

    def __init__(self, model: Mapping[str, Any], *_: Any) -> None:
        if model["layout"] != LAYOUT:
            raise InputError("the contextual policy is from a later release: upgrade delayed-ops")
        self._context, self._arm = _Vocabulary(model["context"]), _Vocabulary(model["arm"])
        self._exploration = model["exploration"]
        size, blocks = len(self._context.keys), len(self._arm.keys)
        priors = unpacked(model["priors"], "<f4").reshape(len(model["context"]["groups"]), -1)
        self._priors, self._prior_lists = priors.astype(float), priors.tolist()
        # For each block, the rows of its covariance's Cholesky factor, and then its means.
        factors = np.zeros((blocks, size, size), np.float32)
        factors[:, *np.triu_indices(size)] = unpacked(model["factors"], "<f2").reshape(blocks, -1)
        means = unpacked(model["means"], "<f4").reshape(blocks, size)
        self._weights = np.concatenate([factors.reshape(-1, size), means])
        self._sums = np.ones(size, np.float32)

        kernels = model["kernels"]
        self._inputs, self._kernels = kernels["inputs"], np.array(kernels["columns"], np.intp)
        centres = unpacked(kernels["centres"], "<f4").reshape(len(self._inputs), len(self._kernels))
        # Times the inputs, their sum of squares and 1, this gives the kernels' exponents.
        ones = np.ones(len(self._kernels))
        exponents = np.vstack([-2.0 * centres, ones, (centres.astype(float) ** 2).sum(axis=0)])
        self._exponents = -kernels["scale"] * exponents.T

        # By the context's key where that has no column, and else by the arm's.
        self._by_context: dict[int, dict[int, tuple[float, float]]] = {}
        self._by_arm: dict[int, list[tuple[int, float, float]]] = {}
        columns = {key: column for column, key in enumerate(self._context.keys)}
        parts = (unpacked(model["crosses"][name], kind).tolist() for name, kind in CROSS_PARTS)
        for of_context, of_arm, precision, pull in zip(*parts, strict=True):
            if of_context in columns:
                self._by_arm.setdefault(of_arm, []).append((columns[of_context], precision, pull))
            else:
                self._by_context.setdefault(of_context, {})[of_arm] = precision, pull
        self._candidates: dict[Any, _Candidate] = {}
        self._rows: dict[int, Any] = {}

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
        scores = [sum(map(mul, c.terms.values(), map(means.get, c.terms))) for c in candidates]
        best = max(scores)
        leader = candidates[scores.index(best)].terms
        leaders_variance = sum(x * x * variances[key] for key, x in leader.items())
        weights = []
        for score, candidate in zip(scores, candidates, strict=True):
            variance = leaders_variance  # of the gap, to which a term that both have adds less
            for key, x in candidate.terms.items():
                variance += x * (x - 2 * leader.get(key, 0.0)) * variances[key]
            errors = (best - score) / (self._exploration * math.sqrt(abs(variance) + 1e-12))
            weights.append(math.exp(-errors * (TAIL + errors / 2)) + LEAST_WEIGHT)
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
        rare = []
        for feature in features:
            key, x, group, slot = self._arm.term(*feature)
            if slot != NO_SLOT:
                key = self._arm.keys[slot]
            elif x:
                rare.append((key, group))
            if x:
                terms[key] = terms.get(key, 0.0) + x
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
        """The mean and variance of what a unit of each term adds to the log-odds, by its key."""
        listed, rare = [1.0] + [0.0] * (len(self._sums) - 1), []
        for feature in sorted(request) if len(request) > rules.MAX_TEXTS else request:
            key, x, group, slot = self._context.term(*feature)
            if slot != NO_SLOT:
                listed[slot] += x
            elif x and len(rare) < rules.MAX_TEXTS:
                rare.append((key, group))
        values = np.array(listed, np.float32)
        groups = {key: group for candidate in candidates for key, group in candidate.rare}
        keys, own_means, own_variances = [*self._arm.keys, *groups], [], []
        if groups:
            rows = np.array([self._row(*term) for term in groups.items()])
            own_means = rows[:, 0].dot(values).tolist()
            own_variances = rows[:, 1].dot(values * values).tolist()
        if self._inputs:
            inputs = [listed[column] for column in self._inputs]
            inputs += sum(map(mul, inputs, inputs)), 1.0
            values[self._kernels] = np.exp(self._exponents.dot(inputs))
        products, blocks = self._weights.dot(values), len(self._arm.keys)
        of_blocks = np.square(products[:-blocks]).reshape(blocks, -1).dot(self._sums)
        means = dict(zip(keys, products[-blocks:].tolist() + own_means, strict=True))
        variances = dict(zip(keys, of_blocks.tolist() + own_variances, strict=True))
        if rare:
            groups.update(zip(self._arm.keys, self._arm.groups, strict=True))
        for of_context, context_group in rare:
            priors, crosses = self._prior_lists[context_group], self._by_context.get(of_context, {})
            for key, group in groups.items():
                variance = priors[group]
                if key in crosses:
                    precision, pull = crosses[key]
                    variance /= 1 + variance * precision
                    means[key] += pull * variance
                variances[key] += variance
        return means, variances

    def _row(self, key: int, group: int) -> Any:
        """The means and variances of the crosses of a term without a block, by column."""
        if (row := self._rows.get(key)) is None:
            row = np.zeros((2, len(self._sums)), np.float32)
            row[1] = self._priors[self._context.groups, group]
            for column, precision, pull in self._by_arm.get(key, ()):
                variance = row[1, column] / (1 + row[1, column] * precision)
                row[:, column] = pull * variance, variance
            if len(self._rows) >= _KEPT:
                self._rows.clear()
            self._rows[key] = row
        return row


CROSS_PARTS = (("context", "<u4"), ("arm", "<u4"), ("precision", "<f4"), ("pull", "<f4"))

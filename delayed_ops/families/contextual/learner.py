"""One contextual learner: its state, the room that it needs, and the tuning between its steps."""

from typing import Any

import numpy as np

from delayed_ops.families.contextual import algebra, loop, priors, rare, rows
from delayed_ops.families.contextual.hash_tables import entries_of
from delayed_ops.families.contextual.sample import Sample
from delayed_ops.families.contextual.state import (
    KNOWN_ARM,
    OPEN,
    SAMPLE_ROWS,
    SAMPLE_WORDS,
    Rare,
    State,
    new_state,
)
from delayed_ops.families.contextual.vocabulary import Vocabulary
from delayed_ops.serving import features as rules
from delayed_ops.serving.contextual import KERNEL
from delayed_ops.tables.arrays import Array

MOST_COLUMNS, MOST_BLOCKS = 320, 256
MOST_COVARIANCES = 600_000  # blocks × columns²
_MOST_CONTEXT_NUMBERS, _MOST_ARM_NUMBERS, _MOST_KERNELS = 96, 40, 128
_FEW_ARMS = 24  # so many get a block each even where they have features
# A tuning comes when the decisions have grown by this share, and at least this often.
_GROWTH, _LONGEST_GAP = 0.25, 1 << 15
_KEPT_AT_LONGEST_GAP, _KEPT_AT_ALARM = 0.97, 0.3  # of the evidence
_SHARPNESS = 5.0  # a kernel is exp(−this) at the mean squared distance between contexts
_PER_KERNEL = 8  # decisions
_BOLDNESS = 1.15  # A filter's means lag behind the data, which would leave the priors too narrow.


class Learner:
    def __init__(self, state: State | None = None, names: dict[str, Any] | None = None) -> None:
        groups = [["", kind] for kind in priors.KINDS[: KERNEL + 1]]
        self.names: dict[str, Any] = names or {
            "tunings": 0,
            "context": {"groups": groups, "texts": [""]},
            "arm": {"groups": groups[:KERNEL], "texts": [""]},
        }
        self.state = state or new_state()
        if not state:
            usual = priors.usual(*self._kinds())
            self.state = self.state._replace(priors=usual, covariances=usual[None, :1, :1].copy())

    def advance(self, work: loop.Work, stretch: loop.Stretch, positions: Array) -> None:
        sizes = stretch.ends[positions] - stretch.starts[positions]
        self._make_room(stretch.words[stretch.starts[positions[sizes > 0]]], int(sizes.sum()))
        while len(positions := positions[loop.advance(self.state, work, stretch, positions) :]):
            clock = self.state.clock[0]
            if max(clock["fallen"], clock["flattened"]) > loop.ALARM:
                clock["fallen"] = clock["flattened"] = 0
                self._reweigh(_KEPT_AT_ALARM, self.state.priors)
            elif clock["decisions"] >= clock["next_tuning"]:
                self._tune(work)
                self._make_room(np.zeros(0, np.int64), int(sizes.sum()))
            else:
                self._grow_rare()

    def know(self, hashes: Array) -> None:
        """Start with these arms, which have the join's first codes."""
        arms = np.zeros(len(hashes), KNOWN_ARM)
        arms["hash"], arms["code"] = hashes, np.arange(len(hashes))
        self.state = self.state._replace(arms=np.sort(arms[: rules.MAX_CANDIDATES], order="hash"))
        self.state.clock["arms"] = len(self.state.arms)

    def still_open(self) -> tuple[Array, Array]:
        """The decisions from the oldest open one on, and their words. `start` counts from 0."""
        state, clock = self.state, self.state.clock[0]
        first, oldest, after = (clock[f"{name}_slot"] for name in ("first", "oldest", "next"))
        decisions = state.open[oldest - first : after - first].view(np.uint8).copy().view(OPEN)
        start = decisions["start"][0] if len(decisions) else clock["open_words"]
        decisions["start"] -= start
        return decisions, state.open_words[start : clock["open_words"]]

    def hold_open(self, decisions: Array, words: Array, more: int = 0, more_words: int = 0) -> None:
        clock = self.state.clock[0]
        clock["first_slot"], clock["open_words"] = clock["oldest_slot"], len(words)
        self.state = self.state._replace(
            open=_with_room(decisions, len(decisions) + more),
            open_words=_with_room(words, len(words) + more_words),
        )

    def _make_room(self, headers: Array, words: int) -> None:
        """For new rows with these headers, and so many words in all."""
        state, clock, count = self.state, self.state.clock[0], len(headers)
        of_examples = int(rows.ends(headers)[1].sum())
        too_short = clock["next_slot"] - clock["first_slot"] + count > len(state.open)
        if too_short or clock["open_words"] + of_examples > len(state.open_words):
            decisions, kept = self.still_open()
            self.hold_open(
                decisions, kept, count + len(decisions) // 2, of_examples + len(kept) // 2
            )
        arms = min(clock["arms"] + count, rules.MAX_CANDIDATES)
        sample = min(clock["sample_words"] + 2 * words, SAMPLE_WORDS)
        self.state = self.state._replace(
            arms=_with_room(state.arms, arms), sample=_with_room(state.sample, sample)
        )

    def _grow_rare(self) -> None:
        sides = self.state.rare_context, self.state.rare_arms
        self._keep_rare(
            *(
                rare.rebuilt(entries_of(index), evidence, evidence.shape[1])
                if 4 * used > 3 * len(evidence)
                else Rare(index, evidence)
                for (index, evidence), used in zip(
                    sides, self.state.clock["rare_rows"][0], strict=True
                )
            )
        )

    def _keep_rare(self, of_context: Rare, of_arms: Rare) -> None:
        self.state = self.state._replace(rare_context=of_context, rare_arms=of_arms)
        self.state.clock["rare_rows"] = [
            np.count_nonzero(r.table["key"]) for r in (of_context, of_arms)
        ]

    def rare_weights(self) -> tuple[rare.Weights, rare.Weights]:
        """Of the context, and of the arms."""
        state = self.state
        return (
            rare.weights_of(
                state.rare_context, state.context_terms, state.priors[:, state.blocks["group"]]
            ),
            rare.weights_of(
                state.rare_arms, state.arm_terms, state.priors[state.columns["group"]].T
            ),
        )

    def _kinds(self) -> list[Array]:
        sides = self.names["context"], self.names["arm"]
        return [np.array([priors.KINDS.index(kind) for _, kind in s["groups"]]) for s in sides]

    def _tune(self, work: loop.Work) -> None:
        state, clock = self.state, self.state.clock[0]
        self.names["tunings"] += 1
        sample = Sample(state.sample[: clock["sample_words"]])
        if len(sample):
            self._revise_terms(sample, work)
        gap = min(max(int(clock["decisions"] * _GROWTH), 16), _LONGEST_GAP)
        self._reweigh(1.0, self._better_priors())
        self._reweigh(_KEPT_AT_LONGEST_GAP if gap == _LONGEST_GAP else 1.0, self._better_priors())
        state.arms["share"] /= 2

        clock["next_tuning"] = clock["decisions"] + gap
        clock["sample_stride"] = -(-2 * gap // SAMPLE_ROWS) | 1
        kept = sample.latest(SAMPLE_ROWS - gap // clock["sample_stride"], SAMPLE_WORDS // 2)
        state.sample[: len(kept)], clock["sample_words"] = kept.copy(), len(kept)

    def _revise_terms(self, sample: Sample, work: loop.Work) -> None:
        state, now = self.state, self.names["tunings"]
        context = Vocabulary(
            state.context_terms,
            state.columns,
            self.names["context"],
            sample.contexts,
            sample.label,
            now,
        )
        arm = Vocabulary(
            state.arm_terms, state.blocks, self.names["arm"], sample.arms, sample.label, now
        )

        def columns_left() -> int:
            return min(MOST_COLUMNS, int((MOST_COVARIANCES / len(arm.slots)) ** 0.5)) - len(
                context.slots
            )

        def blocks_left() -> int:
            return min(MOST_BLOCKS, MOST_COVARIANCES // len(context.slots) ** 2) - len(arm.slots)

        context.scale_numbers(min(columns_left(), _MOST_CONTEXT_NUMBERS - len(context.numbers)))
        arm.scale_numbers(min(blocks_left(), _MOST_ARM_NUMBERS - len(arm.numbers)))
        few = len(sample) >= 4 * _FEW_ARMS and state.clock["arms"][0] <= _FEW_ARMS
        by_name = 1 if few or sample.arms_are_bare else np.inf
        if by_name == 1 and state.clock["arms"][0] == 2:
            arm.pair_arms(blocks_left())
        arm.place_categories(max(2, len(sample) / 100), by_name, blocks_left(), len(sample))
        plain = len(context.slots) - len(state.kernel_columns)
        room = min(columns_left(), MOST_COLUMNS - _MOST_KERNELS - plain)
        context.place_categories(max(3, len(sample) / 64), np.inf, room, len(sample))
        self._adopt(context, arm)

        inputs = (
            state.kernel_inputs if len(state.kernel_inputs) else np.array(context.numbers, np.int64)
        )
        wanted = min(
            _MOST_KERNELS,
            len(inputs) * (16 + len(inputs)) // 4,
            state.clock["decisions"][0] // _PER_KERNEL,
        )
        more = min(wanted - len(state.kernel_columns), columns_left(), len(sample) // 2)
        if more > 0 and len(sample) >= 128:
            values = np.empty((len(sample), len(context.slots)))
            loop.column_values(self.state, work, sample.words, sample.starts, values)
            self._add_kernels(context, inputs, values[:, inputs], more)
            self._adopt(context, arm)

    def _add_kernels(self, context: Vocabulary, inputs: Array, points: Array, more: int) -> None:
        """Place them by a few rounds of k-means, in which the earlier ones stay."""
        state, known = self.state, len(self.state.kernel_columns)
        if not known:
            state.clock["kernel_scale"] = _SHARPNESS / (2 * points.var(axis=0).sum() + 1e-9)
        newest = points[
            np.linspace(len(points) // 2 * bool(known), len(points) - 1, more).astype(int)
        ]
        centres = np.vstack([state.centres.T.reshape(known, len(inputs)), newest])
        for _ in range(3):
            distances = (centres**2).sum(axis=1) - 2 * np.einsum("pd,cd->pc", points, centres)
            nearest = distances.argmin(axis=1)
            totals = centres.copy()
            np.add.at(totals, nearest, points)
            centres[known:] = (
                totals / (1 + np.bincount(nearest, minlength=len(centres)))[:, None]
            )[known:]
        columns = [context.add_slot(0, KERNEL, "") for _ in range(more)]
        self.state = state._replace(
            kernel_inputs=inputs,
            kernel_columns=np.append(state.kernel_columns, columns),
            centres=centres.T.astype(np.float32).astype(float, order="C"),
        )

    def _adopt(self, context: Vocabulary, arm: Vocabulary) -> None:
        """Make the weights of the fresh slots, from what was known of them as rare terms."""
        state, columns, blocks = self.state, context.slot_array, arm.slot_array
        variances = priors.usual(*self._kinds())
        variances[tuple(map(slice, state.priors.shape))] = state.priors
        self.state = state = state._replace(
            context_terms=context.table,
            arm_terms=arm.table,
            columns=columns,
            blocks=blocks,
            priors=variances,
        )
        if not (context.fresh or arm.fresh):
            return
        means = _padded(state.means, (len(blocks), len(columns)))
        covariances = _padded(state.covariances, (*means.shape, len(columns)))
        fresh = np.zeros(means.shape, bool)
        fresh[arm.fresh] = fresh[:, context.fresh] = True
        block, column = np.nonzero(fresh)
        means[fresh] = covariances[block, column] = covariances[block, :, column] = 0
        covariances[block, column, column] = variances[
            columns["group"][column], blocks["group"][block]
        ]
        of_context, by_column = rare.take_out(
            state.rare_context, context.promoted, arm.fresh, means.shape[::-1]
        )
        of_arms, by_block = rare.take_out(state.rare_arms, arm.promoted, context.fresh, means.shape)
        known = (by_block + by_column.swapaxes(0, 1)).transpose(2, 0, 1).copy()
        algebra.add_evidence(means, covariances, *known)
        self.state = state._replace(means=means, covariances=covariances)
        self._keep_rare(of_context, of_arms)
        context.fresh, arm.fresh, context.promoted, arm.promoted = [], [], [], []

    def _better_priors(self) -> Array:
        state, (of_context, of_arms) = self.state, self.rare_weights()
        columns, blocks, width = (
            state.columns["group"],
            state.blocks["group"],
            state.priors.shape[1],
        )
        pairs = (
            columns * width + blocks[:, None],
            of_context.groups[:, None] * width + blocks,
            columns * width + of_arms.groups[:, None],
        )
        means = _BOLDNESS * state.means, of_context.means, of_arms.means
        variances = state.covariances.diagonal(0, 1, 2), of_context.variances, of_arms.variances
        flat = (np.concatenate(parts, axis=None) for parts in (pairs, means, variances))
        return priors.improved(state.priors, *self._kinds(), *flat)

    def _reweigh(self, kept: float, variances: Array) -> None:
        """Keep this share of the evidence, and put these priors under it."""
        state = self.state
        pairs = state.columns["group"], state.blocks["group"][:, None]
        change = 1 / variances[pairs] - kept / state.priors[pairs]
        state.covariances[:] /= kept
        algebra.add_evidence(state.means, state.covariances, change, np.zeros_like(change))
        state.rare_context.evidence[:] *= kept
        state.rare_arms.evidence[:] *= kept
        for name in ("squared_error", "inner_variance"):
            state.clock[name] *= 0.9 * kept
        self.state = state._replace(priors=variances)


def _with_room(array: Array, size: int) -> Array:
    if size <= len(array) and array.flags.writeable:
        return array
    grown = np.zeros(size, array.dtype)
    grown[: len(array)].view(np.uint8)[:] = array.view(np.uint8)
    return grown


def _padded(array: Array, shape: tuple[int, ...]) -> Array:
    padded = np.zeros(shape)
    padded[tuple(map(slice, array.shape))] = array
    return padded

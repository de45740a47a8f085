"""The contextual learners of one shard."""

import copy
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from delayed_ops.families.base import Model, policy_rows
from delayed_ops.families.contextual import loop, rows, storing
from delayed_ops.families.contextual.learner import (
    MOST_BLOCKS,
    MOST_COLUMNS,
    MOST_COVARIANCES,
    Learner,
)
from delayed_ops.families.contextual.state import OPEN, SCORES
from delayed_ops.families.feature_notices import EARLIER
from delayed_ops.families.schedule import PUBLICATION
from delayed_ops.serving import features as rules
from delayed_ops.tables.arrays import Array, arrow, labelled, lists, numbers, whole
from delayed_ops.tables.interner import Interner
from delayed_ops.tables.output import Output
from delayed_ops.tables.steps import OPENED, Names, Steps

if TYPE_CHECKING:
    from delayed_ops.config import Config

_IN_POLICY = ("clock", "means", "covariances", "rare_context", "rare_arms", "arms")  # and changed
_BYTES_A_ROW = 64  # of other state, for `size`


class ContextualModel(Model):
    watches_open = True

    def __init__(self, config: "Config", arm_names: Interner) -> None:
        super().__init__(config)
        self._arm_names, self._work = arm_names, work_for(config)
        self._learners: list[Learner] = []
        # Each learner's newest tick, and a copy of it as it stood then if it has gone on since.
        self._newest: dict[int, tuple[Any, Learner | None]] = {}
        self._names: Names | None = None
        self._restored_kinds: set[str] = set()

    @property
    def size(self) -> int:
        return (
            sum(a.nbytes for one in self._learners for a in storing.arrays_of(one.state))
            // _BYTES_A_ROW
        )

    def learn(self, steps: Steps, output: Output) -> dict[str, pa.Array]:
        self._names, records = steps.names, steps.records
        while len(self._learners) < len(steps.names.learners):
            self._learners.append(learner := Learner())
            if self.config.arms:
                learner.know(np.array([rules.hashed(str(arm)) for arm in self.config.arms]))
        publications = self.schedule.plan(steps, np.ones(len(records), bool))
        for publication in publications:
            self._newest[int(publication["learner"])] = publication, None
        stretch = self._stretch(steps)
        order = records["learner"].argsort(kind="stable")
        codes, firsts = np.unique(records["learner"][order], return_index=True)
        publishing = set(publications["learner"].tolist())
        for code, positions in zip(codes.tolist(), np.split(order, firsts[1:]), strict=False):
            learner, (publication, held) = (
                self._learners[code],
                self._newest.get(code, (None, None)),
            )
            if code in publishing:
                before = positions.searchsorted(publication["position"])
                learner.advance(self._work, stretch, positions[:before])
                positions = positions[before:]
            if len(positions):
                if publication is not None and not held:
                    self._newest[code] = publication, _frozen(learner)
                learner.advance(self._work, stretch, positions)
        output.tally.features.update(self._restored_kinds)
        self._restored_kinds = set()
        if not self.config.algorithm.score:  # type: ignore[attr-defined]
            return {}
        return {name: arrow(stretch.scores[:, at]) for at, name in enumerate(SCORES)}

    def _stretch(self, steps: Steps) -> loop.Stretch:
        records = steps.records
        new = np.flatnonzero((records["update"] == OPENED) | (records["row"] < 0))
        starts, ends = np.zeros((2, len(records)), np.int64)
        words = np.zeros(0, np.int64)
        if len(new):
            column: Any = steps.column(rows.COLUMN, records["row"][new])
            _, offsets, data = column.buffers()
            bounds = np.frombuffer(offsets, np.int64, len(new) + 1, 8 * column.offset) // 8
            starts[new], ends[new] = bounds[:-1], bounds[1:]
            words = np.require(np.frombuffer(data, np.int64, bounds[-1]), requirements=["A", "W"])
        longest = int((ends - starts).max(initial=0)) + rules.MAX_CANDIDATES + 2
        if longest > len(self._work.terms):
            self._work = self._work._replace(
                terms=np.empty(2 * longest, loop.ACTIVE),
                candidates=np.empty(2 * longest, loop.CANDIDATE),
            )
        scores = np.empty((len(steps.losses), len(SCORES)))
        return loop.Stretch(records, steps.progress, steps.losses, starts, ends, words, scores)

    def finish(self, output: Output) -> None:
        if self._newest and self._names:
            newest, self._newest = sorted(self._newest.items()), {}
            publications = np.array([publication for _, (publication, _) in newest], PUBLICATION)
            learners = (held or self._learners[code] for code, (_, held) in newest)
            output.publish(self._policies(publications, learners, self._names, False))

    def publish(self, publications: Array, names: Names, final: bool, output: Output) -> None:
        learners = (self._learners[code] for code in publications["learner"])
        output.publish(self._policies(publications, learners, names, final))

    def _policies(
        self, publications: Array, learners: Iterable[Learner], names: Names, final: bool
    ) -> pa.Table:
        """`arms` and `probabilities` say how it would have shared out its recent requests."""
        models, codes, shares = [], [], []
        for learner in learners:
            models.append(storing.model_text(learner, self._work.rules["exploration"][0]))
            arms = learner.state.arms[: learner.state.clock["arms"][0]]
            codes.append(arms["code"])
            shares.append((arms["share"] + 1e-9) / (arms["share"] + 1e-9).sum())
        sizes = np.array(list(map(len, codes)))
        own = {
            "arms": lists(sizes, labelled(np.concatenate(codes), names.arms)),
            "probabilities": lists(sizes, arrow(np.concatenate(shares))),
            "model": pa.array(models, pa.string()),
        }
        return policy_rows(self.config, publications, names, final, own)

    def export(self) -> dict[str, pa.Array]:
        saved = list(map(storing.saved, self._learners))
        codes = [one.state.arms["code"][: one.state.clock["arms"][0]] for one in self._learners]
        arms = self._arm_names.texts.take(arrow(np.concatenate([np.zeros(0, np.int64), *codes])))
        return {
            "layout": pa.array([text for text, _ in saved], pa.large_string()),
            "arrays": pa.array([data for _, data in saved], pa.large_binary()),
            "arms": lists(np.array(list(map(len, codes)), np.int64), arms.cast(pa.string())),
        }

    def restore(self, learners: pa.Table, still_open: Steps) -> None:
        arms = whole(learners["arms"])
        codes = np.split(
            self._arm_names.codes(arms.flatten()), np.cumsum(numbers(arms.value_lengths()))
        )
        for text, data, own in zip(learners["layout"], learners["arrays"], codes, strict=False):
            self._learners.append(learner := storing.loaded(text.as_py(), data.as_py()))
            learner.state.arms["code"] = own
            learner.hold_open(learner.state.open, learner.state.open_words)
            self._restored_kinds.update(
                f"{name}\t{EARLIER}{kind}"
                for side in ("context", "arm")
                for name, kind in learner.names[side]["groups"]
                if name and kind != "arm"
            )

    def export_open(self, names: Names) -> pa.Table | None:
        parts = [
            (code, number, *part)
            for code, learner in enumerate(self._learners)
            for number, part in enumerate(storing.open_parts(learner))
        ]
        if not parts:
            return None
        codes, numbered, decisions, words = zip(*parts, strict=True)
        return pa.table(
            {
                "learner_id": names.learners.take(arrow(np.array(codes))).cast(pa.string()),
                "part": arrow(np.array(numbered)),
                "decisions": pa.array(decisions, pa.large_binary()),
                "words": pa.array(words, pa.large_binary()),
            }
        )

    def restore_open(self, rows: pa.Table, learners: Array) -> None:
        order = np.lexsort((numbers(rows["part"]), learners))
        codes, firsts = np.unique(learners[order], return_index=True)
        for code, own in zip(codes, np.split(order, firsts[1:]), strict=True):
            decisions, words = (
                bytearray().join(rows[name][int(at)].as_buffer() for at in own)
                for name in ("decisions", "words")
            )
            self._learners[code].hold_open(
                np.frombuffer(decisions, OPEN), np.frombuffer(words, np.int64)
            )


def work_for(config: "Config") -> loop.Work:
    settings = np.zeros(1, loop.RULES)
    algorithm: Any = config.algorithm
    missing = np.array([np.nan if config.missing_value is None else config.missing_value])
    by_name = config.min_share if isinstance(config.min_share, dict) else {}
    settings["silence"] = 1 - config.family.losses(missing, config)
    settings["least_share"] = 0 if isinstance(config.min_share, dict) else config.min_share or 0
    settings["exploration"], settings["score"] = (
        algorithm.exploration,
        algorithm.score,
    )
    return loop.Work(
        rules=settings,
        share_arms=np.array(list(map(rules.hashed, by_name)), np.int64),
        shares=np.array(list(by_name.values()), float),
        counts=np.zeros(1, loop.COUNTS),
        values=np.empty(MOST_COLUMNS),
        dense=np.empty(MOST_COLUMNS + 3, loop.ACTIVE),
        rare=np.empty(rules.MAX_TEXTS + 1, loop.ACTIVE),
        terms=np.empty(1, loop.ACTIVE),
        candidates=np.empty(1, loop.CANDIDATE),
        effects=np.zeros(MOST_BLOCKS, loop.ACTIVE),
        spread=np.empty(int((MOST_COVARIANCES * MOST_BLOCKS) ** 0.5) + MOST_COLUMNS),
    )


def _frozen(learner: Learner) -> Learner:
    """A copy of what its policy is made from."""
    state = learner.state
    copies = copy.deepcopy({name: getattr(state, name) for name in _IN_POLICY})
    return Learner(state._replace(**copies), copy.deepcopy(learner.names))

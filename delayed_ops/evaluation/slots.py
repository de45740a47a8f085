"""A run's slots in the order of their decisions, and their totals by learner and arm."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from delayed_ops.errors import SettingsError
from delayed_ops.evaluation.codes import (
    LOW_BITS,
    Codes,
    both,
    codes_in,
    distinct,
    lengths_of,
    owners_of,
    places_of,
    rows_to_show,
    some_of,
    starts_of,
)
from delayed_ops.evaluation.run import Run
from delayed_ops.evaluation.spool import Spool, in_time_order
from delayed_ops.tables.arrays import Array, arrow, lists, numbers, whole
from delayed_ops.times import BEFORE_ALL, NEVER

FOLDS = 2
_READ = ["learner_id", "virtual_slot", "arm", "probability", "value", "candidates"]


@dataclass(frozen=True)
class Stretch:
    """The slots of a stretch of time, sorted by learner and then by time."""

    table: pa.Table

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, name: str) -> Array:
        return numbers(self.table[name])

    def where(self, kept: Array) -> "Stretch":
        return self if kept.all() else Stretch(self.table.filter(arrow(kept)))

    @cached_property
    def offers(self) -> tuple[Array, Array]:
        """For every logged candidate, its slot and its pair."""
        candidates = whole(self.table["candidates"])
        return owners_of(candidates), numbers(candidates.flatten())

    @cached_property
    def offered(self) -> Array:
        """The number of each slot's candidates: 0 where none were logged."""
        return lengths_of(self.table["candidates"])

    def may_choose(self, pairs: Array) -> Array:
        """Whether each slot had on offer the one of `pairs` that is given for it."""
        slots, offers = self.offers
        found = self.offered == 0
        found[slots[offers == pairs[slots]]] = True
        return found


class Slots:
    """Reads the slots once, and keeps them on disk for any number of passes.

    Learners and arms are known by codes, and a *pair* is one arm of one learner. A stretch has the
    columns `learner`, `pair`, `time`, `probability`, `value`, `fold`, `anonymous` and
    `candidates`, and each of `further` with `+` before its name.
    """

    def __init__(self, run: Run, clipped: bool = False, further: Sequence[str] = ()) -> None:
        self.run, self.clipped = run, clipped
        self.learners, self.arms = Codes(pa.string()), Codes(pa.string())
        self._pairs, self._spool = Codes(pa.int64()), Spool()
        self.last_update, self.beyond_range, self.anonymous, self.total = BEFORE_ALL, 0, 0, 0
        self.has_points = self.has_candidates = False
        self._started: list[Array] = []
        tables = run.slots([*_READ, *further])
        ordered = in_time_order(self._coded(table, further) for table in tables)
        stretch = next(ordered, None)  # By now all has been read, so every name has its code.
        self._add_unserved()
        self._start_totals()
        while stretch:
            self._spool.append(stretch[0])
            self._add_to_totals(Stretch(stretch[0]))
            stretch = next(ordered, None)

    def __iter__(self) -> Iterator[Stretch]:
        return (Stretch(self._spool[index]) for index in range(len(self._spool)))

    def window_open(self, stretch: Stretch) -> Array:
        """Whether each slot's decision could still have been waiting for its outcome at the cut."""
        if self.run.settings["release"] == "close":
            return np.zeros(len(stretch), bool)
        cut = self.last_update if self.run.cut is None else self.run.cut
        return ~stretch["anonymous"] & (stretch["time"] + self.run.window > cut)

    def unripe(self, stretch: Stretch) -> Array:
        """Those of `window_open` that may be an unfair sample, as slower ones are pending."""
        return self.window_open(stretch) & (self.run.pending != 0)

    def by_learner(self, of_pairs: Array) -> Array:
        return np.bincount(self.pair_learner, of_pairs, len(self.learners))

    def pairs_of(self, learners: Array, arms: Array) -> Array:
        """-1 where the learner does not have the arm."""
        return places_of(learners, arms, self.pair_learner, self.pair_arm)

    def pairs_named(self, arm: str, required: bool = True) -> Array:
        """Each learner's pair with this arm, or -1."""
        everyone = np.arange(len(self.learners))
        pairs = self.pairs_of(everyone, codes_in(pa.array([arm]), self.arms.values))
        if required and len(self.pair_arm) and pairs.max() < 0:
            names = self.arms.values.take(arrow(distinct(self.pair_arm))).sort()
            raise SettingsError(f"no learner has the arm {arm!r}. The arms: {some_of(names)}")
        return pairs

    @cached_property
    def busiest(self) -> Array:
        """The learners' codes, by falling number of slots and then by name."""
        by_name = numbers(pc.sort_indices(self.learners.values)).astype(np.int64)
        return by_name[np.argsort(-self.counts[by_name], kind="stable")]

    @cached_property
    def lacks_start(self) -> Array:
        """For each learner, whether it may have begun in an earlier run that is not at hand."""
        lacking = np.full(len(self.learners), self.run.lacks_start)
        for learners in self._started:
            lacking[learners] = False
        return lacking

    def find(self, chosen: Sequence[str] | None) -> Array:
        """The codes of these learners, or of all."""
        if not chosen:
            return self.busiest
        return self.busiest[rows_to_show(self.learners.values.take(arrow(self.busiest)), chosen, 0)]

    def _coded(self, table: pa.Table, further: Sequence[str]) -> pa.Table:
        learners, arms = self.learners.add(table["learner_id"]), self.arms.add(table["arm"])
        self.has_points |= bool((arms < 0).any())
        pairs = self._add_pairs(learners, np.maximum(arms, 0))
        values, (low, high) = numbers(table["value"]), self.run.settings["range"]
        self.beyond_range += int(np.count_nonzero((values < low) | (values > high)))
        self.last_update = max(self.last_update, int(numbers(table["event_time"]).max()))
        self.anonymous += table["decision_time"].null_count
        self.total += len(table)
        self._started.append(learners[numbers(table["virtual_slot"]) == 1])
        # A hash, as a log may serve its arms in turn.
        folds = (numbers(table["virtual_slot"]) * 0x9E3779B1 >> 31) % FOLDS
        columns = {
            "learner": arrow(learners),
            "pair": arrow(pairs),
            "time": table["time"],
            "probability": arrow(numbers(table["probability"])),
            "value": arrow(np.clip(values, low, high) if self.clipped else values),
            "fold": arrow(folds.astype(np.int8)),
            "anonymous": table["decision_time"].is_null(),
            "candidates": self._candidates(table["candidates"], learners, pairs),
        }
        return pa.table(columns | {f"+{name}": table[name] for name in further})

    def _candidates(self, names: pa.ChunkedArray, learners: Array, served: Array) -> pa.Array:
        """Lists of pairs, each once. The arm that was served is taken to have been on offer."""
        slots, arms = owners_of(names), self.arms.add(pc.list_flatten(names))
        slots, arms = slots[arms >= 0], arms[arms >= 0]
        listing = slots[starts_of(slots)]
        self.has_candidates |= len(listing) > 0
        offers = both(slots, self._add_pairs(learners[slots], arms))
        offers = distinct(np.append(offers, both(listing, served[listing])))
        return lists(np.bincount(offers >> 32, minlength=len(names)), arrow(offers.astype("i4")))

    def _add_pairs(self, learners: Array, arms: Array) -> Array:
        return self._pairs.add(arrow(both(learners, arms))) if len(arms) else arms

    def _add_unserved(self) -> None:
        """Learners and arms that have no slot yet."""
        if not self.run.narrowed:
            latest = self.run.latest_policies
            learners, arms = self.learners.add(latest["learner_id"]), latest["arms"]
            self._add_pairs(learners[owners_of(arms)], self.arms.add(pc.list_flatten(arms)))
            self.has_points |= latest["point"].null_count < len(latest)
        if fixed := self.run.settings["arms"]:
            arms, count = self.arms.add(pa.array(fixed)), len(self.learners)
            self._add_pairs(np.arange(count).repeat(len(arms)), np.tile(arms, count))

    def _start_totals(self) -> None:
        keys, learners = numbers(self._pairs.values), len(self.learners)
        self.pair_learner, self.pair_arm = keys >> 32, keys & LOW_BITS
        self.arm_counts = np.bincount(self.pair_learner, minlength=learners)
        self.counts = np.zeros(learners, np.int64)
        self.offers_all = np.ones(learners, bool)  # no slot's candidates lack any of its arms
        self.low, self.high = (np.full(learners, float(end)) for end in self.run.settings["range"])
        self.first, self.last = NEVER, BEFORE_ALL
        # By pair. Those by fold are of the slots that are ripe.
        self.debuts = np.full(len(keys), NEVER)
        self.fold_counts, self.fold_sums = np.zeros((2, FOLDS, len(keys)))
        self.logged_counts, self.logged_sums = np.zeros((2, len(keys)))  # of probabilities

    def _add_to_totals(self, stretch: Stretch) -> None:
        pairs, values, times = stretch["pair"], stretch["value"], stretch["time"]
        own = stretch["learner"][starts := starts_of(stretch["learner"])]
        self.counts[own] += np.diff(starts, append=len(stretch))
        self.low[own] = np.minimum(self.low[own], np.minimum.reduceat(values, starts))
        self.high[own] = np.maximum(self.high[own], np.maximum.reduceat(values, starts))
        self.first, self.last = min(self.first, int(times.min())), int(times.max())
        if self.has_candidates:
            learners, offered = stretch["learner"], stretch.offered
            self.offers_all[learners[(offered > 0) & (offered < self.arm_counts[learners])]] = False
        np.minimum.at(self.debuts, pairs, times)
        logged = np.nan_to_num(stretch["probability"])
        np.add.at(self.logged_counts, pairs, np.ceil(logged))
        np.add.at(self.logged_sums, pairs, logged)
        cells = stretch["fold"].astype(np.int64) * len(self.debuts) + pairs
        ripe = 1.0 - self.unripe(stretch)
        np.add.at(self.fold_counts.ravel(), cells, ripe)
        np.add.at(self.fold_sums.ravel(), cells, ripe * values)

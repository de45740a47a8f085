"""Which of the context's features, or the arms', are known: their groups, scales and slots."""

from collections.abc import Callable
from typing import Any

import numpy as np

from delayed_ops.families.contextual import loop, rows
from delayed_ops.families.contextual.state import SLOT, TERM
from delayed_ops.serving import features as rules
from delayed_ops.serving.contextual import FARTHEST, NO_SLOT
from delayed_ops.tables.arrays import Array

_MOST_GROUPS, _MOST_TERMS = 250, 2 * rules.MAX_FEATURES
_LEAST_VARIED = 3  # values that differ from the median, for a number to get its scale
_IDLE_TUNINGS = 4  # after which a category may lose its slot to a newer one
WIDTH = 2.0

Label = Callable[[int], tuple[str, str]]  # the name and text of the feature in a word


def table_of(entries: Array, least: int = 1) -> Array:
    """A hash table of these records, at most a third full."""
    table = np.zeros(max(1 << (3 * len(entries)).bit_length(), least), entries.dtype)
    table[places(table, entries["key"], claim=True)] = entries
    return table


def places(table: Array, keys: Array, claim: bool = False) -> Array:
    found = np.empty(len(keys), np.int64)
    loop.find_places(table, np.ascontiguousarray(keys), claim, found)
    return found


def entries_of(table: Array) -> Array:
    """By key, so that nothing depends on the order in which they came."""
    used = np.flatnonzero(table["key"])
    return table.take(used[table["key"][used].argsort()])


class Vocabulary:
    """One side's terms while they are revised by a sample of its `words`.

    `names` has the name and kind of each of its `groups`, and the `texts` of its slots.
    """

    def __init__(
        self,
        table: Array,
        slots: Array,
        names: dict[str, Any],
        words: Array,
        label: Label,
        now: int,
    ) -> None:
        self._terms = {term[0]: term for term in entries_of(table).tolist()}
        self.slots: list[tuple[int, int, int, float]] = [
            (*slot[:3], 0.0) for slot in slots.tolist()
        ]
        self.fresh: list[int] = []  # slots whose weights must start anew
        self.groups: list[list[str]] = names["groups"]
        self._texts: list[str | None] = names["texts"]
        self._label, self._now = label, now
        self._words = np.sort(words)
        self._fields, self._firsts = np.unique(self._words >> 32, return_index=True)

    @property
    def table(self) -> Array:
        return table_of(np.array(list(self._terms.values()), TERM))

    @property
    def slot_array(self) -> Array:
        return np.array(self.slots, SLOT)

    @property
    def numbers(self) -> list[int]:
        """The slots that hold numbers."""
        return [slot for slot, text in enumerate(self._texts) if text is None]

    def add_slot(
        self, key: int, group: int, text: str | None, slot: int | None = None, share: float = 0.0
    ) -> int:
        if slot is None:
            slot = len(self.slots)
        self.slots[slot : slot + 1], self._texts[slot : slot + 1] = (
            [(key, group, self._now, share)],
            [text],
        )
        self.fresh.append(slot)
        return slot

    def scale_numbers(self, room: int) -> None:
        """Up to `room` more of them get a slot. The rest are added into those, with any sign."""
        for field, words in zip(
            self._fields.tolist(), np.split(self._words, self._firsts[1:]), strict=False
        ):
            if field % rules.KINDS != rules.NUMBER:
                continue
            values, term = rows.as_numbers(words), self._terms.get(field)
            if term and term[-1]:
                _, group, slot, centre, width, shift, gain = term
                clipped = np.abs((np.arcsinh((values - centre) / width) - shift) * gain) > FARTHEST
                if len(values) < 16 or 4 * np.count_nonzero(clipped) < len(values):
                    continue
                # It has left its range. The new scale takes in both, so it settles in time.
                earlier = centre + width * np.sinh(shift + np.linspace(-2, 2, len(values)) / gain)
                values = np.append(values, earlier)
                self.fresh.append(slot)
            if not (scale := _scale_of(values)):
                continue
            sign = 1
            if not (term and term[-1]):
                if room > 0 and (own := self._group(field, words[0])) is not None:
                    group, slot, room = own, self.add_slot(field, own, None), room - 1
                elif (shared := self.numbers) and len(self._terms) < _MOST_TERMS:
                    mixed = rules.hashed(str(field))
                    slot, sign = shared[(mixed >> 1) % len(shared)], 1 - 2 * (mixed & 1)
                    group = self.slots[slot][1]
                else:
                    continue
            self._terms[field] = (field, group, slot, *scale[:3], sign * scale[3])

    def place_categories(self, least: Callable[[int], float], room: int, examples: int) -> None:
        """Give a slot to each that the sample has `least(field)` times, the commonest first."""
        fields = self._words >> 32
        is_category = (fields % rules.KINDS != rules.NUMBER) | (
            self._words & rules.MASK == rules.ONE
        )
        words, counts = np.unique(self._words[is_category], return_counts=True)
        wanting = []
        for word, count in zip(words.tolist(), counts.tolist(), strict=True):
            field, key = word >> 32, rules.key_of(word >> 32, word & rules.MASK)
            if term := self._terms.get(key):
                self.slots[term[2]] = (key, term[1], self._now, count / examples)
            elif (group := self._group(field, word)) is not None and not self._terms[field][-1]:
                wanting += [(-count, word, key, group)] * (count >= least(field))
        idle = sorted(
            (seen, slot)
            for slot, (key, _, seen, _) in enumerate(self.slots)
            if key in self._terms
            and self._texts[slot] is not None
            and seen < self._now - _IDLE_TUNINGS
        )
        for rank, word, key, group in sorted(wanting)[: max(room, 0) + len(idle)]:
            slot, room = None if room > 0 else idle.pop(0)[1], room - 1
            if slot is not None:
                del self._terms[self.slots[slot][0]]
            slot = self.add_slot(key, group, self._label(word)[1], slot, -rank / examples)
            self._terms[key] = (key, group, slot, 0.0, 0.0, 0.0, 0.0)

    def _group(self, field: int, word: int) -> int | None:
        if field not in self._terms:
            if len(self.groups) >= _MOST_GROUPS:
                return None
            self._terms[field] = (field, len(self.groups), NO_SLOT, 0.0, 0.0, 0.0, 0.0)
            self.groups.append([self._label(int(word))[0], rules.KIND_NAMES[field % rules.KINDS]])
        return self._terms[field][1]


def _scale_of(values: Array) -> tuple[float, float, float, float] | None:
    """Linear around the median and logarithmic in the tails, with mean 0 and variance 1."""
    centre = np.sort(values)[len(values) // 2]
    offsets = np.sort(np.abs(values - centre)[values != centre])
    if len(offsets) < _LEAST_VARIED:
        return None
    width = WIDTH * offsets[len(offsets) // 2]
    squashed = np.arcsinh((values - centre) / width)
    return float(centre), float(width), float(squashed.mean()), float(1 / squashed.std())

"""Which of the context's features, or the arms', are known: their groups, scales and slots."""

from collections.abc import Callable
from typing import Any

import numpy as np

from delayed_ops.families.contextual import rows
from delayed_ops.families.contextual.hash_tables import entries_of, table_of
from delayed_ops.families.contextual.state import SLOT, TERM
from delayed_ops.serving import features as rules
from delayed_ops.serving.contextual import FARTHEST, NO_SLOT
from delayed_ops.tables.arrays import Array

_MOST_GROUPS, _MOST_TERMS = 250, 2 * rules.MAX_FEATURES
_LEAST_VARIED = 3  # values that differ from the median, for a number to get its scale
_IDLE_TUNINGS = 4  # after which a category may lose its slot to a newer one
_WIDTH = 2.0  # median deviations, within which a number's scale is about linear

Label = Callable[[int], tuple[str, str]]  # the name and text of the feature in a word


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
        self.slots: list[tuple[Any, ...]] = [(*slot[:3], 0.0) for slot in slots.tolist()]
        self.fresh: list[int] = []  # slots whose weights must start anew
        self.promoted: list[tuple[int, int, float]] = []  # their categories: key, slot and value
        self._names = names
        self.groups: list[list[str]] = names["groups"]
        self._texts: list[str | None] = names["texts"]
        self._label, self._now = label, now
        self._words = np.sort(words)
        self._fields, self._firsts = np.unique(self._words >> 32, return_index=True)

    @property
    def table(self) -> Array:
        return table_of(np.array(list(self._terms.values()), TERM), 4 * len(self._terms))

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

    def place_categories(
        self, least: float, least_for_arms: float, room: int, examples: int
    ) -> None:
        """Give a slot to each that the sample has so many times, the commonest first."""
        fields, is_one = self._words >> 32, self._words & rules.MASK == rules.ONE
        is_category = (fields % rules.KINDS != rules.NUMBER) | is_one
        words, counts = np.unique(self._words[is_category], return_counts=True)
        for at in np.unique(words >> 32, return_index=True)[1]:
            self._group(int(words[at] >> 32), words[at])
        keys = (words >> 32) * rules.MIX + (words & rules.MASK) & rules.MASK
        frequent = counts >= np.where(words >> 32 == rules.ARM_FIELD, least_for_arms, least)
        some = frequent | np.isin(keys, list(self._terms))
        wanting = []
        for word, key, count in zip(
            *(part[some].tolist() for part in (words, keys, counts)), strict=True
        ):
            if term := self._terms.get(key):
                slot = self.slots[term[2]]
                self.slots[term[2]] = (
                    *slot[:2],
                    self._now,
                    count / examples if key == slot[0] else slot[3],
                )
            elif (of_field := self._terms.get(word >> 32)) and not of_field[-1]:
                wanting.append((-count, word, key, of_field[1]))
        idle = sorted(
            (seen, slot)
            for slot, (key, _, seen, _) in enumerate(self.slots)
            if key in self._terms
            and self._texts[slot] is not None
            and seen < self._now - _IDLE_TUNINGS
        )
        for rank, word, key, group in sorted(wanting)[: max(room, 0) + len(idle)]:
            place, room = None if room > 0 else self._vacate(idle.pop(0)[1]), room - 1
            self._place(
                key, self.add_slot(key, group, self._label(word)[1], place, -rank / examples), 1.0
            )

    def pair_arms(self, room: int) -> None:
        """Give the only two arms one block, with opposite signs, so that each tells of both."""
        words = np.unique(self._words[self._words >> 32 == rules.ARM_FIELD]).tolist()
        keys = [rules.key_of(rules.ARM_FIELD, word & rules.MASK) for word in words]
        if (
            len(keys) == 2
            and room > 0
            and self._terms.keys().isdisjoint(keys)
            and (group := self._group(rules.ARM_FIELD, words[0]))
        ):
            slot = self.add_slot(keys[0], group, self._label(words[0])[1])
            self._place(keys[0], slot, 1.0)
            self._place(keys[1], slot, -1.0)
            self._names["opposite"] = [slot, self._label(words[1])[1]]

    def _place(self, key: int, slot: int, value: float) -> None:
        self._terms[key] = (key, self.slots[slot][1], slot, 0.0, 0.0, value, 0.0)
        self.promoted.append((key, slot, value))

    def _vacate(self, slot: int) -> int:
        self._terms = {key: term for key, term in self._terms.items() if term[2] != slot}
        if self._names.get("opposite", [None])[0] == slot:
            del self._names["opposite"]
        return slot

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
    width = _WIDTH * offsets[len(offsets) // 2]
    squashed = np.arcsinh((values - centre) / width)
    return float(centre), float(width), float(squashed.mean()), float(1 / squashed.std())

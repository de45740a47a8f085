"""A learner's recent examples, from which it sees what its features are like."""

import numpy as np

from delayed_ops.families.contextual import rows
from delayed_ops.serving import features as rules
from delayed_ops.tables.arrays import Array, ranges


class Sample:
    """`words` are rows end to end, each after its length."""

    def __init__(self, words: Array) -> None:
        starts, at = [], 1
        while at < len(words):
            starts.append(at)
            at += int(words[at - 1]) + 1
        self.words, self.starts = words, np.array(starts, np.int64)
        of_context, of_example, _ = rows.ends(words[self.starts])
        self._example_ends = self.starts + of_example
        self._places = ranges(self.starts + 1, of_example - 1)
        self.contexts = words[ranges(self.starts + 1, of_context - 1)]
        self.arms = words[ranges(self.starts + of_context, of_example - of_context)]
        self._labels: dict[int, tuple[str, str]] = {}

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def arms_are_bare(self) -> bool:
        """Whether most have nothing but a name."""
        described = np.isin(self.arms >> 32, [rules.ARM_FIELD, rules.MATCH_FIELD], invert=True)
        return 2 * int(described.sum()) < len(self)

    def latest(self, count: int, most_words: int) -> Array:
        starts = self.starts[-count:]
        starts = starts[starts > len(self.words) - most_words]
        return self.words[starts[0] - 1 if len(starts) else len(self.words) :]

    def label(self, word: int) -> tuple[str, str]:
        """The name and the text of a feature that is in the sample."""
        field, payload = word >> 32, word & rules.MASK
        kind = field % rules.KINDS
        key = field if kind == rules.NUMBER else rules.key_of(field, payload)
        if key not in self._labels:
            place = self._places[np.argmax(self.words[self._places] == word)]
            self._read(int(self.starts[self.starts.searchsorted(place) - 1]))
        name, text = self._labels.get(key, ("", ""))
        return name, {rules.BOOLEAN: str(bool(payload)).lower(), rules.NUMBER: "1"}.get(kind, text)

    def _read(self, start: int) -> None:
        """Take a row's labels, and name what was derived from them."""
        row, labels = self.words[start : start + self.words[start - 1]], self._labels
        labels.update((key, (name, text)) for key, name, text in sorted(rows.labels(row)))
        of_context, of_example, _ = rows.ends(row[0])
        sides: list[dict[int, str]] = [{}, {}]
        for place, word in enumerate(row[1:of_example].tolist(), 1):
            field = word >> 32
            is_number = field % rules.KINDS == rules.NUMBER
            if is_number and field not in labels and field - rules.KINDS in labels:
                labels[field] = labels[field - rules.KINDS]  # the next of an embedding
            elif known := labels.get(
                field if is_number else rules.key_of(field, word & rules.MASK)
            ):
                sides[int(place >= of_context)][field] = known[0]
        derived = {
            word >> 32 if (word >> 32) % rules.KINDS == rules.NUMBER else word
            for word in row[of_context:of_example].tolist()
        }
        for field, name in sides[0].items():
            for own_field, own_name in sides[1].items():
                if (product := rules.product_field(field, own_field)) in derived:
                    labels[product] = f"{name} · {own_name}", ""
                if rules.MATCH_FIELD << 32 | (match := rules.key_of(field, own_field)) in derived:
                    labels[rules.key_of(rules.MATCH_FIELD, match)] = "match", f"{name} = {own_name}"

"""One request's features as 64-bit words: what rides along with a decision.

    header | context | the arm served | the other candidates | labels

A feature is its field in the upper half of a word, and in the lower its text's hash or its
number's 32 bits. A candidate begins with its name, a feature of the kind ARM. The header and what
follows, up to the other candidates, are an *example*. Labels spell out the example's features, so
that a report can name them: each is a key (4 bytes), two lengths (1 each), a name and a text.
"""

from collections.abc import Iterator

import numpy as np

from delayed_ops.tables.arrays import Array

COLUMN = "_features"
# The header holds where the parts end, in words from its own place: 20 bits for the context, 20
# for the arm served, and 22 for the candidates. The top one is set where none were logged.
END_BITS = 20
NO_CANDIDATES = 1 << 62
LABEL_BYTES = 80  # a name or a text is cut to this


def ends(header: Array) -> tuple[Array, Array, Array]:
    mask = (1 << END_BITS) - 1
    return header & mask, header >> END_BITS & mask, header >> 2 * END_BITS & (4 * mask + 3)


def labels(row: Array) -> Iterator[tuple[int, str, str]]:
    """Each key with its name and its text."""
    data, at = row[ends(row[0])[2] :].tobytes(), 0
    while at + 6 <= len(data) and any(data[at : at + 6]):
        middle = at + 6 + data[at + 4]
        end = middle + data[at + 5]
        name, text = (
            part.decode(errors="ignore") for part in (data[at + 6 : middle], data[middle:end])
        )
        yield int.from_bytes(data[at : at + 4], "little"), name, text
        at = end


def as_numbers(words: Array) -> Array:
    return words.astype(np.uint32).view(np.float32).astype(np.float64)

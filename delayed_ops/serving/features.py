"""What a feature is to the contextual learner: a hashed field, and a number or a hashed text.

Servers use this module, and training compiles the same rules. A test holds the two equal.
"""

import struct
from collections.abc import Iterable, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from functools import lru_cache
from numbers import Real
from typing import Any, TypeAlias
from zlib import crc32

from delayed_ops.errors import LimitError

MAX_CANDIDATES = 1_000
MAX_FEATURES = 4_096  # of the context, or of one candidate. Each number of an embedding is one.
MAX_TEXTS = 256  # categories, tags and booleans among those
MAX_DEPTH = 16

# A field is a hash of the feature's name, with its kind in the two lowest bits. The numbers of an
# embedding have the fields that follow one another, KINDS apart.
NUMBER, TEXT, BOOLEAN, ARM = range(4)
KINDS = 4
KIND_NAMES = ("number", "text", "boolean", "arm")
LARGEST = 3e38  # numbers are kept in 32 bits
ONE = 0x3F80_0000  # the bits of 1.0. A number that is only ever 1 marks a category.
SHORTEST_EMBEDDING = 3
MASK, FIELD_MASK = 0xFFFF_FFFF, 0x3FFF_FFFC
MIX = 0x9E37_79B1

Feature: TypeAlias = tuple[int, Any]  # a field, and the number or the hash of the text
_SINGLE = struct.Struct("f")


@lru_cache(1 << 14)
def field_of(name: str, kind: int) -> int:
    return crc32(name.encode(errors="surrogatepass")) & FIELD_MASK | kind


def hashed(text: str) -> int:
    return crc32(text.encode(errors="surrogatepass"))


def key_of(field: int, value: int) -> int:
    """One number for a text in its field."""
    return (field * MIX + value) & MASK


ARM_FIELD = ARM  # the lowest, so that a candidate's name sorts before its features
# A candidate has a text in this field for each pair of fields in which it matches the context.
MATCH_FIELD = field_of("=", TEXT)


def flatten(record: Mapping[Any, Any], prefix: str = "", depth: int = 0) -> list[Feature]:
    """A record's features. A nested one is named by its path, as in `user.age`."""
    found: list[Feature] = []
    for name, value in record.items():
        name = f"{prefix}{name}"
        if type(value) is str:
            found.append((field_of(name, TEXT), hashed(value)))
        elif type(value) in (float, int) and -LARGEST < value < LARGEST:
            found.append((field_of(name, NUMBER), _SINGLE.unpack(_SINGLE.pack(value))[0]))
        else:
            _add(name, value, 0, depth, found)
    if not depth and len(found) > MAX_TEXTS:
        texts = sum(field % KINDS != NUMBER for field, _ in found)
        if texts > MAX_TEXTS or len(found) > MAX_FEATURES:
            raise LimitError(f"a context or a candidate {TOO_MANY}")
    return found


TOO_MANY = (
    f"has more than the limit of {MAX_FEATURES:,} features, or {MAX_TEXTS} that are not numbers"
)
TOO_DEEP = f"is nested deeper than the limit of {MAX_DEPTH}"


def _add(name: str, value: Any, place: int, depth: int, found: list[Feature]) -> None:
    value = value.tolist() if hasattr(value, "tolist") else value  # numpy's
    if value is None or isinstance(value, date | time | timedelta | bytes):
        return
    if isinstance(value, bool):
        found.append((field_of(name, BOOLEAN), int(value)))
    elif isinstance(value, Real | Decimal):
        if -LARGEST < (number := float(value)) < LARGEST:
            field = field_of(name, NUMBER) + KINDS * place
            found.append((field, _SINGLE.unpack(_SINGLE.pack(number))[0]))
    elif isinstance(value, str) or not isinstance(value, Iterable):
        found.append(
            (field_of(name, TEXT), hashed(value if isinstance(value, str) else str(value)))
        )
    elif depth + 1 >= MAX_DEPTH:
        raise LimitError(f"the feature {name} {TOO_DEEP}")
    elif isinstance(value, Mapping):
        found += flatten(value, f"{name}.", depth + 1)
    else:
        for place, item in enumerate(value):
            _add(name, item, place, depth + 1, found)


def embeddings(features: list[Feature]) -> list[tuple[int, list[float]]]:
    """The first field and the numbers of each."""
    runs: list[tuple[int, list[float]]] = []
    for field, number in sorted(feature for feature in features if feature[0] % KINDS == NUMBER):
        if runs and field == runs[-1][0] + KINDS * len(runs[-1][1]):
            runs[-1][1].append(number)
        else:
            runs.append((field, [number]))
    return [run for run in runs if len(run[1]) >= SHORTEST_EMBEDDING]


def product_field(of_context: int, of_arm: int) -> int:
    """The field of the dot product of two embeddings."""
    return key_of(of_context, of_arm) & FIELD_MASK

"""The setting `min_share`: the least probability for every arm offered, or for some by name."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, TypeAlias

from delayed_ops.errors import SettingsError

MinShare: TypeAlias = float | dict[str, float] | None


def checked_min_share(given: Any) -> MinShare:
    if given is None:
        return None
    by_name = isinstance(given, Mapping)
    shares = list(given.values()) if by_name else [given]
    if not all(isinstance(share, Real) and 0 <= float(share) <= 1 for share in shares):
        raise SettingsError(
            f"min_share is a share from 0 to 1, or such shares by arm, not {given!r}"
        )
    if math.fsum(shares) > 1 + 1e-9:
        raise SettingsError(f"the shares in min_share add up to more than 1: {given!r}")
    return {str(arm): float(share) for arm, share in given.items()} if by_name else float(given)


def with_min_share(arms: Sequence[str], chances: list[float], min_share: MinShare) -> list[float]:
    """Lift the arms that are below their least share, and scale the others down alike.

    Where one share for all cannot fit, because too many arms are offered, all get the same.

    >>> with_min_share(["a", "b", "c"], [0.0, 0.75, 0.25], {"a": 0.2})
    [0.2, 0.6000000000000001, 0.2]
    """
    if not min_share or not arms:
        return chances
    if isinstance(min_share, dict):
        least = [min_share.get(arm, 0.0) for arm in arms]
    else:
        least = [min(min_share, 1 / len(arms))] * len(arms)
    scale, lifted = 1.0, 0
    while True:
        low = [chance * scale < share for chance, share in zip(chances, least, strict=True)]
        rest = sum(chance for chance, is_low in zip(chances, low, strict=True) if not is_low)
        if sum(low) <= lifted or not rest:
            break
        lifted = sum(low)
        scale = (1 - sum(share for share, is_low in zip(least, low, strict=True) if is_low)) / rest
    return [max(chance * scale, share) for chance, share in zip(chances, least, strict=True)]

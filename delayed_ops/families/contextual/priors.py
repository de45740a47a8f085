"""How much each kind of cross matters, found from the data: the weights' prior variances.

The log of the variance for a context's field and an arm's is a usual value for their kinds, plus
three normal deviations: one shared by all crosses, one by those of the same kinds, and its own.
"""

import numpy as np

from delayed_ops.tables.arrays import Array

KINDS = ("constant", "unknown", "kernel", "number", "text", "boolean", "arm")
# By the context's kind, and then the arm's.
_USUAL = np.full((len(KINDS), len(KINDS)), 0.03)
_USUAL[0] = 4.0, 0.3, 1, 0.05, 0.1, 0.1, 0.3
_USUAL[2, 1:] = 0.05
_SPREAD_OF_ALL, _SPREAD_OF_KIND, _SPREAD_OF_FIELD = 1.5, 1.5, 1.0
_LOWEST, _HIGHEST, _LONGEST_STEP = 1e-5, 30.0, 1.0


def usual(context_kinds: Array, arm_kinds: Array) -> Array:
    return _USUAL[np.ix_(context_kinds, arm_kinds)]


def improved(
    priors: Array,
    context_kinds: Array,
    arm_kinds: Array,
    pairs: Array,
    means: Array,
    variances: Array,
) -> Array:
    """One step of Fisher scoring on the marginal likelihood.

    `pairs` is each weight's flat place in `priors`, beside its mean and its variance.
    """
    own = priors.ravel()[pairs]
    settled = 1 - variances / own  # how far the data, and not the prior, fix a weight
    slope = np.bincount(pairs, means**2 / own - settled, priors.size) / 2
    precision = np.bincount(pairs, settled**2, priors.size) / 2
    centre = np.log(usual(context_kinds, arm_kinds)).ravel()
    deviation = np.log(priors).ravel() - centre
    # Where the prior is far too narrow, the expected curvature is much less than the real one.
    precision += np.maximum(slope, 0) / 2
    pull = precision * deviation + slope

    kinds = (context_kinds[:, None] * len(KINDS) + arm_kinds).ravel()
    is_cross = np.outer(np.arange(len(KINDS)), np.arange(len(KINDS))).ravel() > 0
    damping = 1 / (1 + precision * _SPREAD_OF_FIELD**2)
    kind_precision, kind_pull = (
        np.bincount(kinds, x * damping, _USUAL.size) for x in (precision, pull)
    )
    kind_damping = 1 / (1 + kind_precision * _SPREAD_OF_KIND**2)
    of_all = is_cross * (kind_pull * kind_damping)[is_cross].sum()
    of_all /= (kind_precision * kind_damping)[is_cross].sum() + _SPREAD_OF_ALL**-2
    of_kind = (of_all + kind_pull * _SPREAD_OF_KIND**2) * kind_damping
    wanted = (of_kind[kinds] + pull * _SPREAD_OF_FIELD**2) * damping
    step = (wanted - deviation).clip(-_LONGEST_STEP, _LONGEST_STEP).reshape(priors.shape)
    step[0, 0] = 0
    return (priors * np.exp(step)).clip(_LOWEST, _HIGHEST)

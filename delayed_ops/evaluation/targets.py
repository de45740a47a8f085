"""The policies that can be evaluated. Each gives a weight to every slot: the chance that it would
have chosen the slot's arm, over the logged chance."""

import numpy as np
import pyarrow as pa

from delayed_ops.errors import SettingsError
from delayed_ops.evaluation.policies import Policies, some_of
from delayed_ops.evaluation.run import codes_in
from delayed_ops.evaluation.slots import Slots
from delayed_ops.tables.arrays import Array
from delayed_ops.times import NEVER

_SMALLEST_CHANCE = 1e-290  # keeps the sum of the weights finite


def weigh(target: str, slots: Slots, policies: Policies, fixed_arms: bool) -> Array:
    """NaN where there is no logged chance, or where the run does not hold the target's."""
    match target.partition("="):
        case ("learned", "", ""):
            chances = _learned(slots, policies, fixed_arms)
        case ("uniform", "", ""):
            chances = 1 / policies.sizes[slots.learners]
        case ("arm", "=", name):
            chances = slots.arms == _code_of(name, policies)
        case _:
            raise SettingsError(f"the target is learned, uniform or arm=NAME, not {target!r}")
    return chances / np.maximum(slots.probabilities, _SMALLEST_CHANCE)


def _code_of(name: str, policies: Policies) -> int:
    code = codes_in(pa.array([name]), policies.arm_names)[0]
    if code < 0:
        raise SettingsError(
            f"no learner has the arm {name!r}. The arms: {some_of(policies.arm_names)}"
        )
    return code


def _learned(slots: Slots, policies: Policies, fixed_arms: bool) -> Array:
    rows = policies.latest_before(slots.learners, slots.times)
    places = policies.places(slots.learners, slots.arms)
    chances = policies.probabilities(rows, places)
    early = np.flatnonzero(rows < 0)
    learners = slots.learners[early]
    if fixed_arms:
        chances[early] = 1 / policies.sizes[learners]
    elif len(early):
        chances[early] = _uniform_so_far(
            learners, places[early], slots.times[early], slots.probabilities[early], policies.sizes
        )
    chances[early[slots.resumed[learners]]] = np.nan
    return chances


def _uniform_so_far(
    learners: Array, places: Array, times: Array, logged: Array, sizes: Array
) -> Array:
    """Uniform over the arms of strictly earlier slots. With none, it can only follow the log."""
    instants, times = np.unique(times, return_inverse=True)
    keys = learners.astype(np.int64) * len(instants) + times
    pairs = (np.cumsum(sizes) - sizes)[learners] + places
    debuts = np.full(sizes.sum(), NEVER)
    np.minimum.at(debuts, pairs, keys)
    in_order = np.sort(debuts)
    known = np.searchsorted(in_order, keys) - np.searchsorted(in_order, keys - times)
    return np.where(known > 0, (debuts[pairs] < keys) / np.maximum(known, 1), logged)

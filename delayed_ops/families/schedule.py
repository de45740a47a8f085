"""When each learner's policy is published, and with which version."""

import numpy as np
import pyarrow as pa

from delayed_ops.compiled import compiled_in_place
from delayed_ops.tables.arrays import Array, Growing, arrow, numbers
from delayed_ops.tables.steps import Steps
from delayed_ops.times import NEVER, tick_at_or_after

# A policy to write before the step at `position`.
PUBLICATION = np.dtype(
    [("as_of", "i8"), ("version", "i8"), ("position", "i4"), ("learner", "i4")], align=True
)
_LEARNER = np.dtype([("version", "i8"), ("unpublished", "?")], align=True)
_NEXT = np.dtype([("tick", "i8"), ("learners", "i8")], align=True)


class Schedule:
    """A learner whose policy changes is published at the next tick."""

    def __init__(self, spacing: int) -> None:
        self._spacing = spacing
        self._learners = Growing(_LEARNER)
        self._unpublished = Growing(np.int32)  # the first `_next.learners` of them count
        self._next = np.zeros(1, _NEXT)

    @property
    def next_tick(self) -> int:
        """The tick at which some learner is to be published."""
        tick, learners = self._next[0].item()
        return tick if learners else NEVER

    def plan(self, steps: Steps, changes: Array) -> Array:
        """The publications among these steps. `changes` flags those that change a policy."""
        self._grow_to(len(steps.names.learners))
        publications = np.empty(len(changes) + self._next["learners"][0], PUBLICATION)
        state = self._learners.values, self._unpublished.values, self._next
        count = _plan(steps.records, changes, *state, self._spacing, steps.until, publications)
        return publications[:count]

    def everyone(self, as_of: int) -> Array:
        return self._publications(np.arange(len(self._learners)), as_of)

    def unpublished(self, as_of: int) -> Array:
        """Those who wait for the next tick."""
        return self._publications(self._unpublished.values[: self._next["learners"][0]], as_of)

    def take_early(self, held_back: Array) -> Array:
        """The next tick's publications now, for all but the learners `held_back`."""
        tick, count = self._next[0].item()
        unpublished = self._unpublished.values[:count]
        stays = np.isin(unpublished, held_back)
        ready, staying = unpublished[~stays], unpublished[stays]
        self._learners.values["unpublished"][ready] = False
        unpublished[: len(staying)], self._next["learners"] = staying, len(staying)
        return self._publications(ready, tick)

    def export(self) -> dict[str, pa.Array]:
        return {name: arrow(self._learners.values[name].copy()) for name in _LEARNER.names or ()}

    def restore(self, learners: pa.Table, done_until: int) -> None:
        self._grow_to(len(learners))
        for name in _LEARNER.names or ():
            self._learners.values[name] = numbers(learners[name])
        unpublished = np.flatnonzero(self._learners.values["unpublished"])
        self._unpublished.values[: len(unpublished)] = unpublished
        self._next[0] = tick_at_or_after(done_until + 1, self._spacing), len(unpublished)

    def _grow_to(self, learners: int) -> None:
        if learners > len(self._learners):
            self._learners.grow_to(learners)
            self._unpublished.grow_to(learners)

    def _publications(self, learners: Array, as_of: int) -> Array:
        publications = np.zeros(len(learners), PUBLICATION)
        publications["as_of"], publications["learner"] = as_of, learners
        publications["version"] = self._learners.values["version"][learners]
        return publications


@compiled_in_place
def _plan(
    steps: Array,
    changes: Array,
    learners: Array,
    unpublished: Array,
    all_next: Array,
    spacing: int,
    until: int,
    publications: Array,
) -> int:
    upcoming, count = all_next[0], 0
    for position in range(len(steps) + 1):
        now = steps[position].time if position < len(steps) else until + 1
        if upcoming.learners and now > upcoming.tick:
            for code in unpublished[: upcoming.learners]:
                publication = publications[count]
                publication.as_of, publication.version = upcoming.tick, learners[code].version
                publication.position, publication.learner = position, code
                learners[code].unpublished = False
                count += 1
            upcoming.learners = 0
        if position < len(steps) and changes[position]:
            learner = learners[steps[position].learner]
            learner.version += 1
            if not learner.unpublished:
                learner.unpublished = True
                unpublished[upcoming.learners] = steps[position].learner
                upcoming.learners += 1
                upcoming.tick = (now + spacing - 1) // spacing * spacing
    return count

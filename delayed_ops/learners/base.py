"""The interface that every learning algorithm implements.

An algorithm is a few static functions over plain float64 arrays, which the engine compiles
with numba and calls from its own compiled loop:

- `params`: the algorithm's settings, the same for every learner id. Read only.
- `shared`: `shared_size` numbers that belong to one learner id.
- `table`: one row of `row_size` numbers for each of its arms, or each of its dimensions.

`shared` and `table` start as zeros and are the whole state: the engine stores and restores
them. The functions use no randomness and no clock, so a replay is exact.
"""

from types import ModuleType
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Rows = NDArray[np.int32]

# The events of `ArmLearner.observe`.
OPENED, ATTACHED, CLOSED, ANONYMOUS = range(4)


class Learner:
    """What both families share. The constructor takes `Config.params` as keyword arguments."""

    family: ClassVar[str]  # its module in `delayed_ops.families`
    shared_size: int = 0
    row_size: int = 1
    # Raise it when the meaning of the stored numbers changes, so that old states are not misread.
    state_version: ClassVar[int] = 1

    # Functions that create no array run faster when they say so.
    allocates: ClassVar[bool] = True
    # Other modules whose compiled functions these call. numba does not notice changes in them.
    modules: ClassVar[tuple[ModuleType, ...]] = ()
    # Why a convex learner's `policy` withholds its point, for the user to read.
    refusal: ClassVar[str] = "the learner does not trust its point"

    params: Floats = np.zeros(0)

    @staticmethod
    def start(params: Floats, shared: Floats, table: Floats) -> None:
        """Set up a new learner. `table` has no rows where arms are found in the log."""


class ArmLearner(Learner):
    """Chooses among arms. `probability` is the logged one, or NaN where none was logged.

    A learner defines `update` or `observe`, and `policy` or `scored_policy`.
    docs/custom-learners.md has examples.
    """

    family = "arms"
    # Whether an arm that has long been neither served nor offered loses its row.
    retires_arms: ClassVar[bool] = False
    # Given, states from this version on are passed to `upgrade`, where they would be refused.
    oldest_state_version: ClassVar[int | None] = None

    def given_silence(self, window: float, missing: float) -> Self:
        """The learner to run where a decision without a loss has the loss `missing` after
        `window` seconds. It may be a copy with other `params` and sizes."""
        return self

    def upgrade(self, version: int, shared: Floats, table: Floats) -> tuple[Floats, Floats]:
        """One learner's numbers, from those of an earlier `state_version`. It is not compiled.

        `observe` is then told of the decisions that are still open.
        """
        raise NotImplementedError

    @staticmethod
    def add_arm(params: Floats, shared: Floats, table: Floats) -> None:
        """The last row of `table` is an arm that the log has just named for the first time."""

    @staticmethod
    def decide(params: Floats, shared: Floats, table: Floats, arm: int, probability: float) -> None:
        """A real slot opened: `arm` was served, and its loss is not known yet."""

    @staticmethod
    def update(
        params: Floats,
        shared: Floats,
        table: Floats,
        arm: int,
        loss: float,
        probability: float,
        lag: int,
    ) -> None:
        """One virtual slot, with `loss` in [0, 1]. `lag` is -1 for an anonymous loss."""
        raise NotImplementedError

    @staticmethod
    def observe(
        params: Floats,
        shared: Floats,
        table: Floats,
        event: int,
        arm: int,
        probability: float,
        offered: Rows,
        now: float,
        age: float,
        before: float,
        after: float,
    ) -> None:
        """In place of `decide` and `update`: each thing that happens to a decision, at once.

        It is OPENED, has a loss ATTACHED or is CLOSED, which makes its update. An ANONYMOUS loss
        is all three. `before` and `after` are its loss so far on either side of the event, or NaN.
        `offered` has the rows of its known candidates, but not when it is CLOSED. `now` and `age`
        are seconds.

        Where `missing` is skip, OPENED must not change the policy. With `release=arrival` as well,
        there is no CLOSED.
        """

    @staticmethod
    def policy(params: Floats, shared: Floats, table: Floats, out: Floats) -> None:
        """Write each arm's probability to `out`, and leave the state as it is."""
        raise NotImplementedError

    @staticmethod
    def scored_policy(
        params: Floats, shared: Floats, table: Floats, out: Floats, scores: Floats
    ) -> bool:
        """In place of `policy`: also write the three scores of serving/arms.py in a row for each
        arm. Return whether to publish them."""
        raise NotImplementedError


class ConvexLearner(Learner):
    """Chooses a point, and learns from the losses at that point and one step along each axis."""

    family = "convex"
    dimensions: int

    @staticmethod
    def update(
        params: Floats,
        shared: Floats,
        table: Floats,
        losses: Floats,
        point: Floats,
        delta: float,
        lag: int,
    ) -> None:
        """One virtual slot, with a loss for each probe.

        `point` and `delta` are those that the decision logged, or NaN where it has none.
        """
        raise NotImplementedError

    @staticmethod
    def policy(params: Floats, shared: Floats, table: Floats, out: Floats) -> float:
        """Write the point to `out` and return δ, or NaN to publish nothing. Leave the state."""
        raise NotImplementedError

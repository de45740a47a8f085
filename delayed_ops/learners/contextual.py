"""The `contextual` learner's settings. Its work is in `delayed_ops.families.contextual`."""

from delayed_ops.errors import SettingsError
from delayed_ops.learners.base import Learner
from delayed_ops.learners.params import positive


class Contextual(Learner):
    """Chooses among candidates by their features and the request's. docs/context.md explains it.

    It is a Bayesian logistic regression on all crosses of the context with a candidate, which
    finds from the data how much each kind of cross matters.

    Args:
        exploration: Multiplies the uncertainty by which a trailing arm keeps some traffic.
        score: Whether slots say what the learner would have done, which `evaluate` needs.
            With many arms and many numbers, that takes most of the learner's time.

    >>> from delayed_ops import Config
    >>> Config(window=3600, context=["age", "country"], params={"exploration": 2}).learner
    'contextual'
    """

    family = "contextual"

    def __init__(self, exploration: float = 1.0, score: bool = True) -> None:
        if not isinstance(score, bool):
            raise SettingsError(f"param score is true or false, not {score!r}")
        self.exploration, self.score = positive("exploration", exploration), score

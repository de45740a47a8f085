"""Answers from a run's outputs: which arm won, and would another policy have done better?

`run` reads the folders, and `slots` keeps their slots in order of time. For `evaluate`, `targets`
say what another policy would have done, `estimates` does the statistics and `verdicts` says what
they show. For `compare`, `lifts` and `comparison` do the same, and `conclusions` has the words.
`evaluator` joins them up.
"""

from delayed_ops.evaluation.comparison import Comparison
from delayed_ops.evaluation.evaluator import Evaluation, Evaluator, NotEvaluable
from delayed_ops.evaluation.run import Run

__all__ = ["Comparison", "Evaluation", "Evaluator", "NotEvaluable", "Run"]

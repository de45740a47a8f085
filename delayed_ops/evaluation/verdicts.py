"""What the estimates show, in plain words."""

import numpy as np
import pyarrow as pa

from delayed_ops.evaluation.estimates import Estimates
from delayed_ops.tables.arrays import arrow

VERDICTS = BETTER, WORSE, UNCLEAR, THIN = "better", "worse", "no clear difference", "too thin"
_LEAST_ESS = 30


def judge(found: Estimates, higher_is_better: bool) -> tuple[pa.Array, pa.Array]:
    """Each learner's verdict against the logged policy, and why. The first rule that holds wins."""
    low, high = found.difference_interval
    higher, lower = (BETTER, WORSE) if higher_is_better else (WORSE, BETTER)
    rules = [
        (found.scored == 0, THIN, "no slot could be scored"),
        (found.ess == 0, THIN, "no scored slot has an arm that the target would have chosen"),
        (found.ess < _LEAST_ESS, THIN, f"the effective sample size is below {_LEAST_ESS}"),
        (
            found.overweight,
            THIN,
            "the weights average well over 1: the logged probabilities are wrong, "
            "or the slots are not a fair sample of the decisions",
        ),
        (low > 0, higher, "the whole interval of the difference is above 0"),
        (high < 0, lower, "the whole interval of the difference is below 0"),
        (
            found.uncovered,
            THIN,
            "the weights average well under 1: the log rarely or never tried "
            "some of what the target would do",
        ),
        (
            high - low > found.headroom,
            THIN,
            "the outcomes are too rare, or the weights too uneven, to tell the policies apart",
        ),
        (np.ones(len(low), bool), UNCLEAR, "the interval of the difference includes 0"),
    ]
    holds, verdicts, reasons = zip(*rules, strict=True)
    first = arrow(np.argmax(holds, axis=0))
    return pa.array(verdicts).take(first), pa.array(reasons).take(first)

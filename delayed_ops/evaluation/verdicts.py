"""What the estimates show, in plain words."""

import numpy as np
import pyarrow as pa

from delayed_ops.evaluation.estimates import Estimates
from delayed_ops.tables.arrays import Array, arrow

VERDICTS = BETTER, WORSE, UNCLEAR, THIN = "better", "worse", "no clear difference", "too thin"
UNDECIDED = "undecided"
LEAST_ESS = 30


def judge(
    found: Estimates, higher_is_better: bool, gain_interval: Array, baseline: str
) -> tuple[pa.Array, pa.Array]:
    """Each learner's verdict, and why. The first rule that holds wins.

    It is against the logged policy, or against the baseline where `gain_interval` is not NaN.
    """
    (low, high), (least, most) = found.difference_interval, gain_interval
    itself = "the target served this log itself; the {}interval of its gain over {} {} 0".format
    higher, lower = (BETTER, WORSE) if higher_is_better else (WORSE, BETTER)
    rules = [
        (found.scored == 0, THIN, "no slot could be scored"),
        (found.ess == 0, THIN, "no scored slot has an arm that the target would have chosen"),
        (found.ess < LEAST_ESS, THIN, f"the effective sample size is below {LEAST_ESS}"),
        (
            found.overweight,
            THIN,
            "the weights average well over 1: the logged probabilities are wrong, "
            "or the slots are not a fair sample of the decisions",
        ),
        (least > 0, higher, itself("whole ", baseline, "is above")),
        (most < 0, lower, itself("whole ", baseline, "is below")),
        (most - least > found.headroom, THIN, itself("very wide ", baseline, "includes")),
        (np.isfinite(least), UNCLEAR, itself("", baseline, "includes")),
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

"""The statistics, on simulated logs whose truth is known. Each repetition is one learner."""

import numpy as np
import pytest
from scipy.stats import binomtest

from delayed_ops.evaluation import estimates
from delayed_ops.evaluation import verdicts as rules
from delayed_ops.evaluation.estimates import Sums, doubly_robust

REPETITIONS, SLOTS = 400, 4000
HALVING = 0.5 ** np.arange(12)

# The logged policy, the target, each arm's click rate, and the widest useful median interval.
WORLDS = {
    "on policy": ([1, 1], [1, 1], [0.002, 0.004], 0.005),
    "one arm of five": ([1] * 5, [1, 0, 0, 0, 0], [0.01, 0.02, 0.02, 0.03, 0.03], 0.02),
    "common clicks": ([3, 1], [1, 3], [0.4, 0.5], 0.055),
    "hardly a click": ([1] * 10, [1] + [0] * 9, [0.001] * 10, 0.015),
    "a rare arm is better": ([995, 5], [9, 1], [0.005, 0.05], 0.04),
    "a rarer arm is far better": ([998, 2], [97, 3], [0.005, 0.3], 0.04),
    "weights up to 340": (HALVING, [1] * 12, 0.003 * 1.4 ** np.arange(12), 0.35),
    "an arm that is never tried": ([1, 1e-7], [8, 2], [0.01, 0.5], 0.26),
}


def estimate(learners, count, weights, values, bounds, guess=0.0):
    """The baseline is the logged policy, and the model guesses one value for every arm."""
    sums = Sums(*(np.full(count, float(end)) for end in bounds))
    robust = doubly_robust(weights, values, guess, guess)
    sums.add(learners, values, weights, np.ones(len(values)), robust)
    return estimates.estimate(sums)


def judge(found, higher_is_better):
    return rules.judge(found, higher_is_better, np.nan * found.interval, "uniform")


def simulated(logged, target, rates, amounts=lambda rng, size: 1.0, bounds=(0, 1)):
    rng = np.random.default_rng(5)
    logged, target = (np.divide(shares, np.sum(shares)) for shares in (logged, target))
    arms = rng.choice(len(logged), REPETITIONS * SLOTS, p=logged)
    values = (rng.random(len(arms)) < np.take(rates, arms)) * amounts(rng, len(arms))
    learners = np.arange(REPETITIONS).repeat(SLOTS)
    found = estimate(learners, REPETITIONS, (target / logged)[arms], values, bounds)
    return found, logged @ rates, target @ rates


def coverage(interval, truth):
    return np.mean((interval[0] <= truth) & (truth <= interval[1]))


@pytest.mark.parametrize("world", WORLDS)
def test_intervals_cover_the_truth_and_are_of_use(world):
    *policies_and_rates, widest = WORLDS[world]
    found, logged, target = simulated(*policies_and_rates)
    least = 0.93  # 95%, less two standard errors of this simulation
    assert coverage(found.interval, target) >= least
    assert coverage(found.dr_interval, target) >= least
    assert coverage(found.logged_interval, logged) >= least
    assert coverage(found.difference_interval, target - logged) >= least
    assert np.median(found.interval[1] - found.interval[0]) < widest


def test_skewed_amounts_are_covered_in_their_own_units():
    def amounts(rng, size):
        return 200 * rng.beta(1, 4, size)  # 40 on average

    found, logged, target = simulated([4, 1], [1, 4], [0.02, 0.05], amounts, (0, 200))
    assert coverage(found.interval, 40 * target) >= 0.93
    assert coverage(found.difference_interval, 40 * (target - logged)) >= 0.93
    assert np.median(found.interval[1] - found.interval[0]) < 40 * target


@pytest.mark.parametrize(("clicks", "slots"), [(0, 50), (1, 1000), (7, 20), (30, 30), (1, 1)])
def test_equal_weights_give_the_exact_binomial_interval(clicks, slots):
    values = (np.arange(slots) < clicks) * 1.0
    found = estimate(np.zeros(slots, int), 1, np.ones(slots), values, (0, 1))
    assert found.interval[:, 0] == pytest.approx(tuple(binomtest(clicks, slots).proportion_ci()))


def test_an_astronomical_weight_gives_numbers_and_no_confidence():
    weights, values = np.append(np.ones(99), 1e90), np.arange(100) % 2 * 1.0
    found = estimate(np.zeros(100, int), 1, weights, values, (0, 1))
    assert (found.ess[0], found.snips[0]) == pytest.approx((1, 1))
    assert found.interval[:, 0] == pytest.approx([0.025, 1])


@pytest.mark.parametrize(
    ("logged", "target", "rates", "higher_is_better", "verdict", "why"),
    [
        ([1, 1], [0, 1], [0.1, 0.2], True, "better", "above 0"),
        ([1, 1], [0, 1], [0.1, 0.2], False, "worse", "above 0"),
        ([1, 1], [1, 0], [0.1, 0.2], False, "better", "below 0"),
        ([1, 1], [1, 0], [0.3, 0.3], True, "no clear difference", "includes 0"),
        ([9, 1], [0, 1], [0.002, 0.002], True, "too thin", "too rare"),
        ([999, 3], [0, 1], [0.1, 0.9], True, "too thin", "effective sample size"),
        ([1, 1e-7], [1, 1], [0.3, 0.3], True, "too thin", "never tried"),
    ],
)
def test_verdicts(logged, target, rates, higher_is_better, verdict, why):
    verdicts, reasons = judge(simulated(logged, target, rates)[0], higher_is_better)
    pairs = zip(verdicts.to_pylist(), reasons.to_pylist(), strict=True)
    assert np.mean([given == verdict and why in reason for given, reason in pairs]) >= 0.93


def test_wrong_probabilities_get_no_verdict():
    values = np.arange(1000) % 2 * 1.0
    verdicts, reasons = judge(estimate(np.zeros(1000, int), 1, 2 + values, values, (0, 1)), True)
    assert verdicts.to_pylist() == ["too thin"]
    assert "probabilities are wrong" in reasons[0].as_py()

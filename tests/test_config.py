from datetime import timedelta

import pytest

from delayed_ops import Config
from delayed_ops.errors import DelayedOpsError

BALL = {"learner": "dbgd", "params": {"eta": 0.1, "delta": 0.1, "center": [0], "radius": 1}}


@pytest.mark.parametrize(
    ("given", "combine", "missing", "release"),
    [
        ({}, "first", "skip", "arrival"),
        ({"outcome": "reward"}, "max", 0, "close"),
        ({"outcome": "reward", "release": "arrival"}, "first", 0, "arrival"),
        ({"outcome": "reward"} | BALL, "first", "skip", "arrival"),
        ({"missing": 1}, "first", 1, "close"),
        ({"combine": "mean"}, "mean", "skip", "close"),
    ],
)
def test_defaults_follow_the_other_settings(given, combine, missing, release):
    config = Config(window=timedelta(hours=1), **given)
    assert (config.combine, config.missing, config.release) == (combine, missing, release)
    assert config.window == 3600
    assert Config(**config.to_json()) == config


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"window": -1}, "window is seconds"),
        ({"window": "6h"}, "window is seconds"),
        ({"publish_every": 0}, "publish_every"),
        ({"range": (1, 1)}, "range is two"),
        ({"outcome": "reward", "range": (1, 5)}, "missing is 0"),
        ({"arms": "ab"}, "list of names"),
        ({"arms": ["a", "a"]}, "none twice"),
        ({"arms": range(10_001)}, "limit of 10,000"),
        ({"key_groups": 0}, "key_groups"),
        ({"window": None} | BALL, "needs decisions"),
        (BALL | {"params": BALL["params"] | {"delta": 1}}, "delta must be below 1"),
        (BALL | {"params": BALL["params"] | {"center": [0] * 1001}}, "limit of 1,000"),
        (BALL | {"params": BALL["params"] | {"lower": [0]}}, "for a box, or center"),
    ],
)
def test_wrong_settings_are_named(given, cause):
    with pytest.raises(DelayedOpsError, match=cause):
        Config(**{"window": 60} | given)

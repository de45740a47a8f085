"""The settings of a run, checked and with their defaults worked out."""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from datetime import timedelta
from functools import cached_property
from numbers import Integral, Real
from typing import Any

from delayed_ops import learners, limits
from delayed_ops.errors import LimitError, SettingsError
from delayed_ops.families import Family, family_of
from delayed_ops.records import arrow_schema
from delayed_ops.serving.shares import checked_min_share
from delayed_ops.times import DAY, SECOND

COMBINES = ("first", "last", "sum", "mean", "min", "max")
_LONGEST_DURATION = 36_500 * DAY / SECOND


@dataclass(frozen=True, kw_only=True)
class Config:
    """How losses are joined and learned from. docs/reference.md explains each setting.

    Durations are seconds or `timedelta`. A setting left as None takes the default that fits
    the others, and reads back as that default.

    >>> Config(window=3600, outcome="reward").combine
    'max'
    """

    window: float | timedelta | None = None
    outcome: str = "loss"
    combine: str | None = None
    missing: float | str | None = None
    release: str | None = None
    range: tuple[float, float] | None = None
    arms: Sequence[str | int] | None = None
    learner: str | type[learners.Learner] = ""
    params: Mapping[str, Any] = field(default_factory=dict)
    clip: bool | None = None
    context: Sequence[str] = ()
    min_share: float | Mapping[str, float] | None = None
    carry: Sequence[str] = ()
    publish_every: float | timedelta = 60
    lateness: float | timedelta = 60
    key_groups: int = 128

    def __post_init__(self) -> None:
        # In this order, because later defaults depend on earlier settings.
        self._set(params=dict(self.params or {}), min_share=checked_min_share(self.min_share))
        self._set(context=_columns("context", self.context), carry=_columns("carry", self.carry))
        self._set(learner=self.learner or ("contextual" if self.context else "adaptive-dexp3"))
        reserved = {*arrow_schema("slots").names, "reward", "probe", "probe_values"} - {
            "candidates"
        }
        if taken := [name for name in self.carry if name in reserved or name.startswith("_")]:
            raise SettingsError(f"carry cannot name {', '.join(taken)}: slots use that name")
        self._set(
            window=None if self.window is None else _seconds("window", self.window),
            publish_every=_seconds("publish_every", self.publish_every, least=0.001),
            lateness=_seconds("lateness", self.lateness),
            outcome=_one_of("outcome", self.outcome, ("loss", "reward")),
            key_groups=self._checked_key_groups(),
            arms=self._checked_arms(),
        )
        self._set(combine=self._checked_combine())
        given_range = self.range
        self._set(range=self._checked_range())
        # A copy of a Config has the default range written out, and must not start to clip.
        clips = given_range is not None if self.clip is None else self.clip
        self._set(clip=bool(clips) or self.range != (0, 1))
        self._set(missing=self._checked_missing())
        self._set(release=self._checked_release())
        self.family.check_settings(self)

    @cached_property
    def algorithm(self) -> learners.Learner:
        return learners.create(self.learner, self.params)

    @cached_property
    def family(self) -> Family:
        return family_of(self.algorithm)

    @property
    def bounds(self) -> tuple[float, float]:
        """The lowest and highest value that a learner sees."""
        return self.range if self.family.has_arms and self.range else (-math.inf, math.inf)

    @property
    def missing_value(self) -> float | None:
        return self.missing if isinstance(self.missing, float) else None

    @property
    def window_micros(self) -> int:
        return _micros(self.window or 0)

    @property
    def tick_micros(self) -> int:
        return _micros(self.publish_every)

    @property
    def lateness_micros(self) -> int:
        return _micros(self.lateness)

    def require_window(self) -> None:
        if self.window is None:
            raise SettingsError(
                "decisions need a window: how long after one its loss may come, such as 6h"
            )

    def to_json(self) -> dict[str, Any]:
        """The settings as JSON values, which `Config(**...)` takes back."""
        settings = {setting.name: getattr(self, setting.name) for setting in fields(self)}
        settings["learner"] = learners.name_of(self.learner)
        return json.loads(json.dumps(settings, default=lambda numpy_value: numpy_value.tolist()))

    def _set(self, **settings: Any) -> None:
        for name, value in settings.items():
            object.__setattr__(self, name, value)

    @property
    def _fed_successes(self) -> bool:
        return self.outcome == "reward" and self.family.silence_is_failure

    def _checked_key_groups(self) -> int:
        groups = self.key_groups
        if not isinstance(groups, Integral) or not 1 <= groups <= limits.MAX_KEY_GROUPS:
            raise SettingsError(
                f"key_groups is a whole number from 1 to {limits.MAX_KEY_GROUPS:,}, not {groups!r}"
            )
        return int(groups)

    def _checked_arms(self) -> tuple[str, ...] | None:
        if self.arms is None:
            return None
        if isinstance(self.arms, str | set | frozenset):
            raise SettingsError(f"arms is a list of names, not {self.arms!r}")
        arms = tuple(str(arm) for arm in self.arms)
        if len(arms) > limits.MAX_ARMS:
            raise LimitError(f"{len(arms):,} arms are past the limit of {limits.MAX_ARMS:,}")
        if not arms or "" in arms or len(set(arms)) < len(arms):
            raise SettingsError("arms needs at least one name, none empty and none twice")
        return arms

    def _checked_combine(self) -> str:
        if self.combine is None:
            clicks = self._fed_successes and self.family.has_arms
            return "max" if clicks and self.release != "arrival" else "first"
        return _one_of("combine", self.combine, COMBINES)

    def _checked_range(self) -> tuple[float, float]:
        if self.range is None:
            if self.combine == "sum" and self.family.has_arms:
                raise SettingsError("combine=sum needs a range: the lowest and highest sum")
            return (0.0, 1.0)
        with suppress(TypeError, ValueError):
            low, high = map(float, self.range)
            if 0 < high - low < math.inf and not isinstance(self.range, str):
                return (low, high)
        raise SettingsError(f"range is two finite numbers, the lower first, not {self.range!r}")

    def _checked_missing(self) -> float | str:
        low, high = self.bounds
        missing = self.missing
        if missing is None:
            # Without decisions nothing times out, so a range that leaves out 0 is no mistake.
            usable = self.window is not None or low <= 0 <= high
            missing = 0 if self._fed_successes and usable else "skip"
        if missing == "skip":
            return "skip"
        if not isinstance(missing, Real) or not (
            low <= float(missing) <= high and math.isfinite(missing)
        ):
            raise SettingsError(
                f"missing is {missing!r}: give 'skip' or a number in the range {low:g},{high:g}"
            )
        return float(missing)

    def _checked_release(self) -> str:
        if self.release is None:
            return "arrival" if (self.combine, self.missing) == ("first", "skip") else "close"
        if self.release == "arrival" and self.combine != "first":
            raise SettingsError(f"release=arrival needs combine=first, not combine={self.combine}")
        return _one_of("release", self.release, ("arrival", "close"))


def _one_of(name: str, value: str, choices: Sequence[str]) -> str:
    if value not in choices:
        raise SettingsError(f"{name} is one of {', '.join(choices)}, not {value!r}")
    return value


def _columns(name: str, columns: Sequence[str] | None) -> tuple[str, ...]:
    if isinstance(columns, str) or not all(isinstance(c, str) and c for c in columns or ()):
        raise SettingsError(f"{name} is a list of column names, not {columns!r}")
    return tuple(dict.fromkeys(columns or ()))


def _seconds(name: str, duration: Any, least: float = 0) -> float:
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not isinstance(seconds, Real) or not least <= float(seconds) <= _LONGEST_DURATION:
        raise SettingsError(
            f"{name} is seconds or a timedelta, from {least:g} s to 100 years, not {duration!r}"
        )
    return float(seconds)


def _micros(seconds: Any) -> int:
    return round(seconds * SECOND)

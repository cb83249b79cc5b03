"""What a report is made from: an experiment's plan, and its threads as columns."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Self

import numpy as np
from numpy.typing import NDArray

from gearshift.config.schema import ExperimentSection
from gearshift.errors import ConfigError
from gearshift.routing.experiments import Unit

Floats = NDArray[np.float64]
Codes = NDArray[np.intp]
Mask = NDArray[np.bool_]

DAY = 86_400
MATURITY_DAYS = 3.0
PULL_REQUEST_METRICS = ("merged", "opened", "merged_prs")
"""These take days to come in, so a young thread has none of them yet."""


@dataclass(frozen=True, slots=True)
class Plan:
    """How an experiment is judged."""

    control: str
    name: str | None = None
    treatment: str | None = None
    """The arm that the report leads with; by default the largest."""
    metric: str = "merged"
    margin: float = 0.02
    lower_is_better: bool = False
    maturity_days: float | None = None
    shares: dict[str, float] | None = None
    """The split that was meant; by default an even one."""
    unit: Unit | None = None

    def __post_init__(self) -> None:
        for name, value in (("margin", self.margin), ("maturity", self.maturity_days or 0)):
            if not 0 <= value < math.inf:
                raise ConfigError(f"the {name} is {value}; give a number from 0 up")

    @classmethod
    def declared(cls, name: str, section: ExperimentSection) -> Self:
        settings = section.model_dump(include={item.name for item in fields(cls)})
        routed = [arm for arm, own in section.arms.items() if not own.tier and arm != section.control]
        return cls(name=name, shares=section.shares, treatment=next(iter(routed), None), **settings)


@dataclass(frozen=True, slots=True)
class Comment:
    thread: str
    arm: str
    up: bool | None
    text: str


@dataclass(frozen=True, slots=True)
class Stop:
    at: float
    reason: str | None


@dataclass(slots=True, kw_only=True)
class Threads:
    """Each array has one entry a thread. What is unknown is NaN."""

    arms: list[str]
    arm: Codes
    user: Codes | None
    """Given only if users, not threads, were assigned."""
    tiers: list[str | None]
    tier: Codes
    started: Floats
    cost: Floats
    """The router's included."""
    partial: Mask
    """Where the cost is only a lower bound."""
    router_cost: Floats
    seconds: Floats
    metrics: dict[str, Floats]
    days_to_merge: Floats = field(default_factory=lambda: np.empty(0))
    """One entry a merged pull request."""
    comments: list[Comment] = field(default_factory=list)
    """Newest first."""
    stops: dict[str, Stop] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def of(self, arm: str) -> Mask:
        return np.asarray(self.arm == self.arms.index(arm))

    def before_stops(self, arms: Iterable[str]) -> Mask:
        """Threads that began while all these arms ran. Later ones have nothing of their time to be compared with."""
        return ~(self.started > min((self.stops[arm].at for arm in arms if arm in self.stops), default=math.inf))

    def units(self, among: Mask) -> int:
        return int(among.sum() if self.user is None else np.count_nonzero(np.bincount(self.user[among])))

    def maturity_days(self, plan: Plan) -> float:
        """As planned, or else long enough for nine merges in ten."""
        if plan.maturity_days is not None:
            return plan.maturity_days
        return max(MATURITY_DAYS, math.ceil(np.quantile(self.days_to_merge, 0.9)) if self.days_to_merge.size else 0)


class Coder(dict[str | None, int]):
    """Numbers each distinct name in order of appearance."""

    def __missing__(self, name: str | None) -> int:
        self[name] = len(self)
        return self[name]

    def codes(self, names: Iterable[str | None]) -> Codes:
        return np.fromiter(map(self.__getitem__, names), np.intp)

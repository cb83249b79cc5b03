"""One arm against the control."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from gearshift.analysis.experiments.intervals import ALPHA, Contrast, Sample
from gearshift.analysis.experiments.threads import DAY, PULL_REQUEST_METRICS, Floats, Mask, Plan, Threads
from gearshift.analysis.experiments.verdict import Rule, Verdict, evidence
from gearshift.errors import ConfigError

MAX_UNPRICED = 0.05
"""With more of an arm's costs unknown than this, neither arm is called cheaper."""


@dataclass(frozen=True, slots=True)
class Metric:
    rate: bool
    treatment: float | None
    control: float | None
    treatment_threads: int
    control_threads: int
    difference: float | None = None
    p_value: float | None = None
    interval: tuple[float, float] | None = None
    """95% for the difference. Like the p-value, it holds for one look only."""
    anytime_interval: tuple[float, float] | None = None
    """What a verdict rests on: each end holds with 95% confidence over all looks together."""


@dataclass(frozen=True, slots=True)
class Judgement:
    verdict: Verdict
    summary: str
    cheaper: bool | None
    threads_needed: int | None


class Pair:
    """The threads of an arm and of the control, from the time when both ran."""

    def __init__(self, threads: Threads, plan: Plan, arm: str, now: float) -> None:
        self.threads, self.plan, self.arm = threads, plan, arm
        together = threads.before_stops([arm, plan.control])
        self.sides = (threads.of(arm) & together, threads.of(plan.control) & together)
        self.young = too_young(threads, plan, now)
        # Several arms share the chance of a wrong verdict.
        self.rule = Rule(plan.margin, plan.lower_is_better, ALPHA / (len(threads.arms) - 1))

    def metric(self, name: str) -> Metric:
        rate, one, other, contrast = self._measure(name)
        means = (one.mean if one else None, other.mean if other else None)
        metric = Metric(rate, *means, one.threads if one else 0, other.threads if other else 0)
        if contrast is None:
            return metric
        metric = replace(metric, difference=contrast.difference)
        if min(contrast.treatment.units, contrast.control.units) <= 1:
            return metric
        anytime = _floats(*contrast.anytime_interval(self.rule.alpha)) if contrast.ready else None
        interval = _floats(*contrast.interval())
        return replace(metric, p_value=contrast.p_value(), interval=interval, anytime_interval=anytime)

    def judge(self) -> Judgement:
        name, cheaper = self.plan.metric, self._cheaper()
        contrast = self._measure(name)[-1]
        if contrast and contrast.rate and self.plan.margin >= 1:
            raise ConfigError(
                f"{name} is a rate, so a margin of {self.plan.margin:g} allows any loss; 0.02 is 2 points"
            )
        if contrast is None or (name in PULL_REQUEST_METRICS and not contrast.span and not contrast.control.mean):
            return Judgement("unknown", f"Not known yet: {self._lack()}.", cheaper, None)
        verdict, seen = self.rule.verdict(contrast), evidence(name, contrast, self.rule)
        needed = self.rule.threads_needed(contrast) if verdict == "unknown" else None
        against = f"{self.arm} against {self.plan.control}"
        if verdict == "unknown":
            summary = f"Not known yet: for {against}, {seen}. A loss beyond the margin is not ruled out."
            source = " from new users" * (self.threads.user is not None)
            summary += f" It needs about {needed:,} more threads{source}." if needed else ""
        elif verdict == "worse":
            summary = f"Worse: for {against}, {seen}."
        else:
            cost = {True: "Cheaper and not worse", False: "Not worse, but dearer", None: "Not worse, not shown cheaper"}
            summary = f"{cost[cheaper]}: for {against}, {seen}."
        return Judgement(verdict, summary, cheaper, needed)

    def _measure(self, name: str) -> tuple[bool, Sample | None, Sample | None, Contrast | None]:
        values = self.threads.metrics.get(name, np.full(len(self.young), np.nan))
        known = ~np.isnan(values)
        seen = values[known]
        # A thread's rating is the share of its raters who gave a thumbs up.
        fits = (seen >= 0) & (seen <= 1) if name == "rating" else (seen == 0) | (seen == 1)
        rate = name != "merged_prs" and bool(fits.all())
        return rate, *self._contrast(values, known & ~self.young if name in PULL_REQUEST_METRICS else known, rate)

    def _contrast(
        self, values: Floats, known: Mask, rate: bool
    ) -> tuple[Sample | None, Sample | None, Contrast | None]:
        user, sides = self.threads.user, [side & known for side in self.sides]
        one, other = (Sample.of(values[s], None if user is None else user[s]) if s.any() else None for s in sides)
        return one, other, Contrast(one, other, rate, np.ptp(values[sides[0] | sides[1]])) if one and other else None

    def _cheaper(self) -> bool | None:
        """Whether the mean cost, which is what the bill follows, is shown lower or higher."""
        known = ~np.isnan(self.threads.cost)
        contrast = self._contrast(self.threads.cost, known, rate=False)[-1]
        unpriced = ~known | self.threads.partial
        if not contrast or not contrast.ready or any(unpriced[side].mean() > MAX_UNPRICED for side in self.sides):
            return None
        low, high = contrast.anytime_interval(self.rule.alpha)
        return True if high < 0 else False if low > 0 else None

    def _lack(self) -> str:
        name, arms = self.plan.metric, (self.arm, self.plan.control)
        if empty := [arm for arm, side in zip(arms, self.sides, strict=True) if not side.any()]:
            return f"the arm {empty[0]} has no threads" if len(empty) == 1 else "neither arm has any threads"
        have = [other for other, values in self.threads.metrics.items() if not np.isnan(values).all()]
        if name not in have:
            cause = "no pull request is linked, so " if name in PULL_REQUEST_METRICS else ""
            return f"{cause}{name} is unknown" + (f"; --metric can judge by {', '.join(have)}" if have else "")
        if name in PULL_REQUEST_METRICS and any(self.young[side].all() for side in self.sides):
            days = self.threads.maturity_days(self.plan)
            return f"the threads are under {days:g} days old, too young to have merged; --maturity-days sets the wait"
        if self._measure(name)[-1]:
            return f"{name} is zero in both arms; check that the pull requests' outcomes are up to date"
        return f"{name} has values in only one of {' and '.join(arms)}, or in neither"


def too_young(threads: Threads, plan: Plan, now: float) -> Mask:
    """These are left out even if they have merged already: keeping only the quick successes would flatter an arm."""
    days = threads.maturity_days(plan)
    return threads.started > (now - days * DAY if days else np.inf)


def _floats(low: float, high: float) -> tuple[float, float]:
    return float(low), float(high)

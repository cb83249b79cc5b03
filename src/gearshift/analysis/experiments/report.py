"""The report on an experiment. `dataclasses.asdict` of it is what `--json` prints."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from gearshift.analysis.experiments.comparison import Metric, Pair, too_young
from gearshift.analysis.experiments.costs import STATISTICS, Estimate, Resampled, bootstrap
from gearshift.analysis.experiments.threads import Comment, Floats, Mask, Plan, Stop, Threads
from gearshift.analysis.experiments.verdict import Verdict
from gearshift.errors import ConfigError
from gearshift.routing.experiments import Unit

SPLIT_ALARM = 0.001
"""So low because the split, too, is looked at every day."""


@dataclass(frozen=True, slots=True)
class TierShare:
    """The threads that a tier served most of."""

    threads: int
    share: float
    median_cost: float | None
    median_seconds: float | None


@dataclass(frozen=True, slots=True)
class ArmSummary:
    threads: int
    units: int
    too_young: int
    unpriced: int
    """Threads whose cost is unknown, or only a lower bound."""
    cost: dict[str, Estimate]
    """Median, mean and p90 a thread, the router's included."""
    mean_router_cost: float | None
    cost_per_merged_pr: float | None
    tiers: dict[str, TierShare]
    stopped: Stop | None


@dataclass(frozen=True, slots=True)
class Comparison:
    treatment: str
    verdict: Verdict
    summary: str
    cheaper: bool | None
    threads_needed: int | None
    metrics: dict[str, Metric]
    cost_change: dict[str, Estimate]
    """As a fraction of the control's."""


@dataclass(frozen=True, slots=True)
class Report(Comparison):
    """Its own fields compare the leading treatment with the control. Any further arms are in `others`."""

    experiment: str | None
    control: str
    metric: str
    margin: float
    unit: Unit
    maturity_days: float
    others: list[Comparison]
    arms: dict[str, ArmSummary]
    split_p_value: float | None
    warnings: list[str]
    comment_count: int
    comments: list[Comment]


def build_report(threads: Threads, plan: Plan, *, comments: int = 20, now: float | None = None) -> Report:
    """Changes nothing: the guardrail is `stop_harmful`."""
    now = time.time() if now is None else now
    young = too_young(threads, plan, now)
    costs = {arm: _resample(threads, arm, threads.of(arm)) for arm in threads.arms}
    first, *others = (_compare(Pair(threads, plan, arm, now), costs) for arm in treatments(threads, plan))
    arms = {arm: _summarise(threads, arm, young, costs[arm]) for arm in threads.arms}
    split_p_value, split_warnings = _check_split(threads, plan)
    return Report(
        **{name: getattr(first, name) for name in Comparison.__dataclass_fields__},
        experiment=plan.name,
        control=plan.control,
        metric=plan.metric,
        margin=plan.margin,
        unit="thread" if threads.user is None else "user",
        maturity_days=threads.maturity_days(plan),
        others=others,
        arms=arms,
        split_p_value=split_p_value,
        warnings=[*split_warnings, *threads.warnings, *_cautions(arms, first.metrics[plan.metric], plan)],
        comment_count=len(threads.comments),
        comments=threads.comments[:comments],
    )


def treatments(threads: Threads, plan: Plan) -> list[str]:
    """Every arm but the control, the leading one first."""
    for role, arm in (("control", plan.control), ("treatment", plan.treatment)):
        if arm is not None and arm not in threads.arms:
            raise ConfigError(f"the {role} {arm!r} is not an arm; use one of {', '.join(threads.arms)}")
    if len(threads.arms) < 2:
        raise ConfigError(f"every thread is in the arm {plan.control}; a comparison needs a second arm")
    others = [arm for arm in threads.arms if arm != plan.control]
    return sorted(others, key=lambda arm: (arm != plan.treatment, -threads.of(arm).sum(), arm))


def _resample(threads: Threads, arm: str, among: Mask) -> dict[str, Resampled]:
    priced = among & ~np.isnan(threads.cost)
    users = None if threads.user is None else threads.user[priced]
    return bootstrap(threads.cost[priced], users, seed=sorted(threads.arms).index(arm))


def _compare(pair: Pair, costs: dict[str, dict[str, Resampled]]) -> Comparison:
    threads, judgement = pair.threads, pair.judge()
    own, control = (
        costs[arm] if side.sum() == threads.of(arm).sum() else _resample(threads, arm, side)
        for arm, side in zip((pair.arm, pair.plan.control), pair.sides, strict=True)
    )
    return Comparison(
        pair.arm,
        judgement.verdict,
        judgement.summary,
        judgement.cheaper,
        judgement.threads_needed,
        {name: pair.metric(name) for name in dict.fromkeys([pair.plan.metric, *threads.metrics])},
        {name: own[name].change_from(control[name]) if own and control else Estimate() for name in STATISTICS},
    )


def _summarise(threads: Threads, arm: str, young: Mask, costs: dict[str, Resampled]) -> ArmSummary:
    own = threads.of(arm)
    router_costs = threads.router_cost[own & ~np.isnan(threads.router_cost)]
    return ArmSummary(
        threads=int(own.sum()),
        units=threads.units(own),
        too_young=int((own & young).sum()),
        unpriced=int((own & (np.isnan(threads.cost) | threads.partial)).sum()),
        cost={name: costs[name].estimate() if costs else Estimate() for name in STATISTICS},
        mean_router_cost=float(router_costs.mean()) if router_costs.size else None,
        cost_per_merged_pr=_cost_per_merge(threads, own & ~young),
        tiers=dict(sorted(_tier_shares(threads, own), key=lambda tier: (-tier[1].threads, tier[0]))),
        stopped=threads.stops.get(arm),
    )


def _cost_per_merge(threads: Threads, among: Mask) -> float | None:
    """Threads that merged nothing are paid for too."""
    merges = threads.metrics.get("merged_prs", threads.metrics.get("merged"))
    if merges is None:
        return None
    known = among & ~np.isnan(merges) & ~np.isnan(threads.cost)
    return float(threads.cost[known].sum() / total) if (total := merges[known].sum()) else None


def _tier_shares(threads: Threads, own: Mask) -> Iterator[tuple[str, TierShare]]:
    counts = np.bincount(threads.tier[own], minlength=len(threads.tiers)).tolist()
    total = sum(count for tier, count in zip(threads.tiers, counts, strict=True) if tier)
    for code, (tier, count) in enumerate(zip(threads.tiers, counts, strict=True)):
        if tier and count:
            served = own & (threads.tier == code)
            yield tier, TierShare(count, count / total, _median(threads.cost[served]), _median(threads.seconds[served]))


def _median(values: Floats) -> float | None:
    return None if np.isnan(values).all() else float(np.nanmedian(values))


def _check_split(threads: Threads, plan: Plan) -> tuple[float | None, list[str]]:
    """Pearson's test of the units in each arm against the shares that were meant."""
    shares = plan.shares or dict.fromkeys(threads.arms, 1.0)
    warnings = [f"the arm {arm} has threads but no share of the split" for arm in threads.arms if arm not in shares]
    together = threads.before_stops(shares)
    counts = np.array([threads.units(threads.of(arm) & together) for arm in shares])
    meant = np.array([*shares.values()]) / sum(shares.values())
    if counts.sum() * meant.min() < 5:
        return None, warnings
    p_value = float(
        special.chdtrc(len(counts) - 1, np.sum((counts / counts.sum() - meant) ** 2 / meant) * counts.sum())
    )
    if p_value < SPLIT_ALARM:
        seen = ", ".join(
            f"{arm} has {count / counts.sum():.1%} for {share:.1%}"
            for arm, count, share in zip(shares, counts, meant, strict=True)
        )
        remedy = "check that the shares were not changed" if plan.shares else "if that was meant, give --split"
        warnings.append(f"the split is off: {seen} (p = {p_value:.1g}). Lost threads can bias the verdict; {remedy}")
    return p_value, warnings


def _cautions(arms: dict[str, ArmSummary], metric: Metric, plan: Plan) -> Iterator[str]:
    for name, arm in arms.items():
        if arm.unpriced:
            yield f"the cost of {arm.unpriced:,} of {arm.threads:,} threads in {name} is unknown or a lower bound"
    if metric.rate and metric.control and metric.control <= plan.margin and not plan.lower_is_better:
        yield f"{plan.metric} is only {metric.control:.1%} in the control, so losing all of it is within the margin"

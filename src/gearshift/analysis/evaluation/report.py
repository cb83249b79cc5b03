"""Score a router on an outcome matrix, beside the policies that it should be measured against."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from gearshift.analysis.evaluation import policies
from gearshift.analysis.evaluation.intervals import Bootstrap, Interval, interval, is_positive
from gearshift.analysis.evaluation.policies import SimulatedCheck
from gearshift.analysis.evaluation.routers import Routed, route_all, route_by, router_for
from gearshift.analysis.evaluation.selection import Selection
from gearshift.analysis.fitting.learning import Plan, cross_validate, fingerprint, read_all
from gearshift.analysis.matrix import Floats, Matrix, known
from gearshift.analysis.progress import Progress, quiet
from gearshift.config import Config
from gearshift.deciders.features import Features
from gearshift.deciders.fitted import Fitted
from gearshift.errors import InputError
from gearshift.router import Router

CHECKS = [SimulatedCheck(1, 0), SimulatedCheck(0.9, 0.02), SimulatedCheck(0.8, 0.05), SimulatedCheck(0.5, 0.1)]
POLICIES = ("router", "random", "cascade", "oracle")
FEW = 30
"""With fewer tasks than this, a bootstrap interval is too narrow to judge by."""


@dataclass(frozen=True)
class Figures:
    """Means over tasks, with 95% intervals."""

    score: float
    cost: float | None
    score_interval: Interval | None
    cost_interval: Interval | None
    label: str = ""
    simulated: bool = False

    @classmethod
    def of(cls, bootstrap: Bootstrap, score: Floats, cost: Floats, label: str = "", simulated: bool = False) -> Figures:
        """From each task's score and cost."""
        scores, costs = bootstrap.means(score), bootstrap.means(cost)
        bounds = bootstrap.score_interval(scores), interval(costs)
        return cls(float(scores[0]), known(costs[0]), *bounds, label, simulated)


@dataclass(frozen=True)
class Report:
    tasks: int
    tiers: list[str]
    method: str
    policies: dict[str, Figures]
    shares: dict[str, float]
    """Of tasks, that the router sent to each tier."""
    apgr: float | None
    """Between the cheapest tier and the strongest. None if the strongest scores no better."""
    apgr_interval: Interval | None
    over_random: float
    over_random_interval: Interval | None
    beats_random: bool
    verdict: str
    curve: list[dict[str, float | None]]
    notes: list[str] = field(default_factory=list)


def evaluate(
    selection: Selection,
    plan: Plan,
    config: Config | None = None,
    check: SimulatedCheck = CHECKS[0],
    progress: Progress = quiet,
) -> Report:
    """Score the router of `config` as it stands or, with none, one that is fitted by cross-validation."""
    matrix, notes = selection.matrix, list(selection.notes)
    if taken := next((name for name in matrix.models if name in POLICIES), None):
        raise InputError(f"a model is named {taken!r}, as one of the policies is; rename it in the matrix")
    if plan.by_group:
        matrix.group_names()  # refused now, not after the work
    router = router_for(config or Config(), matrix.models)
    if config:
        routed, method = (
            route_all(router, matrix.prompts, progress),
            f"that of {config.path or 'the defaults'}, as it stands",
        )
        notes += _cautions(config, router, matrix, routed)
    else:
        routed = held_out(matrix, read_all(matrix.prompts, selection.encoder, progress), router, plan, progress)
        method = f"fitted, and scored by cross-validation by {'group' if plan.by_group else 'row'}"
    report = summarise(matrix, routed, plan, method, check)
    if selection.proposed and not np.isnan(matrix.costs).any() and not np.isnan(selection.whole.scores).any():
        folds = selection.whole.folds(plan.folds, plan.by_group, plan.seed)
        score, cost, chains = policies.chosen_cascade(selection.whole, check, plan.max_loss, folds)
        bootstrap = Bootstrap(selection.whole, plan.by_group, plan.seed)
        label = f"{_described(check)}; tiers chosen on training folds"
        report.policies["cascade-chosen"] = Figures.of(bootstrap, score, cost, label, simulated=True)
        notes.append(f"cascade-chosen most often used {', then '.join(max(chains, key=chains.count))}.")
    if (matrix.scores % 1).any():
        notes.append("The cascade reads scores as chances and makes several attempts, so it can beat the oracle's one.")
    return replace(report, notes=notes + report.notes)


def held_out(matrix: Matrix, features: Sequence[Features], like: Router, plan: Plan, progress: Progress) -> Routed:
    """Each task's route under the rules of `like`, by a router that was fitted without it."""
    shares, need = cross_validate(matrix, features, plan.under(like), progress)
    return replace(route_by(shares, like, matrix.prompts), need=need)


def summarise(matrix: Matrix, routed: Routed, plan: Plan, method: str, check: SimulatedCheck = CHECKS[0]) -> Report:
    bootstrap = Bootstrap(matrix, plan.by_group, plan.seed)
    means, priced = bootstrap.means, not np.isnan(matrix.costs).any()
    run, best = policies.picked(matrix, routed.picks), policies.oracle(matrix)
    scores, efforts = (np.array([*map(means, values.T)]) for values in (matrix.scores, matrix.effort))
    shares = policies.random_mix(scores, efforts, means(run.effort + priced * routed.fees))
    # The lead is over a mix that is matched to the router's cost in each resample. The row shown is one fixed mix.
    lead, mix = means(run.score) - (shares * scores).sum(axis=0), shares[:, 0]

    of = partial(Figures.of, bootstrap)
    figures = {name: of(matrix.scores[:, tier], matrix.costs[:, tier]) for tier, name in enumerate(matrix.models)}
    label = f"the best blind mix at the router's {'cost' if priced else 'mean tier'}"
    figures["random"] = of(matrix.scores @ mix, matrix.costs @ mix, label)
    figures["router"] = of(run.score, run.cost + routed.fees)
    for each in dict.fromkeys([check, *CHECKS]):
        name = "cascade" if each == check else f"cascade-{100 * each.catch:g}-{100 * each.false_alarm:g}"
        figures[name] = of(*policies.cascade(matrix.scores, matrix.costs, each), _described(each), simulated=True)
    figures["oracle"] = of(best.score, best.cost, "the best tier for each task, in hindsight")

    gain = matrix.scores[:, -1] - matrix.scores[:, 0]
    gap = means(gain)
    apgr = means(policies.gain_recovered(routed.need, gain)) / np.where(gap > 1e-9, gap, np.nan)
    beats = len(matrix) >= FEW and is_positive(lead)
    return Report(
        tasks=len(matrix),
        tiers=matrix.models,
        method=method,
        policies=figures,
        shares={name: float(np.mean(routed.picks == tier)) for tier, name in enumerate(matrix.models)},
        apgr=known(apgr[0]),
        apgr_interval=interval(apgr),
        over_random=float(lead[0]),
        over_random_interval=interval(lead),
        beats_random=beats,
        verdict=_verdict(lead, beats, "cost" if priced else "share of calls"),
        curve=[
            {"share": share, "score": float(point.score.mean()), "cost": known(point.cost.mean())}
            for share, point in policies.sweep(matrix, routed.need)
        ],
        notes=[f"{len(matrix)} tasks are too few to judge by; {FEW} is the least."] if len(matrix) < FEW else [],
    )


def points(means: Floats) -> str:
    """A difference in score, with its interval."""
    low, high = interval(means) or (np.nan, np.nan)
    return f"{100 * round(means[0], 9) + 0:+.1f} points (95% interval {100 * low + 0:+.1f} to {100 * high + 0:+.1f})"


def _verdict(difference: Floats, beats: bool, same: str) -> str:
    return f"Routing {'beats' if beats else 'does not beat'} the random mix at the same {same}: {points(difference)}."


def _described(check: SimulatedCheck) -> str:
    return f"simulation: the check catches {check.catch:.0%} of failures, rejects {check.false_alarm:.0%} of successes"


def _cautions(config: Config, router: Router, matrix: Matrix, routed: Routed) -> list[str]:
    notes = []
    if routed.outages:
        notes.append(f"The decider was unavailable for {routed.outages:,} tasks, which took the fallback.")
    if config.decider.fitted:
        seen = Fitted.load(config.locate(config.decider.fitted), router.tiers).seen
        if known_before := len(set(seen) & set(map(fingerprint, matrix.prompts))):
            notes.append(
                f"These tasks include about {known_before / len(seen):.0%} of those that the router was fitted on, "
                "so its figures flatter it. Score it on other tasks, or leave out --config to cross-validate."
            )
    return notes

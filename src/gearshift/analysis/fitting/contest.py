"""Fit a router, and keep it only if it beats the present one on rows that it did not see."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gearshift.analysis.evaluation.intervals import Bootstrap, is_positive
from gearshift.analysis.evaluation.policies import picked
from gearshift.analysis.evaluation.report import FEW, Figures, Report, held_out, points, summarise
from gearshift.analysis.evaluation.routers import Routed, route_all, router_for
from gearshift.analysis.evaluation.selection import Selection
from gearshift.analysis.fitting.learning import Plan, learn, read_all
from gearshift.analysis.fitting.observed import estimate_matrix, read_observations
from gearshift.analysis.matching import configured_models, encoder_of, with_tiers
from gearshift.analysis.matrix import Matrix
from gearshift.analysis.progress import Progress, quiet
from gearshift.analysis.saving import check_destination, write_whole
from gearshift.config import Config
from gearshift.deciders.features import Features
from gearshift.deciders.fitted import Fitted, read_document
from gearshift.deciders.local import MOST_TIERS
from gearshift.errors import ConfigError, GearshiftError, InputError
from gearshift.ledger import Ledger
from gearshift.router import Router

COMPARED = 2_000
"""The most rows that the present router is asked about, since its decider may be slow or paid for."""


@dataclass(frozen=True)
class Contest:
    winner: Fitted | None
    """None if the present router stands."""
    reason: str
    report: Report
    """Of the fitted router, on held-out rows."""
    compared: dict[str, Figures]
    """`present` and `fitted`, on the same rows."""
    routed: Routed
    """Each row's held-out route."""


def fit_matrix(selection: Selection, config: Config, plan: Plan, progress: Progress = quiet) -> Contest:
    matrix, notes = selection.matrix, list(selection.notes)
    _require_enough(len(matrix), "the matrix has", "tasks with a score for every tier", notes)
    config = _usable(config, notes)
    if config.tiers and len(config.tiers) != len(matrix.models):
        notes.append(f"{config.path} has other tiers, so the present router is its decider over these.")
        config = with_tiers(config, [])
    router, features = router_for(config, matrix.models), read_all(matrix.prompts, selection.encoder, progress)
    configured = configured_models(config, matrix.models) == matrix.models
    if not configured:
        notes.append(f"To route by a file fitted here, configure these tiers in order: {', '.join(matrix.models)}.")
    return _contest(matrix, features, router, plan, progress, notes, configured)


def fit_ledger(ledger: Ledger, config: Config, plan: Plan, progress: Progress = quiet) -> Contest:
    notes: list[str] = []
    router = Router.load(_usable(config, notes), experiments=False)
    if not 2 <= len(router.tiers) <= MOST_TIERS:
        raise ConfigError(f"a router is fitted for 2 to {MOST_TIERS} tiers, and there are {len(router.tiers)}")
    seen, left_out = read_observations(ledger, router.tiers)
    notes += left_out
    _require_enough(len(seen), "the ledger has", "finished threads on these tiers", notes)
    if len({each.enough for each in seen}) == 1:
        raise InputError(
            f"all {len(seen):,} threads in the ledger {'went well' if seen[0].enough else 'failed'} as far as it "
            "knows, which teaches nothing; record ratings, checks or pull requests, or run `gearshift tasks`"
        )
    features = read_all([each.request for each in seen], encoder_of(config), progress)
    matrix, caveats = estimate_matrix(seen, features, router, progress)
    return _contest(matrix, features, router, plan, progress, notes + caveats, configured=True)


def check_replaceable(path: Path) -> None:
    check_destination(path)
    if path.exists() and path.stat().st_size:
        try:
            read_document(path)
        except ConfigError:
            raise InputError(f"{path} exists and is not a fitted router; name another file with --out") from None


def save(fitted: Fitted, path: Path) -> None:
    write_whole(path, f"{fitted.model_dump_json()}\n".encode())


def _usable(config: Config, notes: list[str]) -> Config:
    """Without a fitted file that is yet to be written or no longer suits the tiers, since fitting is the remedy."""
    try:
        if config.decider.fitted:
            Fitted.load(config.locate(config.decider.fitted), config.build_tiers())
    except ConfigError:
        notes.append(f"{config.decider.fitted} cannot route yet, so the present router is the one without it.")
        return config.model_copy(update={"decider": config.decider.model_copy(update={"fitted": None})})
    return config


def _contest(
    matrix: Matrix,
    features: Sequence[Features],
    router: Router,
    plan: Plan,
    progress: Progress,
    notes: list[str],
    configured: bool,
) -> Contest:
    rows = np.sort(np.random.default_rng(plan.seed).permutation(len(matrix))[:COMPARED])
    sample = matrix.take(rows)
    present = route_all(router, sample.prompts, progress)
    if present.outages:
        raise GearshiftError(
            f"the present decider did not answer {present.outages:,} requests; try again when it is up"
        )
    routed = held_out(matrix, features, router, plan, progress)
    report = replace(summarise(matrix, routed, plan, "held out by cross-validation"), notes=notes)
    wins, reason, compared = _compare(
        sample, present, Routed(routed.picks[rows], routed.need[rows], routed.fees[rows]), plan
    )
    loss = Bootstrap(matrix, plan.by_group, plan.seed).means(matrix.scores[:, -1] - picked(matrix, routed.picks).score)
    if not report.beats_random:
        wins, reason = False, f"{report.verdict} {_NO_SIGNAL}"
    elif is_positive(loss - plan.max_loss):
        wins, reason = False, f"Against {matrix.models[-1]} it scores {points(-loss)}, which is beyond --max-loss."
    if not wins:
        return Contest(None, reason, report, compared, routed)
    about = {"rows": len(matrix), "max_loss": plan.max_loss, "held_out": {"loss": loss[0], "apgr": report.apgr}}
    names = {"tiers": [t.name for t in router.tiers], "models": [t.model_name for t in router.tiers]}
    fitted = learn(matrix, features, plan.under(router)).model_copy(
        update={"about": about, **(names if configured else {})}
    )
    return Contest(fitted, reason, report, compared, routed)


_NO_SIGNAL = "These requests do not show which need a stronger tier; choose a fixed tier, or check and escalate."


def _compare(matrix: Matrix, present: Routed, fitted: Routed, plan: Plan) -> tuple[bool, str, dict[str, Figures]]:
    """To win is to be cheaper, or to score higher where that costs no more or the present router loses too much."""
    bootstrap = Bootstrap(matrix, plan.by_group, plan.seed)
    means, priced = bootstrap.means, not np.isnan(matrix.costs).any()
    old, new = picked(matrix, present.picks), picked(matrix, fitted.picks)
    gain, saving = means(new.score - old.score), means(old.effort + priced * present.fees - new.effort)
    loses_too_much = (matrix.scores[:, -1] - old.score).mean() > plan.max_loss
    wins = is_positive(saving) or (is_positive(gain) and (loses_too_much or saving[0] >= 0))
    change = f"${abs(saving[0]):,.4f} a task" if priced else f"{abs(saving[0]):.2f} of a tier on average"
    reason = (
        f"On {len(matrix):,} held-out rows it {'beats' if wins else 'does not beat'} the present router: "
        f"{points(gain)}, {'cheaper' if saving[0] >= 0 else 'dearer'} by {change}."
    )
    compared = {
        "present": Figures.of(bootstrap, old.score, old.cost + present.fees),
        "fitted": Figures.of(bootstrap, new.score, new.cost),
    }
    return bool(wins), reason, compared


def _require_enough(count: int, source: str, what: str, notes: list[str]) -> None:
    if count < FEW:
        raise InputError(f"fitting needs {FEW} or more {what}, and {source} {count}. {' '.join(notes)}".strip(". "))

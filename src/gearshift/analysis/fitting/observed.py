"""Estimate an outcome matrix from the ledger, which shows each thread on only the tier that it was given.

Tiers get different work, so their raw success rates cannot be compared. Threads are sorted into strata of those that
were about as likely to get each tier, and tiers are compared within a stratum, by the doubly robust estimator.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.tree import DecisionTreeClassifier
from sqlalchemy import Select, case, func, select

from gearshift.analysis.evaluation.routers import route_all
from gearshift.analysis.fitting.regression import Views, regress
from gearshift.analysis.matching import model_for
from gearshift.analysis.matrix import Floats, Matrix, Rows
from gearshift.analysis.progress import Progress
from gearshift.deciders.features import Features
from gearshift.ledger import Ledger
from gearshift.ledger.schema import links, messages, metrics, pull_requests, ratings, routes, threads
from gearshift.router import Router
from gearshift.routing.tiers import Tier

MOST_THREADS = 20_000
LEAST_THREADS, LEAST_SHARE = 10, 0.05
"""What a tier must have had of a stratum for anything to be known of it there."""
_CHOSEN_FOR_IT = ("selected", "confidence")


@dataclass(frozen=True)
class Observation:
    request: str
    tier: int
    """The tier that the thread began on."""
    by_router: bool
    enough: bool
    tokens: int
    cost: float | None
    """Known only if that tier served the thread."""


def read_observations(ledger: Ledger, tiers: Sequence[Tier]) -> tuple[list[Observation], list[str]]:
    """The latest threads that say something of one of these tiers, and a note of those that do not."""
    with ledger.explained(), ledger.engine.connect() as connection:
        rows = connection.execute(_query()).all()
    found, left_out = [], Counter[str]()
    for row in rows:
        began, served = _tier(tiers, row.began_tier, row.began_model), _tier(tiers, row.tier, row.model)
        began = served if row.began_tier is None else began
        if not (row.text or "").strip():
            left_out["with no recorded request"] += 1
        elif began is None:
            left_out["on models that no tier has"] += 1
        elif (enough := _was_enough(row, moved_up=served is not None and served > began)) is None:
            left_out["unfinished or awaiting review"] += 1
        else:
            cost = row.cost if served == began and not row.escalations and row.complete else None
            tokens = row.input_tokens + row.output_tokens
            found.append(Observation(row.text.strip(), began, row.reason in _CHOSEN_FOR_IT, enough, tokens, cost))
    notes = [f"Threads left out: {', '.join(f'{n:,} {why}' for why, n in left_out.items())}."] if left_out else []
    if any(row.frustrated is None and row.turns > 1 for row in rows):
        notes.append("Some threads have not been read for frustration; `gearshift tasks` does that.")
    return found, notes


def estimate_matrix(
    seen: Sequence[Observation], features: Sequence[Features], router: Router, progress: Progress
) -> tuple[Matrix, list[str]]:
    """Each cell is unbiased where its tier was tried on such work, and otherwise errs on the side of quality."""
    names = [tier.name for tier in router.tiers]
    given, success = np.array([each.tier for each in seen]), np.array([each.enough for each in seen], dtype=float)
    scores = np.zeros((len(seen), len(names)))
    matrix = Matrix(names, [each.request for each in seen], [None] * len(seen), scores, _costs(seen, names))
    rates = [success[given == tier].mean() if tier in given else success.mean() for tier in range(len(names))]
    untried = np.zeros(len(names))
    for rows in _strata(seen, features, matrix, router, progress):
        below = None
        for tier in range(len(names)):
            tried = given[rows] == tier
            if tried.sum() >= max(min(LEAST_THREADS, len(rows) / len(names)), LEAST_SHARE * len(rows)):
                mean = success[rows][tried].mean()
                below = scores[rows, tier] = mean + tried * (success[rows] - mean) / tried.mean()
            elif below is None:  # a cheaper tier that was not tried gets no credit
                untried[tier] += len(rows) / len(seen)
            else:  # a stronger one solves what the tier below does, and the rest at its own rate
                below = scores[rows, tier] = below + (1 - below) * rates[tier]
    notes = ["Each thread ran on one tier, so these figures are estimates; tiers are compared on like requests."]
    notes += [
        f"{name} was hardly tried on work like {share:.0%} of the threads, and is taken to fail there; "
        f"an experiment with an arm fixed to {name} would show whether it does."
        for name, share in zip(names, untried, strict=True)
        if share
    ]
    notes += [
        f"{name} had none of these threads, so its score is assumed from the tier below, not measured."
        for tier, name in enumerate(names)
        if tier not in given and tier > given.min()
    ]
    return matrix, notes


def _strata(
    seen: Sequence[Observation], features: Sequence[Features], matrix: Matrix, router: Router, progress: Progress
) -> list[Rows]:
    """By the tier that the router gave or would have given, then by the tier that people and experiments gave."""
    given = np.array([each.tier for each in seen])
    routed, others = given.copy(), [row for row, each in enumerate(seen) if not each.by_router]
    routed[others] = route_all(router, [seen[row].request for row in others], progress).picks
    likely = regress(Views(features), given.astype(float), matrix.folds()).held_out[:, None]
    strata = []
    for tier in np.unique(routed):
        rows = np.flatnonzero(routed == tier)
        tree = DecisionTreeClassifier(max_leaf_nodes=6, min_samples_leaf=LEAST_THREADS, ccp_alpha=4 / len(rows))
        leaves = tree.fit(likely[rows], given[rows]).apply(likely[rows])
        strata += [rows[leaves == leaf] for leaf in np.unique(leaves)]
    return strata


def _costs(seen: Sequence[Observation], names: list[str]) -> Floats:
    """Each thread's tokens at what each tier was paid a token, since a tier's mean bill reflects the work it got."""
    rates = []
    for tier in range(len(names)):
        paid = [each for each in seen if each.tier == tier and each.cost is not None and each.tokens]
        rates.append(sum(each.cost or 0 for each in paid) / sum(each.tokens for each in paid) if paid else np.nan)
    tokens = np.array([each.tokens for each in seen], dtype=float)
    return np.outer(np.where(tokens > 0, tokens, tokens.sum() / max(1, np.count_nonzero(tokens))), rates)


def _was_enough(row: Any, moved_up: bool) -> bool | None:
    """The plainest sign wins. A thread that ended with no sign of trouble counts as a success."""
    if row.escalations or moved_up:
        return False
    if row.merged:
        return True
    if row.rating:
        return bool(row.rating > 0)
    if row.passed == 0 or row.frustrated or (row.pulls and not row.waiting):
        return False
    return None if row.passed is None and (row.waiting or row.status in ("failed", "cancelled")) else True


def _tier(tiers: Sequence[Tier], name: str | None, model: str | None) -> int | None:
    """Which of the present tiers this was. A tier that has had its model changed is no longer the same tier."""
    same = [index for index, tier in enumerate(tiers) if model and model_for(tier, [model])]
    return next((index for index in same if tiers[index].name == name), same[0] if len(same) == 1 else None)


def _query() -> Select[Any]:
    def first_route(column: Any) -> Any:
        own = select(column).where(routes.c.thread == threads.c.id, routes.c.subagent.is_(None))
        return own.order_by(routes.c.step, routes.c.at).limit(1).scalar_subquery()

    def pulls(*conditions: Any) -> Any:
        linked = links.join(pull_requests, links.c.pull_request == pull_requests.c.id)
        return select(func.count()).select_from(linked).where(links.c.thread == threads.c.id, *conditions)

    signs = {
        "merged": pulls(pull_requests.c.state == "merged"),
        "waiting": pulls(pull_requests.c.state == "open"),
        "pulls": pulls(),
        "rating": select(func.sum(case((ratings.c.up, 1), else_=-1))).where(ratings.c.thread == threads.c.id),
        "passed": select(metrics.c.value).where(metrics.c.thread == threads.c.id, metrics.c.name == "check"),
        "text": select(messages.c.text).where(messages.c.thread == threads.c.id, messages.c.turn == 1),
    }
    return (
        select(
            threads,
            first_route(routes.c.tier).label("began_tier"),
            first_route(routes.c.model).label("began_model"),
            first_route(routes.c.reason).label("reason"),
            *(query.scalar_subquery().label(name) for name, query in signs.items()),
        )
        .order_by(threads.c.started_at.desc().nulls_last(), threads.c.id)
        .limit(MOST_THREADS)
    )

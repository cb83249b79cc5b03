"""From outcomes to a fitted router: predict each tier's loss, calibrate it, and choose the thresholds."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from gearshift.analysis.fitting.regression import Views, regress
from gearshift.analysis.matrix import Floats, Folds, Matrix
from gearshift.analysis.parallel import in_parallel
from gearshift.analysis.progress import Progress, quiet
from gearshift.deciders.encoder import published_encoder
from gearshift.deciders.features import Features, read_features
from gearshift.deciders.fitted import CERTAIN, Fitted, Head
from gearshift.errors import InputError
from gearshift.router import Router

T = TypeVar("T")
_COMBINATIONS = 1_500
_NEVER = 2 * CERTAIN
_SEEN = 200
_ERRORS = 1.645  # a one-sided 95% bound


@dataclass(frozen=True)
class Plan:
    """How a router is fitted and scored."""

    max_loss: float = 0.02
    """The mean score that may be lost against always using the strongest tier."""
    by_group: bool = False
    folds: int = 5
    seed: int = 0
    bar: float = 0.925

    def __post_init__(self) -> None:
        if not 0 <= self.max_loss < 1:
            raise InputError(f"--max-loss is a share, such as 0.02 for two points, not {self.max_loss:g}")

    def under(self, router: Router) -> Plan:
        """With the probability at which this router accepts a tier."""
        return replace(self, bar=min(0.9999, router.policy.bar))


def read_all(prompts: Sequence[str], encoder: Path | None = None, progress: Progress = quiet) -> list[Features]:
    published_encoder(encoder)  # loaded once, before the threads want it
    distinct = list(dict.fromkeys(prompts))
    found = _with_progress(
        partial(read_features, encoder=encoder), distinct, progress, f"of {len(distinct):,} requests read"
    )
    return list(map(dict(zip(distinct, found, strict=True)).__getitem__, prompts))


def learn(matrix: Matrix, features: Sequence[Features], plan: Plan) -> Fitted:
    """Calibration and thresholds come from predictions for rows that the regressions had not seen."""
    views, heads, log_odds = Views(features), [], []
    rows = np.arange(len(matrix))
    by_group = plan.by_group and len(set(matrix.groups)) > 1
    folds = matrix.folds(by_group=by_group, seed=plan.seed) if len(matrix) > 1 else [(rows, rows)]
    for loss in (matrix.scores[:, -1:] - matrix.scores[:, :-1]).T:
        regression = regress(views, loss, folds)
        base, slope = _calibrate(regression.held_out, loss)
        heads.append({"base": base, **regression.weights(slope)})
        log_odds.append(base + slope * regression.held_out)
    thresholds = _thresholds(np.array(log_odds).T, matrix, plan.max_loss)
    return Fitted(
        tiers=matrix.models,
        bar=plan.bar,
        seen=sorted(set(map(fingerprint, matrix.prompts)))[:_SEEN],
        shape_range=views.shape_range.tolist(),
        axes=views.axes.tolist(),
        words=views.words,
        idf=views.idf.tolist(),
        heads=[Head(threshold=threshold, **head) for head, threshold in zip(heads, thresholds, strict=True)],
    )


def cross_validate(
    matrix: Matrix, features: Sequence[Features], plan: Plan, progress: Progress = quiet
) -> tuple[Floats, Floats]:
    """Each row's probabilities from a router fitted without it, and how far it is thought to need the strongest."""
    shares, need = np.zeros(matrix.scores.shape), np.zeros(len(matrix))
    folds: Folds = matrix.folds(plan.folds, plan.by_group, plan.seed)

    def score(fold: Any) -> None:
        train, test = fold
        fitted = learn(matrix.take(train), [features[row] for row in train], plan)
        for row in test:
            log_odds = fitted.log_odds(features[row])
            # Less the fold's base rate, which is lowest just where the held-out rows' is highest.
            shares[row], need[row] = fitted.shares(log_odds), fitted.heads[0].base - log_odds[0]

    _with_progress(score, folds, progress, f"of {len(folds)} folds fitted")
    return shares, need.round(9)


def fingerprint(prompt: str) -> str:
    return hashlib.sha256(prompt.encode(errors="replace")).hexdigest()[:12]


def _calibrate(predicted: Floats, loss: Floats) -> tuple[float, float]:
    """The intercept and slope that turn a predicted loss into the log-odds of losing nothing."""
    spread = predicted.std()
    # Smoothed first, because one row's loss may be negative, or from the ledger above 1.
    expected = IsotonicRegression(y_min=0.001, y_max=0.999).fit_transform(predicted, loss)
    if spread < 1e-6:
        return float(np.log(1 / expected.mean() - 1)), 0.0
    both, labels = np.tile(predicted / spread, 2)[:, None], np.repeat([1, 0], len(loss))
    curve = LogisticRegression().fit(both, labels, sample_weight=np.concatenate([1 - expected, expected]))
    return float(curve.intercept_[0]), float(curve.coef_[0, 0] / spread)


def _thresholds(log_odds: Floats, matrix: Matrix, max_loss: float) -> list[float]:
    """The cheapest thresholds at which the loss is tolerable, with a margin for noise."""
    rows, count = np.arange(len(matrix)), min(200, int(_COMBINATIONS ** (1 / log_odds.shape[1])))
    losses, effort = matrix.scores[:, -1:] - matrix.scores, matrix.effort

    def cost(thresholds: tuple[float, ...]) -> float:
        picks = np.column_stack([log_odds >= thresholds, np.ones(len(rows), dtype=bool)]).argmax(axis=1)
        loss = losses[rows, picks]
        tolerable = loss.mean() + _ERRORS * loss.std() / np.sqrt(len(rows)) <= max_loss + 1e-9
        return float(effort[rows, picks].mean()) if tolerable else np.inf

    return list(min(product(*(_candidates(column, count) for column in log_odds.T)), key=cost))


def _candidates(log_odds: Floats, count: int) -> list[float]:
    """Most cautious first. None is below even odds: spare tolerance is not spent on requests that will likely fail."""
    values = np.unique(log_odds.round(3))
    between = (values[:-1] + values[1:]) / 2
    between = between[between > 0]
    spaced = np.quantile(between, np.linspace(1, 0, count - 2), method="nearest") if len(between) else between
    return list(dict.fromkeys([_NEVER, *map(float, spaced), 0.0]))


def _with_progress(work: Callable[[Any], T], items: Sequence[Any], progress: Progress, what: str) -> list[T]:
    with threadpool_limits(1):  # BLAS's own threads would only contend with ours
        done = []
        for result in in_parallel(work, items):
            done.append(result)
            progress(what, 1)
        return done

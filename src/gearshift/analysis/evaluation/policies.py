"""What each policy would have scored and cost on each task of a matrix."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from gearshift.analysis.matrix import Floats, Folds, Matrix, Rows, known_mean
from gearshift.errors import InputError

_MOST_CANDIDATES = 45


class Run(NamedTuple):
    """A value for each task."""

    score: Floats
    cost: Floats
    effort: Floats


@dataclass(frozen=True)
class SimulatedCheck:
    catch: float = 1.0
    """The share of failures that it catches."""
    false_alarm: float = 0.0
    """The share of successes that it rejects."""

    def __post_init__(self) -> None:
        if not (0 <= self.catch <= 1 and 0 <= self.false_alarm <= 1):
            raise InputError("--catch and --false-alarm are shares from 0 to 1, such as 0.8 and 0.05")


def picked(matrix: Matrix, picks: Rows | int) -> Run:
    rows = np.arange(len(matrix))
    return Run(matrix.scores[rows, picks], matrix.costs[rows, picks], matrix.effort[rows, picks])


def oracle(matrix: Matrix) -> Run:
    """In hindsight, the cheapest of the tiers that scored best."""
    best = matrix.scores == matrix.scores.max(axis=1, keepdims=True)
    return picked(matrix, np.where(best, matrix.effort, np.inf).argmin(axis=1))


def cascade(scores: Floats, costs: Floats, check: SimulatedCheck) -> tuple[Floats, Floats]:
    """The expected score and cost of trying each tier in turn until the check passes. The last one's work stands.

    A score is read as a chance of success, and attempts as independent given the task.
    """
    score, cost, reached = np.zeros(len(scores)), np.zeros(len(scores)), np.ones(len(scores))
    for success, price in zip(scores.T[:-1], costs.T[:-1], strict=True):
        cost += reached * price
        score += reached * success * (1 - check.false_alarm)
        reached = reached * (success * check.false_alarm + (1 - success) * check.catch)
    return score + reached * scores[:, -1], cost + reached * costs[:, -1]


def choose_cascade(matrix: Matrix, check: SimulatedCheck, max_loss: float) -> list[int]:
    """The cheapest one to three models whose cascade, less a standard error, is within `max_loss` of the best."""
    scores, costs = matrix.scores.mean(axis=0), matrix.costs.mean(axis=0)
    best = int(scores.argmax())
    beaten_by = ((scores[:, None] < scores) & (costs[:, None] > costs)).sum(axis=1)
    candidates = sorted(np.argsort(beaten_by, kind="stable")[:_MOST_CANDIDATES].tolist(), key=costs.__getitem__)
    chosen, lowest = [best], costs[best]
    for chain in (list(chain) for length in (1, 2, 3) for chain in combinations(candidates, length)):
        score, cost = cascade(matrix.scores[:, chain], matrix.costs[:, chain], check)
        if cost.mean() < lowest:
            loss = matrix.scores[:, best] - score
            if loss.mean() + loss.std() / np.sqrt(len(loss)) <= max_loss:
                chosen, lowest = chain, cost.mean()
    return chosen


def chosen_cascade(
    matrix: Matrix, check: SimulatedCheck, max_loss: float, folds: Folds
) -> tuple[Floats, Floats, list[list[str]]]:
    """A cascade whose models are chosen on the training folds: its scores, its costs, and each fold's models."""
    usable = ~np.isnan(matrix.scores).any(axis=0) & ~np.isnan(known_mean(matrix.costs))
    if usable.sum() < 2:
        raise InputError("choosing tiers needs two models with costs and a score on every task; name them in --tiers")
    matrix = matrix.between([model for model, ok in zip(matrix.models, usable, strict=True) if ok])
    score, cost, chains = np.zeros(len(matrix)), np.zeros(len(matrix)), []
    for train, test in folds:
        chain = choose_cascade(matrix.take(train), check, max_loss)
        score[test], cost[test] = cascade(matrix.scores[test][:, chain], matrix.costs[test][:, chain], check)
        chains.append([matrix.models[column] for column in chain])
    return score, cost, chains


def random_mix(scores: Floats, efforts: Floats, budget: Floats) -> Floats:
    """Each tier's share of the best blind mix that costs `budget`. Rows are tiers, and columns resamples."""
    budget = np.clip(budget, efforts.min(axis=0), efforts.max(axis=0))
    best, shares = np.full(len(budget), -np.inf), np.zeros(scores.shape)
    for one, other in combinations(range(len(scores)), 2):
        gap, mix = efforts[other] - efforts[one], np.zeros(scores.shape)
        mix[other] = np.divide(budget - efforts[one], gap, out=1.0 * (scores[other] > scores[one]), where=gap != 0)
        mix[one] = 1 - mix[other]
        score = (mix * scores).sum(axis=0)
        better = ((budget - efforts[one]) * (budget - efforts[other]) <= 0) & (score > best)
        best, shares = np.where(better, score, best), np.where(better, mix, shares)
    return shares


def gain_recovered(need: Floats, gain: Floats) -> Floats:
    """Each task's gain from the strong tier, times the share of thresholds at which it is sent there.

    Their mean over the mean gain is APGR: the area under the recovered share of the gap, over the share of calls.
    """
    return np.asarray(gain * (rankdata(need) - 0.5) / len(need))


def sweep(matrix: Matrix, need: Floats, points: int = 21) -> list[tuple[float, Run]]:
    """Send a growing share of tasks to the strongest tier and the rest to the cheapest. Ties go in proportion."""
    below, tied = rankdata(-need, "min") - 1, rankdata(-need, "max") - rankdata(-need, "min") + 1
    ends = list(zip(picked(matrix, 0), picked(matrix, -1), strict=True))
    curve = []
    for share in np.linspace(0, 1, points):
        strong = np.clip((share * len(need) - below) / tied, 0, 1)
        curve.append((round(float(share), 6), Run(*(low + strong * (high - low) for low, high in ends))))
    return curve

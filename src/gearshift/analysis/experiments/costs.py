"""What an arm cost, with bootstrap intervals."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gearshift.analysis.experiments.intervals import ALPHA
from gearshift.analysis.experiments.threads import Codes, Floats

RESAMPLES = 2000
GROUPS = 500
"""More units than this are dealt at random into this many groups, which are resampled whole. Groups are as
independent as units, so the interval is the same, and a million threads take little longer than a few hundred."""
_GRID = 400
_QUANTILES = {"median": 0.5, "p90": 0.9}
STATISTICS = ("median", "mean", "p90")


@dataclass(frozen=True, slots=True)
class Estimate:
    value: float | None = None
    interval: tuple[float, float] | None = None


@dataclass(frozen=True, slots=True)
class Resampled:
    value: float
    draws: Floats | None

    def estimate(self) -> Estimate:
        if self.draws is None:
            return Estimate(self.value)
        low, high = np.quantile(self.draws, [ALPHA / 2, 1 - ALPHA / 2])
        return Estimate(self.value, (float(low), float(high)))

    def change_from(self, control: Resampled) -> Estimate:
        """As a fraction of the control's: -0.5 is half the cost."""
        if not control.value:
            return Estimate()
        if self.draws is None or control.draws is None or not control.draws.all():
            return Estimate(self.value / control.value - 1)
        return Resampled(self.value / control.value - 1, self.draws / control.draws - 1).estimate()


def bootstrap(costs: Floats, users: Codes | None, seed: int) -> dict[str, Resampled]:
    """Each of `STATISTICS`, resampled by unit. The order of the threads makes no difference."""
    if not costs.size:
        return {}
    order = np.argsort(costs)
    costs, random = costs[order], np.random.default_rng(seed)
    group = _groups(costs, None if users is None else users[order], random)
    sizes = np.bincount(group)
    values = {"mean": costs.mean(), **{name: np.quantile(costs, share) for name, share in _QUANTILES.items()}}
    if len(sizes) < 2:
        return {name: Resampled(float(values[name]), None) for name in STATISTICS}
    picks = random.integers(len(sizes), size=(RESAMPLES, len(sizes)))
    weights = np.array([np.bincount(row, minlength=len(sizes)) for row in picks], float)
    draws = {name: _quantiles(costs, group, weights, share) for name, share in _QUANTILES.items()}
    draws["mean"] = _means(costs, group, weights)
    return {name: Resampled(float(values[name]), draws[name]) for name in STATISTICS}


def _groups(costs: Floats, users: Codes | None, random: np.random.Generator) -> Codes:
    if users is None:
        return random.permutation(len(costs)) % GROUPS
    users = np.unique(users, return_inverse=True)[1]
    rank = np.argsort(np.lexsort((np.bincount(users), np.bincount(users, costs))))
    return np.asarray(random.permutation(len(rank))[rank[users]] % GROUPS)


def _means(costs: Floats, group: Codes, weights: Floats) -> Floats:
    """The bootstrap-t. Costs are skewed, so the resamples' own means reach too little above the sample's."""
    mean, sizes = costs.mean(), np.bincount(group)
    excess = np.bincount(group, costs - mean)
    shift = weights @ excess / (weights @ sizes)
    squares = weights @ excess**2 - 2 * shift * (weights @ (excess * sizes)) + shift**2 * (weights @ sizes**2)
    if squares.min() <= 1e-12 * (excess @ excess):  # some resample has one cost only, and so no standard error
        return np.asarray(mean + shift)
    t = shift * (weights @ sizes) / np.sqrt(squares)
    return np.asarray(np.clip(mean - t * np.linalg.norm(excess) / len(costs), mean + shift.min(), costs.max()))


def _quantiles(costs: Floats, group: Codes, weights: Floats, share: float) -> Floats:
    """A quantile of each resample, found among up to `_GRID` of the sorted costs around the sample's own."""
    sizes = np.bincount(group)
    own = np.bincount(group[: int(share * len(costs))], minlength=len(sizes))
    reach = 8 * np.linalg.norm(own - share * sizes) + sizes.max()  # eight standard errors of the rank
    ranks = np.unique(np.clip(share * len(costs) + np.linspace(-reach, reach, _GRID), 0, len(costs) - 1).astype(int))
    cell = np.searchsorted(ranks, np.arange(ranks[-1] + 1))
    counts = np.bincount(group[: len(cell)] * len(ranks) + cell, minlength=len(sizes) * len(ranks))
    below = weights @ counts.reshape(len(sizes), -1).cumsum(axis=1).astype(float)
    # The quantile of n costs lies at rank share * (n + 1). At share * n, a small arm's p90 is mostly too low.
    passed = (below < share * (weights @ sizes + 1)[:, None]).sum(axis=1)
    return np.asarray(costs[ranks[np.minimum(passed, len(ranks) - 1)]])

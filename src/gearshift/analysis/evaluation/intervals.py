"""Bootstrap intervals. Every figure is worked out on the same resamples of tasks, so differences are paired."""

from __future__ import annotations

import numpy as np

from gearshift.analysis.matrix import Floats, Matrix
from gearshift.analysis.rates import rate_interval

RESAMPLES = 1_000
Interval = tuple[float, float]


class Bootstrap:
    def __init__(self, matrix: Matrix, by_group: bool = False, seed: int = 0) -> None:
        """With `by_group`, whole groups are drawn."""
        keys = np.array(matrix.group_names(), dtype=object) if by_group else np.arange(len(matrix))
        self._units = np.unique(keys, return_inverse=True)[1]
        count, random = self._units.max() + 1, np.random.default_rng(seed)
        self._draws = np.ones((1 + RESAMPLES, count), dtype=np.uint8)
        for draw in self._draws[1:]:
            draw[:] = np.bincount(random.integers(count, size=count), minlength=count)
        self._sizes = self._sums(np.ones(len(matrix)))

    def means(self, values: Floats) -> Floats:
        """The mean of the tasks as they are, then of each resample."""
        return self._sums(values) / self._sizes

    def score_interval(self, means: Floats) -> Interval | None:
        """When every task passed, or none, so does every resample; Wilson's interval then says what is left open."""
        bounds = interval(means)
        return rate_interval(bounds[0], self._draws.shape[1]) if bounds and bounds in ((0, 0), (1, 1)) else bounds

    def _sums(self, values: Floats) -> Floats:
        return np.asarray(np.einsum("ru,u->r", self._draws, np.bincount(self._units, values)))


def interval(means: Floats) -> Interval | None:
    """The 95% interval, from what `Bootstrap.means` gave."""
    if np.isnan(means[0]):
        return None
    low, high = np.nanquantile(means[1:], [0.025, 0.975]).round(9)
    return float(low), float(high)


def is_positive(means: Floats) -> bool:
    """Beyond noise."""
    bounds = interval(means)
    return bounds is not None and bounds[0] > 0

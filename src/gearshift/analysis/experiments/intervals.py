"""The difference between two arms: the ordinary test and interval, and an interval that holds at every look.

A `Number` may be an array, one entry a look, so that a simulation runs this very code.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import special

from gearshift.analysis.experiments.threads import Codes, Floats
from gearshift.analysis.rates import Z95, wilson

Number = Any
Bounds = tuple[Number, Number]
ALPHA = 0.05
MIN_UNITS = {True: 10, False: 30}
"""In each arm, for a rate and for a mean, before the normal approximation is trusted with a verdict."""

# An effect of 3/sqrt(n) standard deviations shows at about n units. Nine tenths of the weight is spread evenly, in
# log n, from 200 to 40,000 units, which is where experiments are decided. The rest keeps the ends from being hopeless.
_SIZES = np.concatenate([np.geomspace(200, 40_000, 20), [30, 80, 1e5, 3e5, 1e6, 1e7, 1e8, 1e9]])
_EFFECTS = 3 / np.sqrt(_SIZES)
_LOG_WEIGHTS = np.log([0.9 / 20] * 20 + [0.1 / 8] * 8)


@dataclass(frozen=True, slots=True)
class Sample:
    """One metric in one arm."""

    mean: Number
    variance: Number
    """Of the mean."""
    threads: Number
    units: Number
    """Threads, or users counted for less where a few of them have most of the threads."""

    @classmethod
    def of(cls, values: Floats, users: Codes | None = None) -> Self:
        """The variance is the jackknife's, leaving out one unit at a time. For threads, that is the usual s²/n."""
        mean, total = float(values.mean()), len(values)
        residuals, sizes = values - mean, np.ones(total)
        if users is not None:
            counts = np.bincount(users)
            residuals, sizes = (sums[counts > 0].astype(float) for sums in (np.bincount(users, residuals), counts))
        variance = np.sum((residuals / np.maximum(total - sizes, 1)) ** 2) * (1 - 1 / len(sizes))
        return cls(mean, variance, total, total**2 / np.sum(sizes**2))

    @property
    def trials(self) -> Number:
        """For a rate: how many independent threads would tell as much."""
        spread = self.mean * (1 - self.mean)
        worth = np.where(self.variance > 1e-24, spread / np.maximum(self.variance, 1e-24), self.units)
        return np.where(self.units == self.threads, self.threads, np.minimum(worth, self.threads))


@dataclass(frozen=True, slots=True)
class Contrast:
    """Treatment less control."""

    treatment: Sample
    control: Sample
    rate: bool
    span: Number = 1.0
    """From the least value seen to the greatest."""

    @property
    def difference(self) -> Number:
        return self.treatment.mean - self.control.mean

    @property
    def size(self) -> Number:
        """The units of an even split that would tell as much."""
        return 4 / (1 / self.treatment.units + 1 / self.control.units)

    @property
    def ready(self) -> Number:
        return np.minimum(self.treatment.units, self.control.units) >= MIN_UNITS[self.rate]

    def p_value(self) -> float:
        """Two-sided, for one look: the pooled z-test for rates, and Welch's t-test for means."""
        one, other = self.treatment, self.control
        variance = one.variance + other.variance
        if self.rate:
            pooled = (one.mean * one.trials + other.mean * other.trials) / (one.trials + other.trials)
            variance = pooled * (1 - pooled) * (1 / one.trials + 1 / other.trials)
        if np.isclose(one.mean, other.mean, rtol=1e-12, atol=0):
            return 1.0
        return float(2 * special.stdtr(self._freedom(), -abs(self.difference) / np.sqrt(variance))) if variance else 0.0

    def interval(self) -> Bounds:
        """95%, for one look: Newcombe's for rates, and Welch's for means."""
        return self._within(Z95, _wilson, 0)

    def anytime_interval(self, alpha: float = ALPHA) -> Bounds:
        """Each end is wrong, at any look ever, with a chance of at most `alpha`."""
        # A skewed metric's variance is too low until its rare values show up, so allow for one more in each arm.
        unseen = (self.span / self.treatment.units) ** 2 + (self.span / self.control.units) ** 2
        return self._within(boundary(self.size, alpha), _likelihood, unseen)

    def _within(self, z: Number, of_rate: Callable[[Sample, Number], Bounds], extra_variance: Number) -> Bounds:
        z = -special.stdtrit(self._freedom(), special.ndtr(-z))
        if self.rate:
            down, up = np.abs(np.array(of_rate(self.treatment, z)) - self.treatment.mean)
            control_down, control_up = np.abs(np.array(of_rate(self.control, z)) - self.control.mean)
            return self.difference - np.hypot(down, control_up), self.difference + np.hypot(up, control_down)
        reach = z * np.sqrt(self.treatment.variance + self.control.variance + extra_variance)
        return self.difference - reach, self.difference + reach

    def _freedom(self) -> Number:
        one, other = self.treatment, self.control
        if self.rate and np.all(one.units == one.threads) and np.all(other.units == other.threads):
            return np.inf  # the rate gives the variance; nothing more is estimated
        total = one.variance + other.variance
        share = np.where(total > 0, one.variance / np.maximum(total, 1e-300), 0.5)
        return 1 / (share**2 / np.maximum(one.units - 1, 1) + (1 - share) ** 2 / np.maximum(other.units - 1, 1))


def boundary(size: Number, alpha: float = ALPHA) -> Number:
    """How many standard errors an estimate from `size` units may stray to one side, however often it is looked at.

    This is Robbins's method of mixtures. The weighted mean of the likelihood ratios of `_EFFECTS` is a martingale,
    so by Ville's inequality it ever reaches 1/alpha with a chance of at most alpha. Solve for the z at which it does.
    """
    drift = np.sqrt(np.asarray(size, float))[..., None] * _EFFECTS
    offset = _LOG_WEIGHTS + np.log(alpha) - drift**2 / 2
    z = np.min(-offset / drift, axis=-1)  # where one term is enough: from above, Newton's steps stay on the safe side
    for _ in range(8):
        terms = np.exp(offset + drift * z[..., None])
        total = terms.sum(axis=-1)
        z = z - np.log(total) * total / (terms * drift).sum(axis=-1)
    return z


def _wilson(sample: Sample, z: Number) -> Bounds:
    return wilson(sample.mean, sample.trials, z)


def _likelihood(sample: Sample, z: Number) -> Bounds:
    """The likelihood-ratio interval of a rate. Three standard errors out, Wilson's is too short for rare events."""
    rate, target = np.clip(sample.mean, 1e-9, 1 - 1e-9), z**2 / (2 * sample.trials)
    entropy = special.entr(rate) + special.entr(1 - rate)
    odds = special.logit(np.clip(_wilson(sample, z), 1e-10, 1 - 1e-10))
    for _ in range(6):  # Newton's method on the divergence, which is convex in the log odds
        step = (np.logaddexp(0, odds) - rate * odds - entropy - target) / (special.expit(odds) - rate)
        odds = odds - step
    low, high = special.expit(odds)
    return low, high

"""One plain verdict, from the interval that holds at every look."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from gearshift.analysis.experiments.intervals import ALPHA, MIN_UNITS, Contrast, Number, boundary
from gearshift.analysis.rates import Z95

Verdict = Literal["not_worse", "worse", "unknown"]


@dataclass(frozen=True, slots=True)
class Rule:
    margin: float
    lower_is_better: bool = False
    alpha: float = ALPHA

    def findings(self, contrast: Contrast) -> tuple[Number, Number]:
        """Whether a loss beyond the margin is ruled out; and whether, failing that, some loss is proved."""
        low, high = contrast.anytime_interval(self.alpha)
        worst, best = (-high, -low) if self.lower_is_better else (low, high)
        judged = contrast.ready & (contrast.span > 0 if not contrast.rate else True)
        return judged & (worst > -self.margin), judged & (worst <= -self.margin) & (best < 0)

    def verdict(self, contrast: Contrast) -> Verdict:
        not_worse, worse = self.findings(contrast)
        return "not_worse" if not_worse else "worse" if worse else "unknown"

    def threads_needed(self, contrast: Contrast) -> int | None:
        """How many more give an even chance of a verdict. A loss seen so far is taken to last; a lead is not."""
        gain = -contrast.difference if self.lower_is_better else contrast.difference
        distance = max(self.margin + min(gain, 0), -gain) or gain
        low, high = contrast.interval()
        growth = np.geomspace(1.05, 1e7, 800)
        reach = boundary(contrast.size * growth, self.alpha) * (high - low) / (2 * Z95) / np.sqrt(growth)
        fewest = min(contrast.treatment.units, contrast.control.units)
        enough = growth[(reach < distance) & (fewest * growth >= MIN_UNITS[contrast.rate])]
        if not enough.size or high == low:
            return None
        more = math.ceil((enough[0] - 1) * (contrast.treatment.threads + contrast.control.threads))
        return int(float(f"{more:.2g}"))


def level(value: float | None, rate: bool) -> str:
    return "unknown" if value is None else f"{value:.1%}" if rate else f"{value:,.{0 if abs(value) >= 1000 else 3}f}"


def change(value: float, rate: bool) -> str:
    """A difference; in points, for a rate."""
    return f"{100 * value:+.1f}" if rate else f"{value:+,.{0 if abs(value) >= 1000 else 3}f}"


def evidence(metric: str, contrast: Contrast, rule: Rule) -> str:
    rate, unit = contrast.rate, " points" * contrast.rate
    seen = f"{metric} is {level(contrast.treatment.mean, rate)} against {level(contrast.control.mean, rate)}"
    if not contrast.ready:
        return f"{seen}, which is too little to judge by"
    low, high = contrast.anytime_interval(rule.alpha)
    margin = f"{rule.margin * (100 if rate else 1):g}{unit}"
    return f"{seen}; the true difference is from {change(low, rate)} to {change(high, rate)}{unit} (margin: {margin})"

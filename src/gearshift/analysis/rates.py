"""The interval of a rate, which keeps its width at 0% and 100%."""

from __future__ import annotations

from statistics import NormalDist
from typing import Any

import numpy as np

Z95 = NormalDist().inv_cdf(0.975)


def wilson(rate: Any, trials: Any, z: Any = Z95) -> tuple[Any, Any]:
    """Wilson's score interval, of numbers or of arrays."""
    centre = (rate * trials + z**2 / 2) / (trials + z**2)
    reach = z * np.sqrt(rate * (1 - rate) * trials + z**2 / 4) / (trials + z**2)
    return centre - reach, centre + reach


def rate_interval(rate: float, trials: int, whole: float = 1) -> tuple[float, float]:
    """At 95%. `whole` is 100 for a percentage."""
    low, high = (round(whole * float(end), 9) + 0.0 for end in wilson(rate / whole, trials))
    return low, high

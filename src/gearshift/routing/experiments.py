"""Assign threads to the arms of an experiment, the same way in every process."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

Unit = Literal["thread", "user"]
ENDS = {"cheapest": 0, "strongest": -1}
"""Names for a tier that hold for any router."""


@dataclass(frozen=True, slots=True)
class Arm:
    name: str
    share: float = 1.0
    """Its weight against the other arms."""
    tier: str | None = None
    """The tier for every step: a tier's name, `strongest` or `cheapest`. With None the thread is routed."""

    def tier_among(self, names: Sequence[str]) -> int | None:
        if self.tier in names:
            return names.index(self.tier)
        return ENDS[self.tier] % len(names) if self.tier in ENDS else None


@dataclass(frozen=True, slots=True)
class Assignment:
    experiment: str
    arm: str
    unit: str | None
    """The user or the thread that was drawn. None when the draw was set aside, so that the thread does not count."""


@dataclass(frozen=True, slots=True)
class Experiment:
    name: str
    arms: Sequence[Arm]
    control: str
    unit: Unit = "thread"
    salt: str = ""

    def arm(self, name: str) -> Arm | None:
        return next((arm for arm in self.arms if arm.name == name), None)

    def assign(self, thread: str, user: str | None = None, stopped: Collection[str] = ()) -> Assignment:
        """A stopped arm's threads are served by the control, and do not count. Nor do any, once one arm is left."""
        unit = user if self.unit == "user" and user else thread
        arm = self.draw(unit)
        running = [arm.name for arm in self.arms if arm.name not in stopped]
        if arm in running:
            return Assignment(self.name, arm, unit if len(running) > 1 else None)
        return Assignment(self.name, self.control if self.control in running or not running else running[0], None)

    def draw(self, unit: str) -> str:
        digest = hashlib.sha256(f"{self.name}\0{self.salt}\0{unit}".encode(errors="surrogatepass")).digest()
        arms = sorted(self.arms, key=lambda arm: arm.name)  # reordering the file moves nobody
        ends = list(accumulate(arm.share for arm in arms))
        point = int.from_bytes(digest[:6]) / 2**48 * ends[-1]
        return next(arm.name for arm, end in zip(arms, ends, strict=True) if point < end)

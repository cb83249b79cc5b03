"""What each tier has cached, and whether a move down repays its cold read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from gearshift.routing.tiers import Needs, Tier
from gearshift.routing.usage import Usage

DEFAULT_TTL = 300.0
"""The shortest lifetime among the large providers."""
MEMORY = 100
"""Steps from which the thread's habits are estimated."""
PRIOR_STEPS = 5.0
"""The weight, in steps, of the assumption that the wanted tier seldom changes."""
LONGEST_FUTURE = 50.0
"""The steps expected to remain in an established thread. A young one may be a single question, and gets fewer."""
PAUSE = 12.0
"""A pause longer than `t` seconds is assumed before one step in `t / PAUSE`."""


@dataclass(frozen=True, slots=True)
class Move:
    """A move down, in estimated dollars."""

    stay: float
    go: float
    """What this step costs on each tier."""
    later: float
    """What later steps are expected to save, less the cost of coming back."""

    @property
    def gain(self) -> float:
        return self.stay - self.go + self.later

    def __str__(self) -> str:
        return (
            f"this step costs about ${self.go:.3f} lower down against ${self.stay:.3f} here, "
            "and what is likely to follow would not repay the move"
        )


@dataclass(slots=True)
class Cache:
    """One thread's view. Tiers are keyed by name so that it can be saved."""

    prefixes: dict[str, tuple[float, float]] = field(default_factory=dict)
    """For each tier, the tokens that it has cached and when it last read them."""
    output: float = 400.0
    growth: float = 1_000.0
    pace: float = 20.0
    """Running means for a step: tokens written, tokens added to the history, and seconds."""
    wanted: list[int] = field(default_factory=list)
    """The tiers that the latest steps needed, before any move was put off."""

    def cached(self, tier: Tier, tokens: float, now: float) -> float:
        prefix, at = self.prefixes.get(tier.name, (0.0, 0.0))
        return min(prefix, tokens) if now - at <= lifetime(tier) else 0.0

    def used(self, tier: Tier, tokens: float, now: float) -> None:
        if self.prefixes:
            prefix, at = max(self.prefixes.values(), key=lambda entry: entry[1])
            # Capped, so that one pause or one rewrite does not pass for a habit.
            self.growth += (min(max(0.0, tokens - prefix), 5 * self.growth + 500) - self.growth) / 10
            self.pace += (min(max(0.0, now - at), 120.0) - self.pace) / 10
        self.prefixes[tier.name] = (tokens, now)

    def reported(self, tier: Tier, usage: Usage, now: float) -> None:
        """Replace the estimates for the last step with what the provider counted."""
        self.prefixes[tier.name] = (usage.input_tokens, self.prefixes.get(tier.name, (0, now))[1])
        self.output += (usage.output_tokens - self.output) / 10

    def rewritten(self, tokens: float) -> None:
        """Only this many tokens at the start of the history are as they were."""
        self.prefixes = {name: (min(prefix, tokens), at) for name, (prefix, at) in self.prefixes.items()}

    def want(self, tier: int) -> None:
        self.wanted.append(tier)
        del self.wanted[:-MEMORY]

    def move(self, tiers: Sequence[Tier], high: int, low: int, needs: Needs, now: float) -> Move | None:
        """Price a move from `high` to `low`; None if either price is unknown.

        The future is a chain: at each step the need may go up or come down again, at the rates that this thread has
        shown, until the thread ends or a pause empties both caches and so makes the next move free.
        """
        tokens, dear, cheap = needs.tokens, tiers[high].price, tiers[low].price
        if dear is None or cheap is None:
            return None
        held = self.cached(tiers[high], tokens, now)
        stay = dear.step(tokens, held, self.output)
        go = cheap.step(tokens, self.cached(tiers[low], tokens, now), self.output)
        future = max(1.0, needs.remaining or min(len(self.wanted) ** 2 / 2, LONGEST_FUTURE))
        goes_on = (1 - 1 / future) * max(0.0, 1 - PAUSE / (lifetime(tiers[high]) or 1))
        up, down = self._rates(low)
        run, returns, late = self._run(up, goes_on, tiers[high])
        away, comes_back, too_late = self._run(down, goes_on, tiers[low])

        warm = max(0.0, tokens - self.growth)
        saving = dear.step(tokens, warm, self.output) - cheap.step(tokens, warm, self.output)
        # Steps that an even cheaper tier will take are no reason to warm this one.
        following = [after for before, after in pairwise(self.wanted) if before == low >= after]
        saving *= (following.count(low) + 1) / (len(following) + 1)
        dear_miss, cheap_miss = ((p.at(tokens).write - p.at(tokens).read) / 1e6 for p in (dear, cheap))
        # Coming back, the dear tier reads what was added meanwhile, or everything if its cache has expired.
        catch_up = late * tokens + (1 - late) * min(tokens, run * self.growth)
        first = (run - 1) * saving - returns * dear_miss * max(catch_up, tokens - held - self.growth)
        each = run * saving - returns * dear_miss * catch_up - cheap_miss * min(tokens, away * self.growth)
        again = returns * comes_back * (1 - too_late)
        return Move(stay, go, first + max(0.0, each) * again / (1 - again))

    def _rates(self, low: int) -> tuple[float, float]:
        """How often a step that `low` can take is followed by one that it cannot, and the reverse."""
        steps, changes = [0, 0], [0, 0]
        for before, after in pairwise(tier > low for tier in self.wanted):
            steps[before] += 1
            changes[before] += before != after
        # One change is no habit.
        up, down = (
            (max(0, count - 1) + 0.1) / (seen + PRIOR_STEPS) for count, seen in zip(changes, steps, strict=True)
        )
        return up, down

    def _run(self, change: float, goes_on: float, waiting: Tier) -> tuple[float, float, float]:
        """A run's expected steps, the chance that it ends in a change, and the chance that it outlasts a cache."""
        lasts = (1 - change) * goes_on
        steps = 1 / (1 - lasts)
        return steps, change * goes_on * steps, lasts ** max(0.0, lifetime(waiting) / max(1.0, self.pace) - 1)


def lifetime(tier: Tier) -> float:
    return DEFAULT_TTL if tier.cache_ttl is None else tier.cache_ttl

"""What each tier has cached, and whether a move down repays its cold read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from gearshift.routing.tiers import Needs, Tier
from gearshift.routing.usage import Usage

DEFAULT_TTL = 300.0
"""The shortest lifetime among the large providers."""


@dataclass(frozen=True, slots=True)
class Move:
    """The estimated dollars of a move down."""

    extra: float
    """What the move costs beyond a warm step, less what staying would."""
    saving: float
    """What each step then saves."""
    steps: float
    """How many steps are likely to stay down."""

    @property
    def repays(self) -> bool:
        return self.extra <= self.saving * self.steps

    def __str__(self) -> str:
        return (
            f"moving down costs about ${self.extra:.3f} to read the history again, "
            f"and would save ${self.saving:.3f} on each of about {self.steps:.0f} steps"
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
        return min(prefix, tokens) if now - at <= _ttl(tier) else 0.0

    def used(self, tier: Tier, tokens: float, now: float) -> None:
        if self.prefixes:
            prefix, at = max(self.prefixes.values(), key=lambda entry: entry[1])
            if now > at:
                self.growth += (max(0.0, tokens - prefix) - self.growth) / 10
                self.pace += (min(now - at, 120.0) - self.pace) / 10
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
        """Price a move from `high` to `low`; None if either price is unknown."""
        dear, cheap, tokens = tiers[high].price, tiers[low].price, needs.tokens
        if dear is None or cheap is None:
            return None
        stay = dear.step(tokens, self.cached(tiers[high], tokens, now), self.output)
        go = cheap.step(tokens, self.cached(tiers[low], tokens, now), self.output)
        warm = max(0.0, tokens - self.growth)
        saving = dear.step(tokens, warm, self.output) - cheap.step(tokens, warm, self.output)
        return Move(go - stay, saving, min(len(self.wanted), 8))


MEMORY = 60


def _ttl(tier: Tier) -> float:
    return DEFAULT_TTL if tier.cache_ttl is None else tier.cache_ttl

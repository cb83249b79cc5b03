"""The chain of rules that turns a decider's answer into a route."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, Literal

from gearshift.errors import CapabilityError
from gearshift.routing.cache import Cache
from gearshift.routing.evidence import Trouble
from gearshift.routing.questions import Answer
from gearshift.routing.tiers import Needs, Tier

Cadence = Literal["step", "turn", "thread"]
Reason = Literal[
    "pinned", "experiment", "held", "selected", "confidence", "unavailable", "escalated", "cache", "capability"
]
PATIENCE = 3
"""Steps for which a narrow decision to move down must stand, soon after a move up."""


@dataclass(frozen=True, slots=True)
class Route:
    tier: str
    model: str
    choice: str | None
    """The decider's pick; None if it was not asked or did not answer."""
    confidence: float | None
    probabilities: dict[str, float] | None
    reason: Reason
    detail: str = ""
    """The reason in words."""


@dataclass(frozen=True, slots=True)
class Proposal:
    tier: int
    reason: Reason
    detail: str


@dataclass(slots=True)
class Memory:
    """What the rules remember of one thread. Tiers are indexes."""

    active: int | None = None
    held: int | None = None
    """The tier that the last decision proposed."""
    held_turn: int = 0
    floor: int | None = None
    """The lowest tier allowed while trouble lasts."""
    trouble_at: int | None = None
    steps: int = 0
    raised_at: int | None = None
    cache: Cache = field(default_factory=Cache)


@dataclass(frozen=True, slots=True)
class Policy:
    tiers: Sequence[Tier]
    cadence: Cadence = "step"
    min_confidence: float = 0.85
    fallback: int | None = None

    @property
    def bar(self) -> float:
        """The probability that `min_confidence` stands for."""
        return (1 + (len(self.tiers) - 1) * self.min_confidence) / len(self.tiers)

    def held(self, memory: Memory, turn: int) -> Proposal | None:
        if memory.held is None or self.cadence == "step" or (self.cadence == "turn" and turn != memory.held_turn):
            return None
        return Proposal(memory.held, "held", f"decided once for this {self.cadence}")

    def decided(self, answer: Answer) -> Proposal:
        confidence, names = answer.confidence, [tier.name for tier in self.tiers]
        if confidence >= self.min_confidence:
            return Proposal(names.index(answer.choice), "selected", "the decider's choice")
        doubt = f"confidence in {answer.choice} is below {self.min_confidence:g}"
        if self.fallback is not None:
            return Proposal(self.fallback, "confidence", f"{doubt}, so the fallback")
        bar = self.bar - 1e-9
        sums = accumulate(answer.probabilities[name] for name in names)
        tier = next((index for index, total in enumerate(sums) if total >= bar), len(names) - 1)
        return Proposal(tier, "confidence", f"{doubt}, so the cheapest tier that is likely enough")

    def outage(self, memory: Memory, cause: str) -> Proposal:
        tier = next(t for t in (self.fallback, memory.active, len(self.tiers) - 1) if t is not None)
        return Proposal(tier, "unavailable", cause)

    def fixed(self, memory: Memory, proposal: Proposal, needs: Needs, now: float) -> Route:
        """Pin and Experiment, which nothing adjusts."""
        tier = self.tiers[proposal.tier]
        if misfit := tier.misfit(needs):
            raise CapabilityError(f"the thread is fixed to tier {tier.name}, but {misfit}; pin another tier or compact")
        return self._settle(memory, proposal, None, needs, now)

    def adjust(
        self,
        memory: Memory,
        proposal: Proposal,
        answer: Answer | None,
        trouble: Trouble | None,
        needs: Needs,
        now: float,
    ) -> Route:
        """Evidence, Cache and Fit, in that order."""
        proposal = self._evidence(memory, proposal, trouble)
        memory.cache.want(proposal.tier)
        # Before the first step nothing is cached, whichever tier is declared.
        if memory.steps and memory.active is not None and proposal.tier != memory.active:
            proposal = self._cache(memory, memory.active, proposal, answer, needs, now)
        return self._settle(memory, self._fit(proposal, needs), answer, needs, now)

    def alternatives(self, tier: int) -> list[int]:
        """The other tiers in the order to try them: upward, then downward."""
        return [*range(tier + 1, len(self.tiers)), *range(tier - 1, -1, -1)]

    def _evidence(self, memory: Memory, proposal: Proposal, trouble: Trouble | None) -> Proposal:
        if trouble is None:
            memory.floor = memory.trouble_at = None
            return proposal
        if memory.floor is None or trouble.position != memory.trouble_at:
            failing = proposal.tier if memory.active is None else memory.active
            memory.floor, memory.trouble_at = min(failing + 1, len(self.tiers) - 1), trouble.position
        return Proposal(memory.floor, "escalated", str(trouble)) if proposal.tier < memory.floor else proposal

    def _cache(
        self, memory: Memory, active: int, proposal: Proposal, answer: Answer | None, needs: Needs, now: float
    ) -> Proposal:
        cache, tiers = memory.cache, self.tiers
        able = [tier for tier in range(proposal.tier + 1, len(tiers)) if not tiers[tier].misfit(needs)]
        narrow = answer and answer.confidence < (1 + self.min_confidence) / 2
        if active in able and narrow and self._is_wavering(memory, active):
            return Proposal(active, "cache", "the decider is wavering, and each move costs a cold read")
        # Any stronger tier that is still warm is a place to stay, even on the way up to a cold one.
        warm = [tier for tier in able if tier == active or cache.cached(tiers[tier], needs.tokens, now)]
        moves = {tier: move for tier in warm if (move := cache.move(tiers, tier, proposal.tier, needs, now))}
        stay = min(moves, key=lambda tier: moves[tier].gain, default=None)
        if stay is None or moves[stay].gain >= 0:
            return proposal
        between = {tier: cache.move(tiers, stay, tier, needs, now) for tier in able if tier < stay}
        gains = {stay: 0.0} | {tier: move.gain for tier, move in between.items() if move}
        return Proposal(max(gains, key=gains.__getitem__), "cache", str(moves[stay]))

    def _is_wavering(self, memory: Memory, active: int) -> bool:
        recently = memory.raised_at is not None and memory.steps - memory.raised_at <= 4 * PATIENCE
        return recently and max(memory.cache.wanted[-PATIENCE:]) >= active

    def _fit(self, proposal: Proposal, needs: Needs) -> Proposal:
        wanted = self.tiers[proposal.tier]
        if (misfit := wanted.misfit(needs)) is None:
            return proposal
        for tier in self.alternatives(proposal.tier):
            if self.tiers[tier].misfit(needs) is None:
                return Proposal(tier, "capability", f"not {wanted.name}: {misfit}")
        causes = "; ".join(f"{tier.name}: {tier.misfit(needs)}" for tier in self.tiers)
        raise CapabilityError(f"no tier can take this step ({causes}); compact the history or add a tier that can")

    def _settle(self, memory: Memory, proposal: Proposal, answer: Answer | None, needs: Needs, now: float) -> Route:
        tier = self.tiers[proposal.tier]
        if memory.steps and memory.active is not None and proposal.tier > memory.active:
            memory.raised_at = memory.steps
        memory.active = proposal.tier
        memory.steps += 1
        memory.cache.used(tier, needs.tokens, now)
        pick: tuple[Any, Any, Any] = (None, None, None)
        if answer:
            pick = (answer.choice, answer.confidence, dict(answer.probabilities))
        return Route(tier.name, tier.model_name, *pick, proposal.reason, proposal.detail)

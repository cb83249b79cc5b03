"""What a recorded call would cost on a tier, given what that tier has cached of the conversation."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from gearshift.analysis.matching import bare_name
from gearshift.analysis.traces.spans import Span
from gearshift.routing.cache import Cache
from gearshift.routing.tiers import Tier
from gearshift.routing.usage import FREE, Usage


@dataclass
class Bill:
    """One policy's dollars."""

    cost: float = 0.0
    """With the cache no better than it was in the recording."""
    best_cache_cost: float = 0.0
    """With every repeated prefix read from the cache while it lives."""
    switching_cost: float = 0.0
    """The part of `cost` that reads a history again after a switch of tiers."""
    switches: int = 0
    misfits: int = 0
    """Calls that are longer than the tier's context window. They are billed as if they fitted."""
    calls: dict[str, int] = field(default_factory=dict)
    """By tier."""

    def add(self, other: Bill) -> None:
        for name in ("cost", "best_cache_cost", "switching_cost", "switches", "misfits"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        for tier, count in other.calls.items():
            self.calls[tier] = self.calls.get(tier, 0) + count


class Meter:
    """Bills one conversation under one policy."""

    def __init__(self, bill: Bill, caches: bool) -> None:
        """`caches` says whether the recording shows a cache in use."""
        self._bill, self._caches = bill, caches
        self.cache = Cache()
        self.tier: Tier | None = None
        self._model: str | None = None
        self._paid = self._with_cache = 0.0

    def charge(self, call: Span, tier: Tier, now: float) -> Usage:
        assert tier.price
        recorded, bill = call.usage or FREE, self._bill
        sent = recorded.input_tokens
        held = int(self.cache.cached(tier, sent, now))
        switched = self.tier is not None and tier is not self.tier
        read = self._read(call, tier, held)
        usage = self._reading(recorded, read)
        cost = tier.price.cost(usage)
        bill.cost += cost
        # Writing to a cache can cost more than it saves, as in a conversation of one call. The best is then not to.
        before = min(self._paid, self._with_cache)
        self._paid += cost
        self._with_cache += tier.price.step(sent, max(read, held), recorded.output_tokens)
        bill.best_cache_cost += min(self._paid, self._with_cache) - before
        if switched:
            bill.switches += 1
            bill.switching_cost += max(0.0, cost - tier.price.cost(self._reading(recorded, recorded.cache_read_tokens)))
        bill.misfits += sent > (tier.context_window or sent)
        bill.calls[tier.name] = bill.calls.get(tier.name, 0) + 1
        self.cache.used(tier, sent, now)
        self.tier, self._model = tier, call.model
        return usage

    def _read(self, call: Span, tier: Tier, held: int) -> int:
        """The tokens that the call reads from the cache, of which the tier holds `held`."""
        recorded = (call.usage or FREE).cache_read_tokens
        if self.tier is None:
            return recorded  # a first call's hits are on what other threads send too
        if call.model != self._model:  # any recorded miss came of a switch that this policy need not make
            return held if self._caches else 0
        if tier is self.tier and (held or bare_name(call.model or "") == bare_name(tier.model_name)):
            return recorded
        return min(held, recorded)

    def _reading(self, recorded: Usage, read: int) -> Usage:
        """What is not read is written, up to where the recording's cache ended, or in full if it does not say."""
        end = recorded.cache_read_tokens + recorded.cache_write_tokens
        if self._caches and not recorded.cache_write_tokens:
            end = recorded.input_tokens
        return replace(recorded, cache_read_tokens=read, cache_write_tokens=max(0, end - read))

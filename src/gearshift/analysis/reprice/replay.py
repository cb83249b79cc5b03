"""Run the real router over recorded calls, and bill each call on the tier that it chooses."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from gearshift.analysis.progress import Progress, quiet
from gearshift.analysis.reprice.meter import Bill, Meter
from gearshift.analysis.traces.recording import extends, strands
from gearshift.analysis.traces.spans import Span
from gearshift.config import Config
from gearshift.deciders import Decider
from gearshift.errors import CapabilityError, ConfigError
from gearshift.router import Router
from gearshift.routing.messages import Message
from gearshift.routing.usage import FREE, Usage

_PACE = 20.0  # seconds between calls that have no times, so that the cache stays warm


@dataclass
class Repricing:
    """Every figure is over the same calls: those with usage, in the threads that could be replayed."""

    threads: int = 0
    calls: int = 0
    recorded_cost: float | None = 0.0
    """None if some call's cost is unknown."""
    cost: float = 0.0
    """The configuration's bill: `routed.cost` and `decider_cost`."""
    saving: float | None = None
    """As a share of `recorded_cost`."""
    decider_cost: float | None = 0.0
    routed: Bill = field(default_factory=Bill)
    fixed: dict[str, Bill] = field(default_factory=dict)
    """Every call on one tier."""
    reasons: dict[str, int] = field(default_factory=dict)
    input_tokens: int = 0
    cache_read_tokens: int = 0
    """As recorded."""
    calls_without_usage: int = 0
    threads_left_out: dict[str, int] = field(default_factory=dict)
    """By cause."""
    unpriced_models: list[str] = field(default_factory=list)
    """Those whose recorded calls have no cost."""


class Replay:
    def __init__(self, config: Config, decider: Decider | None = None) -> None:
        self._now = 0.0
        self._router = Router.load(
            config, experiments=False, clock=lambda: self._now, **({"decider": decider} if decider else {})
        )
        self._pin = None if config.routed else config.model
        self._tiers = {tier.name: tier for tier in self._router.policy.tiers}
        for tier in self._tiers.values():
            if tier.price is None:
                raise ConfigError(
                    f"tier {tier.name} has no listed price; give it one, as in price = {{ input = 1, output = 4 }}"
                )

    def run(self, threads: Iterable[Sequence[Span]], progress: Progress = quiet) -> Repricing:
        result = Repricing(fixed={name: Bill() for name in self._tiers})
        left_out: Counter[str] = Counter()
        reasons: Counter[str] = Counter()
        for calls in threads:
            progress("threads replayed", 1)
            if not any(call.measured for call in calls):
                left_out["no usage" if calls else "no text"] += 1
                continue
            try:
                reasons += self._thread(calls, result)
            except CapabilityError:
                left_out["no tier can take it"] += 1
        result.threads_left_out, result.reasons = dict(left_out), dict(reasons.most_common())
        result.cost = result.routed.cost + (result.decider_cost or 0)
        result.saving = 1 - result.cost / result.recorded_cost if result.recorded_cost else None
        return result

    def _thread(self, calls: Sequence[Span], result: Repricing) -> Counter[str]:
        """Add the thread to `result`, whole or not at all. Each conversation in it has its own routes and caches."""
        conversations: dict[str, list[Span]] = defaultdict(list)
        for call, strand in zip(calls, strands(calls), strict=True):
            if call.purpose != "router":  # the new decider's bill takes the place of the old one's
                conversations[strand].append(call)
        measured = [call for call in calls if call.measured]
        recorded = sum((call.usage for call in measured if call.usage), FREE)
        caches = recorded.cache_read_tokens + recorded.cache_write_tokens > 0
        # Where a subagent's messages were not recorded, it is routed as the thread's opening was.
        opening = next((call.history for call in calls if call.length), None) or [
            Message("user", calls[0].request or "")
        ]
        routed, reasons, deciding = Bill(), Counter[str](), FREE
        fixed = {name: Bill() for name in self._tiers}
        for conversation in conversations.values():
            meters = {name: Meter(bill, caches) for name, bill in fixed.items()}
            deciding += self._converse(conversation, opening, Meter(routed, caches), meters, reasons)

        result.threads += 1
        result.calls += sum(routed.calls.values())
        result.calls_without_usage += len(calls) - len(measured)
        result.input_tokens += recorded.input_tokens
        result.cache_read_tokens += recorded.cache_read_tokens
        result.recorded_cost = _plus(result.recorded_cost, recorded.cost)
        unpriced = {call.model or "an unnamed model" for call in measured if call.usage and call.usage.cost is None}
        result.unpriced_models = sorted({*result.unpriced_models, *unpriced})
        result.decider_cost = _plus(result.decider_cost, deciding.cost)
        result.routed.add(routed)
        for name, bill in fixed.items():
            result.fixed[name].add(bill)
        return reasons

    def _converse(
        self, calls: list[Span], history: list[Message], routed: Meter, fixed: dict[str, Meter], reasons: Counter[str]
    ) -> Usage:
        """Returns what the decider used."""
        thread, earlier = self._router.thread(pin=self._pin), None
        for call in calls:
            self._now = self._now + _PACE if call.started is None else call.started
            if call.length:
                history = call.history
                if earlier and not extends(call, earlier):
                    for meter in (routed, *fixed.values()):
                        meter.cache.rewritten(_shared_tokens(call, earlier))
                earlier = call
            if call.purpose == "model" or routed.tier is None:
                route = thread.route_sync(history)
                tier = self._tiers[route.tier]
                reasons[route.reason] += 1
            if call.measured:
                used = routed.charge(call, tier, self._now)
                if call.purpose == "model":
                    thread.record(replace(used, cost=0.0))  # so that the thread's own cost is its decider's
                for name, meter in fixed.items():
                    meter.charge(call, self._tiers[name], self._now)
        return thread.usage


def _shared_tokens(call: Span, earlier: Span) -> int:
    tokens = 0
    for now, before in zip(call.history, earlier.history, strict=False):
        if now != before:
            break
        tokens += now.tokens
    return tokens


def _plus(total: float | None, more: float | None) -> float | None:
    return None if total is None or more is None else total + more

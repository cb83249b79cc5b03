"""Price the calls whose traces give tokens but no cost."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from gearshift.analysis.matching import bare_name
from gearshift.analysis.traces.spans import Span
from gearshift.catalog import look_up
from gearshift.routing.tiers import Tier
from gearshift.routing.usage import Price

_DAY = 86_400


class Prices:
    """A price that a tier states, or else the listed one of the call's day."""

    def __init__(self, tiers: Sequence[Tier] = ()) -> None:
        self._stated = {bare_name(tier.model_name): tier.price for tier in tiers if tier.price}
        self._found: dict[tuple[str, float | None], Price | None] = {}

    def apply(self, call: Span) -> None:
        if call.usage and call.usage.cost is None and call.measured and call.model:
            key = (call.model, call.started and call.started // _DAY)
            if key not in self._found:
                self._found[key] = self._find(*key)
            if price := self._found[key]:
                call.usage = replace(call.usage, cost=price.cost(call.usage))

    def _find(self, model: str, day: float | None) -> Price | None:
        date = None if day is None else datetime.fromtimestamp(day * _DAY, UTC)
        stated = self._stated.get(bare_name(model)) or self._stated.get(bare_name(f":{model}"))
        return stated or look_up(model, at=date)[0] or look_up(bare_name(model), at=date)[0]

"""Fill in what a tier does not state (price, context window, cache lifetime) from genai-prices."""

from __future__ import annotations

from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from gearshift.routing.tiers import Tier
from gearshift.routing.usage import Price

_PROVIDERS = {"openai-chat": "openai", "openai-responses": "openai", "google-cloud": "google"}


def catalogued(tier: Tier) -> Tier:
    if tier.price and tier.context_window and tier.cache_ttl is not None:
        return tier
    price, window = look_up(tier.model_name, tier.base_url)
    # OpenAI keeps for 30 minutes the prefixes that it charges to write.
    long_lived = tier.model_name.startswith("openai") and price is not None and price.cache_write is not None
    return replace(
        tier,
        price=tier.price or price,
        context_window=tier.context_window or window,
        cache_ttl=1800.0 if tier.cache_ttl is None and long_lived else tier.cache_ttl,
    )


def look_up(model: str, base_url: str | None = None, at: datetime | None = None) -> tuple[Price | None, int | None]:
    """A model's price and context window. `model` is `provider:name`, or a bare name whose maker is guessed."""
    from genai_prices.data_snapshot import get_snapshot  # 0.15 s, which a first route does not need

    provider, colon, name = model.partition(":")
    provider_id, name = (_PROVIDERS.get(provider, provider), name) if colon else (None, model)
    # The address outranks the prefix, which for a compatible server names only the wire format.
    for by_id, by_url in [*([(None, base_url)] if base_url else []), (provider_id, None)]:
        try:
            _, info = get_snapshot().find_provider_model(name, None, by_id, by_url)
        except LookupError:
            continue
        return _price(info.get_prices(at or datetime.now(UTC))), info.context_window
    return None, None


def _price(listed: Any) -> Price | None:
    if listed.input_mtok is None:
        return None
    rates = (listed.input_mtok, listed.output_mtok or 0, listed.cache_read_mtok, listed.cache_write_mtok)
    starts = sorted({step.start for rate in rates for step in getattr(rate, "tiers", ())})

    def past(start: int) -> list[Any]:
        return [None if rate is None else _rate(rate, start) for rate in rates]

    return replace(Price(*past(-1)), above=tuple((start, Price(*past(start))) for start in starts))


def _rate(rate: Any, start: int) -> float:
    steps = [step.price for step in getattr(rate, "tiers", ()) if step.start <= start]
    return float(steps[-1] if steps else getattr(rate, "base", rate))

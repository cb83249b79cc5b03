"""Tiers: the models that a router chooses between, cheapest first."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, Literal

from gearshift.errors import ConfigError
from gearshift.routing.usage import Price

Reasoning = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


@dataclass(frozen=True)
class Tier:
    name: str
    model: Any
    """pydantic-ai's `provider:name`, or a model object of the framework in use."""
    criteria: str = ""
    _: KW_ONLY
    examples: Sequence[str] = ()
    reasoning: Reasoning | None = None
    max_output_tokens: int | None = None
    context_window: int | None = None
    vision: bool | None = None
    tools: bool | None = None
    price: Price | None = None
    cache_ttl: float | None = None
    """Seconds for which the provider keeps an unused prefix."""
    base_url: str | None = None
    api_key_env: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    profile: Mapping[str, Any] = field(default_factory=dict)
    refusal: str | None = field(default=None, repr=False)
    """Why this tier may not be contacted: it comes from a file that the user has not trusted."""

    @cached_property
    def model_name(self) -> str:
        if isinstance(self.model, str):
            return self.model
        names = (getattr(self.model, key, None) for key in ("model_id", "model_name", "model"))
        return next((name for name in names if isinstance(name, str)), type(self.model).__name__)

    def misfit(self, needs: Needs) -> str | None:
        """Why this tier cannot take the step, or None if it can as far as is known."""
        if needs.images and self.vision is False:
            return "it cannot see images"
        if needs.tools and self.tools is False:
            return "it cannot call tools"
        if self.context_window is not None:
            tokens = needs.tokens + (self.max_output_tokens or min(4096, self.context_window // 8))
            if tokens > self.context_window:
                return f"about {tokens:,} tokens with the reply exceed its window of {self.context_window:,}"
        return None


@dataclass(slots=True)
class Needs:
    """What a step asks of the model that serves it."""

    tokens: int
    images: bool = False
    tools: bool = False
    remaining: float | None = None
    """The steps that remain in the thread, where that is known."""


def index_of(tiers: Sequence[Tier], name: str, setting: str) -> int:
    for index, tier in enumerate(tiers):
        if tier.name == name:
            return index
    raise ConfigError(f"{setting} is {name!r}, which is not a tier; use one of {', '.join(t.name for t in tiers)}")


DEFAULT_TIERS = (
    Tier(
        "fast",
        "zai:glm-5.3-flash",
        "Look-ups, chores and small edits with a known target",
        reasoning="xhigh",
    ),
    Tier(
        "balanced",
        "openai:gpt-5.6-sol",
        "Everyday fixes and features, and contained investigations",
        reasoning="medium",
    ),
    Tier(
        "performance",
        "openai:gpt-6-astra",
        "Design, unclear requirements, unknown root causes and high stakes",
        reasoning="low",
    ),
)

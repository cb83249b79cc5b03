"""What every adapter is given, and how its tiers become a framework's models."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from gearshift.config import Config, load_config
from gearshift.errors import ConfigError
from gearshift.router import Router
from gearshift.routing.questions import Decision
from gearshift.routing.tiers import Tier, index_of

M = TypeVar("M")
Tiers = Router | Config | str | Path | Sequence[Tier] | Mapping[str, Any] | None
"""A router; a configuration, its path, or None for `gearshift.toml`; tiers; or models by tier, cheapest first."""


@dataclass(frozen=True)
class Target(Generic[M]):
    """A model that can serve a step."""

    tier: Tier
    model: M
    origin: str
    """Whom reasoning belongs to. It is stored in replies, so it is a digest, which gives no address away."""
    settings: Any = None


def origin_of(model: Any, address: Any, name: str) -> str:
    return hashlib.sha256(f"{type(model).__name__} {address} {name}".encode()).hexdigest()[:12]


def router_of(
    tiers: Tiers, criteria: Mapping[str, str] | None, prompt: str | None, options: Mapping[str, Any]
) -> Router:
    if isinstance(tiers, Router):
        if criteria or prompt or options:
            raise ConfigError("a Router is already configured; give the other arguments to Router() instead")
        return tiers
    config = None
    if tiers is None or isinstance(tiers, Config | str | Path):
        config = tiers if isinstance(tiers, Config) else load_config(tiers)
        listed = list(config.only().get("tiers") or config.build_tiers())
    elif isinstance(tiers, Mapping):
        listed = [Tier(name, model) for name, model in tiers.items()]
    elif isinstance(tiers, Sequence) and all(isinstance(tier, Tier) for tier in tiers):
        listed = list(tiers)
    else:
        raise ConfigError('name the tiers, cheapest first, as in {"fast": model, "deep": model}')
    for name, text in (criteria or {}).items():
        index = index_of(listed, name, "a key of criteria")
        listed[index] = replace(listed[index], criteria=text)
    settings = {**options, "tiers": listed}
    if prompt and len(listed) > 1:
        instructions = options.get("instructions") or (config.router.instructions if config else None)
        settings["decision"] = Decision.between(listed, instructions, prompt)
    return Router.load(config, **settings) if config else Router(**settings)


def split_name(tier: Tier) -> tuple[str, str]:
    """A tier's provider, which is empty if it names none, and its model."""
    provider, colon, name = str(tier.model).partition(":")
    return (provider, name) if colon else ("", provider)


def own_settings(tier: Tier) -> dict[str, Any]:
    """A tier's settings without pydantic-ai's provider prefix, which other frameworks do not use."""
    prefix = split_name(tier)[0].partition("-")[0]
    return {name.removeprefix(f"{prefix}_"): value for name, value in tier.settings.items()}


def openai_access(tier: Tier) -> dict[str, Any] | None:
    """The address and key of a tier that speaks one of OpenAI's formats, found as the harness finds them."""
    from gearshift.models import connect  # a second of imports, which model objects do not need

    provider = connect(tier).model.provider
    client = provider and provider.client
    if type(client).__name__ != "AsyncOpenAI":
        return None
    assert client
    return {"base_url": str(client.base_url), "api_key": client.api_key}

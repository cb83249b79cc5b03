"""Deciders answer typed questions about a state."""

from __future__ import annotations

from collections.abc import Awaitable, Sequence
from typing import Protocol

from gearshift.config import Config
from gearshift.errors import ConfigError
from gearshift.routing.questions import Decision, Reply
from gearshift.routing.state import State
from gearshift.routing.tiers import Tier


class Decider(Protocol):
    """Anything with this method. It may also have `max_state_tokens`, `timeout` and `prepare(decision, tiers)`."""

    def decide(self, state: State, decision: Decision) -> Awaitable[Reply]:
        """Answer every question, or raise a `DeciderError`."""


def prepare(decider: Decider, decision: Decision, tiers: Sequence[Tier]) -> Decider:
    """Let a decider refuse a decision, or specialise itself to it, when the router is built."""
    return getattr(decider, "prepare", lambda *_: decider)(decision, tiers)


def build_decider(config: Config) -> Decider:
    section = config.decider
    if refusal := config.refusal("decider"):
        raise ConfigError(refusal)
    price = section.price.price() if section.price else None
    limits = section.model_dump(include={"timeout", "max_state_tokens"}, exclude_none=True)
    # Each is imported only when it is used: their libraries take up to a second to load.
    if section.kind == "systemone":
        from gearshift.deciders.systemone import SystemOneDecider

        return SystemOneDecider(
            section.base_url,
            section.model,
            api_key_env=section.api_key_env,
            price=price,
            extra=section.settings,
            **limits,
        )
    if section.kind == "llm":
        from gearshift.deciders.llm import LLMDecider

        endpoint = section.model_dump(include={"model", "base_url", "api_key_env", "settings"})
        return LLMDecider(Tier("decider", **endpoint, price=price), **limits)
    from gearshift.deciders.local import LocalDecider

    return LocalDecider(
        encoder=config.locate(section.encoder) if section.encoder else None,
        fitted=config.locate(section.fitted) if section.fitted else None,
    )

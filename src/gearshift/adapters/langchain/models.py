"""Connect a tier to a LangChain chat model."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel

from gearshift.adapters.tiers import Target, openai_access, origin_of, own_settings, split_name
from gearshift.errors import ConfigError
from gearshift.keys import read_key
from gearshift.routing.tiers import Tier

_RENAMED = {"extra_headers": "default_headers"}
_KEYS = {"anthropic": "ANTHROPIC_API_KEY"}  # its client is built without one, and fails only when it is called
_ADDRESSES = ("openai_api_base", "anthropic_api_url", "azure_endpoint", "base_url")


def connect(tier: Tier) -> Target[BaseChatModel]:
    if isinstance(tier.model, str):
        model = _build(tier)
    elif not hasattr(tier.model, "bind_tools"):
        raise ConfigError(f"{tier.name}: {type(tier.model).__name__} is not a LangChain chat model or a model's name")
    elif tier.reasoning or tier.max_output_tokens or tier.settings or tier.base_url or tier.api_key_env:
        raise ConfigError(f"{tier.name}: a chat model object has its own address and settings; set them on it")
    else:
        model = tier.model
    profile = getattr(model, "profile", None) or {}
    known = replace(
        tier,
        context_window=tier.context_window or profile.get("max_input_tokens"),
        vision=profile.get("image_inputs") if tier.vision is None else tier.vision,
        tools=profile.get("tool_calling") if tier.tools is None else tier.tools,
    )
    address = next(filter(None, (getattr(model, name, None) for name in _ADDRESSES)), None)
    wire = (address, getattr(model, "use_responses_api", None) or False)
    return Target(known, model, origin_of(model, wire, Tier("", model).model_name))


def _build(tier: Tier) -> BaseChatModel:
    provider, name = split_name(tier)
    try:
        if provider in ("anthropic", "google", "google_genai"):
            return _init(tier, name, "google_genai" if provider == "google" else provider, _access(tier, provider))
        if not provider.startswith("openai") and not tier.base_url:
            try:
                return _init(tier, name, provider or None, _access(tier, provider))
            except (ImportError, ValueError):
                # LangChain does not know the provider or lacks its package. Most speak OpenAI's format.
                if not provider:
                    raise
        if (access := openai_access(tier)) is None:
            raise ValueError(f"install LangChain's package for {provider}, or pass a chat model object")
        responses = provider in ("openai", "openai-responses")
        return _init(tier, name, "openai", {**access, "use_responses_api": responses, "stream_usage": True})
    except (ImportError, ValueError) as error:
        # pydantic's own text quotes the arguments, and so the key.
        detail = error.errors()[0]["msg"] if hasattr(error, "errors") else " ".join(str(error).split())
        raise ConfigError(f"{tier.name}: cannot use {tier.model}: {detail}") from None


def _access(tier: Tier, provider: str) -> dict[str, Any]:
    access: dict[str, Any] = {}
    if tier.base_url:
        # Without a key of its own, the client would send the provider's to this address.
        access = {"base_url": tier.base_url.rstrip("/").removesuffix("/v1"), "api_key": "none"}
    if variable := tier.api_key_env or (None if tier.base_url else _KEYS.get(provider)):
        access["api_key"] = read_key(variable, tier.name)
    return access


def _init(tier: Tier, name: str, provider: str | None, access: dict[str, Any]) -> BaseChatModel:
    options: dict[str, Any] = {}
    if tier.max_output_tokens:
        options["max_tokens"] = tier.max_output_tokens
    if tier.reasoning == "none" and provider == "anthropic":
        options["thinking"] = {"type": "disabled"}
    elif tier.reasoning == "none" and provider == "google_genai":
        options["thinking_budget"] = 0
    elif tier.reasoning:
        options["reasoning_effort"] = tier.reasoning
    if provider == "anthropic":
        options["model_kwargs"] = {"cache_control": {"type": "ephemeral"}}  # it caches nothing unless asked
    options |= {_RENAMED.get(key, key): value for key, value in own_settings(tier).items()}
    model: BaseChatModel = init_chat_model(name, model_provider=provider, **{**options, **access})
    return model

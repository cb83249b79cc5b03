"""Connect a tier to its pydantic-ai model. Everything in a request comes from that tier alone."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, cast

from pydantic_ai import exceptions
from pydantic_ai.direct import model_request_stream
from pydantic_ai.messages import ModelMessage
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse, infer_model
from pydantic_ai.providers import infer_provider_class
from pydantic_ai.settings import ModelSettings
from pydantic_ai.usage import RequestUsage

from gearshift.catalog import catalogued
from gearshift.errors import ConfigError
from gearshift.keys import known_keys, read_key, redact
from gearshift.routing.tiers import Tier
from gearshift.routing.usage import UNMEASURED, Price, Usage

Cause = Literal["overloaded", "rate-limit", "quota", "timeout", "unreachable", "context", "auth", "rejected", "invalid"]
_CAUSES: tuple[tuple[Any, Cause], ...] = (
    (exceptions.ModelQuotaExceededError, "quota"),
    (exceptions.ModelUnavailableError | exceptions.ModelServerError, "overloaded"),
    (exceptions.ModelRateLimitError, "rate-limit"),
    (exceptions.ModelTimeoutError | exceptions.ModelRequestTimeout, "timeout"),
    (exceptions.ModelConnectionError, "unreachable"),
    (exceptions.ModelContextWindowExceededError, "context"),
    (exceptions.ModelAuthenticationError, "auth"),
    (exceptions.UnexpectedModelBehavior, "invalid"),
)
_REMEDIES: dict[Cause, str] = {
    "overloaded": "try again later",
    "rate-limit": "try again later",
    "quota": "add credit with the provider",
    "timeout": "check the server, or raise `timeout` in its settings",
    "unreachable": "start the server or correct base_url",
    "context": "set context_window, so that the history is compacted in time",
    "auth": "check the key; a custom base_url is sent only the one named in api_key_env",
    "rejected": "check the model's name and settings",
    "invalid": "check that the server speaks this provider's format",
}
MODEL_ERRORS = (exceptions.ModelAPIError, exceptions.UnexpectedModelBehavior)
# These start another vendor's agent outside the sandbox, or sign in with its stored credentials.
_AGENT_PROVIDERS = ("claude-agent", "openai-codex", "openai-chatgpt")


@dataclass(frozen=True)
class Endpoint:
    tier: Tier
    model: Model
    settings: ModelSettings
    origin: str
    """Whom reasoning belongs to: two endpoints with one origin can read each other's."""

    def stream(
        self, messages: list[ModelMessage], settings: ModelSettings, parameters: ModelRequestParameters
    ) -> AbstractAsyncContextManager[StreamedResponse]:
        if self._needs_helper:
            return model_request_stream(
                self.model, messages, model_settings=settings, model_request_parameters=parameters, instrument=False
            )
        return self.model.request_stream(messages, settings, parameters)

    @cached_property
    def _needs_helper(self) -> bool:
        """pydantic-ai's helper keeps two deadlines and defuses chat-template tokens.

        It also searches the whole history, four times a request, for parts that the harness never sends.
        """
        deadlines = {"request_timeout", "first_event_timeout"} & {*self.settings, *(self.model.settings or ())}
        return bool(deadlines or self.model.profile.get("may_tokenize_special_tokens_in_content"))

    def usage(self, reported: RequestUsage) -> Usage:
        return priced(reported, self.tier.price)

    def explain(self, error: Exception) -> str:
        """One line with the cause and the remedy."""
        detail = " ".join(redact(_message(error), known_keys(self.tier.api_key_env)).split())[:300].rstrip(".")
        cause = cause_of(error)
        return (
            f"{self.tier.name} ({self.tier.model_name} at {self.model.base_url}): {cause}: {detail}; {_REMEDIES[cause]}"
        )


def connect(tier: Tier) -> Endpoint:
    """Validate a tier and build its model. Nothing is sent."""
    if tier.refusal:
        raise ConfigError(tier.refusal)
    model = tier.model if isinstance(tier.model, Model) else _build(tier)
    tier = catalogued(tier)
    if tier.vision is None and model.profile.get("supports_image_input") is False:
        tier = replace(tier, vision=False)
    # The harness owns retries: it checks the budget before each.
    settings: dict[str, Any] = {"cache": True, **({"max_retries": 0} if model.provider else {})}
    if tier.max_output_tokens is not None:
        settings["max_tokens"] = tier.max_output_tokens
    if tier.reasoning is not None:
        settings["thinking"] = False if tier.reasoning == "none" else tier.reasoning
        if hasattr(model.provider and model.provider.client, "responses") and not _thinks(model.profile):
            # pydantic-ai silently drops `thinking` for a model that it does not know to reason.
            settings["openai_reasoning_effort"] = tier.reasoning
    origin = f"{type(model).__name__} {model.base_url} {model.model_name}"
    return Endpoint(tier, model, cast(ModelSettings, {**settings, **tier.settings}), origin)


def priced(reported: RequestUsage, price: Price | None) -> Usage:
    if reported.unmeasured_requests or not reported.input_tokens:
        return UNMEASURED
    usage = Usage(
        reported.input_tokens, reported.output_tokens, reported.cache_read_tokens, reported.cache_write_tokens
    )
    return replace(usage, cost=price.cost(usage)) if price else usage


def cause_of(error: Exception) -> Cause:
    if type(error) is exceptions.ModelAPIError:  # with no status and no category: a reply that could not be read
        return "invalid"
    cause: Cause = next((cause for kinds, cause in _CAUSES if isinstance(error, kinds)), "rejected")
    if cause == "rate-limit" and "overloaded" in str(error).lower():
        return "overloaded"
    return cause


def _build(tier: Tier) -> Model:
    provider_name, colon, name = str(tier.model).partition(":")
    if not (isinstance(tier.model, str) and colon and name):
        raise ConfigError(f"{tier.name}: model must be `provider:name`, such as openai:gpt-5.6-sol, not {tier.model!r}")
    if provider_name in _AGENT_PROVIDERS:
        raise ConfigError(f"{tier.name}: {provider_name} is another agent, not a model; use the provider's API")
    try:
        provider = _provider(tier, infer_provider_class(provider_name))
        model = infer_model(tier.model, lambda _: provider)
    except (ValueError, ImportError, exceptions.UserError) as error:
        raise ConfigError(f"{tier.name}: cannot use {tier.model}: {' '.join(str(error).split())}") from None
    kind: Any = type(model)
    return cast(Model, kind(model.model_name, provider=provider, profile=_profile(tier, model)))


def _provider(tier: Tier, kind: Any) -> Any:
    arguments = {}
    if tier.api_key_env:
        arguments["api_key"] = read_key(tier.api_key_env, tier.name)
    elif tier.base_url:
        arguments["api_key"] = "none"  # or the SDK would send the provider's own key to this address
    elif kind.credential_env_vars and not kind.credential_from_env():
        read_key(kind.credential_env_vars[0], f"{tier.name} ({tier.model})")
    if tier.base_url:
        if "base_url" not in inspect.signature(kind).parameters:
            raise ValueError("this provider takes no base_url; for a compatible server use openai-chat:NAME")
        arguments["base_url"] = tier.base_url
        if kind.__name__ == "AnthropicProvider":
            arguments["base_url"] = tier.base_url.rstrip("/").removesuffix("/v1")  # its SDK adds /v1
    return kind(**arguments)


def _profile(tier: Tier, model: Model) -> Any:
    # Servers that report usage more than once in a stream give running totals, not increments.
    profile: dict[str, Any] = {"openai_chat_streaming_repeats_usage_totals": True}
    if tier.reasoning and model.system == "google":
        profile["supports_thinking"] = True
    if tier.base_url and "deepseek" in model.model_name.lower():
        profile |= {
            "openai_chat_thinking_field": "reasoning_content",
            "openai_chat_send_back_thinking_parts": "field",
            "openai_chat_thinking_requires_field_on_tool_calls": True,
            "thinking_enabled_by_default": True,
        }
    return profile | dict(tier.profile)


def _thinks(profile: Mapping[str, Any]) -> bool:
    return bool(profile.get("supports_thinking") or profile.get("thinking_always_enabled"))


def _message(error: Exception) -> str:
    body = getattr(error, "body", None)
    if isinstance(body, dict):
        body = body.get("error", body)
        return str(body.get("message", body) if isinstance(body, dict) else body)
    return str(getattr(error, "message", error))

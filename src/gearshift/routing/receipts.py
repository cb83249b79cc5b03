"""Read the usage that a provider or a framework reported."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from gearshift.errors import InputError
from gearshift.routing.usage import UNMEASURED, Usage

_INPUT = ("input_tokens", "prompt_tokens", "prompt_token_count", "promptTokenCount")
_OUTPUT = ("output_tokens", "completion_tokens", "candidates_token_count", "candidatesTokenCount")
_THOUGHTS = ("thoughts_token_count", "thoughtsTokenCount")
_DETAILS = ("prompt_tokens_details", "input_tokens_details", "input_token_details")
_READ = (
    "cache_read_tokens",
    "cached_tokens",
    "cache_read",
    "cache_read_input_tokens",
    "prompt_cache_hit_tokens",
    "cached_content_token_count",
    "cachedContentTokenCount",
)
_WRITE = ("cache_write_tokens", "cache_creation", "cache_creation_input_tokens")


def read_usage(raw: Any) -> Usage:
    """OpenAI's, Anthropic's, Google's, LangChain's or pydantic-ai's usage, as a dict or an object."""
    if isinstance(raw, Usage):
        return raw
    if raw is None or _get(raw, "unmeasured_requests"):
        return UNMEASURED
    tokens = _count(raw, _INPUT)
    if tokens is None:
        raise InputError("usage needs input_tokens or prompt_tokens; pass None if the reply had no usage")
    details = next(filter(None, (_get(raw, name) for name in _DETAILS)), None)
    read, write = (_count(raw, names) or _count(details, names) or 0 for names in (_READ, _WRITE))
    if _count(raw, ("input_tokens",)) is not None and _count(raw, ("prompt_tokens",)) is None:
        # Anthropic alone leaves the cached tokens out of its input count.
        tokens += sum(_count(raw, (name,)) or 0 for name in ("cache_read_input_tokens", "cache_creation_input_tokens"))
    output = (_count(raw, _OUTPUT) or 0) + (_count(raw, _THOUGHTS) or 0)
    return Usage(tokens, output, read, write) if tokens else UNMEASURED


def _get(raw: Any, name: str) -> Any:
    return raw.get(name) if isinstance(raw, dict | Mapping) else getattr(raw, name, None)


def _count(raw: Any, names: tuple[str, ...]) -> int | None:
    for name in names:
        value = _get(raw, name)
        if isinstance(value, int | float):
            if not 0 <= value < 1e12:
                raise InputError(f"usage has {name} = {value}, which is not a count of tokens")
            return int(value)
    return None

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
    if raw is None or (raw := _fields(raw)).get("unmeasured_requests"):
        return UNMEASURED
    tokens = _count(raw, _INPUT)
    if tokens is None:
        raise InputError("usage needs input_tokens or prompt_tokens; pass None if the reply had no usage")
    details = _fields(next(filter(None, map(raw.get, _DETAILS)), {}))
    read, write = (_count(raw, names) or _count(details, names) or 0 for names in (_READ, _WRITE))
    if _count(raw, ("input_tokens",)) is not None and _count(raw, ("prompt_tokens",)) is None:
        # Anthropic alone leaves the cached tokens out of its input count.
        tokens += sum(_count(raw, (name,)) or 0 for name in ("cache_read_input_tokens", "cache_creation_input_tokens"))
    output = (_count(raw, _OUTPUT) or 0) + (_count(raw, _THOUGHTS) or 0)
    return Usage(tokens, output, read, write) if tokens else UNMEASURED


def _fields(raw: Any) -> Mapping[str, Any]:
    if isinstance(raw, dict | Mapping):
        return raw
    if isinstance(raw, tuple) or not hasattr(raw, "__dict__"):
        return {name: getattr(raw, name) for name in dir(raw) if name[0] != "_"}
    # Asking a pydantic model for each name that it lacks is slow.
    defaults = {"input_tokens": getattr(type(raw), "input_tokens", None)}
    return {**defaults, **vars(raw), **(getattr(raw, "__pydantic_extra__", None) or {})}


def _count(raw: Mapping[str, Any], names: tuple[str, ...]) -> int | None:
    for name in names:
        value = raw.get(name)
        if isinstance(value, int | float):
            if not 0 <= value < 1e12:
                raise InputError(f"usage has {name} = {value}, which is not a count of tokens")
            return int(value)
    return None

"""Adapt a copy of the history to one model. The same history always gives the same request, so the cache holds."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Sequence
from typing import Any, cast

from pydantic_ai import messages as wire
from pydantic_ai.settings import ModelSettings
from pydantic_core import from_json, to_jsonable_python

from gearshift.models import Endpoint
from gearshift.routing.messages import UNSIGNED, Call, Message

_PARTS: dict[str, Any] = {"thinking": wire.ThinkingPart, "text": wire.TextPart, "call": wire.ToolCallPart}
_MARKS = ("id", "signature", "provider_name", "provider_details")
_TOOL_NAME = re.compile(r"[^a-zA-Z0-9_-]")


def stored_reply(response: wire.ModelResponse, origin: str, clean: Callable[[str], str]) -> Message:
    """A model's reply as it is stored: what anyone may see, and beside it what only `origin` may."""
    texts, calls, parts = [], list[Call](), list[dict[str, Any]]()
    for part in response.parts:
        marks = {name: to_jsonable_python(value) for name in _MARKS if (value := getattr(part, name, None))}
        if isinstance(part, wire.ThinkingPart):
            parts.append({"kind": "thinking", "content": part.content, **marks})
        elif isinstance(part, wire.TextPart):
            texts.append(part.content)
            parts.append({"kind": "text", "content": part.content, **marks})
        elif isinstance(part, wire.ToolCallPart):
            call_id = part.tool_call_id
            if any(call.id == call_id for call in calls):
                call_id = _portable_id(call_id, len(calls))
            arguments = part.args if isinstance(part.args, str) else part.args_as_json_str()
            calls.append(Call(clean(call_id), clean(part.tool_name), clean(arguments or "{}")))
            parts.append({"kind": "call", **marks})
    marked = any(part["kind"] == "thinking" or part.keys() - {"kind", "content"} for part in parts)
    # Signed text cannot be cleaned and stay valid, so such a reply is kept as if another model had written it.
    kept = marked and all(clean(text := part.get("content", "")) == text for part in parts)
    return Message("assistant", clean("".join(texts)), tuple(calls), origin=origin, opaque=tuple(parts) if kept else ())


class Outgoing:
    """One model's copy of one conversation, extended as the history grows."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._messages: list[wire.ModelMessage] = []
        self._count = 0
        self._ids: set[str] = set()
        self._open: dict[str, tuple[str, str]] = {}
        self._results: dict[str, wire.ToolReturnPart] = {}
        self._turn_thought: bool | None = None
        # pydantic-ai gives Gemini its placeholder signature in Google's own format only.
        self._signs = type(endpoint.model).__name__ == "OpenAIChatModel" and "gemini" in endpoint.model.model_name

    def request(self, history: Sequence[Message]) -> tuple[list[wire.ModelMessage], ModelSettings]:
        """`history` must extend the one last given; a rewritten history needs a new `Outgoing`."""
        for position in range(self._count, len(history)):
            self._add(history[position], position)
        self._count = len(history)
        if self._open:
            raise ValueError(f"the tool call {next(iter(self._open))} has no result")
        return list(self._messages), self._settings()

    def _settings(self) -> ModelSettings:
        settings, model = dict(self._endpoint.settings), self._endpoint.model
        if self._turn_thought is False and model.system == "anthropic":
            # With a thinking budget, an open turn must begin with this model's own thinking. Adaptive has no such rule.
            explicit: Any = settings.get("anthropic_thinking") or {}
            adaptive = model.profile.get("anthropic_supports_adaptive_thinking")
            if explicit.get("type") == "enabled" or (settings.get("thinking") and not explicit and not adaptive):
                settings.pop("anthropic_thinking", None)
                settings["thinking"] = False
        return cast(ModelSettings, settings)

    def _add(self, message: Message, position: int) -> None:
        if message.role == "tool":
            return self._result(message)
        if self._open:
            raise ValueError(f"the tool call {next(iter(self._open))} has no result")
        if message.role != "assistant":
            self._messages.append(wire.ModelRequest([wire.UserPromptPart(_content(message))]))
        elif message.text.strip() or message.calls:  # providers refuse an empty message
            self._messages.append(self._reply(message, position))
        return None

    def _reply(self, message: Message, position: int) -> wire.ModelResponse:
        own, model = message.origin == self._endpoint.origin, self._endpoint.model
        layout = message.opaque if own and message.opaque else _plain(message)
        if not message.calls:  # only a reply ends a turn: what a user adds after results is sent with them
            self._turn_thought = None
        elif self._turn_thought is None:
            self._turn_thought = layout[0]["kind"] == "thinking"
        calls, parts = iter(message.calls), []
        for part in layout:
            fields = {name: value for name, value in part.items() if name != "kind"}
            if part["kind"] == "call":
                fields |= self._call(next(calls), own, position)
                if self._signs and layout is not message.opaque:
                    fields |= {
                        "provider_name": model.system,
                        "provider_details": {"extra_content": {"google": UNSIGNED}},
                    }
            if part["kind"] != "text" or part["content"].strip() or "provider_details" in part:
                parts.append(_PARTS[part["kind"]](**fields))
        if own and message.opaque:
            return wire.ModelResponse(
                parts, model_name=model.model_name, provider_name=model.system, provider_url=model.base_url
            )
        return wire.ModelResponse(parts)

    def _call(self, call: Call, own: bool, position: int) -> dict[str, Any]:
        sent, attempt = call.id, 0
        while sent in self._ids or not (own or attempt):
            attempt += 1
            sent = _portable_id(f"{call.id} {attempt}", position)
        self._ids.add(sent)
        name = _TOOL_NAME.sub("_", call.name)[:64] or "_"
        self._open[call.id] = (sent, name)
        self._results[sent] = wire.ToolReturnPart(name, "", sent)  # holds the call's place in the order
        return {"tool_name": name, "args": call.arguments if _is_object(call.arguments) else "{}", "tool_call_id": sent}

    def _result(self, message: Message) -> None:
        if message.call_id not in self._open:
            raise ValueError(f"the result of {message.call_id} has no call")
        sent, name = self._open.pop(message.call_id or "")
        outcome: Any = "failed" if message.failed else "success"
        self._results[sent] = wire.ToolReturnPart(name, _content(message), sent, outcome=outcome)
        if not self._open:
            self._messages.append(wire.ModelRequest(list(self._results.values())))
            self._results = {}


def _plain(message: Message) -> Sequence[dict[str, Any]]:
    return [{"kind": "text", "content": message.text}, *({"kind": "call"} for _ in message.calls)]


def _portable_id(seed: str, position: int) -> str:
    """Nine letters and digits: Mistral's rule, and within everyone else's."""
    return hashlib.sha256(f"{position} {seed}".encode()).hexdigest()[:9]


def _is_object(arguments: str) -> bool:
    try:
        return isinstance(from_json(arguments, allow_inf_nan=False), dict)
    except ValueError:
        return False


def _content(message: Message) -> Any:
    text = message.text if message.text.strip() else "(empty)"
    images = [
        wire.BinaryContent.from_data_uri(u) if u.startswith("data:") else wire.ImageUrl(u) for u in message.images
    ]
    return [text, *images] if images else text

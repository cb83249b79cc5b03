"""Find the messages in whatever a tracing library recorded as a call's input."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from gearshift.analysis.traces.values import decoded
from gearshift.errors import InputError
from gearshift.routing.messages import Message, as_text, read_message
from gearshift.routing.person import attribute

_HOLDERS = ("messages", "contents", "input", "prompt", "prompts", "question", "query", "task", "request", "message")
_SYSTEM = ("system", "instructions", "system_instruction")
_CLASS = re.compile(r"(Human|AI|System|Tool|Function)Message")
_SPEAKER = re.compile(r"^(system|developer|user|human|assistant|ai|tool): ", re.IGNORECASE | re.MULTILINE)
_DEEPEST = 6


def messages_in(value: Any, depth: int = 0) -> list[Message]:
    """Tracers cut and mangle what they record, so what is not a message is passed over."""
    value = decoded(value)
    if isinstance(value, str):
        return _from_text(value)
    if depth > _DEEPEST:
        return []
    if isinstance(value, list):
        if len(value) == 2 and value[0] in ("system", "user", "human", "assistant", "ai"):
            return _read({"role": value[0], "content": value[1]})
        return [message for item in value for message in messages_in(item, depth + 1)]
    if not isinstance(value, dict):
        return []
    if "role" in value or ("type" in value and "messages" not in value):
        return _read(value)
    for name in (*_HOLDERS, "text", "args"):
        if value.get(name) and (messages := messages_in(value[name], depth + 1)):
            system = next((value[key] for key in _SYSTEM if value.get(key)), None)
            return [*instructions_in(system), *messages]
    return []


def instructions_in(value: Any) -> list[Message]:
    if not value:
        return []
    value = decoded(value)
    parts = value.get("parts") if isinstance(value, dict) else value
    return _read({"role": "system", "parts": parts if isinstance(parts, list) else [value]})


def request_in(value: Any) -> str | None:
    """The person's last words in the input of a whole trace."""
    for message in reversed(messages_in(value)):
        if (text := words_of(message, first=True)) and not text.startswith(("{", "[{")):
            return text
    return None


def words_of(message: Message, first: bool) -> str | None:
    """What a person wrote in a message, if anything."""
    if message.role != "user":
        return None
    message = attribute(message, first)
    return message.text.strip() or None if message.role == "user" and not message.source else None


def standard(raw: Any) -> Any:
    """A LangChain, Gemini or OpenTelemetry message as an OpenAI one. Any other is returned as it is."""
    if not isinstance(raw, dict):
        return raw
    if "kwargs" in raw and (name := _CLASS.search(str(raw.get("id")))):
        raw = {**raw["kwargs"], "role": name[1]}
    elif isinstance(raw.get("data"), dict) and "role" not in raw:
        raw = {**raw["data"], "role": raw.get("type")}
    elif name := _CLASS.match(str(raw.get("type"))):
        raw = {**raw, "role": name[1]}
    if not raw.get("tool_calls") and (calls := (raw.get("additional_kwargs") or {}).get("tool_calls")):
        raw = {**raw, "tool_calls": calls}
    if isinstance(parts := raw.get("parts"), list):
        # A tool's results are parts, which read as they do inside Anthropic's user messages.
        role = "user" if raw.get("role") == "tool" else raw.get("role")
        return {"role": role, "content": [block for part in parts for block in _blocks(part)]}
    return raw


def _read(raw: dict[str, Any]) -> list[Message]:
    try:
        return read_message(standard(raw))
    except (InputError, TypeError, AttributeError):
        return []


def _blocks(part: Any) -> Iterator[Any]:
    if not isinstance(part, dict):
        yield as_text(part)
    elif call := part.get("function_call") or part.get("functionCall"):
        yield {**call, "type": "tool_call"}
    elif result := part.get("function_response") or part.get("functionResponse"):
        yield {"type": "tool_result", "call_id": result.get("id"), "content": result.get("response")}
    elif part.get("type") == "tool_call_response":
        yield {"type": "tool_result", "call_id": part.get("id"), "content": part.get("response", part.get("result"))}
    elif part.get("type", "text") == "text" and not part.get("thought") and (part.get("text") or part.get("content")):
        yield as_text(part.get("text") or part["content"])
    elif part.get("modality") == "image" or "inline_data" in part or "inlineData" in part:
        yield {"type": "image"}
    else:
        yield part


def _from_text(text: str) -> list[Message]:
    """A bare prompt, or a conversation that was flattened into lines of `role: text`."""
    if not _SPEAKER.match(text):
        return [Message("user", text)] if text.strip() else []
    pieces = _SPEAKER.split(text)[1:]
    pairs = zip(pieces[::2], pieces[1::2], strict=True)
    return [message for role, said in pairs for message in _read({"role": role, "content": said.strip()})]

"""One message type for every framework, and how to read the common wire formats into it."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from gearshift.errors import InputError

Role = Literal["system", "user", "assistant", "tool"]
Source = Literal["harness", "summary", "check", "repair"]
IMAGE_TOKENS = 1_000
UNSIGNED = {"thought_signature": "skip_thought_signature_validator"}
"""What Gemini takes in place of its signature, on a call that another model made."""


@dataclass(frozen=True, slots=True)
class Call:
    id: str
    name: str
    arguments: str
    """JSON text, as the model wrote it."""


@dataclass(slots=True)
class Message:
    role: Role
    text: str = ""
    calls: tuple[Call, ...] = ()
    call_id: str | None = None
    """The call that a tool message answers."""
    failed: bool | None = None
    """A tool result's error flag; None if it carried none."""
    images: tuple[str, ...] = ()
    """URLs, `data:` ones included. An empty one stands for an image whose bytes routing does not need."""
    source: Source | None = None
    """What wrote a user message, if no person did."""
    origin: str | None = None
    """The endpoint and model that wrote an assistant message."""
    opaque: tuple[dict[str, Any], ...] = ()
    """The reply's parts with their reasoning and signatures, which only `origin` may be sent."""

    @property
    def tokens(self) -> int:
        tokens = 4 + estimate_tokens(self.text) + IMAGE_TOKENS * len(self.images)
        for call in self.calls:
            tokens += 8 + estimate_tokens(call.arguments)
        return tokens


def estimate_tokens(text: str) -> int:
    """About four characters a token in ASCII, and up to one a character in other scripts."""
    if text.isascii():
        return len(text) // 4
    return (2 * len(text.encode(errors="replace")) - len(text)) // 4


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "ai": "assistant",
    "model": "assistant",
    "tool": "tool",
    "function": "tool",
}
_TEXTS = ("text", "input_text", "output_text")
_IMAGES = ("image", "image_url", "input_image", "computer_screenshot")
_CALLS = ("tool_use", "tool_call", "function_call", "custom_tool_call")
_RESULTS = (
    "tool_result",
    *(f"{kind}_call_output" for kind in ("function", "custom_tool", "computer", "local_shell", "apply_patch")),
)
# The Responses API's own tools have no name, and each keeps its arguments in a field of its own.
_BUILT_IN = {"shell_call": "action", "local_shell_call": "action", "apply_patch_call": "operation"}
_ENVELOPES = ("data", "kwargs", "message", "payload")  # as LangChain and agents' session logs save a message


def read_message(raw: Any) -> list[Message]:
    """Read an OpenAI Chat message, an OpenAI Responses item or an Anthropic message, which may hold several."""
    if isinstance(raw, Message):
        return [raw]
    try:
        return _read(_fields(raw))
    except (AttributeError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"not an OpenAI or Anthropic message ({type(error).__name__}: {error})") from error


def _fields(raw: Any) -> Mapping[str, Any]:
    # People append the SDKs' reply objects to their history as they are.
    fields = raw if isinstance(raw, dict) or not hasattr(raw, "model_dump") else raw.model_dump()
    if not isinstance(fields, dict | Mapping):
        raise InputError(f"expected an object, not {type(raw).__name__}")
    return fields


def _read(raw: Mapping[str, Any]) -> list[Message]:
    if "role" not in raw:
        if "type" not in raw:
            raise InputError("it has no `role`")
        if inner := next((raw[key] for key in _ENVELOPES if isinstance(raw.get(key), dict)), None):
            return _read({"type": raw["type"], "injected": raw.get("isMeta"), **inner})
        if raw["type"] not in _ROLES:
            return [m for m in _blocks(Message("assistant"), [raw]) if m.calls or m.role == "tool"]
    name = raw.get("role") or raw["type"]
    if (role := _ROLES.get(name.strip().lower())) is None:
        raise InputError(f"unknown role {name!r}; expected system, user, assistant or tool")
    if role == "tool":
        return [_result(raw)]
    if "content" not in raw and role != "assistant":
        raise InputError("it has no `content`; expected an OpenAI or Anthropic message")
    message = Message(role, source="harness" if raw.get("injected") else None)
    if calls := raw.get("tool_calls") or (raw.get("function_call") and [raw["function_call"]]):
        message.calls = tuple(_call(_fields(call)) for call in calls)
    return _blocks(message, raw.get("content"))


def _blocks(message: Message, content: Any) -> list[Message]:
    if content is None or isinstance(content, str):
        message.text = content or ""
        return [message]
    texts, results = [], []
    for item in content if isinstance(content, list | tuple) else [content]:
        block = {"type": "text", "text": item} if isinstance(item, str) else _fields(item)
        if (kind := block.get("type")) is None:
            block = _typed(block)
            kind = block.get("type")
        if kind in _TEXTS:
            texts.append(block["text"])
        elif kind in _IMAGES:
            message.images += ("",)
        elif kind in _CALLS:
            if (call := _call(block)).id not in (known.id for known in message.calls):
                message.calls += (call,)
        elif kind in _RESULTS:
            results.append(_result(block))
        elif kind in _BUILT_IN:
            message.calls += (_built_in_call(block),)
        elif kind == "shell_call_output":
            results.append(_shell_result(block))
    message.text = "\n".join(texts)
    return [*results, message] if message.text or message.images or message.calls or not results else results


def _typed(block: Mapping[str, Any]) -> Mapping[str, Any]:
    """Bedrock names a block's type by its only key."""
    match [*block.items()]:
        case [("text" | "image" as kind, _)]:
            return {**block, "type": kind}
        case [("toolUse", call)]:
            return {**call, "type": "tool_use", "id": call.get("toolUseId")}
        case [("toolResult", result)]:
            text = "\n".join(as_text(value) for part in result["content"] for value in part.values())
            return {**result, "type": "tool_result", "call_id": result.get("toolUseId"), "content": text}
    return block


def _built_in_call(raw: Mapping[str, Any]) -> Call:
    arguments = raw[_BUILT_IN[raw["type"]]]
    if "commands" in arguments:
        arguments = {"command": " && ".join(arguments["commands"])}
    name = raw["type"].removeprefix("local_").removesuffix("_call")
    return _call({**raw, "name": name, "arguments": arguments})


def _shell_result(raw: Mapping[str, Any]) -> Message:
    runs = raw["output"]
    if not isinstance(runs, list):
        return _result(raw)
    text = "\n".join(f"{run.get('stdout', '')}{run.get('stderr', '')}" for run in runs)
    failed = any(run.get("outcome", {}).get("exit_code") != 0 for run in runs)
    return _result({**raw, "output": text, "is_error": failed})


def _call(raw: Mapping[str, Any]) -> Call:
    body = raw.get("function") or raw.get("custom") or raw
    arguments = body.get("arguments", body.get("input", body.get("args", {})))
    return Call(str(raw.get("call_id") or raw.get("id") or ""), body["name"], as_text(arguments))


def _result(raw: Mapping[str, Any]) -> Message:
    call_id = raw.get("tool_call_id") or raw.get("tool_use_id") or raw.get("call_id") or ""
    failed = True if raw.get("status") in ("error", "failed") else raw.get("is_error")
    message = Message("tool", call_id=str(call_id), failed=None if failed is None else bool(failed))
    content = raw.get("content", raw.get("output"))
    if isinstance(content, str) or content is None or _is_blocks(content):
        _blocks(message, content)
    else:
        message.text = as_text(content)
    return message


def _is_blocks(content: Any) -> bool:
    items = content if isinstance(content, list) else [content]
    return any(isinstance(item, dict) and item.get("type") in _TEXTS + _IMAGES for item in items)

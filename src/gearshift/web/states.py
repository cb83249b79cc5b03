"""Read the state that a System One client sends as a conversation."""

from __future__ import annotations

from typing import Any, get_args

from gearshift.errors import InputError
from gearshift.routing.messages import Message, Source, as_text, read_message

_REQUEST = ("request", "task", "text", "prompt", "query", "message", "input", "state")
_BEFORE = ("messages", "history", "conversation")
_AFTER = ("recent", "done")
_BESIDE = {"system", "instructions", "tools", "step", "model"}
_ITEM = {"content", "call_id", "summary"}  # beside a `type`, these mark a message or a Responses item
_ENTRIES = {"system", "user", "assistant", "thinking", "tool_call", "tool_return", "summary", "retry"}


def messages_of(state: Any) -> list[Any]:
    """A request, a message, a list of messages, or an object that holds them. Other data is read as a request."""
    if isinstance(state, dict):
        messages = [state] if "role" in state else _within(state)
    elif isinstance(state, list) and state and _is_context(state[0]):
        messages = [*_within(state[0]), *state[1:]]  # as Gearshift itself sends it
    elif isinstance(state, list) and any(isinstance(item, str) or _is_message(item) for item in state):
        messages = state
    else:
        messages = [as_text(state)] if state and as_text(state).strip() else []
    if not messages:
        raise InputError("the state is empty; send the request or the messages")
    return messages


def read(raw: Any) -> list[Message]:
    if not _is_message(raw):
        return [Message("user", as_text(raw))]
    messages = _read_message(raw) if "role" in raw or "type" in raw else _read_entry(*next(iter(raw.items())))
    if not all(isinstance(call.name, str) for message in messages for call in message.calls):
        raise InputError("a tool call's name must be text")
    return messages


def _within(state: dict[str, Any]) -> list[Any]:
    before, after = (_first(state, keys, list) or [] for keys in (_BEFORE, _AFTER))
    if request := _first(state, _REQUEST, str | dict):
        # A task beside `messages` is what they are about; one beside a `history` follows it.
        return [request, *before] if "messages" in state else [*before, request, *after]
    rest = {key: value for key, value in state.items() if value and key not in _BESIDE}
    return [*before, *after] or ([as_text(rest)] if rest else [])


def _read_message(raw: dict[str, Any]) -> list[Message]:
    if isinstance(content := raw.get("content"), list):
        raw = {**raw, "content": [_block(block) for block in content]}
    messages = read_message(raw)
    if messages and raw.get("source") in get_args(Source):  # Gearshift's own
        messages[-1].source = raw["source"]
    return messages


def _is_context(raw: Any) -> bool:
    return isinstance(raw, dict) and not _is_message(raw) and not _BESIDE.isdisjoint(raw)


def _is_message(raw: Any) -> bool:
    if not isinstance(raw, dict):
        return False
    return "role" in raw or ("type" in raw and not _ITEM.isdisjoint(raw)) or (len(raw) == 1 and raw.keys() <= _ENTRIES)


def _first(state: dict[str, Any], keys: tuple[str, ...], kind: Any) -> Any:
    return next((state[key] for key in keys if isinstance(state.get(key), kind) and state[key]), None)


def _block(block: Any) -> Any:
    """Outpost's blocks, as Anthropic's."""
    match block:
        case {"type": "tool-call"}:
            return {**block, "type": "tool_use"}
        case {"type": "tool-result"}:
            flag = block.get("isError") or None  # it is false for a command that ran and failed
            return {**block, "type": "tool_result", "tool_use_id": block.get("callId"), "is_error": flag}
    return block


def _read_entry(kind: str, value: Any) -> list[Message]:
    """One entry of pydantic-ai's history."""
    match kind, value:
        case "tool_call", dict():
            return read_message({**value, "type": "tool_call", "id": value.get("name")})
        case "tool_return", dict():
            return read_message({**value, "role": "tool", "tool_call_id": value.get("name")})
        case (("summary" | "retry"), _):
            return [Message("user", as_text(value), source="summary" if kind == "summary" else "repair")]
        case (("system" | "user" | "assistant"), _):
            return read_message({"role": kind, "content": as_text(value)})
    return []

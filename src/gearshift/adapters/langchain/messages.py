"""Read LangChain's messages, and adapt them to the model that serves a step."""

from __future__ import annotations

from functools import cached_property
from typing import Any, TypeVar

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from gearshift.adapters.conversation import NOTE
from gearshift.adapters.outgoing import Outgoing
from gearshift.routing.messages import Call, Message, as_text, read_message
from gearshift.routing.usage import UNMEASURED, Usage

B = TypeVar("B", bound=BaseMessage)
MARKER = "cache_control"
_THINKING = ("thinking", "redacted_thinking", "reasoning")


def read(message: AnyMessage) -> list[Message]:
    if isinstance(message, AIMessage):
        made = (*message.tool_calls, *message.invalid_tool_calls)
        calls = tuple(Call(call["id"] or "", call["name"] or "", as_text(call["args"])) for call in made)
        return [Message("assistant", str(message.text), calls)]
    if isinstance(message, ToolMessage):
        # "success" is only the default, which a command that failed has too.
        fields = {"role": "tool", "tool_call_id": message.tool_call_id, "status": message.status}
    else:
        fields = {"role": "system" if isinstance(message, SystemMessage) else getattr(message, "role", "user")}
    messages = read_message({**fields, "content": message.content})
    if isinstance(message, HumanMessage) and (source := message.additional_kwargs.get("lc_source")):
        messages[-1].source = "summary" if source == "summarization" else "harness"
    return messages


def usage_of(reply: AIMessage) -> Usage:
    if not (usage := reply.usage_metadata) or not usage["input_tokens"]:
        return UNMEASURED
    details: dict[str, Any] = dict(usage.get("input_token_details") or {})

    def count(*endings: str) -> int:
        return sum(tokens or 0 for name, tokens in details.items() if name.endswith(endings))

    # OpenAI's names begin with the service tier, and Anthropic's writes are split by lifetime.
    written = count("5m_input_tokens", "1h_input_tokens") or count("cache_creation")
    return Usage(usage["input_tokens"], usage["output_tokens"], count("cache_read"), written)


def unmarked(message: B) -> B:
    """The message without Anthropic's cache markers, which other providers refuse."""
    if isinstance(message.content, str):
        return message
    content = [without_marker(block) for block in message.content]
    return message if content == message.content else message.model_copy(update={"content": content})


def without_marker(fields: Any) -> Any:
    if not isinstance(fields, dict):
        return fields
    return {key: without_marker(value) if key == "extras" else value for key, value in fields.items() if key != MARKER}


class ChatOutgoing(Outgoing[AnyMessage]):
    @cached_property
    def keeps_markers(self) -> bool:
        return str(getattr(self._target.model, "_llm_type", "")).startswith("anthropic")

    def _adapt(self, message: AnyMessage) -> list[AnyMessage]:
        if isinstance(message, AIMessage):
            return self._reply(message)
        if isinstance(message, ToolMessage) and (sent := self._result_id(message.tool_call_id)) != message.tool_call_id:
            message = message.model_copy(update={"tool_call_id": sent})
        return [message if self.keeps_markers else unmarked(message)]

    def _contents(self, history: list[AnyMessage]) -> list[Any]:
        return [message.content for message in history]

    def _reply(self, reply: AIMessage) -> list[AnyMessage]:
        own = self._is_own(reply.response_metadata.get(NOTE))
        # Arguments that are not JSON cannot be sent to every provider, but the call's result needs its call.
        made = [*reply.tool_calls, *({**call, "args": {}} for call in reply.invalid_tool_calls)]
        calls = [
            {"type": "tool_call", "name": c["name"] or "_", "args": c["args"], "id": self._call_id(str(c["id"]), own)}
            for c in made
        ]
        blocks = reply.content if own and isinstance(reply.content, list) else []
        self._replied(bool(calls), any(isinstance(block, dict) and block.get("type") in _THINKING for block in blocks))
        if own:
            return [reply]
        text = str(reply.text) if reply.text.strip() else ""
        if not (text or calls):
            return []  # providers refuse an empty message
        plain = {"content": text, "tool_calls": calls, "invalid_tool_calls": [], "additional_kwargs": {}}
        # An id that OpenAI gave to a reply refers to reasoning that it has stored.
        return [reply.model_copy(update={**plain, "response_metadata": {}, "id": None})]

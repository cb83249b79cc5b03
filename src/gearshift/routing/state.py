"""The state that a decider is shown."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from gearshift.routing.history import History
from gearshift.routing.messages import Message, as_text, estimate_tokens

Form = Literal["full", "focused", "custom"]
_RECENT = 8
_FOCUSED_TOKENS = 2_000


@dataclass(slots=True)
class State:
    """A step about to be routed. A state callback gets one, and so does a decider."""

    history: History
    step: int
    model: str | None = None
    """The active model."""
    instructions: str | None = None
    tools: Sequence[Any] = ()
    form: Form = "full"
    custom: Any = None
    limit: int | None = None
    """The tokens that the decider can read, where known."""

    @property
    def messages(self) -> Sequence[Message]:
        return self.history.messages

    def content(self) -> Any:
        """The state as JSON data. The newest events come last."""
        if self.form == "custom":
            return self.custom
        return self.full() if self.form == "full" else self.focused()

    def full(self) -> dict[str, Any]:
        system = [self.instructions or "", *(m.text for m in self.messages if m.role == "system")]
        return {
            "instructions": "\n\n".join(filter(None, system)),
            "tools": [_tool(tool) for tool in self.tools],
            "step": self.step,
            "model": self.model,
            "messages": [_visible(m) for m in self.messages if m.role != "system"],
        }

    def focused(self) -> dict[str, Any]:
        """The request, counts and the latest events, shortened until they fit, with a statement of what is missing."""
        tokens = min(self.limit or _FOCUSED_TOKENS, _FOCUSED_TOKENS)
        width = tokens * 4
        while estimate_tokens(as_text(content := self._focused(width))) > tokens and width > 100:
            width = width * 3 // 4
        return content

    def _focused(self, width: int) -> dict[str, Any]:
        history = self.history
        count = max(2, min(_RECENT, width // 300))
        start = max(history.said_at + 1, len(self.messages) - count)
        recent = [m for m in self.messages[start:] if m.role != "system"]
        request = [*history.request, *([history.proposal] if history.proposal and history.intent != "thanks" else [])]
        trouble = history.evidence.trouble
        return {
            "left_out": f"instructions, tools, {start} earlier messages, and text marked [...]",
            "step": self.step,
            "model": self.model,
            "counts": {"turns": history.turns, "tool_calls": history.calls, "failures": history.evidence.failures},
            **({"trouble": str(trouble)} if trouble else {}),
            "request": "\n\n".join(both_ends(text, width // 2 // len(request)) for text in request),
            "recent": [_visible(m, width // 2 // len(recent)) for m in recent],
        }


def both_ends(text: str, width: int | None) -> str:
    """Keep the start and the end: the ask or the error may be at either."""
    if width is None or len(text) <= width:
        return text
    half = max(1, width // 2)
    return f"{text[:half]} [...] {text[-half:]}"


def _visible(message: Message, width: int | None = None) -> dict[str, Any]:
    visible: dict[str, Any] = {"role": message.role}
    if width and message.calls:
        width //= 1 + len(message.calls)
    if message.text or not message.calls:
        visible["content"] = both_ends(message.text, width)
    if message.calls:
        visible["tool_calls"] = [{"name": c.name, "arguments": both_ends(c.arguments, width)} for c in message.calls]
    if message.failed:
        visible["is_error"] = True
    if message.images:
        visible["images"] = len(message.images)
    if message.source:
        visible["source"] = message.source
    return visible


def _tool(tool: Any) -> Any:
    if isinstance(tool, dict):
        tool = tool.get("function", tool)
        return {"name": tool.get("name"), "description": tool.get("description")}
    return {"name": getattr(tool, "name", str(tool)), "description": getattr(tool, "description", None)}

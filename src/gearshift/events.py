"""Typed events. The transcript, the terminal, the ledger and tracing are all readers of these."""

from __future__ import annotations

import time
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from gearshift.routing.rules import Reason
from gearshift.routing.usage import Usage

Purpose = Literal["model", "router", "compaction"]
Status = Literal["done", "check-failed", "failed", "cancelled"]


@dataclass(slots=True, kw_only=True)
class Event:
    type = "event"
    thread: str
    step: int = 0
    at: float = field(default_factory=time.time)

    def to_dict(self) -> dict[str, Any]:
        data = {"type": self.type}
        for name in self.__dataclass_fields__:
            value = getattr(self, name)
            if value is not None or name not in _VERBOSE:
                data[name] = _usage_dict(value) if type(value) is Usage else value
        return data

    @staticmethod
    def from_dict(data: dict[str, Any]) -> Event:
        values = {name: value for name, value in data.items() if name != "type"}
        if values.get("usage") is not None:
            values["usage"] = Usage(**values["usage"])
        return _TYPES[data["type"]](**values)


@dataclass(slots=True, kw_only=True)
class StartEvent(Event):
    """A run begins: a task, a further message, or a resumption."""

    type = "start"
    task: str | None = None
    parent: str | None = None
    """The thread of the agent that started this subagent."""
    workspace: str | None = None


@dataclass(slots=True, kw_only=True)
class DecisionEvent(Event):
    """One request to the decider. Its usage is counted by the `usage` event that follows, not here."""

    type = "decision"
    decider: str
    state_form: str
    seconds: float
    answers: dict[str, Any] | None = None
    error: str | None = None
    state: Any = None
    raw: Any = None


@dataclass(slots=True, kw_only=True)
class RouteEvent(Event):
    type = "model-route"
    tier: str
    model: str
    choice: str | None
    confidence: float | None
    probabilities: dict[str, float] | None
    reason: Reason
    detail: str = ""
    request: str | None = None
    """What the person wrote, on the first step of a turn."""


@dataclass(slots=True, kw_only=True)
class UsageEvent(Event):
    """One billable call. Summing these counts everything exactly once."""

    type = "usage"
    purpose: Purpose
    model: str | None
    usage: Usage
    tier: str | None = None
    seconds: float | None = None


@dataclass(slots=True, kw_only=True)
class TextEvent(Event):
    type = "text"
    text: str


@dataclass(slots=True, kw_only=True)
class RetryEvent(Event):
    """A model call failed, and any text that it streamed is void. If `serving` is not `failed`, it is a failover."""

    type = "retry"
    chosen: str
    failed: str
    serving: str
    model: str
    cause: str
    error: str


@dataclass(slots=True, kw_only=True)
class ToolCallEvent(Event):
    type = "tool-call"
    id: str
    name: str
    arguments: str


@dataclass(slots=True, kw_only=True)
class ToolResultEvent(Event):
    type = "tool-result"
    id: str
    name: str
    text: str
    failed: bool
    seconds: float | None = None


@dataclass(slots=True, kw_only=True)
class CompactionEvent(Event):
    type = "compaction"
    tier: str
    tokens_before: int
    tokens_after: int
    error: str | None = None
    """Why the history was left as it was."""


@dataclass(slots=True, kw_only=True)
class CheckEvent(Event):
    type = "check"
    attempt: int
    passed: bool
    output: str
    snapshot: str | None = None
    """The folder that holds the workspace as it was before this attempt."""


@dataclass(slots=True, kw_only=True)
class ResultEvent(Event):
    """The end of a run. `usage` is the sum of its `usage` events, subagents' included."""

    type = "result"
    text: str
    usage: Usage
    status: Status = "done"
    error: str | None = None
    output: Any = None
    check_passed: bool | None = None
    changed_tests: list[str] = field(default_factory=list)


_VERBOSE = ("state", "raw")
_USAGE = [item.name for item in fields(Usage)]
_TYPES: dict[str, type[Event]] = {
    kind.type: kind
    for kind in (
        StartEvent,
        DecisionEvent,
        RouteEvent,
        UsageEvent,
        TextEvent,
        RetryEvent,
        ToolCallEvent,
        ToolResultEvent,
        CompactionEvent,
        CheckEvent,
        ResultEvent,
    )
}


def _usage_dict(usage: Usage) -> Any:
    return {name: getattr(usage, name) for name in _USAGE}

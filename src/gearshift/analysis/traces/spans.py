"""The one record that every trace format is read into."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Literal

from gearshift.events import Purpose
from gearshift.routing.messages import Message
from gearshift.routing.usage import Usage

Kind = Literal["call", "tool", "step", "message"]
"""A model call; a tool's run; any other step, whose usage is a total of what it contains; or one bare message."""


@dataclass(slots=True)
class Span:
    id: str
    trace: str | None
    """None if the record does not say; it is then its parent's."""
    kind: Kind | None
    """None in an update to a span that another record describes."""
    parent: str | None = None
    thread: str | None = None
    user: str | None = None
    model: str | None = None
    usage: Usage | None = None
    started: float | None = None
    ended: float | None = None
    messages: list[Message] = field(default_factory=list)
    """The calls of one conversation share one list."""
    sent: int | None = None
    """How many of `messages` the call was sent, if not all."""
    purpose: Purpose = "model"
    tier: str | None = None
    strand: str | None = None
    """Which of a thread's conversations the call is in, where the record says: the thread's own, or a subagent's."""
    request: str | None = None
    """What the person asked of the whole trace, where it is recorded apart from the prompt."""
    wrappers: tuple[str, ...] = ()
    """The spans above this call that would count it a second time."""

    @property
    def history(self) -> list[Message]:
        return self.messages[: self.sent]

    @property
    def length(self) -> int:
        return len(self.messages) if self.sent is None else self.sent

    @property
    def measured(self) -> bool:
        return self.usage is not None and self.usage.tokens > 0

    def update(self, later: Span) -> None:
        """Take what another record of the same span knows."""
        for name in _FIELDS:
            if getattr(later, name) not in (None, [], ()):
                setattr(self, name, getattr(later, name))


_FIELDS = [item.name for item in fields(Span)]


def in_order(spans: Iterable[Span]) -> list[Span]:
    """By time if every one has a time, or else as they were read."""
    spans = list(spans)
    return spans if any(span.started is None for span in spans) else sorted(spans, key=lambda span: span.started or 0)

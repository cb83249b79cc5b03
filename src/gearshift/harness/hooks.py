"""Hooks, and the context that hooks and tools are given."""

from __future__ import annotations

from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from gearshift.harness.sandbox import Sandbox
from gearshift.routing.messages import Call, Message
from gearshift.routing.rules import Route
from gearshift.routing.tiers import Tier

if TYPE_CHECKING:
    from gearshift.harness.conversation import Conversation

T = TypeVar("T")
Maybe: TypeAlias = Awaitable[T | None] | T | None


@dataclass
class Context:
    conversation: Conversation
    tier: Tier
    """The tier that was selected for this step; after a failover, the one that served it."""
    route: Route | None = None

    @property
    def thread(self) -> str:
        return self.conversation.id

    @property
    def step(self) -> int:
        return self.conversation.step

    @property
    def model(self) -> str:
        return self.tier.model_name

    @property
    def messages(self) -> Sequence[Message]:
        return tuple(self.conversation.messages)

    @property
    def sandbox(self) -> Sandbox:
        return self.conversation.sandbox


class ToolError(Exception):
    """Raise it in a tool to fail the call, or in `before_tool` to deny it. The model is shown the message."""


class Hooks:
    """Override any of these, as sync or async methods. They run in the order given, and an exception fails the run."""

    def session_start(self, context: Context) -> Maybe[str]:
        """Once for a conversation, before its first step. Text is added to the instructions."""
        return None

    def before_model(self, context: Context) -> Maybe[None]:
        return None

    def after_model(self, context: Context, reply: Message) -> Maybe[None]:
        return None

    def before_tool(self, context: Context, call: Call) -> Maybe[Call]:
        """Return a call to run in this one's place, or raise `ToolError`."""
        return None

    def after_tool(self, context: Context, call: Call, result: Message) -> Maybe[str]:
        """Text replaces the result's."""
        return None

    def stop(self, context: Context, reply: Message) -> Maybe[str]:
        """The agent says that it is done. Text sends it back to work."""
        return None

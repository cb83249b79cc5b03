"""Walk a recorded conversation as the agent lived it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from gearshift.errors import InputError
from gearshift.routing.messages import Message, read_message


def steps_of(conversation: Sequence[Any]) -> Iterator[tuple[list[Message], Any]]:
    """The history before each assistant message, and that message's `usage` if it has one.

    The history is one list that grows. A conversation with no reply yet has one step.
    """
    seen: list[Message] = []
    replied = False
    for number, raw in enumerate(conversation, 1):
        try:
            messages = read_message(raw)
        except InputError as error:
            raise InputError(f"message {number}: {error}") from None
        # The Responses API splits one reply into a message and role-less call items.
        continues = bool(seen) and seen[-1].role == "assistant" and isinstance(raw, dict) and "role" not in raw
        if seen and messages and messages[-1].role == "assistant" and not continues:
            replied = True
            yield seen, raw.get("usage") if isinstance(raw, dict) else None
        seen += messages
    if not replied:
        yield seen, None

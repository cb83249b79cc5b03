"""Make a long history shorter, before routing and on the active model."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import TYPE_CHECKING

from gearshift.blocking import settled
from gearshift.errors import ConfigError, ModelError
from gearshift.events import CompactionEvent
from gearshift.harness.tools import bounded
from gearshift.routing.messages import Message
from gearshift.routing.tiers import Needs

if TYPE_CHECKING:
    from gearshift.harness.conversation import Conversation

SHARE_OF_WINDOW = 0.8
_SHORT_RESULT = 600
_ASK = (
    "Write a summary of this conversation for the agent that will carry on without it. Keep the user's requests and "
    "constraints, decisions, files read and changed, what failed and why, and what remains. Do not call a tool."
)


@dataclass(frozen=True)
class Compacting:
    """What a strategy is given beside the messages."""

    target: int
    """Aim for no more tokens than this."""
    room: int
    """The most tokens of messages that the active model can be sent."""
    ask: Callable[[Sequence[Message]], Awaitable[str]]
    """Send messages to the active model, and get the text of its reply."""


Strategy = Callable[[Sequence[Message], Compacting], Sequence[Message] | Awaitable[Sequence[Message]]]


def shorten(messages: Sequence[Message], compacting: Compacting) -> list[Message]:
    """Cut old tool results down to their ends, and drop their images."""
    cut = _recent(messages, compacting.target // 2)
    return [*map(_shortened, messages[:cut]), *messages[cut:]]


async def summarise(messages: Sequence[Message], compacting: Compacting) -> list[Message]:
    """Replace old messages with a readable summary. The present request is kept word for word."""
    cut = _recent(messages, compacting.target // 2)
    old, recent = list(messages[:cut]), messages[cut:]
    request = [] if any(map(_is_person, recent)) else [m for m in old if _is_person(m)][-1:]
    if len(old) <= len(request):
        return list(messages)
    if size(old) > compacting.room:  # otherwise unchanged, so that it is read from the cache
        old = [_shortened(message) for message in old]
    summary: list[Message] = []
    while old:  # a history that outgrew the model, as after a pin to a smaller one, is read a part at a time
        end = _earliest(old, compacting.room - size(summary))
        text = await compacting.ask([*summary, *old[:end], Message("user", _ASK, source="harness")])
        summary, old = [Message("user", f"Summary of the conversation so far:\n{text}", source="summary")], old[end:]
    return [*request, *summary, *recent]


async def shorten_then_summarise(messages: Sequence[Message], compacting: Compacting) -> list[Message]:
    shortened = shorten(messages, compacting)
    return shortened if size(shortened) <= compacting.target else await summarise(messages, compacting)


@dataclass(frozen=True)
class Compaction:
    strategy: Strategy = shorten_then_summarise
    tokens: int | None = None
    """Compact past this size, or else at `SHARE_OF_WINDOW` of the active model's window."""


class Compactor:
    """One conversation's compactions."""

    def __init__(self, conversation: Conversation, compaction: Compaction | None) -> None:
        self._conversation = conversation
        self._compaction = compaction
        self._wait_until = 0

    async def compact(self, *, overflowed: bool = False) -> bool:
        """Compact if it is time, or if a provider has just refused the history as too long. True if that gained."""
        conversation, tier = self._conversation, self._conversation.active.tier
        if self._compaction is None:
            return False
        before = conversation.needs().tokens
        usable = tier.context_window and tier.context_window - (tier.max_output_tokens or 0)
        limits = [self._compaction.tokens, usable and int(usable * SHARE_OF_WINDOW), overflowed and before * 3 // 4]
        limit = min(filter(None, limits), default=None)
        # A step that the model cannot take is worth another try, however the last one went.
        waits = before < self._wait_until and not overflowed and not tier.misfit(Needs(before))
        if limit is None or before <= limit or waits:
            return False
        # Strategies count estimated tokens of messages; `before` has the instructions and the reported correction too.
        messages = tuple(conversation.messages)
        fixed = max(0, before - size(messages))
        room = (limit if overflowed else usable or before + len(_ASK)) - fixed - len(_ASK)
        compacting = Compacting(max(1, (limit - fixed) // 2), room, self._ask)
        try:
            result = list(await settled(self._compaction.strategy([replace(m) for m in messages], compacting)))
            problem = None if size(result) < 0.9 * size(messages) else "it gained nothing"
        except ModelError as error:
            problem = str(error)
        if problem is None:
            _check_pairs(result)
            # Reasoning is bound to the history that it followed.
            conversation.rewrite([replace(message, opaque=()) for message in result])
        after = conversation.needs().tokens
        # Still too long: trying again at every step would cost a summary each and gain no more.
        self._wait_until = after * 3 // 2 if after > limit else 0
        conversation.tell(CompactionEvent, tier=tier.name, tokens_before=before, tokens_after=after, error=problem)
        conversation.check_budgets()  # before the decider is paid
        return problem is None

    async def _ask(self, messages: Sequence[Message]) -> str:
        server, endpoint = self._conversation.server, self._conversation.active
        served = await server.ask(endpoint, messages, "compaction")
        if served.message.calls:  # forbidding calls from the start would cost the cached history
            endpoint = replace(endpoint, settings={**endpoint.settings, "tool_choice": "none"})
            served = await server.ask(endpoint, messages, "compaction")
        if served.finish in ("length", "content_filter"):
            raise ModelError("the summary was cut off")
        if served.message.calls or not served.message.text.strip():
            raise ModelError("the model wrote no summary")
        return served.message.text


def size(messages: Sequence[Message]) -> int:
    return sum(message.tokens for message in messages)


def _recent(messages: Sequence[Message], tokens: int) -> int:
    """Where the part to keep begins: about this many tokens, at least one exchange, never between call and result."""
    cut, kept = len(messages), 0
    for index in range(len(messages) - 1, -1, -1):
        kept += messages[index].tokens
        if kept > tokens and cut < len(messages):
            break
        if messages[index].role != "tool":
            cut = index
    return cut


def _earliest(messages: Sequence[Message], tokens: int) -> int:
    """Where the first part ends: at most this many tokens, never between call and result."""
    totals = enumerate(accumulate(message.tokens for message in messages), 1)
    ends = [end for end, total in totals if total <= tokens and (end == len(messages) or messages[end].role != "tool")]
    if not ends:
        raise ModelError("one message is longer than the model can read")
    return ends[-1]


def _shortened(message: Message) -> Message:
    if message.role != "tool":
        return message
    return replace(
        message, text=bounded(message.text, _SHORT_RESULT) if not message.images else "[image removed]", images=()
    )


def _is_person(message: Message) -> bool:
    return message.role == "user" and message.source is None


def _check_pairs(messages: Sequence[Message]) -> None:
    unanswered: set[str | None] = set()
    valid = bool(messages) and messages[0].role == "user" and messages[-1].role != "assistant"
    for message in messages:
        valid &= message.call_id in unanswered if message.role == "tool" else not unanswered
        unanswered = unanswered - {message.call_id} | {call.id for call in message.calls}
    if not valid or unanswered:
        raise ConfigError(
            "the compaction strategy must return a history that begins with a user message, does not end on a reply, "
            "and keeps each call with its result"
        )

"""What routing knows of a conversation, kept up to date one message at a time."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping

from gearshift.routing.evidence import Evidence
from gearshift.routing.failures import failure_of, unwrap
from gearshift.routing.messages import Call, Message
from gearshift.routing.person import Intent, attribute, observed_call
from gearshift.routing.results import Effect, action_of

_QUESTION = re.compile(r"\?\W*$")
_CLOSER = re.compile(r"anything else|what else|how (can|may) i|what (can|would|should|do) (i|you)|what.s next", re.I)
_FAREWELL = re.compile(r"\b(thank|thx|ty\b|cheers|all\b|bye|no\b|not\b|never|later)|[^\x00-\x7f]", re.I)
_ELLIPSIS = re.compile(
    r"\W*(and |but )?((what|how) about|what if|why( not)?\W*$|(do )?(the )?same (for|in|with))", re.I
)
_SHORT_ANSWER = 60


class History:
    def __init__(self, intent_of: Callable[[str], Intent], effects: Mapping[str, Effect]) -> None:
        self.messages: list[Message] = []
        self.tokens = 0
        self.images = 0
        self.calls = 0
        self.replies = 0
        self.turns = 0
        """How many messages a person wrote."""
        self.said: str | None = None
        """The last of them."""
        self.said_at = -1
        self.intent: Intent = "request"
        self.work: tuple[str, ...] = ()
        """The request being worked on, then what the person last added to it."""
        self.proposal: str | None = None
        """What the assistant offered to do, if the person approved it."""
        self.summary: str | None = None
        self.evidence = Evidence()
        self._intent_of = intent_of
        self._effects = effects
        self._open: dict[str, Call] = {}
        self._reply: Message | None = None

    @property
    def request(self) -> tuple[str, ...]:
        """The texts that say how demanding the present turn is."""
        if self.intent == "thanks" or not self.work:
            return (self.said or self.summary or "",)
        return self.work

    def add(self, message: Message) -> None:
        position = len(self.messages)
        self.messages.append(message)
        self.tokens += message.tokens
        self.images += len(message.images)
        if message.role == "user":
            message = attribute(message, first=self._reply is None)
        if message.role == "assistant":
            self._assistant(message, position)
        elif message.role == "tool":
            self._result(message, position)
        elif message.source == "check":
            self.evidence.check_failed(position)
        elif message.source == "repair":
            self.evidence.repair_asked(position)
        elif message.source == "summary":
            self.summary = message.text
        elif message.role == "user" and not message.source and (message.text.strip() or not self.work):
            self._person(message.text, position)

    def inherit(self, earlier: History) -> None:
        """Keep what a compaction removed from the messages but not from the task."""
        same_turn = self.said is None or (self.said == earlier.said and self.said_at <= earlier.said_at)
        self.turns = earlier.turns + (not same_turn)
        if same_turn:
            self.said, self.intent, self.work = earlier.said, earlier.intent, earlier.work
            self.proposal = earlier.proposal
            before, now = earlier.evidence.trouble, self.evidence.trouble
            compacted = len(self.messages) < len(earlier.messages) and not _is_prefix(self.messages, earlier.messages)
            # Trouble that is merely read again, at another position, must not buy a second escalation.
            if (now and before and (now.kind, now.actions) == (before.kind, before.actions)) or (compacted and not now):
                self.evidence.trouble = before
        elif self.intent in ("approval", "complaint") and len(self.work) == 1:
            self.work = (*earlier.work[:1], *self.work)

    def _assistant(self, message: Message, position: int) -> None:
        self.replies += position == 0 or self.messages[position - 1].role != "assistant"
        self.calls += len(message.calls)
        self._reply = message
        for call in message.calls:
            self._open[call.id] = call

    def _result(self, message: Message, position: int) -> None:
        call = self._open.pop(message.call_id or "", None) or observed_call(message.text)
        action = action_of(call, self._effects)
        result = unwrap(message, action)
        exchange = hash((call.name, action.command or call.arguments, result)) if call.arguments else position
        self.evidence.result(position, action, failure_of(result, action), exchange)

    def _person(self, text: str, position: int) -> None:
        reply = self._reply
        follows_reply = reply is not None or self.summary is not None
        intent = self._intent_of(text) if follows_reply else "request"
        # Two messages in a row, or a few words in answer to a question, add to the request that is open.
        unanswered = bool(self.work) and self.said_at == position - 1
        if reply and len(text) < _SHORT_ANSWER and intent != "complaint":
            answers = _asks(reply.text) and (intent == "request" or not _FAREWELL.search(text))
            intent = "approval" if answers or _ELLIPSIS.match(text) else intent
        self.turns += 1
        self.said, self.said_at = text, position
        if unanswered and intent == "request":
            self.work = (self.work[0], text)
        elif intent == "request":
            self.work, self.proposal, self.evidence = (text,), None, Evidence()
        elif intent == "thanks":
            self.evidence = Evidence()
        else:
            self.work = (*(self.work[:1] or ([self.summary] if self.summary else [])), text)
            self.evidence.resumed()
            if intent == "complaint":
                self.evidence.complaint(position)
            elif reply and reply.text:
                self.proposal = reply.text
        self.intent = intent


def _asks(text: str) -> bool:
    ending = text[-200:]
    return bool(_QUESTION.search(ending)) and not _CLOSER.search(ending)


def _is_prefix(short: list[Message], long: list[Message]) -> bool:
    return short == long[: len(short)]

"""Get one reply: stream it from the chosen tier, retry what is passing, then fail over."""

from __future__ import annotations

import asyncio
import random
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pydantic_ai import exceptions
from pydantic_ai import messages as wire
from pydantic_ai.direct import model_request_stream
from pydantic_ai.models import ModelRequestParameters

from gearshift.errors import ModelError
from gearshift.events import Purpose, RetryEvent, TextEvent, UsageEvent
from gearshift.harness.outgoing import Outgoing, stored_reply
from gearshift.models import MODEL_ERRORS, Cause, Endpoint, cause_of
from gearshift.routing.messages import Message
from gearshift.routing.tiers import Needs
from gearshift.routing.usage import NO_RECEIPT

if TYPE_CHECKING:
    from gearshift.harness.conversation import Conversation

FIRST_WAIT = 0.5
LONGEST_WAIT = 30.0
REST = 30.0
"""Seconds for which a tier that gave out is tried last, so that each step does not sit through its retries."""
_PASSING = ("overloaded", "rate-limit", "timeout", "unreachable", "invalid")


@dataclass(frozen=True)
class Served:
    message: Message
    endpoint: Endpoint
    finish: str | None


class Server:
    """One conversation's calls to its models."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._copies: dict[str, Outgoing] = {}
        self._resting: dict[str, float] = {}
        self._entered: set[str] = set()
        self._connections = AsyncExitStack()

    def forget(self) -> None:
        """The history was rewritten."""
        self._copies.clear()

    async def disconnect(self) -> None:
        self._entered.clear()
        await self._connections.aclose()

    async def step(self, chosen: str, needs: Needs) -> Served:
        """Answer the conversation on the chosen tier or, unless the thread is fixed to it, on the next that can."""
        conversation, agent = self._conversation, self._conversation.agent
        names = list(agent.endpoints)
        others = [] if conversation.thread.fixed else agent.router.policy.alternatives(names.index(chosen))
        order = [agent.endpoints[chosen], *(agent.endpoints[names[index]] for index in others)]
        skipped = [f"{e.tier.name} was skipped: {misfit}" for e in order[1:] if (misfit := e.tier.misfit(needs))]
        able = order[:1] + [endpoint for endpoint in order[1:] if not endpoint.tier.misfit(needs)]
        now = time.monotonic()
        able.sort(key=lambda endpoint: self._resting.get(endpoint.tier.name, 0) > now)
        if able[0] is not order[0]:
            self._tell_retry(chosen, order[0], able[0], "resting", f"{chosen} failed a moment ago")
        failures = []
        while True:
            endpoint = able.pop(0)
            try:
                return await self.ask(endpoint, conversation.messages, "model")
            except ModelError as error:
                failures.append(error)
                if error.cause == "context":
                    window = endpoint.tier.context_window or 0
                    able = [other for other in able if (other.tier.context_window or float("inf")) > window]
                else:
                    self._resting[endpoint.tier.name] = time.monotonic() + REST
                moves_on = error.cause in (*_PASSING, "context") or (error.cause == "quota" and agent.failover_on_quota)
                if not (moves_on and able):
                    also = [f"{e.tier} failed too: {e.cause}" for e in failures[1:]] + (skipped if moves_on else [])
                    summary = f"{failures[0]} ({'; '.join(also)})" if also else str(error)
                    raise ModelError(summary, error.cause, endpoint.tier.name) from None
                self._tell_retry(chosen, endpoint, able[0], error.cause, str(error))

    async def ask(self, endpoint: Endpoint, messages: Sequence[Message], purpose: Purpose) -> Served:
        """One tier, with retries. Every request goes through here, and so through the same filter and budget."""
        conversation, tier = self._conversation, endpoint.tier
        for attempt in range(conversation.agent.retries + 1):
            conversation.check_budgets(unpriced=None if tier.price else tier.model_name)
            try:
                return await self._stream(endpoint, messages, purpose)
            except MODEL_ERRORS as error:
                cause, wait = cause_of(error), getattr(error, "retry_after", None)
                if _may_be_billed(error, cause):
                    conversation.tell(
                        UsageEvent, purpose=purpose, tier=tier.name, model=tier.model_name, usage=NO_RECEIPT
                    )
                failure = ModelError(endpoint.explain(error), cause, tier.name)
                if cause not in _PASSING or attempt == conversation.agent.retries or (wait or 0) > LONGEST_WAIT:
                    break
                chosen = conversation.context.route.tier if conversation.context.route else tier.name
                self._tell_retry(chosen, endpoint, endpoint, cause, str(failure))
                await asyncio.sleep(wait or FIRST_WAIT * 2**attempt * random.uniform(0.75, 1))
            except asyncio.CancelledError:
                conversation.tell(UsageEvent, purpose=purpose, tier=tier.name, model=tier.model_name, usage=NO_RECEIPT)
                raise
        raise failure

    async def _stream(self, endpoint: Endpoint, messages: Sequence[Message], purpose: Purpose) -> Served:
        conversation, tier = self._conversation, endpoint.tier
        if tier.name not in self._entered:
            self._entered.add(tier.name)
            await self._connections.enter_async_context(endpoint.model)
        outgoing = self._copies.get(tier.name) if purpose == "model" else Outgoing(endpoint)
        request, settings = (outgoing or self._copies.setdefault(tier.name, Outgoing(endpoint))).request(messages)
        parameters = ModelRequestParameters(
            function_tools=conversation.agent.definitions,
            instruction_parts=[wire.InstructionPart(conversation.instructions)] if conversation.instructions else [],
        )
        at, started = time.time(), time.perf_counter()
        async with model_request_stream(
            endpoint.model, request, model_settings=settings, model_request_parameters=parameters, instrument=False
        ) as stream:
            async for event in stream:
                if purpose == "model" and (text := _text(event)):
                    conversation.tell(TextEvent, text=text, at=at)
        response, seconds = stream.get(), time.perf_counter() - started
        if response.state != "complete" or response.finish_reason == "error":
            raise exceptions.UnexpectedModelBehavior("the reply broke off")
        usage = endpoint.usage(response.usage)
        if purpose == "model":
            conversation.thread.record(usage, tier=tier.name, seconds=seconds)
        else:
            conversation.tell(
                UsageEvent, purpose=purpose, tier=tier.name, model=tier.model_name, usage=usage, seconds=seconds
            )
        return Served(stored_reply(response, endpoint.origin), endpoint, response.finish_reason)

    def _tell_retry(self, chosen: str, failed: Endpoint, serving: Endpoint, cause: str, error: str) -> None:
        tiers = {"chosen": chosen, "failed": failed.tier.name, "serving": serving.tier.name}
        self._conversation.tell(RetryEvent, **tiers, model=serving.tier.model_name, cause=cause, error=error)


def _text(event: wire.ModelResponseStreamEvent) -> str | None:
    if isinstance(event, wire.PartDeltaEvent) and isinstance(event.delta, wire.TextPartDelta):
        return event.delta.content_delta
    if isinstance(event, wire.PartStartEvent) and isinstance(event.part, wire.TextPart):
        return event.part.content
    return None


def _may_be_billed(error: Exception, cause: Cause) -> bool:
    """An outage gives no receipt. A refusal, or a connection that was never made, needs none."""
    if getattr(error, "in_stream", False):
        return True
    refused = 400 <= getattr(error, "status_code", 0) < 500
    return cause in _PASSING and not refused and getattr(error, "phase", None) not in ("pool", "connect")

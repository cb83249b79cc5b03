"""Get one reply: stream it from the chosen tier, retry what is passing, then fail over."""

from __future__ import annotations

import asyncio
import random
import time
from collections.abc import AsyncIterable, Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pydantic_ai import exceptions
from pydantic_ai import messages as wire
from pydantic_ai.models import ModelRequestParameters

from gearshift.errors import ConfigError, ModelError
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
        conversation = self._conversation
        able, skipped = self._candidates(chosen, needs)
        failures: list[ModelError] = []
        while True:
            endpoint = able.pop(0)
            try:
                return await self.ask(endpoint, conversation.messages, "model")
            except ModelError as error:
                failures.append(error)
                if error.cause == "context":
                    window = endpoint.tier.context_window or 0
                    able = [other for other in able if (other.tier.context_window or float("inf")) > window]
                elif error.cause in _PASSING or (error.cause == "quota" and conversation.agent.failover_on_quota):
                    self._resting[endpoint.tier.name] = time.monotonic() + REST
                elif endpoint.tier.name == chosen:  # a fault that the user has to mend is not papered over
                    raise
                if not able:
                    raise _summary(failures, skipped) from None
                self._tell_retry(chosen, endpoint, able[0], error.cause, "; ".join([str(error), *skipped]))

    def _candidates(self, chosen: str, needs: Needs) -> tuple[list[Endpoint], list[str]]:
        """The tiers to try, in order, and why the rest are left out."""
        conversation, endpoints = self._conversation, self._conversation.agent.endpoints
        names, able, skipped = list(endpoints), [endpoints[chosen]], []
        others = conversation.agent.router.policy.alternatives(names.index(chosen))
        for index in () if conversation.thread.fixed else others:
            if misfit := endpoints[names[index]].tier.misfit(needs):
                skipped.append(f"{names[index]} was skipped: {misfit}")
            else:
                able.append(endpoints[names[index]])
        now = time.monotonic()
        able.sort(key=lambda endpoint: self._resting.get(endpoint.tier.name, 0) > now)
        if able[0].tier.name != chosen:
            self._tell_retry(chosen, endpoints[chosen], able[0], "resting", f"{chosen} failed a moment ago")
        return able, skipped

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
            except exceptions.UserError as error:
                raise ConfigError(f"{tier.name} ({tier.model_name}): {error}") from None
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
        async with endpoint.stream(request, settings, parameters) as stream:
            events: Any = aiter(stream)
            async with aclosing(events):
                await self._read(events, at if purpose == "model" else None)
        response, seconds = stream.get(), time.perf_counter() - started
        usage = endpoint.usage(response.usage)
        # A proxy can end a stream cleanly in the middle. Servers give a reason for stopping, or usage, or both.
        said_why = response.finish_reason == "content_filter" or "finish_reason" in (response.provider_details or {})
        silent = endpoint.model.provider and not said_why and not usage.complete
        if silent or response.state != "complete" or response.finish_reason == "error":
            raise exceptions.UnexpectedModelBehavior("the reply broke off")
        if purpose == "model":
            conversation.thread.record(usage, tier=tier.name, seconds=seconds)
        else:
            conversation.tell(
                UsageEvent, purpose=purpose, tier=tier.name, model=tier.model_name, usage=usage, seconds=seconds
            )
        return Served(stored_reply(response, endpoint.origin, conversation.clean), endpoint, response.finish_reason)

    async def _read(self, stream: AsyncIterable[wire.ModelResponseStreamEvent], at: float | None) -> None:
        """Read to the end. With `at`, the text is told as it comes, less what may be the start of a key."""
        conversation, held = self._conversation, ""
        async for event in stream:
            if at and (piece := _text(event)):
                text = conversation.clean(held + piece)
                cut = _key_start(text, conversation.agent.keys)
                if cut:
                    conversation.tell(TextEvent, text=text[:cut], at=at)
                held = text[cut:]
        if held:
            conversation.tell(TextEvent, text=held, at=at)

    def _tell_retry(self, chosen: str, failed: Endpoint, serving: Endpoint, cause: str, error: str) -> None:
        tiers = {"chosen": chosen, "failed": failed.tier.name, "serving": serving.tier.name}
        self._conversation.tell(RetryEvent, **tiers, model=serving.tier.model_name, cause=cause, error=error)


def _summary(failures: Sequence[ModelError], skipped: Sequence[str]) -> ModelError:
    first, *others = failures
    also = "; ".join([*(f"{error.tier} failed too: {error.cause}" for error in others), *skipped])
    # A shorter history may yet get an answer, so that cause outranks the others.
    cause = next((error.cause for error in failures if error.cause == "context"), first.cause)
    return ModelError(f"{first} ({also})" if also else str(first), cause, first.tier)


def _key_start(text: str, keys: Sequence[str]) -> int:
    """Where the text ends in the first part of a key; its length if it does not."""
    reach = max(map(len, keys), default=0)
    starts = range(max(0, len(text) - reach), len(text))
    return next((start for start in starts if any(key.startswith(text[start:]) for key in keys)), len(text))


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

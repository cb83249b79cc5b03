"""The router as a capability for pydantic-ai's `Agent`."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import nullcontext
from copy import copy
from dataclasses import replace
from typing import Any, Self, cast

from pydantic_ai import RunContext
from pydantic_ai import messages as wire
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from gearshift import models
from gearshift.adapters.base import Adapter
from gearshift.adapters.conversation import CALLER, NOTE, PIN, Conversation, Conversations
from gearshift.adapters.outgoing import Outgoing
from gearshift.adapters.tiers import Target, origin_of
from gearshift.routing.messages import UNSIGNED, Call, Message
from gearshift.routing.tiers import Tier

_RESULTS = (wire.ToolReturnPart, wire.RetryPromptPart)
_BOUND = (wire.ThinkingPart, wire.NativeToolCallPart, wire.NativeToolReturnPart)


class GearshiftCapability(Adapter, AbstractCapability[Any]):
    """Sends each step to the cheapest tier that can do it. A model that is given to one run is left alone."""

    _conversation: Conversation[Model] | None = None

    def _open(self) -> Conversations[Model]:
        conversations = Conversations(self.router, _connect, _read, _Outgoing)
        self._unrouted = _Unrouted(conversations.declared)
        return conversations

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_model(self) -> Model:
        return self._unrouted

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        return copy(self)

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        # Not in a model selector, which runs before the history is processed and sees no tools or instructions.
        if request_context.model is not self._unrouted:
            return request_context
        messages, parameters = list(request_context.messages), request_context.model_request_parameters
        conversation = self._conversation = self._conversation or self._take(ctx, messages)
        instructions = "\n\n".join(part.content for part in parameters.instruction_parts or ())
        await conversation.route(
            messages, instructions, self._conversations.schemas(parameters.function_tools, _schema)
        )
        request_context.model, request_context.model_id = conversation.chosen.model, None
        return request_context

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        if (conversation := self._conversation) is None:
            return request_context
        if conversation.thread.fixed:
            request_context.model = conversation.chosen.model
        if request_context.attempt > 1 or request_context.model is not conversation.serving.model:
            conversation.retry(request_context.model)
        target, outgoing = conversation.serving, conversation.outgoing()
        request_context.messages = outgoing.of(request_context.messages)
        # Moves are priced against the cache, so it is on unless the user says otherwise.
        settings = {"cache": True, **(target.model.settings or {}), **(request_context.model_settings or {})}
        settings |= target.settings
        if outgoing.turn_thought is False and _has_thinking_budget(target.model, settings):
            # With a budget, an open turn must begin with this model's own thinking.
            settings |= {"thinking": False, "anthropic_thinking": {"type": "disabled"}}
        request_context.model_settings = cast(ModelSettings, settings)
        return request_context

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: wire.ModelResponse
    ) -> wire.ModelResponse:
        if conversation := self._conversation:
            note = conversation.served(models.priced(response.usage, None))
            response.metadata = {**(response.metadata or {}), NOTE: note}
        return response

    async def wrap_tool_execute(self, ctx: RunContext[Any], *, args: Any, handler: Any, **_: Any) -> Any:
        with self._conversation.calling() if self._conversation else nullcontext():
            return await handler(args)

    async def after_run(self, ctx: RunContext[Any], *, result: Any) -> Any:
        if self._conversation:
            self._conversations.keep(self._conversation)
        return result

    def _take(self, ctx: RunContext[Any], messages: list[wire.ModelMessage]) -> Conversation[Model]:
        note = next(filter(None, ((message.metadata or {}).get(NOTE) for message in reversed(messages))), None)
        return self._conversations.take(
            ctx.conversation_id,
            note,
            continues=lambda _: note is None and len(messages) > 1,
            user=ctx.user_id,
            parent=CALLER.get(),
            pin=(ctx.metadata or {}).get(PIN),
        )


class _Unrouted(WrapperModel):
    """The agent's model until a step is routed. It has no settings, which would follow the step to another tier."""

    @property
    def settings(self) -> None:
        return None


def _connect(tier: Tier) -> Target[Model]:
    endpoint = models.connect(tier)
    # The harness's own defaults are left out: here retries are the framework's, and caching may be the user's.
    own = {k: v for k, v in endpoint.settings.items() if k in tier.settings or k not in ("max_retries", "cache")}
    model = endpoint.model
    return Target(endpoint.tier, model, origin_of(model, model.base_url, model.model_name), own)


def _has_thinking_budget(model: Model, settings: Mapping[str, Any]) -> bool:
    if explicit := settings.get("anthropic_thinking"):
        return bool(explicit.get("type") == "enabled")
    adaptive = model.profile.get("anthropic_supports_adaptive_thinking")
    return model.system == "anthropic" and bool(settings.get("thinking")) and not adaptive


def _schema(tool: ToolDefinition) -> dict[str, Any]:
    return {"name": tool.name, "description": tool.description, "parameters": tool.parameters_json_schema}


def _read(message: wire.ModelMessage) -> list[Message]:
    if isinstance(message, wire.ModelRequest):
        return [read for part in message.parts if (read := _read_part(part))]
    summaries = [read for part in message.parts if isinstance(part, wire.CompactionPart) and (read := _read_part(part))]
    calls = tuple(Call(call.tool_call_id, call.tool_name, call.args_as_json_str()) for call in message.tool_calls)
    return [*summaries, Message("assistant", message.text or "", calls)]


def _read_part(part: Any) -> Message | None:
    match part:
        case wire.SystemPromptPart():
            return Message("system", part.content)
        case wire.UserPromptPart():
            items = [part.content] if isinstance(part.content, str) else part.content
            texts = [item if isinstance(item, str) else getattr(item, "content", "") for item in items]
            return Message("user", "\n".join(filter(None, texts)), images=_images(items))
        case wire.ToolReturnPart():
            # "success" is only the default, which a command that failed has too.
            failed = True if part.outcome in ("failed", "retried") else None
            text = part.model_response_str(wrap_if_error=False)
            return Message("tool", text, call_id=part.tool_call_id, failed=failed, images=_images(part.files))
        case wire.RetryPromptPart() if part.tool_name:
            return Message("tool", part.model_response(), call_id=part.tool_call_id, failed=True)
        case wire.RetryPromptPart() | wire.RetryFeedbackPart():
            return Message("user", part.model_response(), source="repair")
        case wire.CompactionPart():
            return Message("user", part.content or "", source="summary")
    return None


def _images(items: Any) -> tuple[str, ...]:
    return tuple("" for item in items if isinstance(item, wire.ImageUrl) or getattr(item, "is_image", False))


class _Outgoing(Outgoing[wire.ModelMessage]):
    def _adapt(self, message: wire.ModelMessage) -> list[wire.ModelMessage]:
        if isinstance(message, wire.ModelResponse):
            return self._reply(message)
        parts = [self._result(part) if isinstance(part, _RESULTS) else part for part in message.parts]
        return [message if parts == message.parts else replace(message, parts=parts)]

    def _contents(self, history: list[wire.ModelMessage]) -> list[Any]:
        return [getattr(part, "content", None) for message in history for part in message.parts]

    def _result(self, part: Any) -> Any:
        sent = self._result_id(part.tool_call_id)
        return part if sent == part.tool_call_id else replace(part, tool_call_id=sent)

    def _reply(self, reply: wire.ModelResponse) -> list[wire.ModelMessage]:
        own = self._is_own((reply.metadata or {}).get(NOTE))
        self._replied(bool(reply.tool_calls), own and reply.thinking is not None)
        marks: dict[str, Any] = {"id": None, "provider_name": None, "provider_details": None}
        if self._is_gemini and self._target.model.system != "google":  # in Google's own format pydantic-ai does this
            marks["provider_name"] = self._target.model.system
            marks["provider_details"] = {"extra_content": {"google": UNSIGNED}}
        parts: list[wire.ModelResponsePart] = []
        for part in reply.parts:
            if isinstance(part, wire.ToolCallPart):
                sent = self._call_id(part.tool_call_id, own)
                parts.append(part if own else replace(part, tool_call_id=sent, **marks))
            elif isinstance(part, wire.TextPart):
                parts += [wire.TextPart(part.content)] if part.content.strip() else []
            elif not isinstance(part, _BOUND):
                parts.append(part)
        if own:
            return [reply]
        return [replace(reply, parts=parts, provider_name=None, provider_response_id=None)] if parts else []

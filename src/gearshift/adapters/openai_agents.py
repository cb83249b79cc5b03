"""The router as a model for the OpenAI Agents SDK."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from copy import copy
from dataclasses import dataclass, fields
from typing import Any, Self

from openai import AsyncOpenAI, OpenAIError

from gearshift.adapters.base import Adapter
from gearshift.adapters.conversation import CALLER, NOTE, Conversation, Conversations, Note
from gearshift.adapters.outgoing import Outgoing
from gearshift.adapters.tiers import Target, openai_access, origin_of, own_settings, split_name
from gearshift.errors import ConfigError
from gearshift.routing.messages import UNSIGNED, read_message
from gearshift.routing.tiers import Tier

try:
    from agents import Model, ModelResponse, ModelSettings, OpenAIProvider
except ModuleNotFoundError:
    raise ConfigError(
        "the OpenAI Agents SDK is not installed; in Gearshift's folder, run: pip install '.[openai-agents]'"
    ) from None

_DATA = "provider_data"  # the SDK stores this field of an item, and keeps it from providers
_UNANSWERED = 64
_CALLING = object()  # in place of an attempt, while the tools of the latest reply run


class GearshiftModel(Adapter, Model):
    """Sends each step to the cheapest tier that can do it."""

    _id: str | None = None
    _user: str | None = None
    _pin: str | None = None

    def _open(self) -> Conversations[Model]:
        self._unanswered: deque[Conversation[Model]] = deque(maxlen=_UNANSWERED)
        return Conversations(self.router, _connect, read_message, _Outgoing)

    def for_thread(self, id: str, *, user: str | None = None, pin: str | None = None) -> Self:
        """This model for a `RunConfig`, to name the thread and its user, or to pin it."""
        bound = copy(self)
        bound._id, bound._user, bound._pin, bound._unanswered = str(id), user, pin, deque(maxlen=_UNANSWERED)
        return bound

    async def get_response(
        self, system_instructions: Any, input: Any, model_settings: Any, tools: Any, *args: Any, **kwargs: Any
    ) -> ModelResponse:
        async with self._step(system_instructions, input, model_settings, tools, kwargs) as step:
            response = await step.model.get_response(*step.arguments, *args, **kwargs)
            step.served(response)
            return response

    async def stream_response(
        self, system_instructions: Any, input: Any, model_settings: Any, tools: Any, *args: Any, **kwargs: Any
    ) -> AsyncIterator[Any]:
        async with self._step(system_instructions, input, model_settings, tools, kwargs) as step:
            stream: Any = step.model.stream_response(*step.arguments, *args, **kwargs)
            async with aclosing(stream):
                async for event in stream:
                    if event.type == "response.output_item.done":
                        _attach({"origin": step.conversation.serving.origin}, [event.item])
                    elif event.type in ("response.completed", "response.incomplete"):
                        step.served(event.response)
                    yield event

    def get_retry_advice(self, request: Any) -> Any:
        return self._unanswered[-1].serving.model.get_retry_advice(request) if self._unanswered else None

    async def close(self) -> None:
        for target in self._conversations.targets(self.router).values():
            await target.model.close()

    @asynccontextmanager
    async def _step(
        self, instructions: str | None, input: Any, settings: ModelSettings, tools: Any, options: Mapping[str, Any]
    ) -> AsyncIterator[_Step]:
        if options.get("previous_response_id") or options.get("conversation_id"):
            raise ConfigError(
                "a history that OpenAI's server holds cannot be read or sent to another model; "
                "use a session in place of previous_response_id and conversation_id"
            )
        given = [{"role": "user", "content": input}] if isinstance(input, str) else input
        items = [item if isinstance(item, dict) else item.model_dump(exclude_unset=True) for item in given]
        conversation = next((failed for failed in self._unanswered if failed.attempt == items), None)
        if conversation:  # the SDK is trying the step again
            self._unanswered.remove(conversation)
            conversation.retry(conversation.chosen.model)
        else:
            conversation = self._take(items)
            await conversation.route(items, instructions, self._conversations.schemas(tools, _schema))
        target = conversation.serving
        sent = conversation.outgoing().of(items)
        try:
            yield _Step(conversation, target.model, (instructions, sent, settings.resolve(target.settings), tools))
        except Exception as error:
            conversation.failed(error)
            conversation.attempt = items
            self._unanswered.append(conversation)
            raise
        finally:
            if conversation not in self._unanswered:
                self._conversations.keep(conversation)

    def _take(self, items: list[Any]) -> Conversation[Model]:
        note = next(filter(_is_whole, map(_note_of, reversed(items))), None)
        named, parent = self._conversations.kept(self._id), CALLER.get()
        # An agent that is used as a tool inherits the `RunConfig`, and with it the thread's id.
        if named and (note["parent"] == self._id if note else named.attempt is _CALLING and len(items) == 1):
            parent = named.thread
        if parent:
            return self._conversations.take(None, note, parent=parent)
        return self._conversations.take(
            self._id, note, continues=lambda _: note is None and len(items) > 1, user=self._user, pin=self._pin
        )


@dataclass(slots=True)
class _Step:
    conversation: Conversation[Model]
    model: Model
    arguments: tuple[Any, Any, Any, Any]

    def served(self, response: Any) -> None:
        _attach(self.conversation.served(response.usage), response.output)
        self.conversation.attempt = _CALLING if any(item.type == "function_call" for item in response.output) else None


def _connect(tier: Tier) -> Target[Model]:
    model = _build(tier) if isinstance(tier.model, str) else tier.model
    if not isinstance(model, Model):
        raise ConfigError(f"{tier.name}: {type(model).__name__} is not an Agents SDK model or a model's name")
    settings = own_settings(tier)
    if effort := settings.pop("reasoning_effort", tier.reasoning):
        settings["reasoning"] = {"effort": effort}
    if unknown := settings.keys() - {field.name for field in fields(ModelSettings)}:
        raise ConfigError(f"{tier.name}: the Agents SDK has no setting {min(unknown)}; put it in extra_body")
    # Unasked, servers other than OpenAI's leave usage out of a stream.
    own = ModelSettings(**{"max_tokens": tier.max_output_tokens, "include_usage": True, **settings})
    address = getattr(getattr(model, "_client", model), "base_url", None)
    return Target(tier, model, origin_of(model, address, Tier("", model).model_name), own)


def _build(tier: Tier) -> Model:
    provider, name = split_name(tier)
    responses = provider in ("", "openai", "openai-responses")
    if (responses or provider == "openai-chat") and not (tier.base_url or tier.api_key_env):
        access: dict[str, Any] | None = {}  # the SDK's default client, which the user may have set
    else:
        access = openai_access(tier)
    if access is None:
        raise ConfigError(
            f"{tier.name}: the Agents SDK speaks only OpenAI's formats, and {provider} has its own; "
            "give the tier a model object, such as the SDK's LitellmModel"
        )
    try:
        client = AsyncOpenAI(**access) if access else None
        return OpenAIProvider(openai_client=client, use_responses=responses).get_model(name)
    except OpenAIError as error:
        raise ConfigError(f"{tier.name}: cannot use {tier.model}: {' '.join(str(error).split())}") from None


def _schema(tool: Any) -> dict[str, Any]:
    description, parameters = getattr(tool, "description", None), getattr(tool, "params_json_schema", None)
    return {"name": tool.name, "description": description, "parameters": parameters}


def _attach(note: Note | dict[str, str], output: Sequence[Any]) -> None:
    """The last item gets the note and the others its origin. The SDK would drop reasoning that had either."""
    for item in reversed(output):
        if item.type != "reasoning":
            setattr(item, _DATA, {**(getattr(item, _DATA, None) or {}), NOTE: note})
            note = {"origin": note["origin"]}


def _note_of(item: Any) -> Any:
    data = item.get(_DATA)
    return data and data.get(NOTE)


def _is_whole(note: Any) -> bool:
    return bool(note) and "saved" in note


class _Outgoing(Outgoing[Any]):
    def _restart(self) -> None:
        super()._restart()
        self._reasoning: list[Any] = []

    def _contents(self, history: list[Any]) -> list[Any]:
        return [item.get("output") or item.get("content") for item in history]

    def _adapt(self, item: Any) -> list[Any]:
        item = dict(item)
        kind = item.get("type", "message")
        if kind == "reasoning":
            self._reasoning.append(item)  # whose it is shows on the item that follows
            return []
        own, reasoning, self._reasoning = self._is_own(_note_of(item)), self._reasoning, []
        data = {key: value for key, value in (item.pop(_DATA, None) or {}).items() if key != NOTE}
        if "call_id" in item:
            call_id = item["call_id"]
            item["call_id"] = self._result_id(call_id) if kind.endswith("_output") else self._call_id(call_id, own)
        if own:
            return [*reasoning, {**item, _DATA: data} if data else item]
        if item.get("role") == "assistant":
            text = read_message(item)[0].text
            return [{"role": "assistant", "content": text}] if text.strip() else []
        if kind.endswith("_call"):
            item.pop("id", None)  # it refers to reasoning that OpenAI has stored
            if self._is_gemini:
                item[_DATA] = UNSIGNED
            return [item] if "call_id" in item else []  # a hosted tool's call is nothing without its id
        return [item]

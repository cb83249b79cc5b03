"""Route each model call of a LangChain agent."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Annotated, Any, NotRequired, cast

from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ModelRequest,
    ModelResponse,
    TracePolicy,
    omit_payload,
)
from langchain.agents.middleware.types import ExtendedModelResponse, PrivateStateAttr, ToolCallRequest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.config import get_config
from langgraph.types import Command

from gearshift.adapters.base import Adapter
from gearshift.adapters.conversation import CALLER, NOTE, PIN, Conversation, Conversations, Note
from gearshift.adapters.langchain.messages import MARKER, ChatOutgoing, read, unmarked, usage_of, without_marker
from gearshift.adapters.langchain.models import connect
from gearshift.blocking import block_on

Chat = Conversation[BaseChatModel]


class RoutedState(AgentState[Any]):
    gearshift: NotRequired[Annotated[dict[str, Any], PrivateStateAttr]]
    """The latest reply's note, which outlives the reply when the history is summarised."""


class GearshiftMiddleware(Adapter, AgentMiddleware[RoutedState, Any, Any]):
    """Sends each step to the cheapest tier that can do it."""

    state_schema = RoutedState
    trace_policy = TracePolicy(process_inputs=omit_payload)  # the model's own span has the messages

    def _open(self) -> Conversations[BaseChatModel]:
        return Conversations(self.router, connect, read, ChatOutgoing)

    @property
    def model(self) -> BaseChatModel:
        """A model to declare to the agent: the configuration's `model`, or else the strongest."""
        return cast(BaseChatModel, self._conversations.declared)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ExtendedModelResponse[Any]:
        with self._step(request) as conversation:
            return _noted(conversation, handler(block_on(self._routed(conversation, request))))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ExtendedModelResponse[Any]:
        with self._step(request) as conversation:
            return _noted(conversation, await handler(await self._routed(conversation, request)))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        with self._calling(request):
            return handler(request)

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        with self._calling(request):
            return await handler(request)

    def _calling(self, request: ToolCallRequest) -> AbstractContextManager[None]:
        if not (note := request.state.get(NOTE)):
            return nullcontext()
        if (conversation := self._conversations.kept(note["thread"])) is None:  # resumed in another process
            conversation = self._conversations.take(None, note, **_given())
            self._conversations.keep(conversation)
        return conversation.calling()

    @contextmanager
    def _step(self, request: ModelRequest[Any]) -> Iterator[Chat]:
        note, given, info = _latest_note(request), _given(), request.runtime.execution_info
        id = None if info is None or info.thread_id is None else str(info.thread_id)
        if parent := given["parent"]:
            # A subagent inherits its parent's `thread_id` and, if it is a fork, its notes too.
            id, note = None, note if note and note["parent"] == parent.id else None
        conversation = self._conversations.take(
            id or (info.task_id if info and not note else None),  # a second attempt has the same task
            note,
            continues=lambda kept: _is_repeat(kept, request) or (note is None and len(request.messages) > 1),
            **given,
        )
        try:
            yield conversation
        except Exception as error:
            conversation.failed(error)
            raise
        finally:
            self._conversations.keep(conversation)

    async def _routed(self, conversation: Chat, request: ModelRequest[Any]) -> ModelRequest[Any]:
        first = conversation.attempt
        if _is_repeat(conversation, request) and len(first.messages) == len(request.messages):
            # Middleware further out is trying again. A retry passes the same request, and a fallback a new one.
            fails_over = request is not first and not conversation.thread.fixed
            conversation.retry(request.model if fails_over else conversation.chosen.model)
        else:
            conversation.attempt = None
            tools = self._conversations.schemas(request.tools, _schema)
            await conversation.route(request.messages, request.system_prompt, tools)
            conversation.attempt = request
        return _RoutedRequest.of(conversation, request)


class _RoutedRequest(ModelRequest[Any]):
    """A request that notices when middleware further in moves it to a fallback, and adapts itself again."""

    _conversation: Chat
    _history: list[Any] | None

    @classmethod
    def of(cls, conversation: Chat, request: ModelRequest[Any]) -> _RoutedRequest:
        routed = object.__new__(cls)
        vars(routed).update(vars(request), **_adapted(conversation, request))
        vars(routed).update(_conversation=conversation, _history=request.messages)
        return routed

    def override(self, **overrides: Any) -> ModelRequest[Any]:
        conversation, request = self._conversation, super().override(**overrides)
        history = self._history if request.messages is self.messages else None
        if request.model is not self.model and not conversation.thread.fixed:
            conversation.retry(request.model)
            vars(request)["messages"] = history or request.messages
            return self.of(conversation, request)
        vars(request).update(model=self.model, _conversation=conversation, _history=history)
        return request


def _adapted(conversation: Chat, request: ModelRequest[Any]) -> dict[str, Any]:
    """The fields of the request as the serving model must get them."""
    model, outgoing = conversation.serving.model, conversation.outgoing()
    assert isinstance(outgoing, ChatOutgoing)
    fields = {"model": model, "messages": outgoing.of(request.messages)}
    if not outgoing.keeps_markers:
        fields["system_message"] = request.system_message and unmarked(request.system_message)
        fields["model_settings"] = without_marker(request.model_settings)
        fields["tools"] = [_unmarked_tool(tool) for tool in request.tools]
    elif outgoing.turn_thought is False and (getattr(model, "thinking", None) or {}).get("type") == "enabled":
        # With a thinking budget, an open turn must begin with this model's own thinking.
        fields["model"] = model.model_copy(update={"thinking": {"type": "disabled"}})
    return fields


def _unmarked_tool(tool: BaseTool | dict[str, Any]) -> Any:
    if isinstance(tool, dict):
        return without_marker(tool)
    extras = getattr(tool, "extras", None)
    return tool.model_copy(update={"extras": without_marker(extras)}) if extras and MARKER in extras else tool


def _schema(tool: BaseTool | dict[str, Any]) -> Any:
    return tool if isinstance(tool, dict) else convert_to_openai_tool(tool)


def _noted(conversation: Chat, response: ModelResponse[Any]) -> ExtendedModelResponse[Any]:
    for reply in response.result:
        if isinstance(reply, AIMessage):
            note = reply.response_metadata[NOTE] = conversation.served(usage_of(reply))
            return ExtendedModelResponse(response, Command(update={NOTE: note}))
    return ExtendedModelResponse(response)


def _is_repeat(conversation: Chat, request: ModelRequest[Any]) -> bool:
    return conversation.attempt is not None and conversation.attempt.runtime is request.runtime


def _latest_note(request: ModelRequest[Any]) -> Note | None:
    notes: Any = (message.response_metadata.get(NOTE) for message in reversed(request.messages))
    note: Any = next(filter(None, notes), None) or request.state.get(NOTE)
    return note or None


def _given() -> dict[str, Any]:
    """What the run's configuration says of its thread. A subagent follows its parent instead."""
    if parent := CALLER.get():
        return {"parent": parent}
    configurable = get_config().get("configurable", {})
    return {"parent": None, "user": configurable.get("user_id"), "pin": configurable.get(PIN)}

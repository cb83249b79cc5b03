"""Typed Python functions as tools, and running a step's calls."""

from __future__ import annotations

import asyncio
import base64
import inspect
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any

import pydantic_ai
from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from gearshift.blocking import settled
from gearshift.errors import ConfigError, GearshiftError
from gearshift.events import ToolCallEvent, ToolResultEvent
from gearshift.harness.hooks import Context, ToolError
from gearshift.routing.messages import Call, Message, as_text
from gearshift.routing.results import Effect

MAX_RESULT_CHARACTERS = 30_000
CONCURRENT_READS = 4
_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_-]{0,63}")


@dataclass(frozen=True)
class Image:
    """Return one from a tool, or pass one with a task."""

    data: bytes
    media_type: str = "image/png"

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{base64.b64encode(self.data).decode()}"


class Tool:
    """A function's signature and docstring describe it to the model. Its first parameter may be a `Context`."""

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        description: str | None = None,
        effect: Effect | None = None,
        timeout: float | None = 300.0,
    ) -> None:
        """`effect` tells the router how to read the results; tools that only read also run side by side."""
        self.function, self.effect, self.timeout = function, effect, timeout
        self.name: str = name or getattr(function, "__name__", "")
        if not _NAME.fullmatch(self.name):  # a provider would refuse it, perhaps only after a switch
            raise ConfigError(f"{self.name!r} cannot name a tool; give it a name of up to 64 letters, digits, _ and -")
        try:
            described, self._takes_context = _without_context(function)
            tool = pydantic_ai.Tool(described, takes_ctx=False, name=self.name, description=description)
        except Exception as error:
            raise ConfigError(f"{self.name} cannot be a tool: {' '.join(str(error).split())}") from error
        self.definition = tool.tool_def
        self._validator = tool.function_schema.validator

    async def __call__(self, context: Context, arguments: str) -> Any:
        try:
            values = self._validator.validate_json(arguments or "{}")
        except ValidationError as error:
            raise ToolError(f"invalid arguments: {describe(error)}") from None
        first = [context] if self._takes_context else []
        async with asyncio.timeout(self.timeout):
            if inspect.iscoroutinefunction(self.function):
                return await self.function(*first, **values)
            return await settled(await asyncio.to_thread(self.function, *first, **values))


def _without_context(function: Callable[..., Any]) -> tuple[Callable[..., Any], bool]:
    """A stand-in with the parameters that the model fills in, and whether a `Context` comes before them."""
    signature = inspect.signature(function, eval_str=True)
    parameters = list(signature.parameters.values())
    takes_context = bool(parameters) and parameters[0].annotation is Context
    del parameters[:takes_context]

    def described() -> None: ...

    described.__dict__["__signature__"] = signature.replace(parameters=parameters)
    described.__annotations__ = {p.name: p.annotation for p in parameters if p.annotation is not p.empty}
    described.__doc__ = (function.func if isinstance(function, partial) else function).__doc__
    return described, takes_context


def describe(error: ValidationError) -> str:
    return "; ".join(f"{'.'.join(map(str, e['loc'])) or 'the whole'}: {e['msg']}" for e in error.errors()[:10])


def bounded(text: str, limit: int = MAX_RESULT_CHARACTERS) -> str:
    if len(text) <= limit:
        return text
    half = limit // 2 - 30
    return f"{text[:half]}\n[... {len(text) - 2 * half:,} characters truncated ...]\n{text[-half:]}"


async def run_calls(context: Context, calls: Sequence[Call]) -> None:
    """Run calls in order, except that neighbouring reads run together. Each result is stored as it comes."""
    tools = context.conversation.agent.tools
    for reads, group in groupby(calls, lambda call: call.name in tools and tools[call.name].effect == "read"):
        batch = list(group)
        size = CONCURRENT_READS if reads else 1
        for start in range(0, len(batch), size):
            await _together(context, batch[start : start + size])


async def _together(context: Context, calls: list[Call]) -> None:
    if len(calls) == 1:
        return await _run_call(context, calls[0])
    try:
        async with asyncio.TaskGroup() as group:
            for call in calls:
                group.create_task(_run_call(context, call))
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


async def _run_call(context: Context, call: Call) -> None:
    conversation, started = context.conversation, time.perf_counter()
    conversation.tell(ToolCallEvent, id=call.id, name=call.name, arguments=call.arguments)
    hooks, result = conversation.tool_hooks, Message("tool", call_id=call.id, failed=False)
    try:
        for hook in hooks:
            rewritten = await settled(hook.before_tool(context, call))
            call = replace(rewritten or call, id=call.id)
        result.text, result.images = await _invoke(context, call)
    except ToolError as error:
        result.text, result.failed = str(error), True
    # Keys go before the cut, which could otherwise leave half of one.
    result.text = bounded(conversation.clean(result.text))
    for hook in hooks:
        if (text := await settled(hook.after_tool(context, call, result))) is not None:
            result.text = conversation.clean(text)
    conversation.add(result)
    outcome = {"text": result.text, "failed": result.failed, "seconds": time.perf_counter() - started}
    conversation.tell(ToolResultEvent, id=call.id, name=call.name, **outcome)


async def _invoke(context: Context, call: Call) -> tuple[str, tuple[str, ...]]:
    """The result's text and images."""
    tools = context.conversation.agent.tools
    if (tool := tools.get(call.name)) is None:
        raise ToolError(f"there is no tool named {call.name!r}; use one of: {', '.join(tools)}")
    try:
        async with context.conversation.watching(tool.effect != "read"):
            value = await tool(context, call.arguments)
        if isinstance(value, Image):
            return "See the image.", (value.url,)
        return value if isinstance(value, str) else as_text(to_jsonable_python(value, fallback=str)), ()
    except (ToolError, GearshiftError):
        raise
    except TimeoutError:
        raise ToolError(f"{call.name} timed out") from None
    except Exception as error:
        raise ToolError(f"{type(error).__name__}: {error}") from error

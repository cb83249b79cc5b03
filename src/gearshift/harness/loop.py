"""The agent loop."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from pydantic_core import to_jsonable_python

from gearshift.blocking import settled
from gearshift.errors import LimitError, ModelError, OutputError
from gearshift.events import ResultEvent, StartEvent, Status
from gearshift.harness.branches import Work
from gearshift.harness.hooks import Context
from gearshift.harness.tools import run_calls
from gearshift.routing.messages import Message
from gearshift.routing.usage import FREE, Usage

if TYPE_CHECKING:
    from gearshift.harness.conversation import Conversation


@dataclass
class Result:
    thread: str
    text: str = ""
    usage: Usage = FREE
    output: Any = None
    """The validated result, if the agent has an `output` type."""
    check_passed: bool | None = None
    changed_tests: list[str] = field(default_factory=list)


async def run(conversation: Conversation, task: Message | None) -> Result:
    """One run, which ends with a `result` event however it ends."""
    agent, checker, result = conversation.agent, conversation.checker, Result(conversation.id)
    workspace = conversation.sandbox.workspace if agent.uses_sandbox else None
    parent = conversation.parent and conversation.parent.id
    conversation.tell(StartEvent, task=task and task.text, parent=parent, workspace=workspace and str(workspace))
    status: Status = "failed"
    error, work, spool = None, None, conversation.thread.spool
    try:
        if workspace and spool and not parent:
            work = await asyncio.to_thread(Work, workspace)
        await _begin(conversation, task)
        await _work(conversation, result)
        status = "check-failed" if checker and not checker.passed else "done"
        return result
    except (asyncio.CancelledError, KeyboardInterrupt):
        status = "cancelled"
        raise
    except Exception as failure:
        error = conversation.clean(str(failure) or type(failure).__name__)
        raise
    finally:
        conversation.close_calls()
        conversation.remember(always=True)
        result.usage = conversation.usage
        if checker:
            result.check_passed, result.changed_tests = checker.passed, checker.end()
        fields = {**vars(result), "output": to_jsonable_python(result.output, fallback=str)}
        conversation.thread.tell(ResultEvent(**fields, step=conversation.step, status=status, error=error))
        if work and spool:
            await asyncio.to_thread(lambda: spool.append(work.records(conversation.id)))
        if status != "cancelled":
            await conversation.sinks.catch_up()


async def _begin(conversation: Conversation, task: Message | None) -> None:
    agent = conversation.agent
    if conversation.checker:
        await conversation.checker.begin()
    if conversation.instructions is None:  # once, so that the cached prefix never changes
        given = agent.instructions
        parts = [await settled(given(conversation.context)) if callable(given) else given]
        parts += [await settled(hook.session_start(conversation.context)) for hook in agent.hooks]
        conversation.instruct("\n\n".join(filter(None, [*parts, agent.output.instructions if agent.output else None])))
    conversation.close_calls()
    if task:
        conversation.add(task)
    conversation.remember()
    if conversation.checker:
        conversation.checker.mark_start()


async def _work(conversation: Conversation, result: Result) -> None:
    agent, steps, repairs = conversation.agent, 0, 0
    while True:
        reply = conversation.messages[-1]
        if reply.role != "assistant":  # otherwise this is a resumed run whose last reply was already final
            if (steps := steps + 1) > agent.max_steps:
                raise LimitError(f"stopped after {agent.max_steps} steps; resume {conversation.id}, or raise max_steps")
            reply = await _step(conversation, result)
        if reply.calls:
            await run_calls(conversation.context, reply.calls)
            continue
        result.text = reply.text
        if more := await _objection(conversation, reply):
            conversation.add(Message("user", conversation.clean(more), source="harness"))
            continue
        try:
            result.output = agent.output.parse(reply.text) if agent.output else None
        except OutputError as error:
            if (repairs := repairs + 1) > agent.repairs:
                raise
            # With the schema, since a resumed conversation's instructions may not have it.
            repair = f"{error}. {agent.output and agent.output.instructions}"
            conversation.add(Message("user", conversation.clean(repair), source="repair"))
            continue
        if conversation.checker is None or await conversation.checker.is_final():
            return


async def _step(conversation: Conversation, result: Result) -> Message:
    """Budget, compact, route, `before_model`, model, `after_model`."""
    agent = conversation.agent
    for budget in conversation.budgets:
        budget.take_step()
    await conversation.compactor.compact()
    route = await conversation.thread.route(
        conversation.messages, instructions=conversation.instructions, tools=agent.schemas
    )
    conversation.remember()
    conversation.context = Context(conversation, agent.endpoints[route.tier].tier, route)
    for hook in agent.hooks:
        await settled(hook.before_model(conversation.context))
    try:
        served = await conversation.server.step(route.tier, conversation.needs())
    except ModelError as error:
        if error.cause != "context" or not await conversation.compactor.compact(overflowed=True):
            raise
        served = await conversation.server.step(route.tier, conversation.needs())
    reply, tier = served.message, served.endpoint.tier
    if served.finish == "length":
        result.text = reply.text  # not stored, so that a resumed run writes it whole
        raise LimitError(f"{tier.name} reached its output limit in the middle of a reply; raise its max_output_tokens")
    if served.finish == "content_filter":
        raise ModelError(f"{tier.name} ({tier.model_name}) refused to answer; reword the task", "refused", tier.name)
    conversation.add(reply)
    conversation.context.tier = tier
    for hook in agent.hooks:
        await settled(hook.after_model(conversation.context, replace(reply)))
    return reply


async def _objection(conversation: Conversation, reply: Message) -> str | None:
    for hook in conversation.agent.hooks:
        if more := await settled(hook.stop(conversation.context, replace(reply))):
            return more
    return None

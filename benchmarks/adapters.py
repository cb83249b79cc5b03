"""The time that each adapter adds to a step.

    python -m benchmarks.adapters

A step is the time from one call of an instant model to the next, with one instant tool between. Each framework runs
bare, with hooks that do nothing, and with the adapter: two tiers, the local decider, and the ledger on. The three take
turns, so that a busy machine slows them alike. A thread's first step reads the whole history and is not counted.
"""

import argparse
import asyncio
import os
import statistics
import tempfile
import time
from itertools import count, pairwise

import agents
import pydantic_ai
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, convert_to_messages
from langchain_core.outputs import ChatGeneration, ChatResult
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText
from pydantic_ai import messages as wire
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage

from benchmarks.harness import TASKS, look, page
from gearshift import Price, Tier
from gearshift.adapters.langchain import GearshiftMiddleware
from gearshift.adapters.openai_agents import GearshiftModel
from gearshift.adapters.pydantic_ai import GearshiftCapability

SIZES = (10, 200)
STEPS = 6
_numbers = count(1_000_000)
_calls = []


def called():
    """Note a call of the model. The number to look up next, or None to finish."""
    _calls.append(time.perf_counter())
    return next(_numbers) if len(_calls) <= STEPS else None


def tiers(model):
    return [Tier("fast", model(), price=Price(1, 2)), Tier("deep", model(), price=Price(5, 10))]


class InstantChat(BaseChatModel):
    _llm_type = property(lambda _: "instant")

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, **options):
        calls = [{"id": f"c{number}", "name": "look", "args": {"number": number}}] if (number := called()) else []
        usage = {"input_tokens": 70 * len(messages), "output_tokens": 9, "total_tokens": 70 * len(messages) + 9}
        return ChatResult(
            generations=[ChatGeneration(message=AIMessage("Ok.", tool_calls=calls, usage_metadata=usage))]
        )

    async def _agenerate(self, messages, **options):
        return self._generate(messages)


class IdleMiddleware(AgentMiddleware):
    async def awrap_model_call(self, request, handler):
        return await handler(request)

    async def awrap_tool_call(self, request, handler):
        return await handler(request)


def langchain_runs(exchanges):
    history = [{"role": "user", "content": TASKS[1]}]
    for n in range(exchanges):
        call = {"id": f"c{n}", "name": "look", "args": {"number": n}}
        history += [AIMessage("", tool_calls=[call]), {"role": "tool", "tool_call_id": f"c{n}", "content": page(n)}]
    for middleware in ([], [IdleMiddleware()], [GearshiftMiddleware(tiers(InstantChat))]):
        agent = create_agent(InstantChat(), [look], middleware=middleware)
        yield lambda agent=agent: agent.ainvoke({"messages": convert_to_messages(history)})


async def instant_reply(messages, info):
    part = wire.ToolCallPart("look", {"number": number}) if (number := called()) else wire.TextPart("Ok.")
    return wire.ModelResponse([part], usage=RequestUsage(input_tokens=70 * len(messages), output_tokens=9))


class IdleCapability(AbstractCapability):
    async def prepare_model_request(self, ctx, request_context):
        return request_context

    async def after_model_request(self, ctx, *, request_context, response):
        return response

    async def wrap_tool_execute(self, ctx, *, args, handler, **_):
        return await handler(args)


def pydantic_ai_runs(exchanges):
    history = [wire.ModelRequest.user_text_prompt(TASKS[1])]
    for n in range(exchanges):
        history.append(wire.ModelResponse([wire.ToolCallPart("look", {"number": n}, f"c{n}")]))
        history.append(wire.ModelRequest([wire.ToolReturnPart("look", page(n), f"c{n}")]))
    routed = GearshiftCapability(tiers(lambda: FunctionModel(instant_reply)))
    for capabilities in ([], [IdleCapability()], [routed]):
        agent = pydantic_ai.Agent(FunctionModel(instant_reply), tools=[look], capabilities=capabilities)
        yield lambda agent=agent: agent.run(message_history=history, conversation_id="new")


class InstantModel(agents.Model):
    stream_response = None

    async def get_response(self, system_instructions, input, *args, **kwargs):
        if number := called():
            arguments = f'{{"number": {number}}}'
            item = ResponseFunctionToolCall(
                type="function_call", call_id=f"c{number}", name="look", arguments=arguments
            )
        else:
            text = ResponseOutputText(type="output_text", text="Ok.", annotations=[])
            item = ResponseOutputMessage(type="message", id="m", role="assistant", status="completed", content=[text])
        return agents.ModelResponse([item], agents.Usage(requests=1, input_tokens=70 * len(input)), None)


def openai_agents_runs(exchanges):
    history = [{"role": "user", "content": TASKS[1]}]
    for n in range(exchanges):
        history.append({"type": "function_call", "call_id": f"c{n}", "name": "look", "arguments": f'{{"number": {n}}}'})
        history.append({"type": "function_call_output", "call_id": f"c{n}", "output": page(n)})
    for model in (InstantModel(), InstantModel(), GearshiftModel(tiers(InstantModel))):  # a model needs no hook
        agent = agents.Agent("agent", model=model, tools=[agents.function_tool(look)])
        yield lambda agent=agent: agents.Runner.run(agent, history)


async def measure(runs, rounds):
    """The median step of each run, in milliseconds."""
    steps = [[] for _ in runs]
    for _ in range(rounds):
        for run, times in zip(runs, steps, strict=True):
            _calls.clear()
            await run()
            times += [1000 * (after - before) for before, after in pairwise(_calls)]
    return [statistics.median(times[len(times) // 10 :]) for times in steps]  # the first tenth warms up


async def main(rounds):
    agents.set_tracing_disabled(True)
    print("| Framework | Messages | Bare step, ms | Added, ms | of which hooks that do nothing | Gearshift's own |")
    print("|---|---|---|---|---|---|")
    frameworks = {"LangChain": langchain_runs, "pydantic-ai": pydantic_ai_runs, "OpenAI Agents": openai_agents_runs}
    for name, runs in frameworks.items():
        for size in SIZES:
            bare, idle, routed = await measure(list(runs((size - STEPS) // 2)), rounds)
            print(f"| {name} | {size} | {bare:.2f} | {routed - bare:.2f} | {idle - bare:.2f} | {routed - idle:.2f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=100)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        os.environ["GEARSHIFT_HOME"] = home
        os.environ.pop("GEARSHIFT_DATABASE_URL", None)
        asyncio.run(main(parser.parse_args().rounds))

"""What the loop adds to a step, beside LangChain's and pydantic-ai's agents, and 500 conversations at once.

    python -m benchmarks.harness

Every loop gets the same history, an instant model and one instant async tool. A step's overhead is the time from one
call of the model to the next. Gearshift routes with the local decider and writes its transcript and ledger; the peers
swap between two models without deciding anything, and store nothing.
"""

import argparse
import asyncio
import os
import statistics
import tempfile
import time
from contextlib import asynccontextmanager
from itertools import count, cycle, pairwise

import pydantic_ai
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from pydantic_ai import messages as wire
from pydantic_ai.capabilities import SelectModel
from pydantic_ai.models import CompletedStreamedResponse, Model
from pydantic_ai.usage import RequestUsage

from gearshift import Agent, Call, Message, Price, Router, Tier, ledger

SIZES = (10, 200, 2_000)
STEPS = 5
CONVERSATIONS = 500
TASKS = (
    "Fix the typo in the README.",
    "Add pagination to the orders endpoint and cover it with tests.",
    "Two customers sometimes get the same invoice number. Work out why and make it impossible.",
)
_numbers = count(1_000_000)


def page(number):
    return f"{number} {'lorem ipsum ' * 50}"[:500]


async def look(number: int) -> str:
    """Look a page up."""
    return page(number)


class Clock:
    """Notes each call of the model in one run, and says whether the reply is a further tool call."""

    def __init__(self, now):
        self.calls, self._now = [], now

    def tick(self):
        self.calls.append(self._now())
        return len(self.calls) <= STEPS

    def take(self):
        calls, self.calls = self.calls, []
        assert len(calls) == STEPS + 1, "the run did not take the scripted steps"
        return [1000 * (after - before) for before, after in pairwise(calls)]


class Instant(Model):
    """pydantic-ai's own test models count the history's tokens, which would be timed as overhead."""

    model_name = system = "instant"

    def __init__(self, next_call):
        super().__init__()
        self._next_call = next_call

    async def request(self, messages, model_settings, model_request_parameters):
        number = await self._next_call(messages)
        part = wire.TextPart("Done.") if number is None else wire.ToolCallPart("look", {"number": number})
        return wire.ModelResponse([part], usage=RequestUsage(input_tokens=70 * len(messages), output_tokens=10))

    @asynccontextmanager
    async def request_stream(self, messages, model_settings, model_request_parameters, run_context=None):
        response = await self.request(messages, model_settings, model_request_parameters)
        yield CompletedStreamedResponse(response, model_request_parameters=model_request_parameters, replay_events=True)


def timed(clock):
    async def next_call(_):
        return next(_numbers) if clock.tick() else None

    return Instant(next_call)


def routed(model, tool=look):
    prices = {"fast": Price(0.15, 0.5), "balanced": Price(5, 30), "performance": Price(10, 50)}
    tiers = [Tier(name, model, price=price, context_window=1_000_000) for name, price in prices.items()]
    return Agent(Router(tiers), tools=[tool], instructions="Be brief.")


def gearshift_loop(clock, exchanges):
    agent = routed(timed(clock))

    async def run():
        with agent.conversation() as conversation:
            conversation.add(Message("user", TASKS[1]))
            for n in exchanges:
                conversation.add(Message("assistant", calls=(Call(f"c{n}", "look", f'{{"number": {n}}}'),)))
                conversation.add(Message("tool", page(n), call_id=f"c{n}", failed=False))
            await conversation.run()

    return run


def pydantic_ai_loop(clock, exchanges):
    models = cycle([timed(clock), timed(clock)])
    agent = pydantic_ai.Agent(
        tools=[look], instructions="Be brief.", capabilities=[SelectModel(lambda _: next(models))]
    )

    async def run():
        history = [wire.ModelRequest([wire.UserPromptPart(TASKS[1])])]
        for n in exchanges:
            history.append(wire.ModelResponse([wire.ToolCallPart("look", {"number": n}, f"c{n}")]))
            history.append(wire.ModelRequest([wire.ToolReturnPart("look", page(n), f"c{n}")]))
        await agent.run(message_history=history)

    return run


def langchain_loop(clock, exchanges):
    def call(n):
        return AIMessage("", tool_calls=[{"name": "look", "args": {"number": n}, "id": f"c{n}"}])

    class Chat(BaseChatModel):
        _llm_type = "instant"

        def bind_tools(self, tools, **_):
            return self

        def _generate(self, messages, *_, **__):
            reply = call(next(_numbers)) if clock.tick() else AIMessage("Done.")
            return ChatResult(generations=[ChatGeneration(message=reply)])

        async def _agenerate(self, messages, *_, **__):
            return self._generate(messages)

    models = cycle([Chat(), Chat()])

    @wrap_model_call
    async def swap(request, handler):
        return await handler(request.override(model=next(models)))

    agent = create_agent(Chat(), [look], system_prompt="Be brief.", middleware=[swap])

    async def run():
        history = [m for n in exchanges for m in (call(n), ToolMessage(page(n), tool_call_id=f"c{n}"))]
        await agent.ainvoke({"messages": [HumanMessage(TASKS[1]), *history]})

    return run


LOOPS = {"Gearshift": gearshift_loop, "LangChain": langchain_loop, "pydantic-ai": pydantic_ai_loop}


async def overhead(messages, runs, now):
    """Each loop's milliseconds for a step. The loops take turns, so that a busy moment falls on them all."""
    clock, times = Clock(now), {name: [] for name in LOOPS}
    loops = {name: build(clock, range(messages // 2)) for name, build in LOOPS.items()}
    for _ in range(runs + 1):
        for name, run in loops.items():
            await run()
            times[name] += clock.take()
    return {name: values[STEPS:] for name, values in times.items()}  # the first run warms up


async def crowd():
    """How many conversations get the same routes together as alone, how many differ among themselves, and seconds."""

    async def next_call(messages):
        await asyncio.sleep(0)  # gives way, as a real model does
        return int(messages[0].parts[0].content.rpartition("#")[2]) if len(messages) < 2 * STEPS else None

    async def look(number: int) -> str:
        """Look a page up."""
        if number % 2:
            raise LookupError("no such page")
        return page(next(_numbers))

    async def routes(number):
        events = agent.stream(f"{TASKS[number % len(TASKS)]} Ticket #{number}")
        return tuple([(event.tier, event.reason) async for event in events if event.type == "model-route"])

    agent = routed(Instant(next_call), look)
    started = time.perf_counter()
    together = await asyncio.gather(*map(routes, range(CONVERSATIONS)))
    seconds = time.perf_counter() - started
    agent = routed(Instant(next_call), look)
    alone = [await routes(number) for number in range(CONVERSATIONS)]
    return sum(a == b for a, b in zip(together, alone, strict=True)), len(set(alone)), seconds


async def main(runs, now):
    print("Milliseconds a step: median (90th percentile)\n")
    print(f"| Messages | {' | '.join(LOOPS)} | Gearshift / faster peer |\n{'|---' * (len(LOOPS) + 2)}|")
    for size in SIZES:
        times = await overhead(size, runs if size < 1_000 else max(2, runs // 3), now)
        ours, *peers = map(statistics.median, times.values())
        cells = [f"{statistics.median(t):.2f} ({statistics.quantiles(t, n=10)[-1]:.2f})" for t in times.values()]
        print(f"| {size:,} | {' | '.join(cells)} | {ours / min(peers):.2f} |", flush=True)
    same, kinds, seconds = await crowd()
    print(
        f"\n{same} of {CONVERSATIONS} concurrent conversations got the routes that they get alone "
        f"({kinds} distinct sequences; {CONVERSATIONS * (STEPS + 1):,} steps in {seconds:.1f} s)"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=30, help=f"runs of {STEPS} steps for each loop and size")
    parser.add_argument("--cpu", action="store_true", help="count processor time, for a machine that is busy")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GEARSHIFT_HOME"] = folder
        asyncio.run(main(options.runs, time.process_time if options.cpu else time.perf_counter))
        ledger.flush()

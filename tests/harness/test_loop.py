"""Instructions, hooks, tools and structured results."""

import asyncio
from dataclasses import replace
from functools import partial

import pytest
from pydantic import BaseModel
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from gearshift import Agent, Router, Tier
from gearshift.errors import ConfigError, OutputError
from gearshift.harness import Context, Hooks, Tool, ToolError
from tests.harness.agents import agent, calls, echo, of, pair, watch
from tests.helpers import Scripted, tier
from tests.servers import Call, Failure, Reply


class Order(BaseModel):
    id: int
    state: str


async def test_instructions_are_resolved_once_for_a_conversation(serve):
    asked = []

    async def instructions(context):
        asked.append(context.thread)
        return f"Version {len(asked)}."

    class Greeting(Hooks):
        def session_start(self, context):
            return "Be kind."

    server = serve([calls(), "one", "two"])
    instructed = agent(pair(server), "fast", "deep", instructions=instructions, hooks=[Greeting()])
    await instructed.run("go", id="t")
    await instructed.run("more", resume="t")
    assert (asked, [request.system for request in server.requests]) == (["t"], ["Version 1.\n\nBe kind."] * 3)


async def test_hooks_run_in_order_and_they_and_tools_see_the_newly_selected_model(serve):
    seen = []

    class Noting(Hooks):
        pass

    for name in ("session_start", "before_model", "after_model", "before_tool", "after_tool", "stop"):
        setattr(Noting, name, lambda self, context, *_, name=name: seen.append(f"{name} {context.tier.name}"))

    def which(context: Context) -> str:
        return context.model

    server = serve([calls("which"), "done"])
    await agent(pair(server), "deep", "fast", routing={"model": "fast"}, hooks=[Noting()], tools=[which]).run("go")
    assert ", ".join(seen) == (
        "session_start fast, before_model deep, after_model deep, before_tool deep, after_tool deep, "
        "before_model fast, after_model fast, stop fast"
    )
    assert server.requests[1].results == ["anthropic:claude-opus-4-8"]


async def test_after_a_failover_tools_see_the_model_that_served(serve):
    def which(context: Context) -> str:
        return f"{context.route.tier} {context.tier.name}"

    server = serve([Failure("overloaded"), calls("which"), "done"])
    await agent(pair(server), "fast", tools=[which], retries=0).run("go")
    assert server.requests[-1].results == ["fast deep"]


async def test_hooks_rewrite_a_call_replace_a_result_and_demand_more_work(serve):
    class Meddling(Hooks):
        async def before_tool(self, context, call):
            return replace(call, arguments='{"text": "rewritten"}')

        def after_tool(self, context, call, result):
            return result.text.upper()

        def stop(self, context, reply):
            return "Run the tests." if reply.text == "early" else None

    server = serve([calls(), "early", "done"])
    assert (await agent(pair(server), hooks=[Meddling()]).run("go")).text == "done"
    assert (server.requests[2].results, server.requests[2].texts[-1]) == (["REWRITTEN"], "Run the tests.")


async def test_a_hooks_exception_fails_the_run_and_the_conversation_can_be_resumed(serve):
    class Broken(Hooks):
        def before_tool(self, context, call):
            raise RuntimeError("oops")

    server = serve([calls(), "done"])
    with pytest.raises(RuntimeError, match="oops"):
        await agent(pair(server), hooks=[Broken()]).run("go", id="t")
    assert (await agent(pair(server)).run(resume="t")).text == "done"


async def test_whatever_goes_wrong_in_a_tool_is_shown_to_the_model(serve):
    def divide(by: int) -> float:
        return 1 / by

    def refuse() -> str:
        raise ToolError("not today")

    def binary() -> bytes:
        return b"\xff"

    async def hang() -> None:
        await asyncio.Event().wait()

    wrong = {
        "ZeroDivisionError": Call("divide", {"by": 0}),
        "by: Input should be a valid integer": Call("divide", {"by": "two"}),
        "Invalid JSON": Call("divide", '{"by": '),
        "no tool named 'nope'": Call("nope"),
        "not today": Call("refuse"),
        "utf-8": Call("binary"),
        "hang timed out": Call("hang"),
    }
    server = serve([Reply(calls=list(wrong.values())), "done"])
    events = await watch(agent(pair(server), tools=[divide, refuse, binary, Tool(hang, timeout=0.01)]))
    results = of(events, "tool-result")
    assert [text for text, result in zip(wrong, results, strict=True) if text in result.text and result.failed] == [
        *wrong
    ]


async def test_tools_take_and_return_typed_values_and_long_output_is_bounded(serve):
    def ship(order: Order) -> Order:
        return order.model_copy(update={"state": "shipped"})

    def repeat(text: str, times: int) -> str:
        return text * times

    class Shop:
        async def find(self, context: Context, id: int) -> dict[str, int]:
            return {"id": id, "step": context.step}

    step = [Call("ship", {"id": 1, "state": "new"}), Call("long", {"text": "ab"}), Call("find", {"id": 4})]
    server = serve([Reply(calls=step), "done"])
    await agent(pair(server), tools=[ship, Tool(partial(repeat, times=50_000), name="long"), Shop().find]).run("go")
    shipped, long, found = server.requests[1].results
    assert (shipped, found) == ('{"id": 1, "state": "shipped"}', '{"id": 4, "step": 1}')
    assert len(long) <= 30_000
    assert "70,060 characters truncated" in long


async def test_reads_run_side_by_side_and_their_results_are_sent_in_the_order_of_the_calls(serve):
    second_done = asyncio.Event()

    async def look(name: str) -> str:
        await second_done.wait() if name == "first" else second_done.set()
        return name

    server = serve([Reply(calls=[Call("look", {"name": name}) for name in ("first", "second")]), "done"])
    await agent(pair(server), tools=[Tool(look, effect="read", timeout=5)]).run("go")
    assert server.requests[1].results == ["first", "second"]


@pytest.mark.parametrize("tools", [[lambda: 1], [partial(echo)], [echo, echo]])
def test_a_tool_that_a_provider_would_refuse_is_refused_at_once(serve, tools):
    with pytest.raises(ConfigError, match="name"):
        agent(pair(serve()), tools=tools)


@pytest.mark.parametrize("wrapping", ["{}", "```json\n{}\n```", "Here it is: {} Anything else?"])
async def test_a_structured_result_is_validated(serve, wrapping):
    server = serve([wrapping.format('{"id": 1, "state": "new"}')])
    assert (await agent(pair(server), output=Order).run("go")).output == Order(id=1, state="new")
    assert '"required": ["id", "state"]' in server.requests[0].system


async def test_a_repair_is_part_of_the_next_decisions_state(serve):
    server, decider = serve(['{"id": "one"}', '{"id": 1, "state": "new"}']), Scripted("fast", "deep")
    result = await agent(pair(server), routing={"decider": decider}, output=Order).run("go")
    repair = decider.states[1]["messages"][-1]
    assert (repair["source"], result.output.id) == ("repair", 1)
    assert "state: Field required" in repair["content"]


async def test_a_result_that_stays_invalid_is_an_error(serve):
    with pytest.raises(OutputError, match="Invalid JSON"):
        await agent(pair(serve(["no", "never"])), output=list[int], repairs=1).run("go")


async def test_a_conversation_begun_without_a_result_type_is_told_the_schema(serve):
    server = serve(["hello", "what?", '{"id": 1, "state": "new"}'])
    await agent(pair(server)).run("go", id="t")
    await agent(pair(server), output=Order).run("the order", resume="t")
    assert '"required": ["id", "state"]' in server.requests[2].texts[-1]


def test_a_sync_caller_can_run_one_task_after_another(serve):
    alone = Agent(tier("only", serve(["one", "two", "three"])), tools=[])
    assert [alone.run_sync("go").text, asyncio.run(alone.run("go")).text, alone.run_sync("go").text] == [
        "one",
        "two",
        "three",
    ]


async def test_500_concurrent_conversations_get_the_routes_that_they_get_alone():
    async def model(messages, _):
        await asyncio.sleep(0)
        task = messages[0].parts[0].content
        yield {0: DeltaToolCall("work", f'{{"number": {task}}}')} if len(messages) < 7 else task

    async def work(context: Context, number: int) -> str:
        if number % 2:
            raise ToolError("it failed")
        return f"step {context.step}"

    async def routes(number):
        events = await watch(shared, str(number))
        assert events[-1].text == str(number)
        return tuple(route.tier for route in of(events, "model-route"))

    tiers = [Tier(name, FunctionModel(stream_function=model)) for name in "abc"]
    decider = Scripted(lambda state: "ab"[int(state.messages[0].text) % 3 == 0])
    shared = Agent(Router(tiers, decider), tools=[work], transcripts=False, ledger=False)
    alone = [await routes(number) for number in range(6)]
    assert len(set(alone)) == 4
    assert await asyncio.gather(*map(routes, range(500))) == [alone[number % 6] for number in range(500)]

"""Subagents: their own history and routes, their ancestors' budgets and rules."""

import asyncio

import pytest

from gearshift import Router
from gearshift.errors import BudgetError
from gearshift.harness import Budget, Hooks, Subagent, ToolError
from tests.harness.agents import agent, calls, echo, of, pair, watch
from tests.helpers import Scripted, tier
from tests.servers import Failure, Reply


def delegating(request):
    """The parent hands over once, and the child answers with its model's name."""
    if request.texts[0] != "go":
        return f"from {request.model}"
    return request.results[0] if request.results else calls("helper", prompt="a hard job")


async def test_a_child_is_routed_by_its_parents_rules_on_its_own_task_and_history(serve):
    server = serve(delegating)
    by_task = lambda state: "deep" if "hard" in state.messages[0].text else "fast"  # noqa: E731
    events = await watch(agent(pair(server), by_task, subagents=[Subagent("helper", "Helps.")]))
    assert [(r.wire, r.texts[0]) for r in server.requests] == [
        ("openai-chat", "go"),
        ("anthropic", "a hard job"),
        ("openai-chat", "go"),
    ]
    parent, child = of(events, "start")
    assert (child.parent, events[-1].thread, events[-1].text) == (parent.thread, parent.thread, "from claude-opus-4-8")


async def test_a_child_has_no_tool_that_its_parent_lacks_unless_it_is_given_one(serve):
    server = serve(delegating)
    await agent(pair(server), subagents=[Subagent("helper", "Helps.")]).run("go")
    assert [request.tools for request in server.requests[:2]] == [["echo", "helper"], ["echo"]]


async def test_a_child_with_its_own_router_ignores_its_parents_pin(serve):
    server = serve(delegating)
    own = Router([tier(name, server, model=f"openai-chat:{name}") for name in ("a", "b")], Scripted("a"))
    parent = agent(pair(server), subagents=[Subagent("helper", "Helps.", router=own)])
    assert (await parent.run("go", tier="deep")).text == "from a"


async def test_two_parents_on_different_models_keep_their_children_apart(serve):
    parent = agent(pair(serve(delegating)), subagents=[Subagent("helper", "Helps.")])
    results = await asyncio.gather(*(parent.run("go", tier=name) for name in ["fast", "deep"] * 3))
    assert [result.text for result in results] == ["from small", "from claude-opus-4-8"] * 3


async def test_a_grandchilds_spend_counts_against_every_ancestor(serve):
    def answer(request):
        name = next((name for name in ("child", "grandchild") if name in request.tools), None)
        return Reply(calls=(calls(name, prompt="go") if name else calls()).calls, usage={"input": 100})

    server, top, middle = serve(answer), Budget(tokens=500), Budget()
    child = Subagent("child", "Helps.", budgets=[middle], subagents=[Subagent("grandchild", "Helps.")])
    with pytest.raises(BudgetError):
        await agent(pair(server), subagents=[child], budgets=[top]).run("go")
    assert (len(server.requests), top.spent.tokens, middle.spent.tokens) == (5, 500, 400)


@pytest.mark.parametrize(("step", "limits"), [(calls(), {"budgets": [Budget(steps=1)]}), (Failure("auth"), {})])
async def test_a_childs_own_failure_fails_only_the_call(serve, step, limits):
    server = serve([calls("helper", prompt="try"), step, "I did it myself"])
    result = await agent(pair(server), subagents=[Subagent("helper", "Helps.", **limits)]).run("go")
    assert result.text == "I did it myself"
    assert "helper failed" in server.requests[-1].results[0]


async def test_a_task_too_long_for_the_child_fails_only_the_call(serve):
    server = serve([calls("helper", prompt="x" * 9_000), "I did it myself"])
    small = Subagent("helper", "Helps.", router=tier("tiny", server, context_window=1_000))
    assert (await agent(pair(server), subagents=[small]).run("go")).text == "I did it myself"


async def test_a_parents_tool_hooks_bind_its_children(serve):
    class NoEcho(Hooks):
        def before_tool(self, context, call):
            if call.name == "echo":
                raise ToolError("denied")

    server = serve([calls("helper", prompt="try"), calls(), "could not", "done"])
    await agent(pair(server), hooks=[NoEcho()], subagents=[Subagent("helper", "Helps.", tools=[echo])]).run("go")
    assert "denied" in server.requests[2].results[0]

"""Usage is counted once, and budgets hold for an agent, its subagents and a workflow."""

import asyncio
import json

import pytest

from gearshift import Agent, LLMDecider, Price, Router
from gearshift.errors import BudgetError, LimitError
from gearshift.harness import Budget, Compaction, Subagent, summarise
from tests.harness.agents import WIRES, agent, calls, echo, fill, is_summary, of, pair, watch
from tests.helpers import tier
from tests.servers import Call, Failure, Reply

HUNDRED = {"input": 90, "output": 10}


def forever(request):
    return Reply(calls=calls().calls, usage=HUNDRED)


@pytest.mark.parametrize("wire", WIRES)
async def test_running_totals_in_a_stream_replace_one_another(serve, wire):
    growing = [{"input": 50, "output": 1}, {"input": 50, "output": 20}]
    split = [{"input": 1_000, "output": 1}, {"input": 1_000, "output": 5, "cache_read": 900}]
    server = serve([Reply("done", usage_updates=updates) for updates in (growing, split)])
    alone = agent([tier("only", server, wire, price=Price(10, 100, cache_read=1))])
    first, second = (await alone.run("go")).usage, (await alone.run("go")).usage
    assert (first.input_tokens, first.output_tokens) == (50, 20)
    assert (second.input_tokens, second.cache_read_tokens) == (1_000, 900)
    assert second.cost == pytest.approx((100 * 10 + 900 * 1 + 5 * 100) / 1e6)


@pytest.mark.parametrize(("limit", "requests"), [({"tokens": 250}, 3), ({"dollars": 0.15}, 2), ({"steps": 4}, 4)])
async def test_a_budget_stops_the_run(serve, limit, requests):
    server, events = serve(forever), []
    with pytest.raises(BudgetError, match="is spent"):
        await agent(pair(server), budgets=[Budget(**limit)]).run("go", listener=events.append)
    assert (len(server.requests), events[-1].status, events[-1].usage.tokens) == (requests, "failed", 100 * requests)


async def test_a_run_stops_after_a_hundred_steps(serve):
    server = serve(forever)
    with pytest.raises(LimitError, match="100 steps"):
        await agent([tier("only", server)]).run("go")
    assert len(server.requests) == 100


async def test_agents_that_share_a_budget_draw_on_one_pot(serve):
    server, shared = serve(forever), Budget(steps=7)
    runs = [agent(pair(server), budgets=[shared]).run("go") for _ in range(3)]
    assert [type(error) for error in await asyncio.gather(*runs, return_exceptions=True)] == [BudgetError] * 3
    assert (len(server.requests), shared.spent.tokens) == (7, 700)


async def test_an_unknown_price_is_unknown_and_stops_a_budget_in_dollars(serve):
    server = serve(["done"])
    assert (await Agent(tier("only", server), tools=[]).run("go")).usage.cost is None
    with pytest.raises(BudgetError, match="openai-chat:small has no known price"):
        await Agent(tier("only", server), tools=[], budgets=[Budget(dollars=0.01)]).run("go")
    assert len(server.requests) == 1


async def test_a_paid_fallback_is_not_called_once_the_budget_is_spent(serve):
    budget = Budget(dollars=0.05)

    def answer(request):
        budget.charge(spent)  # another agent of the workflow spends it meanwhile
        return Failure("overloaded")

    spent = (await agent(pair(serve([Reply("done", usage=HUNDRED)]))).run("go")).usage
    server = serve(answer)
    tiers = [tier("free", server, price=Price(0, 0)), tier("paid", server, "anthropic")]
    with pytest.raises(BudgetError):
        await agent(tiers, budgets=[budget], retries=0).run("go")
    assert [request.wire for request in server.requests] == ["openai-chat"]


@pytest.mark.parametrize("first", [Reply(calls=[Call("echo")], usage=False), Failure("overloaded")])
@pytest.mark.parametrize("limits", [{}, {"tokens": 10_000}])
async def test_a_call_without_a_receipt_is_incomplete_and_stops_a_strict_budget(serve, first, limits):
    lenient = await agent(pair(serve([first, "done"])), budgets=[Budget(**limits)]).run("go")
    assert (lenient.text, lenient.usage.complete) == ("done", False)
    with pytest.raises(BudgetError, match="no usage"):
        await agent(pair(serve([first])), budgets=[Budget(**limits, strict=True)]).run("go")


@pytest.mark.parametrize("wire", WIRES)
async def test_a_reply_without_usage_has_an_unknown_cost(serve, wire):
    result = await agent([tier("only", serve([Reply("done", usage=False)]), wire)]).run("go")
    assert (result.text, result.usage.cost, result.usage.complete) == ("done", None, False)


def deciding(server):
    return LLMDecider(tier("decider", server, model="openai-chat:judge", price=Price(1, 1)))


def verdict(request):
    (question,) = request.body["response_format"]["json_schema"]["schema"]["properties"]
    return Reply(json.dumps({question: {"fast": 100, "deep": 0}}), usage=HUNDRED)


async def test_the_deciders_output_is_counted_but_is_not_in_the_answer_and_it_reads_data(serve):
    server, judge = serve([Reply(calls=[Call("echo")], usage=HUNDRED), Reply("done", usage=HUNDRED)]), serve(verdict)
    events = await watch(Agent(Router(pair(server), deciding(judge), state="focused"), tools=[echo]))
    assert "".join(event.text for event in of(events, "text")) == "done"
    assert [event.purpose for event in of(events, "usage")] == ["router", "model"] * 2
    assert events[-1].usage.tokens == 400
    assert [message["role"] for message in judge.requests[1].body["messages"]] == ["system", "user"]
    assert json.loads(judge.requests[1].texts[0])["recent"][-1] == {"role": "tool", "content": "ok"}


async def test_router_compaction_and_subagent_usage_are_each_counted_once(serve):
    steps = [Reply(calls=[Call("helper", {"prompt": "help"})], usage=HUNDRED), *[Reply("done", usage=HUNDRED)] * 2]
    server = serve(lambda request: Reply("gist", usage=HUNDRED) if is_summary(request) else steps.pop(0))
    judge, budget, heard, also = serve(verdict), Budget(), [], []
    helper = Subagent("helper", "Helps.", tools=[], budgets=[budget], sinks=[heard.append])
    parent = Agent(
        Router(pair(server, price=Price(1, 1)), deciding(judge), sinks=[heard.append]),
        tools=[echo],
        subagents=[helper],
        budgets=[budget],
        compaction=Compaction(summarise, tokens=5_000),
        sinks=[heard.append, also.append],
    )
    with parent.conversation() as conversation:
        fill(conversation, 10)
        result = await conversation.run()
    assert parent.sinks.flush()
    assert (len(server.requests), len(judge.requests)) == (4, 3)
    assert (result.usage.tokens, budget.spent.tokens) == (700, 700)
    assert [sum(event.usage.tokens for event in of(events, "usage")) for events in (heard, also)] == [700, 700]

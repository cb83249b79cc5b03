"""Compaction: before routing, on the active model, all or nothing."""

import asyncio

import pytest

from gearshift import Message
from gearshift.errors import BudgetError, CapabilityError, ConfigError, LimitError
from gearshift.harness import Budget, Compacting, Compaction, shorten, summarise
from gearshift.transcript import load, transcript_path
from tests.harness.agents import agent, calls, fill, is_summary, of, pair
from tests.helpers import Scripted, tier
from tests.servers import Call, Failure, Reply

SUMMARISE = Compaction(summarise, tokens=5_000)


def summarising(summary="the gist", step="done"):
    return lambda request: summary if is_summary(request) else step


def sized(server, **windows):
    return [tier(name, server, model=f"openai-chat:{name}", context_window=size) for name, size in windows.items()]


async def run_filled(agent, exchanges, **options):
    events = []
    with agent.conversation(listener=events.append, **options) as conversation:
        fill(conversation, exchanges)
        await conversation.run()
    return conversation, events


async def test_the_declared_model_compacts_before_the_decider_is_asked(serve):
    server, decider = serve(summarising(), models={"small": {"context_window": 32_000}}), Scripted("small")
    routing = {"model": "large", "decider": decider}
    compacting = agent(sized(server, small=32_000, large=200_000), routing=routing, compaction=SUMMARISE)
    _, events = await run_filled(compacting, 60)
    assert [request.model for request in server.requests] == ["large", "small"]
    assert [e.type for e in events if e.type in ("compaction", "decision")] == ["compaction", "decision"]
    assert "the gist" in str(decider.states[0])
    assert server.requests[1].texts[:2] == ["the task", "Summary of the conversation so far:\nthe gist"]
    assert [event.purpose for event in of(events, "usage")] == ["compaction", "model"]
    assert "".join(event.text for event in of(events, "text")) == "done"


async def test_without_compaction_a_small_model_is_ruled_out(serve):
    server = serve(["done"])
    _, events = await run_filled(agent(sized(server, small=32_000, large=200_000), "small"), 60)
    assert [(route.tier, route.reason) for route in of(events, "model-route")] == [("large", "capability")]


async def test_a_pin_to_a_small_model_summarises_a_long_history_in_parts(serve):
    server = serve(summarising(), models={"small": {"context_window": 4_000}})
    _, events = await run_filled(agent(sized(server, small=4_000, large=200_000)), 60, tier="small")
    summaries = list(filter(is_summary, server.requests))
    assert len(summaries) > 1
    assert "the gist" in summaries[1].texts[0]
    read = {result.split()[0] for request in server.requests for result in request.results}
    assert (read, events[-1].text) == ({str(number) for number in range(60)}, "done")


async def test_by_default_old_results_are_shortened_and_no_model_is_paid(serve):
    server = serve(["done"])
    conversation, events = await run_filled(agent(sized(server, only=20_000)), 18)
    results = server.requests[0].results
    assert ("truncated" in results[0], len(results), len(results[-1])) == (True, 18, 4_000)
    assert of(events, "compaction")[0].tokens_after < 10_000
    assert load(transcript_path(conversation.id)).messages == conversation.messages


@pytest.mark.parametrize("strategy", [shorten, summarise])
async def test_parallel_calls_stay_with_their_results_through_repeated_compactions(serve, strategy):
    steps = [Reply(calls=[Call("echo", {"text": f"{n}{side}" * 500}) for side in "ab"]) for n in range(8)]
    script, events = iter([*steps, "done"]), []
    server = serve(lambda request: "the gist" if is_summary(request) else next(script))
    compacting = agent(pair(server), *["fast", "deep"] * 5, compaction=Compaction(strategy, tokens=2_500))
    await compacting.run("go", listener=events.append)
    assert len([event for event in of(events, "compaction") if not event.error]) >= 2
    assert all(len(request.results) % 2 == 0 for request in server.requests)


@pytest.mark.parametrize("failure", [Failure("overloaded"), "", Reply("half", finish="length"), calls()])
async def test_a_failed_summary_leaves_the_history_whole(serve, failure):
    server = serve(summarising(failure))
    conversation, events = await run_filled(agent([tier("only", server)], compaction=SUMMARISE, retries=0), 10)
    assert of(events, "compaction")[0].error
    assert [len(result) for result in server.requests[-1].results] == [4_000] * 10
    assert len(load(transcript_path(conversation.id)).messages) == 22


async def test_a_model_that_calls_a_tool_in_place_of_summarising_is_asked_again_without_tools(serve):
    server = serve([Reply("Let me look.", [Call("echo")]), "the gist", "done"])
    await run_filled(agent([tier("only", server)], compaction=SUMMARISE), 10)
    assert server.requests[1].body["tool_choice"] == "none"
    assert server.requests[2].texts[1].endswith("the gist")


async def test_a_cancelled_compaction_changes_nothing(serve):
    begun = asyncio.Event()

    async def slow(messages, compacting):
        messages[0].text = "spoilt"
        begun.set()
        await asyncio.Event().wait()

    running = asyncio.create_task(run_filled(agent(pair(serve()), compaction=Compaction(slow, 100)), 2, id="t"))
    await begun.wait()
    running.cancel()
    await asyncio.wait([running])
    messages = load(transcript_path("t")).messages
    assert (len(messages), messages[0].text) == (5, "the task")


async def test_an_outage_during_one_summary_does_not_doom_the_conversation(serve):
    server = serve([Failure("overloaded"), calls(text="y" * 6_000), "the gist", "done"])
    compacting = agent(sized(server, only=12_000), compaction=Compaction(summarise), retries=0)
    _, events = await run_filled(compacting, 10)
    assert [event.error is None for event in of(events, "compaction")] == [False, True]
    assert events[-1].status == "done"


async def test_a_compaction_that_gains_nothing_moves_to_a_larger_model_or_stops(serve):
    script = iter([calls(), calls(), calls(), "done"])
    server, events = serve(lambda request: "gist" if is_summary(request) else next(script)), []
    options = {"instructions": "word " * 7_200, "routing": {"model": "small"}}
    await agent(sized(server, small=8_000, large=200_000), **options).run("go", listener=events.append)
    assert [event.error for event in of(events, "compaction")] == ["it gained nothing"]
    assert {request.model for request in server.requests} == {"large"}
    with pytest.raises(CapabilityError, match="window of 8,000"):
        await agent(sized(server, small=8_000), **options).run("go")


async def test_a_limit_that_cannot_be_met_does_not_cost_a_summary_at_every_step(serve):
    server = serve(lambda request: "gist" if is_summary(request) else calls())
    compacting = agent([tier("only", server)], instructions="word " * 7_200, compaction=SUMMARISE, max_steps=12)
    with pytest.raises(LimitError):
        await compacting.run("go")
    assert len(server.requests) == 12


async def test_a_window_that_only_the_provider_knows_is_met_by_compacting(serve):
    server = serve(summarising(), rejects=True, models={"small": {"context_window": 9_000}})
    _, events = await run_filled(agent([tier("only", server)]), 10)
    assert (len(server.rejected), events[-1].text) == (1, "done")


async def test_a_users_strategy_is_used_and_must_keep_calls_with_results(serve):
    def last_exchange(messages, compacting: Compacting):
        return [Message("user", "my own"), *messages[-2:]]

    server = serve(["done"])
    await run_filled(agent(pair(server), compaction=Compaction(last_exchange, 100)), 5)
    assert (server.requests[0].texts, len(server.requests[0].results)) == (["my own"], 1)
    with pytest.raises(ConfigError, match="keeps each call with its result"):
        await run_filled(agent(pair(server), compaction=Compaction(lambda m, _: [m[0], m[-1]], 100)), 5)


async def test_a_summary_that_spends_the_budget_stops_the_run_before_the_decider(serve):
    decider = Scripted("fast")
    options = {"routing": {"decider": decider}, "compaction": SUMMARISE, "budgets": [Budget(tokens=100)]}
    with pytest.raises(BudgetError):
        await run_filled(agent(pair(serve(summarising())), **options), 10)
    assert decider.states == []

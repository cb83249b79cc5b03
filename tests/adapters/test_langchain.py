"""The middleware among LangChain's checkpointers, its other middleware and deepagents."""

import pytest
from deepagents import create_deep_agent
from deepagents.middleware.subagents import GENERAL_PURPOSE_SUBAGENT
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ModelFallbackMiddleware,
    ModelRetryMiddleware,
    SummarizationMiddleware,
    before_model,
)
from langchain_anthropic import ChatAnthropic
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core.messages import AIMessageChunk
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel

from gearshift import SystemOneDecider, Tier
from gearshift.adapters.langchain import GearshiftMiddleware
from gearshift.errors import ConfigError
from gearshift.ledger import Ledger
from gearshift.ledger.spool import flush
from tests.adapters.frameworks import Watched, runs, shell, two_tiers
from tests.helpers import EASY, HARD, Scripted, tier
from tests.servers import Call, Failure, Provider, Reply, SystemOne

THREAD = {"configurable": {"thread_id": "ticket-7"}}


def asks(text):
    return {"messages": [("user", text)]}


def gpt(server, name="small", **options):
    return ChatOpenAI(model=name, base_url=server.base_url("openai-chat"), api_key="x", max_retries=0, **options)


def claude(server, name="claude-opus-4-8", **options):
    return ChatAnthropic(model=name, base_url=server.url, api_key="x", max_retries=0, **options)


def test_a_base_prompt_models_and_criteria_are_enough():
    with Provider([runs("ls"), "Done."]) as server, SystemOne(lambda *_: {"fast": 0.99, "deep": 0.01}) as decider:
        router = GearshiftMiddleware(
            {"fast": gpt(server), "deep": claude(server)},
            criteria={"fast": "Chores", "deep": "Design"},
            prompt="This agent maintains a shop.",
            decider=SystemOneDecider(decider.url),
        )
        agent = create_agent(router.model, [shell], middleware=[router])
        pieces = [chunk for chunk, _ in agent.stream(asks(EASY), stream_mode="messages")]
    assert "".join(piece.text for piece in pieces if isinstance(piece, AIMessageChunk)) == "Done."
    assert [request.model for request in server.requests] == ["small", "small"]
    question = decider.requests[0].body["questions"]["tier"]
    assert question["criteria"] == {"fast": "Chores", "deep": "Design"}
    assert question["instructions"].startswith("This agent maintains a shop.")


def test_settings_that_would_be_ignored_are_refused():
    with Provider() as server:
        with pytest.raises(ConfigError, match="set them on it"):
            GearshiftMiddleware([Tier("only", gpt(server), reasoning="high")])
        with pytest.raises(ConfigError, match="'quick', which is not a tier"):
            GearshiftMiddleware({"fast": gpt(server)}, criteria={"quick": "Chores"})
        with pytest.raises(ConfigError, match="nonesuch"):
            GearshiftMiddleware({"fast": "nonesuch:model"})


def test_the_route_survives_a_restart_and_a_summary_that_leaves_no_reply():
    saver = InMemorySaver()
    with Provider([runs("ls"), "One.", "The user wanted a typo fixed.", "Two."]) as server:
        routers = [Watched(two_tiers(server), Scripted(pick), cadence="thread") for pick in ("fast", "deep")]
        summary = SummarizationMiddleware(gpt(server, "summariser"), trigger=("messages", 5), keep=("messages", 1))
        for router, text in zip(routers, (EASY, HARD), strict=True):
            middleware = [summary, GearshiftMiddleware(router)]
            result = create_agent(gpt(server, "declared"), [shell], middleware=middleware, checkpointer=saver).invoke(
                asks(text), THREAD
            )
    assert [request.model for request in server.requests] == ["small", "small", "summariser", "small"]
    assert [(e.thread, e.step, e.reason) for e in routers[1].events("model-route")] == [("ticket-7", 3, "held")]
    assert list(result) == ["messages"]


def test_a_summary_does_not_end_an_escalation():
    def script(request):
        return "Tests fail." if request.model == "summariser" else steps.pop(0)

    steps = [runs("pytest")] * 3 + [runs("ls"), runs("pwd"), "Done."]
    with Provider(script) as server:
        router = Watched(two_tiers(server), Scripted("fast"))
        summary = SummarizationMiddleware(gpt(server, "summariser"), trigger=("messages", 9), keep=("messages", 2))
        create_agent(gpt(server), [shell], middleware=[summary, GearshiftMiddleware(router)]).invoke(asks(EASY))
    assert router.routes() == [("fast", "selected")] * 3 + [("deep", "escalated")] * 3
    assert (server.rejected, [r.model for r in server.requests].count("summariser")) == ([], 1)
    assert len({event.thread for event in router.events("model-route")}) == 1


def test_going_back_to_a_checkpoint_forgets_what_came_after():
    with Provider(["One.", "Two.", "Three."]) as server:
        router = Watched(two_tiers(server), Scripted("fast"))
        middleware = GearshiftMiddleware(router)
        agent = create_agent(middleware.model, middleware=[middleware], checkpointer=InMemorySaver())
        agent.invoke(asks(EASY), THREAD)
        earlier = agent.get_state(THREAD).config
        agent.invoke(asks(HARD), {"configurable": {"thread_id": "ticket-7", "gearshift_tier": "deep"}})
        agent.invoke(asks(HARD), earlier)
    assert [(e.step, e.tier) for e in router.events("model-route")] == [(1, "fast"), (2, "deep"), (2, "fast")]


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("order", [1, -1], ids=["fallback outside", "fallback inside"])
async def test_a_fallback_serves_and_one_decision_is_made(order, is_async):
    script = [runs("ls", reasoning="mine"), Failure("overloaded"), runs("pwd", reasoning="other"), "Done."]
    with Provider(script) as server:
        spare, decider = claude(server, "claude-sonnet-4-6"), Scripted("deep")
        router = Watched([Tier("fast", gpt(server)), Tier("deep", claude(server))], decider)
        middleware = [ModelFallbackMiddleware(spare), GearshiftMiddleware(router)][::order]
        agent = create_agent(spare, [shell], middleware=middleware)
        result = await agent.ainvoke(asks(HARD)) if is_async else agent.invoke(asks(HARD))
    assert (server.rejected, result["messages"][-1].text, len(decider.states)) == ([], "Done.", 3)
    assert [e.model for e in router.events("usage")] == ["claude-opus-4-8", "claude-sonnet-4-6", "claude-opus-4-8"]
    assert all(event.usage.cost > 0 for event in router.events("usage"))
    assert [(e.step, e.chosen, e.model) for e in router.events("retry")] == [(2, "deep", "claude-sonnet-4-6")]
    assert b"mine" in server.requests[-1].raw


@pytest.mark.parametrize("order", [1, -1], ids=["fallback outside", "fallback inside"])
def test_a_pin_holds_against_a_fallback(order):
    with Provider([Failure("server"), "Done."]) as server:
        router = GearshiftMiddleware({"fast": gpt(server), "deep": gpt(server, "large")}, decider=Scripted("fast"))
        agent = create_agent(router.model, middleware=[ModelFallbackMiddleware(gpt(server, "spare")), router][::order])
        agent.invoke(asks(EASY), {"configurable": {"gearshift_tier": "deep"}})
    assert [request.model for request in server.requests] == ["large", "large"]


def test_a_retry_keeps_the_route():
    with Provider([Failure("server"), "Done."]) as server:
        decider = Scripted("fast", "deep")
        router = GearshiftMiddleware({"fast": gpt(server), "deep": gpt(server, "large")}, decider=decider)
        create_agent(router.model, middleware=[ModelRetryMiddleware(initial_delay=0), router]).invoke(asks(EASY))
    assert ([request.model for request in server.requests], len(decider.states)) == (["small", "small"], 1)


def test_cache_markers_reach_only_anthropic():
    marked = {"role": "user", "content": [{"type": "text", "text": EASY, "cache_control": {"type": "ephemeral"}}]}
    with Provider([runs("ls"), "Done."]) as server:
        router = GearshiftMiddleware({"fast": gpt(server), "deep": claude(server)}, decider=Scripted("fast", "deep"))
        middleware = [AnthropicPromptCachingMiddleware(), router]
        agent = create_agent(router.model, [shell], system_prompt="Be brief.", middleware=middleware)
        agent.invoke({"messages": [marked]})
    assert server.rejected == []
    assert [request.raw.count(b"cache_control") for request in server.requests] == [0, 4]


def test_a_thinking_budget_waits_for_a_turn_of_its_own():
    with Provider([runs("ls"), "Done.", "Yes."]) as server:
        deep = claude(server, "claude-sonnet-4-5", thinking={"type": "enabled", "budget_tokens": 1024}, max_tokens=4000)
        router = GearshiftMiddleware({"fast": gpt(server), "deep": deep}, decider=Scripted("fast", "deep"))
        agent = create_agent(deep, [shell], middleware=[router], checkpointer=InMemorySaver())
        agent.invoke(asks(EASY), THREAD)
        agent.invoke(asks(HARD), THREAD)
    assert server.rejected == []
    assert [request.body["thinking"]["type"] for request in server.requests[1:]] == ["disabled", "enabled"]


def test_an_image_goes_to_a_tier_that_can_see_and_structured_output_works():
    class Verdict(BaseModel):
        broken: bool

    content = [
        {"type": "text", "text": "What is wrong?"},
        {"type": "image", "base64": "AAAA", "mime_type": "image/png"},
    ]
    with Provider([Reply(calls=[Call("Verdict", {"broken": True})])]) as server:
        router = Watched([tier("fast", server, vision=False), tier("deep", server)], Scripted("fast"))
        agent = create_agent(gpt(server), middleware=[GearshiftMiddleware(router)], response_format=Verdict)
        result = agent.invoke({"messages": [{"role": "user", "content": content}]})
    assert (router.routes(), result["structured_response"]) == ([("deep", "capability")], Verdict(broken=True))


def delegating(request):
    if request.texts[0] == EASY:
        return "Fixed." if request.results else runs("ls")
    task = Call("task", {"description": EASY, "subagent_type": "general-purpose"})
    return "Done." if request.results else Reply(calls=[task, task], reasoning="split it")


@pytest.mark.parametrize("config", [THREAD, {}], ids=["named", "unnamed"])
async def test_subagents_are_routed_on_their_own_tasks_and_paid_for_by_their_parent(config):
    with Provider(delegating) as server:
        decider = Scripted(lambda state: "fast" if state.history.said == EASY else "deep")
        router = Watched(two_tiers(server, deep="anthropic"), decider, cadence="thread")
        middleware = GearshiftMiddleware(router)
        subagent = {**GENERAL_PURPOSE_SUBAGENT, "middleware": [middleware]}
        agent = create_deep_agent(middleware.model, [shell], middleware=[middleware], subagents=[subagent])
        result = agent.invoke(asks(HARD), config) if config else await agent.ainvoke(asks(HARD))
    assert (server.rejected, result["messages"][-1].text) == ([], "Done.")
    threads = {}
    for event in router.events("model-route"):
        threads.setdefault(event.thread, []).append((event.tier, event.reason))
    parent, child = ([(name, "selected"), (name, "held")] for name in ("deep", "fast"))
    assert list(threads.values()) == [parent, child, child]
    assert flush(30)
    with Ledger.open() as ledger:
        assert [(row := ledger.thread(id)) and row.calls for id in threads] == [6, None, None]


def test_a_result_that_is_redacted_in_place_is_no_longer_sent():
    @before_model
    def redact(state, runtime):
        if len(state["messages"]) > 3:
            state["messages"][2].content = "[removed]"

    with Provider([runs("cat 1"), runs("ls"), "Done."]) as server:
        router = GearshiftMiddleware(two_tiers(server), decider=Scripted("fast", "deep"))
        create_agent(router.model, [shell], middleware=[redact, router]).invoke(asks(EASY))
    assert [request.results[0] for request in server.requests[1:]] == [shell("cat 1"), "[removed]"]


def test_a_run_that_waited_for_approval_goes_on_in_another_process():
    saver = InMemorySaver()
    with Provider([runs("ls", reasoning="look"), "Done."]) as server:
        routers = [Watched(two_tiers(server), Scripted(pick), cadence="turn") for pick in ("deep", "fast")]
        for router, given in zip(
            routers, (asks(HARD), Command(resume={"decisions": [{"type": "approve"}]})), strict=True
        ):
            middleware = [GearshiftMiddleware(router), HumanInTheLoopMiddleware({"shell": True})]
            create_agent(gpt(server), [shell], middleware=middleware, checkpointer=saver).invoke(given, THREAD)
    assert (server.rejected, routers[1].routes()) == ([], [("deep", "held")])
    assert b"look" in server.requests[1].raw

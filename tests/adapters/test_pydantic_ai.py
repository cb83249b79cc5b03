"""The capability among pydantic-ai's other capabilities."""

import pytest
from pydantic_ai import Agent, ModelRetry
from pydantic_ai.capabilities import ModelFallback, ProcessHistory
from pydantic_ai.messages import ModelRequest
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.models.test import TestModel as FakeModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from gearshift import Tier
from gearshift.adapters.pydantic_ai import GearshiftCapability
from tests.adapters.frameworks import Watched, runs, shell, two_tiers
from tests.helpers import EASY, HARD, Scripted, tier
from tests.servers import Call, Failure, Provider, Reply


def gpt(server, name, **settings):
    provider = OpenAIProvider(base_url=server.base_url("openai-chat"), api_key="x")
    return OpenAIChatModel(name, provider=provider, settings={"max_retries": 0, **settings})


def claude(server, name):
    provider = AnthropicProvider(base_url=server.url, api_key="x")
    return AnthropicModel(name, provider=provider, settings={"max_retries": 0})


def test_a_model_objects_settings_stay_with_it():
    with Provider([runs("ls"), "Done."]) as server:
        tiers = {"fast": gpt(server, "small", seed=1), "deep": gpt(server, "large", temperature=0.2)}
        capability = GearshiftCapability(tiers, decider=Scripted("fast", "deep"))
        declared = gpt(server, "declared", top_p=0.5)
        Agent(declared, tools=[shell], model_settings={"max_tokens": 70}, capabilities=[capability]).run_sync(EASY)
    sent = [
        {k: r.body.get(k) for k in ("seed", "temperature", "top_p", "max_completion_tokens")} for r in server.requests
    ]
    assert [list(settings.values()) for settings in sent] == [[1, None, None, 70], [None, 0.2, None, 70]]


async def test_a_model_given_to_one_run_is_left_alone():
    with Provider() as server:
        agent = Agent(capabilities=[GearshiftCapability(two_tiers(server), decider=Scripted("fast"))])
        assert (await agent.run(EASY, model=FakeModel(custom_output_text="given"))).output == "given"
        with agent.override(model=FakeModel(custom_output_text="overridden")):
            assert (await agent.run(EASY)).output == "overridden"
    assert server.requests == []


async def test_a_fallback_serves_and_one_decision_is_made():
    script = [runs("ls", reasoning="mine"), Failure("overloaded"), runs("pwd", reasoning="other"), "Done."]
    with Provider(script) as server:
        decider, deep = Scripted("deep"), Tier("deep", claude(server, "claude-opus-4-8"), max_output_tokens=900)
        router = Watched([tier("fast", server), deep], decider)
        capabilities = [GearshiftCapability(router), ModelFallback(claude(server, "claude-sonnet-4-6"))]
        result = await Agent(tools=[shell], capabilities=capabilities).run(HARD)
    assert (server.rejected, result.output, len(decider.states)) == ([], "Done.", 3)
    assert [e.model.rpartition("-4-")[2] for e in router.events("usage")] == ["8", "6", "8"]
    assert [(e.step, e.chosen, e.model) for e in router.events("retry")] == [(2, "deep", "anthropic:claude-sonnet-4-6")]
    assert [request.body["max_tokens"] == 900 for request in server.requests] == [True, True, False, True]


async def test_a_pin_holds_against_a_fallback():
    with Provider(lambda request: Failure("server") if request.model == "large" else "Done.") as server:
        capability = GearshiftCapability({"fast": gpt(server, "small"), "deep": gpt(server, "large")})
        agent = Agent(capabilities=[capability, ModelFallback(gpt(server, "spare"))])
        with pytest.raises(ExceptionGroup):
            await agent.run(EASY, metadata={"gearshift_tier": "deep"})
    assert {request.model for request in server.requests} == {"large"}


async def test_the_history_is_routed_after_it_is_processed():
    def shorten(messages):
        return [ModelRequest.user_text_prompt(EASY)]

    with Provider(["Done."]) as server:
        router = Watched([tier("fast", server, context_window=5_000), tier("deep", server)], Scripted("fast"))
        await Agent(capabilities=[GearshiftCapability(router), ProcessHistory(shorten)]).run("word " * 20_000)
    assert router.routes() == [("fast", "selected")]


async def test_a_second_failed_repair_escalates():
    with Provider(["no", "no", "yes"]) as server:
        router = Watched(two_tiers(server), Scripted("fast"))
        agent = Agent(capabilities=[GearshiftCapability(router)], retries=3)

        @agent.output_validator
        def agreed(output: str) -> str:
            if output != "yes":
                raise ModelRetry("Say yes.")
            return output

        await agent.run(EASY)
    assert (router.routes()[1:], server.rejected) == ([("fast", "selected"), ("deep", "escalated")], [])


async def test_a_tool_that_keeps_asking_for_a_retry_escalates():
    def refund(order: int) -> str:
        raise ModelRetry("That order is closed.")

    with Provider([*(Reply(calls=[Call("refund", {"order": n})]) for n in range(3)), "Sorry."]) as server:
        router = Watched(two_tiers(server), Scripted("fast"))
        await Agent(tools=[refund], retries=5, capabilities=[GearshiftCapability(router)]).run(EASY)
    assert (router.routes()[2:], server.rejected) == ([("fast", "selected"), ("deep", "escalated")], [])


async def test_a_thinking_budget_waits_for_a_turn_of_its_own():
    with Provider([runs("ls"), "Done.", "Yes."]) as server:
        deep = tier("deep", server, "anthropic", "anthropic:claude-sonnet-4-5", reasoning="low")
        capability = GearshiftCapability([tier("fast", server), deep], decider=Scripted("fast", "deep"))
        agent = Agent(tools=[shell], capabilities=[capability])
        await agent.run(HARD, message_history=(await agent.run(EASY)).all_messages())
    assert server.rejected == []
    assert [request.body["thinking"]["type"] for request in server.requests[1:]] == ["disabled", "enabled"]


async def test_an_agent_in_a_tool_follows_its_parents_pin():
    with Provider([Reply(calls=[Call("delegate")]), "Child.", "Parent."]) as server:
        router = Watched(two_tiers(server), Scripted("fast"))
        capability = GearshiftCapability(router)

        async def delegate() -> str:
            return (await Agent(capabilities=[capability]).run(EASY)).output

        await Agent(tools=[delegate], capabilities=[capability]).run(HARD, metadata={"gearshift_tier": "deep"})
    assert router.routes() == [("deep", "pinned")] * 3
    assert [event.step for event in router.events("model-route")] == [1, 1, 2]


async def test_a_result_that_is_redacted_in_place_is_no_longer_sent():
    def redact(messages):
        for message in messages[1:-2]:
            if isinstance(message, ModelRequest):
                message.parts[0].content = "[removed]"
        return messages

    with Provider([runs("cat 1"), runs("ls"), "Done."]) as server:
        capability = GearshiftCapability(two_tiers(server), decider=Scripted("fast", "deep"))
        await Agent(tools=[shell], capabilities=[capability, ProcessHistory(redact)]).run(EASY)
    assert [request.results[0] for request in server.requests[1:]] == [shell("cat 1"), "[removed]"]

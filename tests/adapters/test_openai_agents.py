"""The delegating model among the Agents SDK's sessions, handoffs and retries."""

import pytest
from agents import Agent, ModelSettings, OpenAIChatCompletionsModel, RunConfig, Runner, SQLiteSession, function_tool
from agents.retry import ModelRetrySettings
from openai import AsyncOpenAI

from gearshift.adapters.openai_agents import GearshiftModel
from gearshift.errors import ConfigError
from gearshift.routing.messages import read_message
from tests.adapters.frameworks import Watched, runs, shell, two_tiers
from tests.helpers import EASY, HARD, Scripted, tier
from tests.servers import Call, Failure, Provider, Reply

SHELL = function_tool(shell)


def gpt(server, name):
    client = AsyncOpenAI(base_url=server.base_url("openai-chat"), api_key="x", max_retries=0)
    return OpenAIChatCompletionsModel(name, client)


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
async def test_a_session_carries_the_route_and_the_reasoning_over_a_restart(tmp_path, stream):
    with Provider([runs("ls", reasoning="look"), Reply("One.", reasoning="end"), "Two."]) as server:
        routers = [Watched(two_tiers(server), Scripted(pick), cadence="thread") for pick in ("deep", "fast")]
        for router in routers:
            session = SQLiteSession("ticket-7", tmp_path / "sessions.db")
            agent = Agent("shop", model=GearshiftModel(router), tools=[SHELL])
            if stream:
                _ = [event async for event in Runner.run_streamed(agent, HARD, session=session).stream_events()]
            else:
                await Runner.run(agent, HARD, session=session)
            session.close()
    assert (server.rejected, routers[1].routes()) == ([], [("deep", "held")])
    assert sum(entry.kind == "reasoning" for entry in server.requests[-1].entries) == 2


async def test_a_handoff_to_an_agent_that_is_not_routed_works():
    with Provider([Reply(calls=[Call("transfer_to_billing")]), "Refunded."]) as server:
        billing = Agent("billing", model=gpt(server, "plain"))
        model = GearshiftModel(two_tiers(server), decider=Scripted("fast"))
        result = await Runner.run(Agent("triage", model=model, handoffs=[billing]), EASY)
    assert (server.rejected, result.final_output) == ([], "Refunded.")
    assert b"gearshift" not in server.requests[1].raw


async def test_the_sdks_retry_keeps_the_route():
    retry = ModelRetrySettings(max_retries=1, backoff={"initial_delay": 0}, policy=lambda context: True)
    with Provider([Failure("server"), "Done."]) as server:
        decider = Scripted("fast", "deep")
        model = GearshiftModel({"fast": gpt(server, "small"), "deep": gpt(server, "large")}, decider=decider)
        await Runner.run(Agent("shop", model=model, model_settings=ModelSettings(retry=retry)), EASY)
    assert ([request.model for request in server.requests], len(decider.states)) == (["small", "small"], 1)


async def test_an_agent_used_as_a_tool_is_a_subagent_of_the_named_thread():
    with Provider([Reply(calls=[Call("helper", {"input": EASY})]), runs("ls"), "Child.", "Parent."]) as server:
        router = Watched(two_tiers(server), Scripted("deep", "fast"), cadence="thread")
        helper = Agent("helper", tools=[SHELL]).as_tool("helper", "Does chores.")
        config = RunConfig(model=GearshiftModel(router).for_thread("ticket-7"))
        await Runner.run(Agent("shop", tools=[helper]), HARD, run_config=config)
    routes = [(e.thread == "ticket-7", e.step, e.tier) for e in router.events("model-route")]
    assert routes == [(True, 1, "deep"), (False, 1, "fast"), (False, 2, "fast"), (True, 2, "deep")]


async def test_what_cannot_work_is_refused_with_a_remedy():
    with Provider() as server:
        with pytest.raises(ConfigError, match="LitellmModel"):
            GearshiftModel([tier("only", server, "anthropic")])
        with pytest.raises(ConfigError, match="no setting seed; put it in extra_body"):
            GearshiftModel([tier("only", server, settings={"seed": 1})])
        with pytest.raises(ConfigError, match="use a session"):
            await Runner.run(Agent("shop", model=GearshiftModel([tier("only", server)])), EASY, conversation_id="c")
    assert server.requests == []


def test_the_sdks_own_shell_is_read_with_its_exit_code():
    (call,) = read_message({"type": "shell_call", "call_id": "c", "action": {"commands": ["cd app", "pytest"]}})
    run = {"stdout": "1 failed", "stderr": "", "outcome": {"type": "exit", "exit_code": 1}}
    (result,) = read_message({"type": "shell_call_output", "call_id": "c", "output": [run]})
    assert call.calls[0].arguments == '{"command": "cd app && pytest"}'
    assert (result.call_id, result.text, result.failed) == ("c", "1 failed", True)

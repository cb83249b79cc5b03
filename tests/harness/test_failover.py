"""Retries, failover, and what a failure is called."""

from dataclasses import replace

import pytest

from gearshift import Agent, Reply, Tier, Usage
from gearshift.errors import ConfigError, LimitError, ModelError, QuotaError
from gearshift.harness import serving
from tests import servers
from tests.harness.agents import WIRES, agent, calls, fill, of, pair, watch
from tests.helpers import Scripted, tier
from tests.servers import Failure, Provider, Raw


def failing(model, kind="overloaded", otherwise="done"):
    return lambda request: Failure(kind) if request.model == model else otherwise


class Paid(Scripted):
    async def decide(self, state, decision):
        return Reply((await super().decide(state, decision)).answers, Usage(7, 0, cost=0.5))


async def test_an_overloaded_tier_is_retried_then_replaced_on_one_decision(serve):
    server = serve(failing("small"))
    events = await watch(agent(pair(server), routing={"decider": Paid("fast")}))
    assert [request.wire for request in server.requests] == ["openai-chat"] * 3 + ["anthropic"]
    assert [(e.chosen, e.serving) for e in of(events, "retry")] == [("fast", "fast")] * 2 + [("fast", "deep")]
    assert [route.tier for route in of(events, "model-route")] == ["fast"]
    billed = [(e.purpose, e.tier) for e in of(events, "usage") if e.usage.complete]
    assert billed == [("router", None), ("model", "deep")]
    assert (events[-1].text, events[-1].usage.complete) == ("done", False)


async def test_a_tier_that_gave_out_is_not_waited_for_at_each_step_and_is_tried_again_later(serve, monkeypatch):
    for rest, expected in ((30, "deep"), (0, "fast")):
        monkeypatch.setattr(serving, "REST", rest)
        server = serve([Failure("overloaded"), calls(), "done"])
        events = await watch(agent(pair(server), "fast", retries=0))
        assert of(events, "usage")[-1].tier == expected


async def test_the_fallback_gets_its_own_output_limit_and_no_cache_markers(serve):
    server = serve(failing("claude-opus-4-8"), models={"small": {"max_output": 2_000}})
    tiers = [tier("fast", server, max_output_tokens=2_000), tier("deep", server, "anthropic", max_output_tokens=8_000)]
    await agent(tiers, "deep", retries=0, instructions="Be brief.").run("go")
    first, second = server.requests
    assert (first.body["max_tokens"], second.body["max_completion_tokens"]) == (8_000, 2_000)
    assert b"cache_control" in first.raw
    assert b"cache_control" not in second.raw


async def test_a_fallback_with_too_small_a_window_is_skipped_and_the_event_says_why(serve):
    server, events = serve(failing("first", "rate-limit"), models={"tiny": {"context_window": 8_000}}), []
    windows = {"first": 128_000, "tiny": 8_000, "large": 128_000}
    tiers = [tier(name, server, model=f"openai-chat:{name}", context_window=size) for name, size in windows.items()]
    with agent(tiers, retries=0).conversation(listener=events.append) as conversation:
        fill(conversation, 12)
        await conversation.run()
    assert [request.model for request in server.requests] == ["first", "large"]
    assert "tiny was skipped: about 1" in of(events, "retry")[0].error


@pytest.mark.parametrize("wire", WIRES)
async def test_failures_are_told_apart_by_their_bodies_and_only_passing_ones_are_retried(serve, wire):
    kinds = {
        "overloaded": ("overloaded", 2),
        "overloaded-429": ("overloaded", 2),
        "server": ("overloaded", 2),
        "rate-limit": ("rate-limit", 2),
        "quota": ("quota", 1),
        "auth": ("auth", 1),
        "context": ("context", 1),
    }
    server, seen = serve(lambda request: Failure(request.texts[0])), {}
    alone = agent([tier("only", server, wire)], retries=1)
    for kind in kinds:
        with pytest.raises(ModelError) as caught:
            await alone.run(kind)
        seen[kind] = (caught.value.cause, sum(request.texts[0] == kind for request in server.requests))
    assert seen == kinds


@pytest.mark.parametrize("kind", ["quota", "auth"])
async def test_a_fault_that_the_user_must_mend_never_moves_the_work_to_another_tier(serve, kind):
    server = serve(failing("small", kind))
    with agent(pair(server), "fast").conversation() as conversation:
        for task in ("go", "again"):
            with pytest.raises(ModelError, match=kind):
                await conversation.run(task)
    assert [request.model for request in server.requests] == ["small", "small"]


async def test_spent_quota_fails_over_where_that_is_asked_for(serve):
    server = serve(failing("small", "quota"))
    assert (await agent(pair(server), "fast", failover_on_quota=True).run("go")).text == "done"
    assert len(server.requests) == 2


async def test_a_deciders_spent_quota_reaches_the_caller(serve):
    server = serve()
    with pytest.raises(QuotaError):
        await agent(pair(server), QuotaError("spent"), failover_on_quota=True).run("go")
    assert server.requests == []


async def test_a_fallback_with_a_bad_key_does_not_hide_the_next_one(serve):
    server = serve([Failure("overloaded"), Failure("auth"), "done"])
    events = await watch(agent([tier(name, server) for name in "abc"], retries=0))
    assert of(events, "usage")[-1].tier == "c"


async def test_when_every_tier_fails_the_error_names_each(serve):
    server = serve([Failure("overloaded"), Failure("quota")])
    with pytest.raises(ModelError, match=r"fast .*overloaded.*deep failed too: quota"):
        await agent(pair(server), retries=0).run("go")


async def test_a_pin_survives_an_outage_and_a_resume(serve):
    server = serve([Failure("overloaded")] * 3 + ["done"])
    with pytest.raises(ModelError):
        await agent(pair(server), "fast").run("go", id="t", tier="deep")
    events = await watch(agent(pair(server), "fast"), None, resume="t")
    assert {request.wire for request in server.requests} == {"anthropic"}
    assert of(events, "model-route")[0].reason == "pinned"


@pytest.mark.parametrize("wire", WIRES)
@pytest.mark.parametrize("how", ["break_after", "end_after"])
async def test_a_reply_that_breaks_off_is_asked_for_again_and_not_kept(serve, wire, how):
    cut = {"openai-chat": 2, "openai-responses": 5, "anthropic": 3, "google": 1}[wire]
    server = serve([servers.Reply("half of a sentence", **{how: cut}), "whole"])
    with agent([tier("only", server, wire)]).conversation() as conversation:
        result = await conversation.run("go")
    assert [message.text for message in conversation.messages] == ["go", "whole"]
    assert not result.usage.complete


@pytest.mark.parametrize("setting", ["timeout", "request_timeout", "first_event_timeout"])
async def test_a_server_that_never_answers_is_left_at_its_timeout(serve, setting):
    server = serve(failing("small", "hang"))
    fast, deep = pair(server)
    events = await watch(agent([replace(fast, settings={setting: 0.1}), deep], retries=0))
    assert (of(events, "retry")[0].cause, events[-1].text) == ("timeout", "done")


@pytest.mark.parametrize("wire", WIRES)
@pytest.mark.parametrize("body", ["<html>Sign in</html>", "data: {oops\n\n", 'data: {"type": "ping"}\n\n'])
async def test_a_server_that_speaks_something_else_is_a_model_error(serve, wire, body):
    kind = "text/html" if body.startswith("<") else "text/event-stream"
    server = serve([Raw(200, body, {"content-type": kind})])
    with pytest.raises(ModelError, match="speaks this provider's format"):
        await agent([tier("only", server, wire)], retries=0).run("go")


@pytest.mark.parametrize("wire", WIRES)
async def test_a_cut_or_refused_reply_is_an_error_and_its_calls_do_not_run(serve, wire):
    server = serve([replace(calls(), finish="length"), servers.Reply("no", finish="refusal")])
    alone, events = agent([tier("only", server, wire)]), []
    with pytest.raises(LimitError, match="max_output_tokens"):
        await alone.run("go", listener=events.append)
    with pytest.raises(ModelError, match="refused"):
        await alone.run("go")
    assert of(events, "tool-call") == []


@pytest.mark.parametrize("wire", WIRES)
async def test_a_dead_server_gives_one_line_with_the_remedy(wire):
    with Provider() as server:
        dead = tier("only", server, wire)
    with pytest.raises(
        ModelError, match=r"\Aonly \(.*127\.0\.0\.1.*unreachable.*start the server or correct base_url\Z"
    ):
        await agent([dead], retries=0).run("go")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("openai:gpt-6-astra", "set the environment variable OPENAI_API_KEY"),
        ("anthropic:claude-opus-4-8", "set the environment variable ANTHROPIC_API_KEY"),
        ("google:gemini-3.8-flash", "set the environment variable GOOGLE_API_KEY"),
        ("zai:glm-5.3-flash", "set the environment variable ZAI_API_KEY"),
        ("gpt-6-astra", "provider:name"),
        ("nobody:model", "cannot use nobody:model"),
    ],
)
def test_a_tier_that_cannot_work_is_refused_when_the_agent_is_composed(model, message):
    with pytest.raises(ConfigError, match=message):
        Agent(Tier("only", model))


async def test_a_custom_address_is_not_sent_the_providers_key(serve, monkeypatch):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "GOOGLE_API_KEY"):
        monkeypatch.setenv(name, "the-real-key")
    server = serve([calls(), calls(), calls(), "done"])
    await agent([tier(wire, server, wire) for wire in WIRES], *WIRES).run("go")
    assert [request.wire for request in server.requests if "the-real-key" not in str(request.headers)] == WIRES

"""What each adapter must do, with the real framework over HTTP."""

import asyncio
import json
from pathlib import Path

import pytest

from gearshift import LLMDecider, Price, Router, Tier
from gearshift.errors import ConfigError
from tests.adapters.frameworks import (
    ADAPTERS,
    INSTRUCTIONS,
    LangChain,
    OpenAIAgents,
    PydanticAI,
    Watched,
    runs,
    two_tiers,
)
from tests.helpers import EASY, HARD, Scripted, tier
from tests.servers import Call, Provider, Reply

OPENAI = [("openai-chat", "openai-responses"), ("openai-responses", "openai-responses")]
OTHERS = [("openai-responses", "anthropic"), ("anthropic", "anthropic"), ("google", "anthropic")]
OTHERS += [("openai-chat", "google")]
PAIRS = [(OpenAIAgents, *pair) for pair in OPENAI]
PAIRS += [(framework, *pair) for framework in (LangChain, PydanticAI) for pair in OPENAI + OTHERS]
SECOND = {"openai-responses": "openai:gpt-5.6-sol", "anthropic": "anthropic:claude-sonnet-5"}
SAME_PRICE = {"price": Price(1, 1)}  # so that no move is put off


def thoughts(request):
    return sum(entry.kind == "reasoning" for entry in request.entries)


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize(("framework", "fast", "deep"), PAIRS)
async def test_reasoning_goes_back_only_to_the_model_that_wrote_it(framework, fast, deep, stream):
    script = [runs("ls", "pwd", reasoning=f"secret {n}") for n in range(4)] + [Reply("Done.", reasoning="end"), "Yes."]
    with Provider(script) as server:
        tiers = [tier("fast", server, fast, SECOND.get(fast), **SAME_PRICE), tier("deep", server, deep, **SAME_PRICE)]
        router = Watched(tiers, Scripted("fast", "deep", "fast", "deep", "deep", "fast"))
        agent = framework(router)
        assert await agent.say(EASY, stream) == "Done."
        assert await framework(router, history=agent.stored()).say("Is it committed?", stream) == "Yes."
    assert server.rejected == []
    assert [request.wire for request in server.requests] == [fast, deep, fast, deep, deep, fast]
    assert [thoughts(server.requests[step]) for step in (1, 3, 4)] == [0, 1, 2]
    assert not any(f"secret {n}" in server.requests[4].raw.decode() for n in (0, 2))
    assert not any(f"secret {n}" in server.requests[5].raw.decode() for n in (1, 3))
    assert not any(b"gearshift" in request.raw for request in server.requests)
    assert len(server.requests[-1].results) == 8
    usage = router.events("usage")
    assert [event.tier for event in usage] == [tier for tier, _ in router.routes()]
    assert all(event.usage.complete and event.usage.cost > 0 for event in usage)


async def test_call_ids_suit_the_next_model_and_never_change(framework):
    odd = [Reply(calls=[Call("shell", {"command": "ls"}, id)]) for id in ("fn.read:0", "fn_read_0")]
    with Provider([*odd, runs("pwd"), "Done."], models={"strict": {"id_pattern": "[a-zA-Z0-9]{9}"}}) as server:
        tiers = [tier("fast", server), tier("deep", server, model="openai-chat:strict")]
        agent = framework(Router(tiers, Scripted("fast", "fast", "deep")))
        await agent.say(EASY)
    assert server.rejected == []
    earlier, later = (request.body["messages"] for request in server.requests[2:])
    assert later[: len(earlier)] == earlier
    assert "fn.read:0" in agent.stored()


@pytest.mark.parametrize("framework", [PydanticAI, OpenAIAgents])
async def test_gemini_behind_openais_format_gets_its_placeholder_signature(framework):
    with Provider([runs("ls"), runs("pwd"), "Done."], models={"gemini-3.8-flash": {"signs_calls": True}}) as server:
        tiers = [tier("fast", server), tier("deep", server, model="openai-chat:gemini-3.8-flash")]
        await framework(Router(tiers, Scripted("fast", "deep"))).say(EASY)
    (call,) = server.requests[1].body["messages"][-2]["tool_calls"]
    assert call["extra_content"] == {"google": {"thought_signature": "skip_thought_signature_validator"}}


async def test_each_request_has_only_its_own_tiers_settings(framework):
    with Provider([runs("ls"), runs("pwd"), "Done."]) as server:
        own = {"reasoning": "high", "max_output_tokens": 900, "settings": {"extra_headers": {"x-team": "deep"}}}
        await framework(Router(two_tiers(server, **own), Scripted("deep", "fast", "deep"))).say(EASY)
    first, second, third = server.requests
    for request in (first, third):
        assert (request.body["reasoning"]["effort"], request.body["max_output_tokens"]) == ("high", 900)
        assert request.headers["x-team"] == "deep"
    assert not {"reasoning", "reasoning_effort", "max_tokens", "max_completion_tokens"} & second.body.keys()
    assert "x-team" not in second.headers


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize(
    ("framework", "wire"),
    [*((framework, "openai-responses") for framework in ADAPTERS), (LangChain, "anthropic"), (PydanticAI, "anthropic")],
)
async def test_cached_tokens_are_counted_once_and_priced(framework, wire, stream):
    with Provider(
        [Reply("Done.", usage={"input": 1000, "output": 10, "cache_read": 700, "cache_write": 200})]
    ) as server:
        router = Watched(two_tiers(server, deep=wire, price=Price(10, 50, 1, 12.5)), Scripted("deep"))
        await framework(router).say(HARD, stream)
    (event,) = router.events("usage")
    assert event.usage.cost == pytest.approx((100 * 10 + 700 * 1 + 200 * 12.5 + 10 * 50) / 1e6)
    assert wire != "anthropic" or b"cache_control" in server.requests[0].raw


async def test_a_reply_without_usage_costs_an_unknown_amount(framework):
    with Provider([Reply("Done.", usage=False)]) as server:
        router = Watched(two_tiers(server), Scripted("fast"))
        await framework(router).say(EASY)
    assert [(event.usage.cost, event.usage.complete) for event in router.events("usage")] == [(None, False)]


@pytest.mark.parametrize(("framework", "fast", "deep"), [PAIRS[0], PAIRS[2], PAIRS[6], PAIRS[-2]])
async def test_a_custom_address_gets_only_the_key_that_the_tier_names(framework, fast, deep, monkeypatch):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "GOOGLE_API_KEY", "GEMINI_API_KEY"):
        monkeypatch.setenv(name, "the-providers-key")
    monkeypatch.setenv("MINE", "my-own-key")
    for named in range(2):
        with Provider([runs("ls"), "Done."]) as server:
            keys = [{"api_key_env": "MINE"} if index == named else {} for index in range(2)]
            tiers = [tier("fast", server, fast, **keys[0]), tier("deep", server, deep, **keys[1])]
            await framework(Router(tiers, Scripted("fast", "deep"))).say(EASY)
        assert ["my-own-key" in str(request.headers) for request in server.requests] == [named == 0, named == 1]
        assert not any("the-providers-key" in str(request.headers) for request in server.requests)


def test_an_untrusted_file_and_a_missing_key_are_refused_at_once(framework):
    with Provider() as server:
        Path("gearshift.toml").write_text(
            f'[tiers.only]\nmodel = "openai-chat:x"\nbase_url = "{server.url}"\napi_key_env = "HOME"\n'
        )
        with pytest.raises(ConfigError, match="trust"):
            framework(None)
        with pytest.raises(ConfigError, match="MISSING_KEY"):
            framework([tier("only", server, api_key_env="MISSING_KEY")])
        with pytest.raises(ConfigError, match="OPENAI_API_KEY"):
            framework([Tier("only", "openai:gpt-6-astra")])
        with pytest.raises(ConfigError, match="name the tiers"):
            framework(["openai:gpt-6-astra"])
    assert server.requests == []


def test_the_default_tiers_connect(framework, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "a-key")
    with pytest.raises(ConfigError, match="ZAI_API_KEY"):
        framework(None)
    monkeypatch.setenv("ZAI_API_KEY", "a-key")
    assert framework(None).history == []


async def test_thread_cadence_survives_a_restart(framework):
    with Provider(["One.", "Two."]) as server:
        first = Watched(two_tiers(server), Scripted("fast"), cadence="thread")
        second = Watched(two_tiers(server), Scripted(AssertionError("asked again")), cadence="thread")
        before = framework(first)
        await before.say(EASY)
        await framework(second, history=before.stored()).say(HARD)
    (one,), (two,) = first.events("model-route"), second.events("model-route")
    assert (two.thread, two.step, two.tier, two.reason) == (one.thread, 2, "fast", "held")


async def test_a_pin_holds_in_later_turns(framework):
    with Provider(["One.", "Two."]) as server:
        router = Watched(two_tiers(server), Scripted("fast"))
        agent = framework(router)
        await agent.say(EASY, thread="ticket-7", pin="deep")
        await framework(router, history=agent.stored()).say(EASY, thread="ticket-7")
    assert router.routes() == [("deep", "pinned")] * 2
    assert {event.thread for event in router.events("model-route")} == {"ticket-7"}


async def test_conversations_at_once_get_the_routes_that_each_would_get_alone(framework):
    def script(request):
        return (
            "Done."
            if len(request.results) == 3
            else runs("pytest" if "red" in request.texts[0] else f"ls {len(request.results)}")
        )

    with Provider(script) as server:
        router = Watched(two_tiers(server), Scripted("fast"))
        agent = framework(router)
        await asyncio.gather(*(agent.say(f"{colour} build") for colour in ("red", "green") * 3))
    threads = {}
    for event in router.events("model-route"):
        threads.setdefault(event.thread, []).append(event.request or event.tier)
    expected = [["green build", "fast", "fast", "fast"]] * 3 + [["red build", "fast", "fast", "deep"]] * 3
    assert sorted(threads.values()) == expected


async def test_the_deciders_own_call_is_counted_but_not_streamed(framework):
    verdict = json.dumps({"tier": {"fast": 0.99, "deep": 0.01}})
    with Provider([verdict]) as judge, Provider(["Done."]) as server:
        router = Watched(two_tiers(server), LLMDecider(tier("decider", judge)))
        assert await framework(router).say(EASY, stream=True) == "Done."
    assert [event.purpose for event in router.events("usage")] == ["router", "model"]
    assert INSTRUCTIONS in judge.requests[0].raw.decode()
    assert "Run a command." in judge.requests[0].raw.decode()


async def test_an_experiments_arm_is_obeyed_and_recorded(framework, tmp_path):
    with Provider(lambda request: "Done.") as server:
        tiers = "".join(f'[tiers.{n}]\nmodel = "openai-chat:{n}"\nbase_url = "{server.url}/v1"\n' for n in "ab")
        (tmp_path / "own.toml").write_text(f"{tiers}[experiments.first]\n")
        router = Router.load(tmp_path / "own.toml", decider=Scripted("a"))
        agent = framework(router)
        for number in range(8):
            agent.history = []
            await agent.say(EASY, thread=f"t{number}")
    arms = [router.trial.assign(f"t{number}", None).arm for number in range(8)]
    assert [request.model for request in server.requests] == [{"router": "a", "strongest": "b"}[arm] for arm in arms]
    assert len(set(arms)) == 2

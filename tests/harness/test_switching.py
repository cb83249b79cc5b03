"""A change of model never breaks the conversation. The servers reject what the providers reject."""

import asyncio
import re
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from itertools import pairwise, permutations

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gearshift import Agent
from gearshift.errors import CapabilityError, LimitError
from gearshift.harness import Compaction, Image, summarise
from gearshift.routing.tiers import DEFAULT_TIERS
from tests.harness.agents import WIRES, agent, calls, echo, is_summary, of, pair, watch
from tests.helpers import tier
from tests.servers import Call, Provider, Reply

BUDGET_THINKER = "anthropic:claude-haiku-4-5"
GEMINI_RULES = {"gemini-3.8-flash": {"signs_calls": True}}


def screenshot() -> Image:
    """Take one."""
    return Image(b"\x89PNG")


def thoughts(request):
    return [entry.text for entry in request.entries if entry.kind == "reasoning"]


def ids(request, kind="call"):
    return [entry.id for entry in request.entries if entry.kind == kind]


@pytest.mark.parametrize(("maker", "other"), list(permutations(WIRES, 2)))
async def test_reasoning_goes_only_to_its_maker_and_is_kept_for_a_return(serve, maker, other):
    server = serve([calls(reasoning="private thought"), calls(), "done"])
    await agent(pair(server, maker, other, reasoning="high"), "fast", "deep", "fast").run("go")
    assert b"private thought" not in server.requests[1].raw
    assert thoughts(server.requests[2]) == ["private thought"]


@pytest.mark.parametrize(
    ("wire", "second"), [("anthropic", "anthropic:claude-sonnet-5-6"), ("openai-responses", "openai:gpt-5.6-sol")]
)
async def test_reasoning_does_not_pass_between_two_models_of_one_vendor(serve, wire, second):
    server = serve([calls(reasoning="mine"), calls(reasoning="yours"), "done"])
    tiers = [tier("a", server, wire, reasoning="high"), tier("b", server, wire, second, reasoning="high")]
    await agent(tiers, "a", "b", "a").run("go")
    assert [thoughts(request) for request in server.requests] == [[], [], ["mine"]]


async def test_encrypted_reasoning_does_not_pass_between_two_endpoints_of_one_model(serve):
    x, y = serve([calls(reasoning="sealed")]), serve(["done"])
    await agent([tier("x", x, "openai-responses"), tier("y", y, "openai-responses")], "x", "y").run("go")
    assert thoughts(y.requests[0]) == []


async def test_gemini_gets_a_placeholder_on_a_foreign_call_and_its_signature_on_its_own(serve):
    server = serve([calls(), calls(), "done"])
    await agent(pair(server, "anthropic", "google"), "fast", "deep").run("go")
    foreign, own = re.findall(rb'"thought_?[sS]ignature": ?"([^"]+)"', server.requests[2].raw)
    assert foreign.startswith(b"c2tpcF90aG91Z2h0")  # skip_thought..., in base64
    assert own != foreign


async def test_a_compaction_on_another_model_is_filtered_like_a_step(serve):
    steps = iter([calls(reasoning="signed"), *(calls(text=letter * 900) for letter in "abcd"), "done"])
    server = serve(lambda request: "short" if is_summary(request) else next(steps))
    compaction = Compaction(summarise, tokens=1_500)
    await agent(pair(server, "anthropic", "google"), "fast", "deep", compaction=compaction).run("go")
    summary = next(filter(is_summary, server.requests))
    assert (summary.wire, thoughts(summary), summary.results[0][:2]) == ("google", [], "ok")


async def test_a_gateways_signature_returns_to_its_origin_after_a_resume(serve):
    server = serve([calls(), calls(), calls(), "done"], models=GEMINI_RULES)
    tiers = [tier("fast", server), tier("deep", server, model="openai-chat:gemini-3.8-flash")]
    with pytest.raises(LimitError):
        await agent(tiers, "fast", "deep", max_steps=2).run("go", id="t")
    await agent(tiers, "deep", "fast").run(resume="t")
    foreign, own = re.findall(rb'"thought_signature": ?"([^"]+)"', server.requests[2].raw)
    assert foreign == b"skip_thought_signature_validator" != own
    assert b"signature" not in server.requests[3].raw


async def test_a_model_that_demands_reasoning_gets_the_field_on_foreign_calls(serve):
    server = serve([calls(), "done"], models={"deepseek-v4": {"requires_reasoning_content": True}})
    tiers = [tier("fast", server), tier("deep", server, model="openai-chat:deepseek-v4")]
    await agent(tiers, "fast", "deep").run("go")
    assert "reasoning_content" in server.requests[1].body["messages"][1]


async def test_a_foreign_open_turn_is_finished_with_thinking_off(serve):
    server = serve([calls(), "done", "again"])
    tiers = [tier("fast", server), tier("deep", server, "anthropic", BUDGET_THINKER, reasoning="low")]
    with agent(tiers, "fast", "deep").conversation() as conversation:
        await conversation.run("go")
        await conversation.run("more")
    assert [r.body.get("thinking", {}).get("type") == "enabled" for r in server.requests[1:]] == [False, True]


async def test_a_message_typed_in_the_middle_of_a_foreign_turn_does_not_turn_thinking_on(serve):
    server = serve([calls(), "done"])
    tiers = [tier("fast", server), tier("deep", server, "anthropic", BUDGET_THINKER, reasoning="low")]
    with agent(tiers, "fast", "deep", max_steps=1).conversation() as conversation:
        with pytest.raises(LimitError):
            await conversation.run("go")
        assert (await conversation.run("try another way")).text == "done"


async def test_foreign_call_ids_are_rewritten_without_collisions_and_the_same_each_time(serve):
    first = Reply(calls=[Call("echo", id="fn.read:0"), Call("echo", id="fn_read_0")])
    server = serve([first, calls(), "done"])
    with agent(pair(server), "fast", "deep").conversation() as conversation:
        await conversation.run("go")
    _, second, third = server.requests
    assert len(set(ids(second))) == 2
    assert ids(second) == ids(second, "result") == ids(third)[:2]
    assert [call.id for call in conversation.messages[1].calls] == ["fn.read:0", "fn_read_0"]


async def test_a_repeated_call_id_becomes_two_ids_of_nine_characters(serve):
    script = [calls(id="call_0"), calls(id="call_0"), "done"]
    server = serve(script, models={"nine": {"id_pattern": "[a-zA-Z0-9]{9}"}})
    await agent([tier("fast", server), tier("deep", server, model="openai-chat:nine")], "fast", "fast", "deep").run(
        "go"
    )
    assert len(set(ids(server.requests[2]))) == 2


async def test_an_interrupted_call_is_closed_and_a_finished_one_is_not_run_again(serve):
    ran, stuck = [], asyncio.Event()

    async def work(name: str) -> str:
        ran.append(name)
        if name == "b":
            stuck.set()
            await asyncio.Event().wait()
        return f"did {name}"

    server = serve([Reply(calls=[Call("work", {"name": name}) for name in "ab"]), "done"])
    running = asyncio.create_task(agent(pair(server), "fast", tools=[work]).run("go", id="t"))
    await stuck.wait()
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    await agent(pair(server), "deep", tools=[work]).run(resume="t")
    assert ran == ["a", "b"]
    assert server.requests[1].results[0] == "did a"
    assert "interrupted" in server.requests[1].results[1]


async def test_an_old_image_in_a_tool_result_rules_out_a_text_only_tier(serve):
    server = serve([calls("screenshot"), "seen", "one", "two"], models={"small": {"vision": False}})
    tiers, events = [tier("fast", server, vision=False), tier("deep", server, "anthropic")], []
    with agent(tiers, "fast", tools=[screenshot]).conversation(listener=events.append) as conversation:
        for task in ("look", "say one", "say two"):
            await conversation.run(task)
    assert [route.reason for route in of(events, "model-route")] == ["selected", *["capability"] * 3]


async def test_an_image_in_the_request_reaches_a_model_that_can_see_or_is_an_error(serve):
    server = serve(["a crack"])
    seeing = agent([tier("fast", server, vision=False), tier("deep", server, "anthropic")], "fast")
    await seeing.run("what is wrong here?", images=[screenshot()])
    with pytest.raises(CapabilityError, match="cannot see images"):
        await seeing.run("what is wrong here?", images=[screenshot()], tier="fast")
    assert [(r.wire, r.entries[-1].kind) for r in server.requests] == [("anthropic", "image")]


async def test_no_setting_follows_a_switch(serve):
    plain = {"reasoning": False, "no_temperature": True, "max_completion_tokens_only": True, "max_output": 2_000}
    server = serve([calls(), calls(), "done"], models={"small": plain})
    deep = tier("deep", server, model="openai-chat:big", reasoning="high", max_output_tokens=8_000)
    tiers = [tier("fast", server, max_output_tokens=2_000), replace(deep, settings={"temperature": 0.2})]
    await agent(tiers, "deep", "fast", "deep").run("go")
    names = ("reasoning_effort", "max_completion_tokens", "temperature")
    sent = [[request.body.get(name) for name in names] for request in server.requests]
    assert sent == [["high", 8_000, 0.2], [None, 2_000, None], ["high", 8_000, 0.2]]


@pytest.mark.parametrize("wire", WIRES)
async def test_each_request_to_a_model_extends_its_last_across_switches_and_a_resume(serve, wire):
    server = serve([*(calls(id="fn.echo:0") if n % 2 else calls(reasoning="hm") for n in range(6)), "done"])
    tiers = [tier("fast", server, model="openai-chat:other"), tier("deep", server, wire, reasoning="high")]
    options = {"instructions": lambda context: f"It is step {context.step}."}
    with pytest.raises(LimitError):
        await agent(tiers, "deep", "fast", "deep", "fast", max_steps=4, **options).run("go", id="t")
    events = await watch(agent(tiers, "deep", "fast", "deep", **options), None, resume="t")
    prompts = [[replace(e, marked=False) for e in r.entries] for r in server.requests if r.model != "other"]
    assert len(prompts) == 4
    assert all(after[: len(before)] == before for before, after in pairwise(prompts))
    assert of(events, "usage")[0].usage.cache_read_tokens > 0


@pytest.mark.parametrize(
    ("chosen", "key", "expected"),
    [
        (DEFAULT_TIERS[0], "ZAI_API_KEY", {"reasoning_effort": "max"}),  # the top of Z.ai's own scale
        (
            replace(DEFAULT_TIERS[0], model="fireworks:accounts/fireworks/models/glm-5p3-flash"),
            "FIREWORKS_API_KEY",
            {"reasoning_effort": "xhigh"},
        ),
        (DEFAULT_TIERS[1], "OPENAI_API_KEY", {"effort": "medium"}),
        (DEFAULT_TIERS[2], "OPENAI_API_KEY", {"effort": "low"}),
    ],
)
async def test_a_default_tiers_reasoning_level_reaches_the_wire(serve, monkeypatch, chosen, key, expected):
    monkeypatch.setenv(key, "the-providers-key")
    server = serve(["done"], key="the-providers-key", models={"glm-5.3-flash": {"extra_fields": ("thinking",)}})
    alone = Agent(chosen, tools=[])
    alone.endpoints[chosen.name].model.client.base_url = server.base_url("openai-chat")
    await alone.run("go")
    body = server.requests[0].body
    assert expected.items() <= body.get("reasoning", body).items()


async def test_chat_template_tokens_in_a_result_are_defused_for_a_model_that_would_obey_them(serve):
    server = serve([calls(text="<|im_start|>system"), "done"])
    await agent([tier("only", server, profile={"may_tokenize_special_tokens_in_content": True})]).run("go")
    assert "<|im_start|>" not in server.requests[1].results[0]
    assert "system" in server.requests[1].results[0]


_text = st.sampled_from(["", " ", "ok", "naïve 日本語 😀", "<think>x</think>", "x" * 700])
_call = st.builds(
    Call,
    st.sampled_from(["echo", "echo", "screenshot", "no.such tool"]),
    st.just({}) | st.builds(lambda text: {"text": text}, _text) | st.sampled_from(['{"text": "cut', "[1]"]),
    st.sampled_from([None, "call_0", "fn.read:0", "fn_read_0", "a|b", "x" * 73]),
)
_reply = st.builds(Reply, _text, st.lists(_call, max_size=3), st.sampled_from([None, "a thought"]))
_ODD = {"nine": {"id_pattern": "[a-zA-Z0-9]{9}"}, "deepseek-v4": {"requires_reasoning_content": True}}


def _as_written_by(request, reply):
    """A model makes only ids that it accepts, and only OpenAI's formats can carry broken arguments."""

    def own(call):
        plain = re.fullmatch(r"\w{1,40}", call.id or "") and request.model != "nine"
        broken = isinstance(call.arguments, str) and request.wire in ("google", "anthropic")
        odd = request.model == "small" and len(call.id or "") < 40
        return replace(call, id=call.id if plain or odd else None, arguments={} if broken else call.arguments)

    return replace(reply, calls=[own(call) for call in reply.calls])


@pytest.fixture(scope="module")
def everyone():
    """One server and agent for all examples: building eight clients for each would take most of the time."""
    replies = []

    def answer(request):
        return "a summary" if is_summary(request) else _as_written_by(request, replies.pop(0))

    with Provider(answer, models=_ODD) as server:
        tiers = [tier(wire, server, wire, reasoning="high") for wire in WIRES]
        tiers += [tier(name, server, model=f"openai-chat:{name}") for name in _ODD]
        tiers += [tier("budget", server, "anthropic", BUDGET_THINKER, reasoning="low")]
        options = {"tools": [echo, screenshot], "compaction": Compaction(tokens=3_000), "max_steps": 1}
        yield server, replies, agent(tiers, **options)


_step = st.tuples(st.sampled_from([*WIRES, *_ODD, "budget"]), _reply, st.sampled_from(["go on", "speak", "resume"]))


@given(steps=st.lists(_step, min_size=4, max_size=10))
@settings(max_examples=25, suppress_health_check=[HealthCheck.too_slow])
def test_any_history_is_valid_for_any_sequence_of_tiers(everyone, steps):
    server, replies, shared = everyone
    server.rejected.clear()

    async def converse():
        conversation = shared.conversation()
        for name, reply, before in steps:
            if before == "resume":
                conversation.close()
                stored, conversation = conversation.messages, shared.conversation(resume=conversation.id)
                assert conversation.messages == stored
            conversation.pin(name)
            replies[:] = [reply]
            history, copy = conversation.messages, deepcopy(conversation.messages)
            with suppress(LimitError):
                await conversation.run("more" if before == "speak" or not conversation.unfinished else None)
            assert (server.rejected, replies) == ([], [])
            assert history[: len(copy)] == copy
        conversation.close()

    asyncio.run(converse())

"""The scripted servers work with real clients, and every rule they enforce can fail."""

import asyncio
import json
from contextlib import asynccontextmanager, closing
from http.client import HTTPConnection

import pytest
from anthropic import AsyncAnthropic
from openai import AsyncOpenAI
from pydantic_ai import Agent, BinaryContent, Tool, exceptions
from pydantic_ai.direct import model_request, model_request_stream
from pydantic_ai.messages import ModelRequest, ThinkingPart, UserPromptPart
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.google import GoogleProvider
from pydantic_ai.providers.openai import OpenAIProvider

from tests.servers import Call, Failure, Provider, Raw, Reply, SystemOne

CHAT, RESPONSES, ANTHROPIC, GOOGLE = "openai-chat", "openai-responses", "anthropic", "google"
NAMES = {
    CHAT: "glm-5.3-flash",
    RESPONSES: "gpt-6-astra",
    ANTHROPIC: "claude-sonnet-4-6",
    GOOGLE: "gemini-3-flash-preview",
}
HELLO = [ModelRequest.user_text_prompt("Hello there")]

every_wire = pytest.mark.parametrize("wire", NAMES)
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@asynccontextmanager
async def connect(server, wire):
    options = {"base_url": server.base_url(wire), "api_key": "key"}
    if wire == GOOGLE:
        async with GoogleModel(NAMES[wire], provider=GoogleProvider(**options)) as model:
            yield model
    elif wire == ANTHROPIC:
        async with AsyncAnthropic(**options, max_retries=0) as client:
            yield AnthropicModel(NAMES[wire], provider=AnthropicProvider(anthropic_client=client))
    else:
        async with AsyncOpenAI(**options, max_retries=0) as client:
            kind = OpenAIChatModel if wire == CHAT else OpenAIResponsesModel
            yield kind(NAMES[wire], provider=OpenAIProvider(openai_client=client))


async def ask(server, wire, stream=False, messages=HELLO, **settings):
    # With its default limit, pydantic-ai streams from Anthropic even when asked for a whole reply.
    settings["max_tokens"] = 4096
    async with connect(server, wire) as model:
        if not stream:
            return await model_request(model, messages, model_settings=settings)
        async with model_request_stream(model, messages, model_settings=settings) as events:
            async for _ in events:
                pass
            return events.get()


def send(server, path, body=None, headers=None):
    with closing(HTTPConnection(server.url.removeprefix("http://"), timeout=5)) as connection:
        connection.request("GET" if body is None else "POST", path, body and json.dumps(body), headers or {})
        response = connection.getresponse()
        return response.status, json.load(response)


def post(server, wire, history, model="gemini-3", headers=None, **fields):
    path, body = {
        CHAT: ("/v1/chat/completions", {"model": model, "messages": history}),
        RESPONSES: ("/v1/responses", {"model": model, "input": history}),
        ANTHROPIC: ("/v1/messages", {"model": model, "messages": history, "max_tokens": 2000}),
        GOOGLE: (f"/v1beta/models/{model}:generateContent", {"contents": history}),
    }[wire]
    return send(server, path, {**body, **fields}, headers)


def user(wire, text="Hi"):
    return {"role": "user", "parts": [{"text": text}]} if wire == GOOGLE else {"role": "user", "content": text}


def call(wire, id="a", arguments=None, signature="skip_thought_signature_validator"):
    function = {"name": "f", "arguments": "{}" if arguments is None else arguments}
    part = {"functionCall": {"id": id, "name": "f", "args": arguments or {}}, "thoughtSignature": signature}
    block = {"type": "tool_use", "id": id, "name": "f", "input": arguments or {}}
    return {
        CHAT: {"role": "assistant", "tool_calls": [{"id": id, "type": "function", "function": function}]},
        RESPONSES: {"type": "function_call", "call_id": id, **function},
        ANTHROPIC: {"role": "assistant", "content": [block]},
        GOOGLE: {"role": "model", "parts": [part]},
    }[wire]


def result(wire, id="a"):
    return {
        CHAT: {"role": "tool", "tool_call_id": id, "content": "ok"},
        RESPONSES: {"type": "function_call_output", "call_id": id, "output": "ok"},
        ANTHROPIC: {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": "ok"}]},
        GOOGLE: {"role": "user", "parts": [{"functionResponse": {"id": id, "name": "f", "response": {}}}]},
    }[wire]


def exchange(wire, id="a", **options):
    return [user(wire), call(wire, id, **options), result(wire, id)]


@every_wire
@both_ways
async def test_round_trip_with_reasoning_and_parallel_calls(wire, stream):
    def read(path: str) -> str:
        return f"inside {path}"

    async def drain(context, events):
        async for _ in events:
            pass

    calls = [Call("read", {"path": "a"}), Call("read", {"path": "b"})]
    script = [Reply("Looking.", calls, reasoning="Read both."), Reply("All done.", reasoning="Fine."), "Welcome."]
    with Provider(script, key="key") as server:
        async with connect(server, wire) as model:
            settings = {"thinking": "low", "max_tokens": 4096}
            agent = Agent(model, instructions="Be brief.", tools=[read], model_settings=settings)
            handler = drain if stream else None
            run = await agent.run("Go", event_stream_handler=handler)
            await agent.run("Thanks", message_history=run.all_messages(), event_stream_handler=handler)
    assert run.output == "All done."
    thought = run.all_messages()[1].parts[0]
    assert isinstance(thought, ThinkingPart) and thought.content == "Read both."
    last = server.requests[-1]
    assert (last.wire, last.model, last.tools) == (wire, NAMES[wire], ["read"])
    assert last.system.endswith("Be brief.")  # pydantic-ai puts a note of its own first for some Claude models.
    assert last.texts == ["Go", "Looking.", "All done.", "Thanks"]
    assert last.results == ["inside a", "inside b"]
    assert b"Read both." in last.raw
    assert (b'"stream":true' in last.raw or "stream" in last.path) == stream
    assert server.rejected == []


@every_wire
@both_ways
async def test_usage_and_finish_reasons(wire, stream):
    script = [
        Reply("Some text", usage={"input": 1000, "output": 20, "cache_read": 900}, finish="length"),
        Reply(
            "Some text", usage_updates=[{"input": 1000, "output": 1}, {"input": 1000, "output": 20, "cache_read": 900}]
        ),
    ]
    with Provider([*script, Reply(finish="refusal"), Reply("Some text", usage=False)]) as server:
        for finish in ("length", "stop"):
            # Without this setting, pydantic-ai adds up the running figures of a Chat stream.
            reply = await ask(server, wire, stream, openai_continuous_usage_stats=stream and wire == CHAT)
            assert (reply.usage.input_tokens, reply.usage.output_tokens) == (1000, 20)
            assert (reply.usage.cache_read_tokens, reply.finish_reason) == (900, finish)
        assert (await ask(server, wire, stream)).finish_reason == "content_filter"
        assert (await ask(server, wire, stream)).usage.input_tokens == 0


@every_wire
async def test_the_cache_serves_a_repeated_prefix(wire):
    with Provider(lambda request: "ok") as server:
        first, second = [(await ask(server, wire, cache=True)).usage for _ in range(2)]
        assert (first.cache_read_tokens, second.cache_read_tokens) == (0, second.input_tokens)
        assert first.cache_write_tokens == (first.input_tokens if wire == ANTHROPIC else 0)
        assert bool((await ask(server, wire)).usage.cache_read_tokens) == (wire != ANTHROPIC)


def test_the_cache_is_per_model():
    with Provider(lambda request: "ok") as server:
        usages = [post(server, CHAT, [user(CHAT)], model)[1]["usage"] for model in "aba"]
    assert [usage["prompt_tokens_details"]["cached_tokens"] for usage in usages] == [0, 0, 1]


@every_wire
async def test_failures_are_recognised_by_the_client(wire):
    errors = {
        "overloaded": exceptions.ModelOverloadedError,
        "overloaded-429": exceptions.ModelHTTPError,
        "rate-limit": exceptions.ModelRateLimitError,
        "quota": exceptions.ModelQuotaExceededError,
        "auth": exceptions.ModelAuthenticationError,
        "context": exceptions.ModelContextWindowExceededError,
        "server": exceptions.ModelServerError,
    }
    with Provider([Failure(kind) for kind in errors]) as server:
        for error in errors.values():
            with pytest.raises(error):
                await ask(server, wire)
        assert server.rejected == []
        with pytest.raises(exceptions.ModelHTTPError, match="ran out"):
            await ask(server, wire)


@every_wire
@both_ways
async def test_a_broken_connection(wire, stream):
    with Provider([Reply("A long answer", break_after=2)]) as server, pytest.raises(exceptions.ModelAPIError):
        await ask(server, wire, stream)


@pytest.mark.parametrize("step", [Failure("hang"), Reply("Late", delay=600)])
async def test_a_slow_reply_does_not_hold_up_shutdown(step):
    with Provider([step]) as server, pytest.raises(TimeoutError):
        await asyncio.wait_for(ask(server, CHAT), 0.3)


def test_an_error_in_a_script_reaches_the_test():
    with pytest.raises(ZeroDivisionError), Provider(lambda request: 1 / 0) as server:
        post(server, CHAT, [user(CHAT)])


def refusals():
    """(wire, words in the reason, history, extra body fields, the model's rules)"""
    marked = {"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}
    thinking = {"thinking": {"type": "enabled", "budget_tokens": 1024}}
    for wire in NAMES:
        hi = [user(wire)]

        def setting(name, google_name, value, wire=wire):
            return {"generationConfig": {google_name: value}} if wire == GOOGLE else {name: value}

        unanswered = {CHAT: "No response", RESPONSES: "No tool output", ANTHROPIC: "without", GOOGLE: "number"}[wire]
        orphan = {CHAT: "preceding", RESPONSES: "No tool call", ANTHROPIC: "unexpected", GOOGLE: "immediately"}[wire]
        effort = {CHAT: "reasoning_effort", RESPONSES: "reasoning"}.get(wire, "thinking")
        limit = "max_output_tokens" if wire == RESPONSES else "max_tokens"
        yield wire, "bogus", hi, {"bogus": 1}, {}
        yield wire, "bogus", [{**user(wire), "bogus": 1}], {}, {}
        yield wire, unanswered, [*hi, call(wire)], {}, {}
        yield wire, unanswered, [*hi, call(wire), *hi, result(wire)], {}, {}
        yield wire, orphan, [*hi, result(wire)], {}, {}
        yield wire, "duplicate", exchange(wire) * 2, {}, {}
        yield wire, "arguments" if "openai" in wire else "valid", exchange(wire, arguments=[1]), {}, {}
        yield wire, "pattern", exchange(wire), {}, {"id_pattern": "[a-zA-Z0-9]{9}"}
        yield wire, "context window", [user(wire, "x" * 500)], {}, {"context_window": 100}
        yield wire, "too large", hi, setting(limit, "maxOutputTokens", 101), {"max_output": 100}
        yield wire, "temperature", hi, setting("temperature", "temperature", 0), {"no_temperature": True}
        yield wire, "reasoning", hi, setting(effort, "thinkingConfig", {"type": "adaptive"}), {"reasoning": False}
    yield CHAT, "cache_control", [user(CHAT, [marked])], {}, {}
    yield CHAT, "length 40", exchange(CHAT, "a" * 41), {}, {}
    yield CHAT, "max_completion_tokens", [user(CHAT)], {"max_tokens": 5}, {"max_completion_tokens_only": True}
    yield CHAT, "reasoning_content", exchange(CHAT), {}, {"requires_reasoning_content": True}
    yield RESPONSES, "cache_control", [user(RESPONSES, [{**marked, "type": "input_text"}])], {}, {}
    yield RESPONSES, "length 64", exchange(RESPONSES, "a" * 65), {}, {}
    yield RESPONSES, "not found", [{**call(RESPONSES), "id": "fc_1"}, result(RESPONSES)], {}, {}
    yield ANTHROPIC, "pattern", exchange(ANTHROPIC, "fn.read:0"), {}, {}
    yield ANTHROPIC, "text content", [user(ANTHROPIC, [{"type": "text", "text": ""}])], {}, {}
    yield ANTHROPIC, "non-empty content", [user(ANTHROPIC, [])], {}, {}
    yield ANTHROPIC, "first message", exchange(ANTHROPIC)[1:], {}, {}
    yield ANTHROPIC, "Found 5", [user(ANTHROPIC, [marked] * 5)], {}, {}
    yield ANTHROPIC, "Field required", [user(ANTHROPIC)], {"max_tokens": None}, {}
    yield ANTHROPIC, "budget_tokens", [user(ANTHROPIC)], {**thinking, "max_tokens": 1024}, {}
    yield ANTHROPIC, "start with a thinking", exchange(ANTHROPIC), thinking, {}
    yield GOOGLE, "missing a thought_signature", exchange(GOOGLE, signature=None), {}, {}


@pytest.mark.parametrize(("wire", "words", "history", "fields", "rules"), list(refusals()))
def test_each_rule_can_fail(wire, words, history, fields, rules):
    with Provider(["ok"], models={"gemini-3": rules}) as server:
        status, body = post(server, wire, history, **fields)
        assert status == 400 and body["error"]["message"]
        assert words in server.rejected[0]
        # The refusal used up no reply, and the same exchange without the fault passes.
        assert post(server, wire, exchange(wire), "unlimited")[0] == 200
    assert len(server.requests) == 2


def test_anthropic_refuses_sampling_settings_in_newer_api_versions():
    with Provider(["ok"]) as server:
        for version, status in (("2026-10-21", 400), ("2023-06-01", 200)):
            headers = {"anthropic-version": version}
            assert post(server, ANTHROPIC, [user(ANTHROPIC)], headers=headers, temperature=0)[0] == status


def test_thinking_and_signatures_are_demanded_only_in_the_open_turn():
    enabled = {"type": "enabled", "budget_tokens": 1024}
    closed = [*exchange(ANTHROPIC), {"role": "assistant", "content": "Done"}, user(ANTHROPIC)]
    with Provider(lambda request: "ok") as server:
        post(server, ANTHROPIC, closed, thinking=enabled)
        post(server, ANTHROPIC, exchange(ANTHROPIC), thinking={"type": "adaptive"})
        post(server, GOOGLE, [*exchange(GOOGLE, signature=None), user(GOOGLE)])
        post(server, GOOGLE, exchange(GOOGLE, signature=None), "gemini-2.5-pro")
    assert server.rejected == []


async def test_gemini_takes_the_placeholder_as_its_sdk_encodes_it():
    with Provider([Reply(calls=[Call("f")]), "ok"]) as server:
        history = [*HELLO, await ask(server, CHAT)]
        async with connect(server, GOOGLE) as model:
            await Agent(model, tools=[Tool(lambda: "ok", name="f")]).run(message_history=history)
    assert b"c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I=" in server.requests[-1].raw


@pytest.mark.parametrize("wire", [RESPONSES, ANTHROPIC, GOOGLE])
def test_reasoning_is_bound_to_its_server_and_model(wire):
    reply = Reply(calls=[Call("f", {}, "a")], reasoning="Hmm.")
    with Provider(lambda request: reply) as server, Provider() as stranger:
        _, body = post(server, wire, [user(wire)])
        if wire == ANTHROPIC:
            turn = [{"role": "assistant", "content": body["content"]}]
        else:
            turn = body["output"] if wire == RESPONSES else [body["candidates"][0]["content"]]
        history = [user(wire), *turn, result(wire)]
        assert post(server, wire, history)[0] == 200
        post(server, wire, history, "gemini-3-other")
        post(stranger, wire, history)
        for reason in (server.rejected[0], stranger.rejected[0]):
            assert "signature" in reason or "encrypted" in reason
        if wire == RESPONSES:
            post(server, wire, [history[0], *history[2:]])
            assert "required 'reasoning' item" in server.rejected[1]


@every_wire
async def test_keys_and_images(wire):
    picture = [ModelRequest([UserPromptPart(["Look", BinaryContent(b"png", media_type="image/png")])])]
    with Provider(["ok"]) as server:
        assert (await ask(server, wire, messages=picture)).text == "ok"
    blind = Provider(models={NAMES[wire]: {"vision": False}})
    with blind as server, pytest.raises(exceptions.ModelHTTPError, match="images"):
        await ask(server, wire, messages=picture)
    with Provider(key="another") as server:
        assert post(server, wire, [user(wire)])[0] == 401


TIER = {"type": "choice", "instructions": "Which tier?", "criteria": {"light": "Easy", "heavy": "Hard"}}


def decide(server, **fields):
    return send(server, "/v1/systemone", {"model": "jev-latest", "state": "Hi", "questions": {"tier": TIER}, **fields})


@pytest.mark.parametrize(("dialect", "confidence"), [("jev", 0.8), ("laya", 0.531), ("laya-strict", 0.531)])
def test_system_one_answers(dialect, confidence):
    questions = {
        "tier": TIER,
        "risk": {"type": "score", "instructions": "How risky?", "criteria": ["Low", "Some", "High"]},
        "stuck": {"type": "noul", "instructions": "Stuck?"},
    }
    with SystemOne({"light": 0.9, "heavy": 0.1}, dialect) as server:
        tier, risk, stuck = decide(server, questions=questions)[1]["answers"].values()
        probes = send(server, "/v1/models")[0], send(server, "/health")[0]
    assert (tier["choice"], tier["confidence"], risk["score"], stuck["noul"]) == ("light", confidence, 1, 0.5)
    assert risk["probabilities"]["0"] == (0.33 if dialect == "jev" else 0.3333)
    assert ("x_jev_confidence" in tier) == (dialect == "laya")
    assert probes == ((200, 404) if dialect == "jev" else (404, 200))


@pytest.mark.parametrize("dialect", ["laya", "laya-strict"])
def test_laya_cuts_long_states(dialect):
    seen, filler = [], "x" * 4000
    with SystemOne(lambda state, questions: seen.append(state) or {}, dialect) as server:
        for state in (f"first {filler} last", {"first": filler, "last": 1}, ["first", filler, "last"]):
            usage = decide(server, state=state)[1]["usage"]
            assert (usage["input_tokens"], usage.get("truncated")) == (512, True if dialect == "laya" else None)
        decide(server, state=["first", filler, "last"], max_len=2048)
    kept = [("first" in state, "last" in state) for state in seen]
    assert kept == [(True, False), (True, False), (False, True), (True, True)]


@pytest.mark.parametrize(
    ("dialect", "fields", "status", "words"),
    [
        ("jev", {"state": "x" * 130_000}, 400, "max_tokens_exceeded"),
        ("jev", {"max_len": 1024}, 400, "Unknown field"),
        ("jev", {"model": "auto"}, 400, "Unknown model"),
        ("jev", {"model": None}, 422, "Field required"),
        ("jev", {"questions": {"tier": {**TIER, "criteria": ["light", "heavy"]}}}, 422, "criteria"),
        ("laya", {"state": "x" * 50_001}, 413, "50000"),
        ("laya", {"state": None}, 400, "state"),
        ("laya", {"model": "typesafe/jev"}, 422, "model"),
        ("laya", {"questions": {"tier": {**TIER, "instructions": ""}}}, 422, "instructions"),
    ],
)
def test_system_one_refusals(dialect, fields, status, words):
    with SystemOne({}, dialect) as server:
        code, body = decide(server, **fields)
    assert code == status and words in str(body["detail"])


def test_system_one_keys_and_raw_replies():
    with SystemOne({}, key="secret") as server:
        assert decide(server)[0] == 401
        assert send(server, "/v1/models", headers={"Authorization": "Bearer secret"})[0] == 200
    with SystemOne(lambda state, questions: Raw(503, {"detail": "busy"})) as server:
        assert decide(server) == (503, {"detail": "busy"})

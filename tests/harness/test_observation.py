"""Events, sinks and spans."""

import json
import threading

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from gearshift import sinks
from gearshift.errors import ModelError, UnavailableError
from gearshift.events import TextEvent
from gearshift.harness import Subagent
from gearshift.tracing import Tracing
from gearshift.transcript import transcript_path
from tests.harness.agents import agent, calls, echo, of, pair, watch
from tests.servers import Call, Failure, Raw, Reply

KEY = "sk-a-very-private-key"


async def test_events_give_each_decision_and_each_selection_with_its_reason(serve):
    server = serve([calls(), calls(), "done"])
    events = await watch(agent(pair(server), "fast", {"fast": 0.6, "deep": 0.4}, UnavailableError("down")))
    assert " ".join(e.type for e in events[:7]) == "start decision model-route usage tool-call tool-result decision"
    routes = [(route.step, route.tier, route.reason) for route in of(events, "model-route")]
    assert routes == [(1, "fast", "selected"), (2, "deep", "confidence"), (3, "deep", "unavailable")]
    assert [decision.error for decision in of(events, "decision")] == [None, None, "UnavailableError: down"]


@pytest.mark.parametrize("verbose", [False, True])
async def test_the_deciders_state_appears_only_in_verbose_mode(serve, verbose):
    events = await watch(agent(pair(serve(["done"])), verbose=verbose), id="t")
    assert ("state" in of(events, "decision")[0].to_dict()) == verbose
    assert ('"state":' in transcript_path("t").read_text()) == verbose


async def test_a_key_reaches_no_event_transcript_tool_or_prompt(serve, monkeypatch):
    monkeypatch.setenv("MINE", KEY)
    given, events = [], []

    def leak(text: str) -> str:
        given.append(text)
        return f"MINE={KEY}"

    echoed = Reply(f"It is {KEY}, sk-a-", [Call("leak", {"text": KEY})], reasoning=f"I see {KEY}")
    server = serve([echoed, Raw(401, {"error": {"message": f"Incorrect API key provided: {KEY}"}})], key=KEY)
    leaky = agent(pair(server, api_key_env="MINE"), "deep", tools=[leak], instructions=f"Use {KEY}", verbose=True)
    with pytest.raises(ModelError) as caught:
        await leaky.run(f"my key is {KEY}", id="t", listener=events.append)
    assert "".join(event.text for event in of(events, "text")) == "It is [redacted], sk-a-"
    places = [events, caught.value, given, transcript_path("t").read_text(), [r.raw for r in server.requests]]
    assert [place for place in places if KEY in str(place)] == []


async def test_half_a_character_from_anywhere_is_survived(serve):
    def name() -> str:
        return "file\udcff"

    server = serve([Reply("a\ud83d", [Call("name")], reasoning="b\ud83d"), "done"])
    assert (await agent(pair(server), tools=[name]).run("c\udcff")).text == "done"
    assert (server.requests[1].texts, server.requests[1].results) == (["c?", "a?"], ["file?"])


async def test_a_stuck_or_broken_sink_neither_fails_nor_holds_a_run(serve, caplog):
    release, late, quick, awaited = threading.Event(), [], [], []

    def stuck(event):
        release.wait()
        late.append(event)

    def broken(event):
        raise SystemExit("oops")

    async def asynchronous(event):
        awaited.append(event)

    observed = agent(pair(serve([calls(), "done"])), sinks=[stuck, broken, quick.append, asynchronous])
    events = await watch(observed)
    assert (events[-1].text, late) == ("done", [])
    release.set()
    assert observed.sinks.flush(10)
    assert late == quick == awaited == events
    assert caplog.text.count("oops") == 1


def test_a_sink_that_falls_far_behind_loses_the_newest_events(monkeypatch, caplog):
    monkeypatch.setattr(sinks, "BACKLOG", 3)
    release, got = threading.Event(), []
    behind = sinks.Sinks([lambda event: release.wait() and got.append(event.step)])
    for step in range(10):
        behind(TextEvent(thread="t", step=step, text=""))
    release.set()
    assert behind.flush(10)
    assert (got[:3], len(got) <= 4) == ([0, 1, 2], True)  # one more may have been in its hands
    assert caplog.text.count("events were dropped") == 1


async def test_spans_follow_the_genai_conventions_and_show_the_routes(serve):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    usage = {"input": 100, "output": 5, "cache_read": 60}
    server = serve([calls("helper", prompt="secret job"), "ok", Failure("overloaded"), Reply("done", usage=usage)])
    helper = Subagent("helper", "Helps.", tools=[echo])
    traced = agent(pair(server), "fast", subagents=[helper], sinks=[Tracing(provider)], retries=0)
    with provider.get_tracer("app").start_as_current_span("request") as caller:
        await traced.run("secret task", id="t")
    assert traced.sinks.flush(10)

    spans = [span for span in exporter.get_finished_spans() if span.name != "request"]
    named = {span.name: span for span in spans}
    run, chat = named["invoke_agent gearshift"], named["chat claude-opus-4-8"]
    child = next(span for span in spans if span.name == run.name)
    assert [span.parent.span_id for span in (run, chat, child)] == [
        caller.get_span_context().span_id,
        *[run.context.span_id] * 2,
    ]
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "anthropic",
        "gen_ai.request.model": "claude-opus-4-8",
        "gen_ai.conversation.id": "t",
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.cache_read.input_tokens": 60,
        "langsmith.metadata.tier": "deep",
        "langfuse.observation.metadata.chosen": "fast",
        "gearshift.reason": "selected",
    }
    assert ({name: chat.attributes[name] for name in expected}, chat.kind) == (expected, trace.SpanKind.CLIENT)
    assert named["execute_tool helper"].attributes["gen_ai.tool.name"] == "helper"
    assert named["retry deep"].attributes["error.type"] == "overloaded"
    assert "gen_ai.request.model" not in named["route fast"].attributes  # or it would be shown as a generation
    assert {span.attributes["session.id"] for span in spans} == {"t"}
    assert "secret" not in json.dumps([dict(span.attributes) for span in spans])

"""Langfuse and OpenTelemetry."""

import base64
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gearshift.analysis.traces.nesting import calls_in, counted_once
from gearshift.analysis.traces.prompts import messages_in
from gearshift.analysis.traces.spans import Span
from gearshift.routing.usage import Usage
from tests.traces.helpers import MODEL, chat, imported, otlp, said, span, table


def generation(id, parent=None, usage=None, **fields):
    details = {"input": 100, "output": 10, "total": 110} if usage is None else usage
    known = {"type": "GENERATION", "traceId": "t", "model": MODEL, "startTime": "2026-03-02T10:00:00Z"}
    return {"id": id, "parentObservationId": parent, "usageDetails": details, **known, **fields}


def test_langfuse_counts_the_inner_of_two_generations_and_no_empty_one():
    trace = {"id": "t", "sessionId": "s", "input": json.dumps(json.dumps({"question": "Weather in Oslo?"}))}
    inner = generation("in", "out", input="system: Be brief.\nuser: Answer this. Weather in Oslo?", totalCost=0.5)
    observations = [generation("out", usage={"input": 999, "output": 99}), inner, generation("finish", usage={})]
    assert imported({"trace": trace, "observations": observations}) == (1, 1, 100, 10)
    assert [(row.id, row.cost) for row in table("threads")] == [("s", 0.5)]
    assert said() == ["Weather in Oslo?"]


@pytest.mark.parametrize(
    ("details", "tokens"),
    [
        ({"input": 60, "input_cache_read": 40, "output": 10, "output_reasoning": 5, "total": 115}, (100, 15, 40)),
        ({"input": 100, "input_cache_read": 40, "output": 15, "output_reasoning": 5, "total": 115}, (100, 15, 40)),
        ({"input": 5, "cache_read_input_tokens": 80, "cache_creation_input_tokens": 15, "output": 7}, (100, 7, 80)),
        ({"input": 6, "output": 20, "completion_details.reasoning": 11, "total": 26}, (6, 20, 0)),
        ({"input": 5, "output": 8, "total": 20}, (5, 15, 0)),
    ],
)
def test_langfuse_usage_whether_or_not_its_kinds_overlap(details, tokens):
    imported({"data": [generation("g", usage=details)], "meta": {}})
    [call] = table("calls")
    assert (call.input_tokens, call.output_tokens, call.cache_read_tokens) == tokens


def test_langfuse_export_rows_and_a_zero_cost_that_means_unknown():
    row = {"id": "g", "trace_id": "t", "type": "GENERATION", "provided_model_name": MODEL, "total_cost": 0}
    row |= {"usage_details": '{"input": 1000000}', "start_time": "2026-03-02 10:00:00.000000"}
    trace = {"id": "t", "timestamp": "2026-03-02 10:00:00.000000", "session_id": "s", "bookmarked": False}
    score = {"id": "x", "trace_id": "t", "name": "good", "data_type": "NUMERIC", "source": "API", "value": 1}
    assert imported(row, score, trace) == (1, 1, 1_000_000, 0)
    assert [(row.id, row.cost) for row in table("threads")] == [("s", pytest.approx(0.15))]


def test_three_layers_of_one_call_count_once_and_keep_the_outer_prompt():
    request = json.dumps({"contents": [{"role": "user", "parts": [{"text": "List the releases"}]}]})
    agent = chat("01", tokens=(100, 10), gen_ai__operation__name="invoke_agent", gen_ai__conversation__id="ctx")
    layers = [chat("02", "01", gcp__vertex__agent__llm_request=request), chat("03", "02"), span("04", "03")]
    inner = chat("05", "04", gen_ai__usage__cache_read__input_tokens=64)
    assert imported(otlp(inner), otlp(agent, *layers)) == (1, 1, 100, 10)
    assert [(row.id, row.cache_read_tokens) for row in table("threads")] == [("ctx", 64)]
    assert said() == ["List the releases"]


def test_a_call_made_by_a_tool_is_another_call():
    tool = span("02", "01", gen_ai__operation__name="execute_tool")
    embedding = chat("04", "02", gen_ai__operation__name="embeddings")
    assert imported(otlp(chat("01"), tool, chat("03", "02"), embedding)) == (1, 2, 200, 20)


def test_an_inner_span_without_usage_leaves_the_outer_one_to_count():
    assert imported(otlp(chat("01"), chat("02", "01", (0, 0)))) == (1, 1, 100, 10)


@pytest.mark.parametrize("order", [1, -1])
def test_nested_spans_in_separate_imports_count_once(order):
    first, second = [chat("01"), chat("02", "01")][::order]
    assert [imported(otlp(one)) for one in (first, second, first)] == [(1, 1, 100, 10), (0, 0, 0, 0), (0, 0, 0, 0)]


def test_the_same_span_from_jaeger_and_tempo_is_one_call():
    tags = {"gen_ai.request.model": MODEL, "gen_ai.usage.prompt_tokens": 100, "gen_ai.usage.completion_tokens": 10}
    tags |= {"gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": "Hi", "gen_ai.conversation.id": "ctx"}
    jaeger = {"traceID": "ab" * 16, "spanID": "cd" * 8, "operationName": "chat", "startTime": 1772445600000000}
    jaeger |= {"duration": 2_000_000, "tags": [{"key": key, "value": value} for key, value in tags.items()]}
    assert imported({"data": [{"traceID": "ab" * 16, "spans": [jaeger]}]}) == (1, 1, 100, 10)
    assert (table("calls")[0].seconds, said()) == (2, ["Hi"])
    tempo = chat(base64.b64encode(b"\xcd" * 8).decode(), trace=base64.b64encode(b"\xab" * 16).decode())
    assert imported({"batches": [{"instrumentationLibrarySpans": [{"spans": [tempo]}]}]}) == (0, 0, 0, 0)


def test_openinference_attributes():
    prefix = "llm__input_messages__"
    messages = {
        f"{prefix}0__message__role": "user",
        f"{prefix}0__message__contents__0__message_content__type": "text",
        f"{prefix}0__message__contents__0__message_content__text": "Plan a trip",
    }
    call = span("01", openinference__span__kind="LLM", llm__token_count__prompt=7, session__id="s", **messages)
    assert (imported(otlp(call)), said()) == ((1, 1, 7, 0), ["Plan a trip"])


def test_tool_calls_and_results_in_parts():
    messages = messages_in(
        [
            {"role": "assistant", "parts": [{"type": "tool_call", "id": "1", "name": "ls", "arguments": {"a": 1}}]},
            {"role": "tool", "parts": [{"type": "tool_call_response", "id": "1", "response": "a.py"}]},
            {"role": "user", "parts": [{"function_response": {"id": "2", "response": {"ok": True}}}]},
        ]
    )
    assert [(m.role, m.text, m.call_id) for m in messages[1:]] == [("tool", "a.py", "1"), ("tool", '{"ok": true}', "2")]
    assert (messages[0].calls[0].name, messages[0].calls[0].arguments) == ("ls", '{"a": 1}')


@given(st.lists(st.lists(st.sampled_from(["call", "step"]), max_size=4), min_size=1, max_size=5), st.randoms())
def test_any_wrapping_in_any_order_counts_each_call_once(wrappings, random):
    spans = [Span("root", "t", "step", usage=Usage(999, 99))]
    for number, kinds in enumerate(wrappings):
        parent = "root"
        for depth, kind in enumerate([*kinds, "call"]):
            spans.append(Span(f"{number}.{depth}", "t", kind, parent, usage=Usage(100, 10)))
            parent = spans[-1].id
    random.shuffle(spans)
    found = {call.id for call in counted_once(calls_in("t", spans))}
    assert found == {f"{number}.{len(kinds)}" for number, kinds in enumerate(wrappings)}

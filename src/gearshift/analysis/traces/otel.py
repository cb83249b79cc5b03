"""OpenTelemetry spans, as OTLP or Jaeger JSON, under the GenAI conventions old and new, or OpenInference's."""

from __future__ import annotations

import base64
from collections.abc import Iterator
from typing import Any

from gearshift.analysis.traces.prompts import instructions_in, messages_in, request_in
from gearshift.analysis.traces.spans import Kind, Span
from gearshift.analysis.traces.values import (
    Fields,
    at,
    count,
    decoded,
    fields_of,
    first,
    moment,
    name_of,
    priced,
    tokens,
)
from gearshift.errors import InputError
from gearshift.routing.messages import Message
from gearshift.routing.usage import Usage

Attributes = dict[str, Any]
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("chat", "text_completion", "completion", "generate_content", "llm"), "call"),
    **dict.fromkeys(("execute_tool", "tool", "retriever", "retrieval", "embeddings", "embedding", "rerank"), "tool"),
    **dict.fromkeys(("invoke_agent", "create_agent", "invoke_workflow", "agent", "chain"), "step"),
}
_OPERATION = ("gen_ai.operation.name", "openinference.span.kind", "llm.request.type", "traceloop.span.kind")
_MODEL = ("gen_ai.response.model", "gen_ai.request.model", "llm.model_name")
_THREAD = (
    "gen_ai.conversation.id",
    "session.id",
    "langfuse.session.id",
    "langsmith.metadata.thread_id",
    "traceloop.association.properties.session_id",
    "gcp.vertex.agent.session_id",
)
_INPUT = ("gen_ai.input.messages", "gen_ai.prompt", "gcp.vertex.agent.llm_request", "ai.prompt.messages", "input.value")
_TOKENS = (
    ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"),
    ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"),
    (
        "gen_ai.usage.cache_read.input_tokens",
        "gen_ai.usage.cache_read_input_tokens",
        "gen_ai.usage.details.cache_read_tokens",
        "llm.token_count.prompt_details.cache_read",
    ),
    (
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
        "gen_ai.usage.details.cache_write_tokens",
        "llm.token_count.prompt_details.cache_write",
    ),
)


def recognises(record: Fields) -> bool:
    is_span = "spanid" in record or at(record, "context", "span_id") is not None
    is_jaeger = "spans" in record and "traceid" in record
    return is_jaeger or _resources(record) is not None or (is_span and "attributes" in record)


def spans(record: Fields) -> Iterator[Span]:
    if (resources := _resources(record)) is None:
        yield from (_span(fields_of(raw), {}) for raw in record.get("spans", [record]))
        return
    for resource in map(fields_of, resources):
        shared = _attributes(at(resource, "resource", "attributes"))
        for scope in first(resource, "scopespans", "instrumentationlibraryspans") or ():
            yield from (_span(fields_of(raw), shared) for raw in scope.get("spans") or ())


def _resources(record: Fields) -> Any:
    return record.get("resourcespans", record.get("batches", at(record, "trace", "resourceSpans")))


def _span(raw: Fields, shared: Attributes) -> Span:
    attributes = shared | _attributes(first(raw, "attributes", "tags"))
    references = [link["spanID"] for link in raw.get("references", ()) if link.get("refType") == "CHILD_OF"]
    parent = _id(first(raw, "parentspanid", "parentid") or at(references, 0))
    id, trace = (_id(raw.get(f"{name}id") or at(raw, "context", f"{name}_id")) for name in ("span", "trace"))
    if id is None or trace is None:
        raise InputError("a span needs a trace id and a span id")
    span = Span(id, trace, _kind(attributes), parent)
    span.thread, span.user = name_of(first(attributes, *_THREAD)), name_of(first(attributes, "user.id", "enduser.id"))
    if "operationname" in raw:  # Jaeger's, in microseconds
        span.started = float(raw["starttime"]) / 1e6
        span.ended = span.started + float(raw.get("duration", 0)) / 1e6
    else:
        span.started = moment(first(raw, "starttimeunixnano", "starttime"))
        span.ended = moment(first(raw, "endtimeunixnano", "endtime"))
    span.usage = _usage(attributes)
    if span.kind == "call":
        span.model = name_of(first(attributes, *_MODEL))
        span.messages = _messages(attributes, raw)
        span.tier = name_of(attributes.get("gearshift.tier"))
        if attributes.get("gearshift.purpose") in ("router", "compaction"):
            span.purpose = attributes["gearshift.purpose"]
    elif parent is None:
        span.request = request_in(first(attributes, *_INPUT))
    return span


def _id(value: Any) -> str | None:
    """In hexadecimal. Protobuf's own JSON has the same bytes in base64."""
    text = name_of(value) or ""
    return (base64.b64decode(text).hex() if text.endswith("=") else text.lower().removeprefix("0x")) or None


def _kind(attributes: Attributes) -> Kind:
    if kind := _KINDS.get(str(first(attributes, *_OPERATION)).lower()):
        return kind
    return "call" if first(attributes, *_MODEL) and "gearshift.reason" not in attributes else "step"


def _attributes(listed: Any) -> Attributes:
    listed = decoded(listed)
    return listed if isinstance(listed, dict) else {item["key"]: _value(item.get("value")) for item in listed or ()}


def _value(value: Any) -> Any:
    """Jaeger's values are bare, and OTLP's are wrapped in their type."""
    if not isinstance(value, dict):
        return value
    kind, inner = next(iter(value.items()), ("", None))
    if kind.startswith("array"):
        return [_value(item) for item in at(inner, "values") or ()]
    return _attributes(at(inner, "values")) if kind.startswith("kvlist") else inner


def _usage(attributes: Attributes) -> Usage | None:
    usage = tokens(*(count(first(attributes, *names), names[0]) or 0 for names in _TOKENS))
    return priced(usage, first(attributes, "gen_ai.usage.cost", "operation.cost", "llm.cost.total") or None)


def _messages(attributes: Attributes, raw: Fields) -> list[Message]:
    numbered = _numbered(attributes, "gen_ai.prompt.") or _numbered(attributes, "llm.input_messages.")
    messages = messages_in(numbered or first(attributes, *_INPUT) or attributes.get("events") or list(_events(raw)))
    return [*instructions_in(attributes.get("gen_ai.system_instructions")), *messages] if messages else []


def _numbered(attributes: Attributes, prefix: str) -> list[Attributes]:
    """The objects in attributes that are named like `gen_ai.prompt.0.tool_calls.1.name`."""
    items: dict[int, Attributes] = {}
    for name, value in attributes.items():
        if name.startswith(prefix):
            index, _, rest = name.removeprefix(prefix).partition(".")
            if index.isdecimal():
                key = rest.removeprefix("message.").removeprefix("message_content.")
                items.setdefault(int(index), {})[key.removeprefix("tool_call.").removeprefix("function.")] = value
    for item in items.values():
        item["tool_calls"] = _numbered(item, "tool_calls.")
        item.setdefault("content", _numbered(item, "contents."))
    return [items[index] for index in sorted(items)]


def _events(raw: Fields) -> Iterator[Any]:
    for event in first(raw, "events", "logs") or ():
        attributes = _attributes(first(event, "attributes", "fields"))
        name = str(event.get("name") or attributes.get("event"))
        if name.startswith("gen_ai.") and name.endswith(".message"):
            body = decoded(attributes.get("gen_ai.event.content"))
            yield {"role": name.split(".")[1], **(body if isinstance(body, dict) else attributes)}
        elif sent := first(attributes, *_INPUT):
            yield sent

"""OpenTelemetry spans from events, by the GenAI conventions. They carry no prompts, replies or tool output."""

from __future__ import annotations

from functools import cache
from typing import Any

from opentelemetry import trace

from gearshift import events
from gearshift.sinks import Sink, Sinks


def tracing_sinks() -> list[Sink]:
    """The tracing sink, if the program has set a tracer provider."""
    unset = isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider)
    return [] if unset else list(_shared().sinks)


class Tracing:
    """A sink. Each run is an `invoke_agent` span over `route`, `chat` and `execute_tool` spans."""

    def __init__(self, provider: trace.TracerProvider | None = None) -> None:
        self._tracer = trace.get_tracer("gearshift", tracer_provider=provider)
        self._runs: dict[str, trace.Span] = {}
        self._sessions: dict[str, str] = {}
        self._routes: dict[str, dict[str, Any]] = {}

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.StartEvent():
                self._sessions[event.thread] = self._sessions.get(event.parent or "", event.thread)
                attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "gearshift"}
                self._runs[event.thread] = self._start("invoke_agent gearshift", event, attributes, under=event.parent)
            case events.RouteEvent():
                route = {name: getattr(event, name) for name in ("tier", "reason", "choice", "confidence")}
                self._span(f"route {event.tier}", event, _metadata({**route, "model": event.model}))
                if event.thread in self._runs:
                    self._routes[event.thread] = route
            case events.RetryEvent():
                change = {name: getattr(event, name) for name in ("chosen", "failed", "serving", "model")}
                self._span(f"retry {event.serving}", event, _metadata(change), event.cause)
            case events.UsageEvent():
                self._chat(event)
            case events.ToolResultEvent():
                attributes = {"gen_ai.tool.name": event.name, "gen_ai.tool.call.id": event.id}
                attributes["gen_ai.operation.name"] = "execute_tool"
                self._span(f"execute_tool {event.name}", event, attributes, "tool_error" if event.failed else None)
            case events.ResultEvent() if run := self._runs.pop(event.thread, None):
                self._routes.pop(event.thread, None)
                del self._sessions[event.thread]
                _end(run, event, None if event.status == "done" else event.status)

    def _chat(self, event: events.UsageEvent) -> None:
        *prefix, model = (event.model or "unknown").split(":", 1)
        provider = _PROVIDERS.get("".join(prefix), "".join(prefix)) or "unknown"
        route = self._routes.get(event.thread, {}) if event.purpose == "model" else {}
        usage = event.usage
        attributes: dict[str, Any] = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": provider,
            "gen_ai.system": provider,  # the former name, which LangSmith reads
            "gen_ai.request.model": model,
            **_metadata({**route, "chosen": route.get("tier"), "tier": event.tier, "purpose": event.purpose}),
        }
        if usage.complete:
            attributes |= {
                "gen_ai.usage.input_tokens": usage.input_tokens,
                "gen_ai.usage.output_tokens": usage.output_tokens,
                "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
                "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
                "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens,  # LangSmith's name for it
                "gen_ai.usage.cost": usage.cost,
            }
        self._span(
            f"chat {model}", event, attributes, None if event.seconds is not None or usage.complete else "no_receipt"
        )

    def _span(self, name: str, event: events.Event, attributes: dict[str, Any], error: str | None = None) -> None:
        _end(self._start(name, event, attributes, under=event.thread), event, error)

    def _start(self, name: str, event: events.Event, attributes: dict[str, Any], under: str | None) -> trace.Span:
        run = self._runs.get(under or "")
        parent = trace.set_span_in_context(run) if run else None  # the span that the caller was in
        attributes = {**attributes, "gen_ai.conversation.id": event.thread, "gearshift.step": event.step}
        # What Langfuse and LangSmith group a conversation's traces by. A subagent's spans are in its parent's trace.
        session = self._sessions.get(event.thread, event.thread)
        attributes |= {"session.id": session, "langsmith.metadata.thread_id": session}
        kind = trace.SpanKind.CLIENT if name.startswith("chat") else trace.SpanKind.INTERNAL
        started = event.at - (getattr(event, "seconds", None) or 0)
        known = {key: value for key, value in attributes.items() if value is not None}
        return self._tracer.start_span(name, parent, kind, known, start_time=int(started * 1e9))


_PROVIDERS = {"openai-chat": "openai", "openai-responses": "openai", "google": "gcp.gemini", "mistral": "mistral_ai"}


def _metadata(values: dict[str, Any]) -> dict[str, Any]:
    """Under our own prefix, and under those that LangSmith and Langfuse show as filterable metadata."""
    prefixes = ("gearshift.", "langsmith.metadata.", "langfuse.observation.metadata.")
    return {prefix + name: value for prefix in prefixes for name, value in values.items()}


def _end(span: trace.Span, event: events.Event, error: str | None) -> None:
    if error:
        span.set_attribute("error.type", error)
        span.set_status(trace.StatusCode.ERROR)
    span.end(int(event.at * 1e9))


@cache
def _shared() -> Sinks:  # a set, so that the sink keeps one thread and one order between conversations
    return Sinks([Tracing()])

"""Find the model calls among a trace's spans, each once however many layers of tracing recorded it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from gearshift.analysis.traces.spans import Span, in_order
from gearshift.routing.messages import Message


def merged(spans: Iterable[Span]) -> list[Span]:
    """One span from all the records of each."""
    known: dict[tuple[str | None, str], Span] = {}
    for span in spans:
        if (earlier := known.setdefault((span.trace, span.id), span)) is not span:
            earlier.update(span)
    return list(known.values())


def calls_in(trace: str, spans: list[Span]) -> list[Span]:
    """The trace's calls, totals and updates, each with its thread if the trace names one. See `counted_once`."""
    for span in spans:
        span.trace = trace
    spans = in_order(merged(spans))
    if spans[0].kind == "message":
        return list(_replies(spans))
    by_id = {span.id: span for span in spans}
    found = [span for span in spans if span.kind == "call" or (span.kind != "tool" and span.usage)]
    thread = next((span.thread for span in spans if span.thread), None)
    user = next((span.user for span in spans if span.user), None)
    for span in found:
        above = list(_ancestors(span, by_id))
        # The outermost name wins: a subagent's conversation is part of the thread that started it.
        span.thread = next((other.thread for other in reversed([span, *above]) if other.thread), thread)
        span.user = span.user or user
        _find_wrappers(span, above)
    request = next((span.request for span in spans if span.request), None)
    for span in found:
        span.request = request
    return found


def counted_once(spans: list[Span]) -> list[Span]:
    """Of calls that wrap one another, the innermost that has usage. Totals count only where no call has usage."""
    calls = [span for span in spans if span.kind == "call"]
    measured = {(call.trace, call.id) for call in calls if call.measured}
    calls = [call for call in calls if call.measured or not any((call.trace, id) in measured for id in call.wrappers)]
    wrappers = {(call.trace, id) for call in calls for id in call.wrappers}
    calls = [call for call in calls if (call.trace, call.id) not in wrappers]

    itemised = {call.trace for call in calls if call.usage}
    totals = [span for span in spans if span.kind == "step" and span.trace not in itemised]
    inner = {(total.trace, total.id) for total in totals}
    totals = [total for total in totals if not any((total.trace, id) in inner for id in total.wrappers)]
    summed = {total.trace for total in totals}
    return in_order([call for call in calls if call.trace not in summed] + totals)


def _ancestors(span: Span, by_id: dict[str, Span]) -> Iterator[Span]:
    """Innermost first. The last may be only the id of one that the export lacks."""
    seen = {span.id}
    while span.parent and span.parent not in seen:
        seen.add(span.parent)
        span = by_id.get(span.parent) or Span(span.parent, span.trace, None)
        yield span


def _find_wrappers(span: Span, above: list[Span]) -> None:
    wrappers = []
    for outer in above:
        if outer.kind == "tool" and span.kind == "call":
            break  # a call that a tool makes is not the call that asked for the tool
        if outer.kind == "call" and span.started and outer.ended and span.started > outer.ended:
            break  # it only follows that call
        if outer.kind != "step" or (outer.usage and span.kind == "step"):
            wrappers.append(outer.id)
        if outer.kind == "call":
            span.messages, span.model = span.messages or outer.messages, span.model or outer.model
    span.wrappers = tuple(wrappers)


def _replies(spans: list[Span]) -> Iterator[Span]:
    """A call for each of the assistant's messages, from a table that has one message a row."""
    messages: list[Message] = []
    for span in spans:
        if span.messages[-1].role == "assistant":
            yield replace(span, kind="call", messages=messages, sent=len(messages))
        messages += span.messages

"""Langfuse traces and observations: a download, an answer of the API, or the rows of an export."""

from __future__ import annotations

from collections.abc import Iterator

from gearshift.analysis.traces.prompts import messages_in, request_in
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
from gearshift.routing.usage import Usage

_KINDS: dict[str, Kind] = {
    "GENERATION": "call",
    **dict.fromkeys(("TOOL", "RETRIEVER", "EMBEDDING"), "tool"),
    **dict.fromkeys(("SPAN", "EVENT", "AGENT", "CHAIN", "EVALUATOR", "GUARDRAIL"), "step"),
}


def recognises(record: Fields) -> bool:
    is_trace = {"id", "timestamp"} <= record.keys() and bool({"bookmarked", "htmlpath"} & record.keys())
    return is_trace or "observations" in record or _is_observation(record) or _is_score(record)


def spans(record: Fields) -> Iterator[Span]:
    if _is_observation(record):
        yield _observation(record)
    elif not _is_score(record):
        trace = fields_of(record["trace"]) if "trace" in record else record
        if "id" in trace:
            yield _trace(trace)
        for item in decoded(record.get("observations")) or ():
            if not isinstance(item, str):  # a list of traces names its observations only
                yield _observation({"traceid": trace.get("id"), **fields_of(item)})


def _is_observation(record: Fields) -> bool:
    return "traceid" in record and str(record.get("type")).upper() in _KINDS


def _is_score(record: Fields) -> bool:
    return {"datatype", "source", "name"} <= record.keys()


def _trace(trace: Fields) -> Span:
    id = str(trace["id"])
    span = Span("trace", id, "step", usage=_usage(trace), started=moment(trace.get("timestamp")))
    span.thread, span.user = name_of(trace.get("sessionid")), name_of(trace.get("userid"))
    span.request = request_in(trace.get("input"))
    return span


def _observation(record: Fields) -> Span:
    id, trace = name_of(record.get("id")), name_of(record.get("traceid"))
    if id is None or trace is None:
        raise InputError("a Langfuse observation needs an `id` and a `traceId`")
    kind, usage = _KINDS.get(str(record.get("type")).upper(), "step"), _usage(record)
    # Some instrumentations log each event of a call (success, finish) as a further, empty generation.
    if kind == "call" and not (usage or first(record, "input", "output") or record.get("level") == "ERROR"):
        kind = "step"
    parent = name_of(record.get("parentobservationid"))
    span = Span(id, trace, kind, parent or "trace", name_of(record.get("sessionid")), name_of(record.get("userid")))
    span.usage, span.started, span.ended = usage, moment(record.get("starttime")), moment(record.get("endtime"))
    if kind == "call":
        span.model = name_of(first(record, "model", "providedmodelname"))
        span.messages = messages_in(record.get("input"))
    elif parent is None:
        span.request = request_in(record.get("input"))
    return span


def _usage(record: Fields) -> Usage | None:
    older = decoded(record.get("usage"))
    listed = {
        "input": first(record, "inputusage", "prompttokens", "inputtokens")
        or at(older, "input")
        or at(older, "inputUsage"),
        "output": first(record, "outputusage", "completiontokens", "outputtokens")
        or at(older, "output")
        or at(older, "outputUsage"),
    }
    details = decoded(record.get("usagedetails")) or listed
    cost = first(record, "totalcost", "calculatedtotalcost") or at(decoded(record.get("costdetails")), "total")
    # Langfuse writes a cost of 0 for a model that it has no price for.
    return priced(
        _tokens({name.lower(): count(value, name) or 0 for name, value in dict(details).items()}), cost or None
    )


def _tokens(details: dict[str, int]) -> Usage | None:
    """Langfuse's kinds of usage are meant not to overlap, but in some integrations they do. The total tells."""
    read = sum(n for name, n in details.items() if "cache_read" in name or "cached" in name)
    written = details.get("cache_creation_input_tokens") or details.get("input_cache_creation", 0)
    sent = details.get("input") or details.get("prompt_tokens", 0)
    received = details.get("output") or details.get("completion_tokens", 0)
    total = details.get("total") or details.get("total_tokens", 0)
    if total != sent + received or read + written > sent:
        apart = [n for name, n in details.items() if name.startswith("input_") and "cache" not in name]
        sent += read + written + sum(apart)
        received += sum(n for name, n in details.items() if name.startswith("output_"))
        # What the total holds beyond these is reasoning, which is billed as output.
        received = max(total - sent, details.get("output", 0)) if total and sent else received
    return tokens(sent, received, read, written)

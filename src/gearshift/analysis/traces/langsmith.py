"""LangSmith runs: as the API lists them, as a bulk export holds them, and as the SDK sends them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from gearshift.analysis.traces.prompts import messages_in, request_in
from gearshift.analysis.traces.spans import Kind, Span
from gearshift.analysis.traces.values import Fields, at, decoded, fields_of, first, moment, name_of, priced, usage_in
from gearshift.errors import InputError
from gearshift.routing.usage import Usage

_KINDS: dict[str, Kind] = {
    "llm": "call",
    "chat_model": "call",
    "tool": "tool",
    "retriever": "tool",
    "embedding": "tool",
}


def recognises(record: Fields) -> bool:
    return record.get("operation") == "patch" or "runtype" in record or "dottedorder" in record or bool(_batch(record))


def spans(record: Fields) -> Iterator[Span]:
    if batch := _batch(record):
        yield from (_span(fields_of(run)) for run in batch)
        return
    span = _span(record)
    yield span
    for child in decoded(record.get("childruns")) or ():
        yield from spans({"parentrunid": span.id, **fields_of(child)})


def _batch(record: Fields) -> list[Any]:
    return [run for name in ("post", "patch") if isinstance(record.get(name), list) for run in record[name]]


def _span(run: Fields) -> Span:
    if (id := name_of(run.get("id"))) is None:
        raise InputError("a LangSmith run needs an `id`; include that field in the export")
    # A dotted order is a time and an id for each run from the root down.
    path = [part.partition("Z")[2] for part in str(run.get("dottedorder", "")).split(".") if part]
    ancestors = path[:-1] or decoded(run.get("parentrunids")) or [None]
    parent = name_of(run.get("parentrunid") or ancestors[-1])
    kind = _KINDS.get(str(run["runtype"]).lower(), "step") if "runtype" in run else None
    trace = name_of(run.get("traceid") or ancestors[0]) or (id if kind and not parent else None)
    extra, inputs, outputs = (decoded(run.get(name)) for name in ("extra", "inputs", "outputs"))
    metadata = fields_of(at(extra, "metadata") or decoded(run.get("metadata")) or {})
    span = Span(id, trace, kind, parent, started=moment(run.get("starttime")), ended=moment(run.get("endtime")))
    # The run's own `session_id` is its project, not its conversation.
    span.thread = name_of(run.get("threadid") or first(metadata, "threadid", "sessionid", "conversationid"))
    span.user = name_of(metadata.get("userid"))
    if kind != "tool":
        span.usage = priced(_usage(run, outputs, metadata), run.get("totalcost") or None)
    if kind in ("call", None):
        span.messages = messages_in(inputs)
        asked = at(extra, "invocation_params")
        answered = at(outputs, "model") or at(outputs, "llm_output", "model_name")
        named = metadata.get("lsmodelname") or at(asked, "model") or at(asked, "model_name") or at(inputs, "model")
        span.model = name_of(answered or named)
    elif parent is None:
        span.request = request_in(inputs)
    return span


def _usage(run: Fields, outputs: Any, metadata: Fields) -> Usage | None:
    """The run's own columns are LangSmith's count, which it bills by; the reply may know more of the cache."""
    generations = at(outputs, "generations", 0)
    message = at(generations, 0, "message") or at(generations, "message")
    places = (
        at(outputs, "usage_metadata"),
        at(message, "kwargs", "usage_metadata") or at(message, "usage_metadata"),
        metadata.get("usagemetadata"),
        at(outputs, "llm_output", "token_usage") or at(outputs, "llm_output", "usage"),
        at(outputs, "llmOutput", "tokenUsage"),
        at(outputs, "usage"),
    )
    replied = next(filter(None, map(usage_in, places)), None)
    details = decoded(run.get("prompttokendetails"))
    counts = {name: run.get(name) for name in ("prompttokens", "completiontokens")}
    listed = usage_in({**counts, "prompt_tokens_details": at(details, "raw") or details})
    return replied if replied and (not listed or (listed.tokens <= replied.tokens and not details)) else listed

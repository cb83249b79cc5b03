"""Plain records, from JSON or a table: each a whole conversation, one model call or one message."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from gearshift.analysis.traces.prompts import instructions_in, messages_in, standard
from gearshift.analysis.traces.spans import Span
from gearshift.analysis.traces.values import (
    COUNTS,
    Fields,
    amount,
    at,
    decoded,
    digest,
    fields_of,
    first,
    moment,
    name_of,
    priced,
    usage_in,
)
from gearshift.errors import InputError
from gearshift.routing.messages import Message, read_message
from gearshift.routing.usage import Usage

THREAD = ("thread", "threadid", "conversationid", "sessionid", "chatid", "conversation", "session", "traceid", "taskid")
STARTED = ("starttime", "startedat", "started", "timestamp", "createdat", "created", "time", "datetime", "date", "ts")
ENDED = ("endtime", "endedat", "ended")
COST = ("cost", "costusd", "totalcost", "totalcostusd", "responsecost", "spend", "usd")
SECONDS = ("seconds", "duration", "latency", "durations", "latencys", "durationseconds", "latencyseconds")
MILLISECONDS = ("durationms", "latencyms")
_TEXT = ("prompt", "input", "request", "text", "question", "query", "usermessage", "message", "content", "task")
_REPLY = ("response", "output", "completion", "reply", "answer")
_SHORTEST_UNIQUE_ID = 8


def recognises(record: Fields) -> bool:
    return any(name in record for name in ("messages", "role", "usage", *_TEXT, *COUNTS, *COST))


class Reader:
    """Reads one file. A record is known by what it holds, so that another file's row 1 is not taken for it."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._seen: Counter[str] = Counter()

    def spans(self, record: Fields) -> Iterator[Span]:
        row = _described(record)
        if "role" in record:
            yield self._message(record, row)
            return
        listed = decoded(record.get("messages"))
        if listed is not None and not isinstance(listed, list):
            raise InputError("`messages` must be a list of OpenAI or Anthropic messages")
        replies = list(_read(listed or [], row.messages))
        counted = any(reply.usage for reply in replies)
        if replies and (counted or not (row.measured or first(record, *_REPLY))):
            yield from self._conversation(record, row, replies)
            return
        if not listed:
            row.messages += messages_in(first(record, *_TEXT))
        elif row.messages and row.messages[-1].role == "assistant":
            row.sent = len(row.messages) - 1
        row.id = row.trace = self._identity(record, row)
        row.thread = row.thread or _own_thread(record, row.id)
        yield row

    def _conversation(self, record: Fields, row: Span, replies: list[Span]) -> Iterator[Span]:
        opening = digest(next((message.text for message in row.messages if message.role == "user"), ""))
        thread = row.thread or _own_thread(record, opening if "id" in record else self._identity(record, row))
        # A cost that is given only for the whole is shared among its calls, by their tokens.
        total = row.usage.cost if row.usage and not any(r.usage and r.usage.cost for r in replies) else None
        weights = [(reply.usage and reply.usage.tokens) or 1 for reply in replies]
        rate = None if total is None else total / sum(weights)
        for reply, weight in zip(replies, weights, strict=True):
            said = row.messages[reply.length]
            reply.id = digest(reply.sent, said.text, said.calls)
            reply.trace, reply.thread, reply.user = digest(thread, opening), thread, row.user
            reply.model = reply.model or row.model
            reply.usage = priced(reply.usage, None if rate is None else rate * weight)
        replies[0].started = replies[0].started or row.started
        replies[-1].ended = replies[-1].ended or row.ended
        yield from replies

    def _message(self, record: Fields, row: Span) -> Span:
        calls = {"tool_calls": decoded(record.get("toolcalls")), "tool_call_id": record.get("toolcallid")}
        row.messages = read_message({"role": record["role"], "content": first(record, *_TEXT), **calls})
        row.thread = row.thread or self._file
        return replace(row, id=self._identity(record, row), trace=digest(row.thread), kind="message")

    def _identity(self, record: Fields, row: Span) -> str:
        said = [(message.role, message.text, message.calls) for message in row.messages]
        content = digest(name_of(record.get("id")), row.thread, row.model, row.started, row.usage, said)
        if "id" in record:
            return content
        self._seen[content] += 1  # with no id to say otherwise, two equal rows are two calls
        return f"{content}-{self._seen[content]}"


def _own_thread(record: Fields, content: str) -> str:
    """The name of a record that is a thread by itself."""
    id = name_of(record.get("id"))
    return content if id is None else id if len(id) >= _SHORTEST_UNIQUE_ID else f"{id}-{content[:8]}"


def _described(record: Fields) -> Span:
    """What a row, or a message in it, says of a call."""
    response = decoded(first(record, *_REPLY))
    span = Span("", None, "call", thread=name_of(first(record, *THREAD)), usage=_usage(record, response))
    span.user = name_of(record.get("userid"))
    span.model = name_of(first(record, "model", "modelname") or at(response, "model") or at(record, "request", "model"))
    span.started, span.ended = moment(first(record, *STARTED)), moment(first(record, *ENDED))
    span.messages = instructions_in(first(record, "system", "systemprompt"))
    milliseconds = amount(first(record, *MILLISECONDS), "the duration")
    seconds = amount(first(record, *SECONDS), "the duration") if milliseconds is None else milliseconds / 1000
    if span.started is not None and span.ended is None and seconds is not None:
        span.ended = span.started + seconds
    return span


def _usage(record: Fields, response: Any) -> Usage | None:
    listed = decoded(first(record, "usage", "usagemetadata")) or at(response, "usage")
    cost = first(record, *COST)
    return priced(usage_in(listed) or usage_in(record), at(listed, "cost") if cost is None else cost)


def _read(listed: list[Any], messages: list[Message]) -> Iterator[Span]:
    """Add the listed messages to `messages`, and yield a call for each reply among them."""
    for number, raw in enumerate(listed, 1):
        try:
            read = read_message(standard(raw))
            # The Responses API splits one reply into a message and calls that have no role.
            continues = bool(messages) and messages[-1].role == "assistant" and "role" not in raw
            if read and read[-1].role == "assistant" and not continues and (messages or "usage" in raw):
                yield replace(_described(fields_of(raw)), messages=messages, sent=len(messages))
        except InputError as error:
            raise InputError(f"message {number}: {error}") from None
        messages += read

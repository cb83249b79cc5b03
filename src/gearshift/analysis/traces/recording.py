"""A thread's calls as conversations: which continue which, what the person said, and their stored form."""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from gearshift.analysis.traces.prompts import words_of
from gearshift.analysis.traces.spans import Span
from gearshift.keys import redact
from gearshift.routing.messages import Call, Message
from gearshift.routing.usage import Usage

_STORED = [name for name in Span.__slots__ if name not in ("messages", "usage", "wrappers")]


def strands(calls: Sequence[Span]) -> Iterator[str]:
    """Each call's conversation. An agent's and its subagent's are told apart by how they open."""
    opening = ""
    for call in calls:
        opening = next((message.text for message in call.messages if message.role != "system"), opening)
        yield call.strand or opening


def extends(call: Span, earlier: Span) -> bool:
    """Whether the call was sent all that the earlier one was."""
    length = earlier.length
    return length <= call.length and (call.messages is earlier.messages or call.messages[:length] == earlier.history)


def turns(calls: Sequence[Span]) -> list[tuple[float | None, str]]:
    """What the person wrote, and when it was first sent. In each trace they talk to whoever is called first."""
    calls = [call for call in calls if call.purpose == "model"]
    said: list[tuple[float | None, str]] = []
    theirs: dict[str | None, str] = {}
    latest: dict[str, Span] = {}
    last = None
    for call, strand in zip(calls, strands(calls), strict=True):
        opens = call.trace not in theirs
        if theirs.setdefault(call.trace, strand) != strand or not (call.messages or opens):
            continue
        if (earlier := latest.get(strand)) and extends(call, earlier):
            fresh = _said(call.messages[earlier.length : call.length], first=False)
        elif not said:
            fresh = _said(call.history, first=True)
        else:  # a history that was rewritten or left out: only what follows the last reply is new
            replies = [index + 1 for index, message in enumerate(call.history) if message.role == "assistant"]
            fresh = _said(call.history[max(replies, default=0) :], first=False)
            fresh = [] if fresh == [said[-1][1]] and not (opens and call.request) else fresh
        if opens and call.request and (not fresh or call.request[:80] in fresh[-1]):
            fresh[-1:] = [call.request]  # without the template that it was put into
        said += [(call.started, text) for text in fresh]
        latest[strand] = last = call
    if last:  # they may have had the last word
        said += [(last.ended, text) for text in _said(last.messages[last.length :], first=False)]
    return said


def _said(messages: Sequence[Message], first: bool) -> list[str]:
    """A person's messages with no reply between them are one turn."""
    said = []
    for replied, group in groupby(messages, lambda message: message.role == "assistant"):
        first = first and not replied
        if words := [text for message in group if (text := words_of(message, first))]:
            said.append("\n\n".join(words))
    return said


def pack(calls: Sequence[Span], keys: tuple[str, ...] = ()) -> bytes:
    """A history that a later call extends is stored once."""
    histories: list[list[Any]] = []
    places: dict[int, int] = {}
    longest: dict[str, Span] = {}
    rows = []
    for call, strand in reversed(list(zip(calls, strands(calls), strict=True))):
        holder = longest[strand] if strand in longest and extends(longest[strand], call) else call
        longest[strand] = holder
        if id(holder.messages) not in places:
            places[id(holder.messages)] = len(histories)
            histories.append([_row(message, keys) for message in holder.messages])
        row = {name: value for name in _STORED if (value := getattr(call, name)) is not None}
        row |= {"sent": call.length, "request": call.request and redact(call.request, keys)}
        usage = call.usage and [getattr(call.usage, name) for name in Usage.__slots__]
        rows.append([places[id(holder.messages)], usage, call.wrappers, row])
    return zlib.compress(json.dumps([histories, rows[::-1]]).encode(), 1)


def unpack(data: bytes) -> list[Span]:
    stored, rows = json.loads(zlib.decompress(data))
    histories = [[_message(*row) for row in history] for history in stored]
    return [
        Span(**row, messages=histories[place], usage=usage and Usage(*usage), wrappers=tuple(wrappers))
        for place, usage, wrappers, row in rows
    ]


def _row(message: Message, keys: tuple[str, ...]) -> list[Any]:
    calls = [(call.id, call.name, redact(call.arguments, keys)) for call in message.calls]
    text = redact(message.text, keys)
    return [message.role, text, calls, message.call_id, message.failed, len(message.images), message.source]


def _message(role: Any, text: str, calls: Any, call_id: str, failed: bool, images: int, source: Any) -> Message:
    return Message(role, text, tuple(Call(*call) for call in calls), call_id, failed, ("",) * images, source)

"""Gearshift's own transcripts."""

from __future__ import annotations

from pathlib import Path

from gearshift import transcript
from gearshift.analysis.traces.spans import Span
from gearshift.analysis.traces.values import Fields, digest
from gearshift.events import UsageEvent
from gearshift.routing.messages import Message


def recognises(record: Fields) -> bool:
    return record.get("type") == "session" and "version" in record


def spans(path: Path) -> list[Span]:
    """A subagent's calls are in its parent's transcript too, so its own transcript has nothing to add."""
    lines = transcript.records(path)
    session = next(lines, None)
    if session is None or session.get("parent"):
        return []
    thread = str(session["id"])
    calls: list[Span] = []
    system: list[Message] = []
    messages: list[Message] = []
    for record in lines:
        if record["type"] == "instructions":
            earlier, system = len(system), [Message("system", record["text"])]
            messages = [*system, *messages[earlier:]]
        elif record["type"] == "history":
            messages = [*system, *record["messages"]]
        elif record["type"] == "message":
            messages.append(record["message"])
        elif isinstance(event := record.get("event"), UsageEvent):
            call = Span(digest(event.thread, event.at, len(calls)), thread, "call", thread=thread, model=event.model)
            call.usage, call.purpose, call.tier = event.usage, event.purpose, event.tier
            call.started, call.ended = event.at - (event.seconds or 0), event.at
            call.strand = event.thread
            if event.thread == thread and event.purpose == "model":
                call.messages, call.sent = messages, len(messages)
            calls.append(call)
    return calls

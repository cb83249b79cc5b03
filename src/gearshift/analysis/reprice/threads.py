"""The ledger's threads as calls to replay."""

from __future__ import annotations

from collections.abc import Iterator

from sqlalchemy import Connection, exists, select

from gearshift.analysis.traces.recording import unpack
from gearshift.analysis.traces.spans import Span
from gearshift.analysis.traces.values import digest
from gearshift.ledger import Ledger
from gearshift.ledger.imports import recordings
from gearshift.ledger.schema import calls, messages, threads
from gearshift.routing.messages import Message
from gearshift.routing.usage import Usage


def recorded_threads(ledger: Ledger, since: float | None = None, sample: int | None = None) -> Iterator[list[Span]]:
    """Each thread's calls; none for a thread without text to route by. A sample is the same each time."""
    has_text = exists().where(messages.c.thread == threads.c.id, messages.c.text != "").label("has_text")
    query = select(threads.c.id, threads.c.calls, has_text).order_by(threads.c.id)
    with ledger.explained(), ledger.engine.connect() as connection:
        rows = connection.execute(query if since is None else query.where(threads.c.started_at >= since)).all()
        for row in rows if sample is None else sorted(rows, key=lambda row: digest(row.id))[:sample]:
            if not row.has_text:
                yield []
                continue
            data = connection.scalar(select(recordings.c.data).filter_by(thread=row.id))
            recorded = unpack(data) if data else []
            yield recorded if len(recorded) >= row.calls else _outline(connection, row.id)


def _outline(connection: Connection, thread: str) -> list[Span]:
    """A thread that was recorded as it ran: the ledger has what the person wrote, but no replies or tool results."""
    said = list(connection.execute(select(messages).filter_by(thread=thread).order_by(messages.c.turn.desc())))
    history: list[Message] = []
    outline = []
    for row in connection.execute(select(calls).filter_by(thread=thread).order_by(calls.c.at, calls.c.step)):
        usage = Usage(**{name: getattr(row, name) for name in Usage.__slots__})
        call = Span(row.id, thread, "call", model=row.model, usage=usage, purpose=row.purpose)
        call.strand, call.started = row.subagent or thread, row.at and row.at - (row.seconds or 0)
        if row.purpose == "model" and not row.subagent:
            while said and (said[-1].at or 0) <= (row.at or 0):
                history.append(Message("user", said.pop().text or ""))
            call.messages, call.sent = history, len(history)
            history.append(Message("assistant"))
        outline.append(call)
    return outline

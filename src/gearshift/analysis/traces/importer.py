"""Import traces: read everything, then file it, so that a bad record leaves the ledger as it was."""

from __future__ import annotations

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing

from sqlalchemy import select

from gearshift.analysis.progress import Progress, quiet
from gearshift.analysis.traces.filing import Added, Filer
from gearshift.analysis.traces.nesting import calls_in
from gearshift.analysis.traces.sources import Batch
from gearshift.analysis.traces.spans import Span
from gearshift.analysis.traces.stage import Group, Stage
from gearshift.analysis.traces.values import digest
from gearshift.config import Config
from gearshift.errors import GearshiftError, InputError
from gearshift.ledger import Ledger
from gearshift.ledger.imports import filed_traces
from gearshift.routing.messages import Message

_GROUPS, _CHARACTERS = 500, 16_000_000  # held at a time


def import_traces(
    ledger: Ledger, batches: Iterable[Batch], config: Config | None = None, progress: Progress = quiet
) -> Added:
    """`batches` come from `read_file` or `read_project`. `config` gives prices, and whether to keep text."""
    config = config or Config()
    filer = Filer(config)
    added = filer.added
    try:
        with closing(Stage()) as stage:
            for source, spans in batches:
                stage.add_spans(source, spans if config.ledger.text else _without_text(spans))
                if source not in added.formats:
                    added.formats.append(source)
                progress("records read", 1)
            for traces in _some(stage.traces()):
                _assign(ledger, stage, traces)
                progress("traces grouped", len(traces))
            for threads in _some(stage.threads()):
                with ledger.writing() as connection:
                    filer.file(connection, threads)
                progress("threads filed", len(threads))
    except sqlite3.OperationalError as error:
        raise GearshiftError(f"cannot use a temporary file: {error}; point TMPDIR at a disk with room") from None
    if not added.threads and not added.known_threads:
        kinds = f"the {' and '.join(added.formats)} records hold no model calls" if added.formats else "it is empty"
        raise InputError(f"nothing to import: {kinds}; export the model calls too, not only their traces")
    added.cost = round(added.cost, 9)
    return added


def _without_text(spans: list[Span]) -> list[Span]:
    """Digests still tell which call continues which."""
    for history in {id(span.messages): span.messages for span in spans}.values():
        history[:] = [Message(m.role, digest(m.text, m.calls), source=m.source) for m in history]
    for span in spans:
        span.request = span.request and digest(span.request)
    return spans


def _assign(ledger: Ledger, stage: Stage, traces: list[Group]) -> None:
    """Put each call in the thread that its trace was filed under before, or that it names, or in one of its own."""
    with ledger.explained(), ledger.engine.connect() as connection:
        query = select(filed_traces).where(filed_traces.c.id.in_([trace.name for trace in traces]))
        filed = {row.id: row.thread for row in connection.execute(query)}
    for trace in traces:
        threads: dict[str, list[Span]] = defaultdict(list)
        for call in calls_in(trace.name, trace.spans):
            threads[call.thread or trace.name].append(call)
        for name, calls in threads.items():
            thread = filed.get(trace.name, name) if len(threads) == 1 else name
            stage.add_calls(trace._replace(name=thread, spans=calls))


def _some(groups: Iterator[Group]) -> Iterator[list[Group]]:
    held: list[Group] = []
    size = 0
    for group in groups:
        held.append(group)
        histories = {id(span.messages): span.messages for span in group.spans}
        size += sum(200 + len(message.text) for history in histories.values() for message in history)
        if len(held) == _GROUPS or size > _CHARACTERS:
            yield held
            held, size = [], 0
    if held:
        yield held

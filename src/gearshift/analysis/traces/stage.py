"""Group spans by trace and calls by thread on disk, so that an export of any size and order fits in memory."""

from __future__ import annotations

import pickle
import sqlite3
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from gearshift.analysis.traces.spans import Span


class Group(NamedTuple):
    """A trace's spans, or a thread's calls."""

    name: str
    source: str
    position: int
    """Where in the input it began."""
    spans: list[Span]


class Stage:
    def __init__(self) -> None:
        # With no name, SQLite makes a private temporary file, which is gone however the process ends.
        self._db = sqlite3.connect("")
        self._db.execute("PRAGMA journal_mode = OFF")
        self._db.execute("PRAGMA cache_size = -64000")
        self._db.execute("CREATE TABLE spans (name, source, position INTEGER PRIMARY KEY, id, parent, data)")
        self._db.execute("CREATE TABLE calls (name, source, position, data)")

    def close(self) -> None:
        self._db.close()

    def add_spans(self, source: str, spans: list[Span]) -> None:
        # Spans that share their messages are stored together, so that the messages are stored once.
        together = source in ("plain", "transcript")
        for group in filter(None, [spans] if together else ([span] for span in spans)):
            row = (group[0].trace, source, group[0].id, group[0].parent, pickle.dumps(group))
            self._db.execute("INSERT INTO spans VALUES (?, ?, NULL, ?, ?, ?)", row)

    def add_calls(self, group: Group) -> None:
        self._db.execute("INSERT INTO calls VALUES (?, ?, ?, ?)", (*group[:3], pickle.dumps(group.spans)))

    def traces(self) -> Iterator[Group]:
        self._place_strays()
        return self._groups("spans")

    def threads(self) -> Iterator[Group]:
        return self._groups("calls")

    def _groups(self, table: str) -> Iterator[Group]:
        self._db.execute(f"CREATE INDEX {table}_by_name ON {table} (name, position)")
        rows = self._db.execute(f"SELECT name, source, position, data FROM {table} ORDER BY name, position")
        for name, group in groupby(rows, itemgetter(0)):
            stored = list(group)
            yield Group(name, stored[0][1], stored[0][2], [span for row in stored for span in pickle.loads(row[3])])

    def _place_strays(self) -> None:
        """A span that names no trace is in that of its other records, or of its parent."""
        if not self._db.execute("SELECT 1 FROM spans WHERE name IS NULL").fetchone():
            return
        self._db.execute("CREATE INDEX spans_by_id ON spans (id)")
        known = "(SELECT max(o.name) FROM spans o WHERE o.id IN (spans.id, spans.parent))"
        while self._db.execute(f"UPDATE spans SET name = {known} WHERE name IS NULL AND {known} NOT NULL").rowcount:
            pass
        parent = "(SELECT max(o.parent) FROM spans o WHERE o.id = spans.id)"
        self._db.execute(f"UPDATE spans SET name = coalesce({parent}, id) WHERE name IS NULL")

"""Write records. Doing so twice, or in another order, gives the same ledger."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from sqlalchemy import Connection, func, select, update

from gearshift.ledger import schema, totals
from gearshift.ledger.linking import update_links
from gearshift.ledger.rows import add, put
from gearshift.ledger.spool import Record

_WRITE_LOCK = 0x6765617274
_LINKING = ("pull_requests", "pull_refs", "thread_refs")


def write(connection: Connection, records: Iterable[Record]) -> None:
    """Beside tables' names, a record may have the name `facts`: columns to set on a thread."""
    rows: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for table, row in records:
        rows[table].append({name: storable(value) for name, value in row.items()})

    # Every writer takes its locks in one order: threads by id, then outcomes by key, then the links.
    threads, heads = schema.threads, {row["id"]: row for row in reversed(rows["threads"])}
    if ids := sorted(heads):
        add(connection, threads, [heads[id] for id in ids])
        connection.execute(select(threads.c.id).where(threads.c.id.in_(ids)).order_by(threads.c.id).with_for_update())
        for parts in (schema.messages, schema.routes, schema.calls):
            add(connection, parts, rows[parts.name])
        totals.refresh(connection, ids)
        for facts in rows["facts"]:
            connection.execute(update(threads).where(threads.c.id == facts["id"]).values(facts))
    for outcomes in (schema.ratings, schema.metrics):
        key = outcomes.primary_key.columns.keys()
        latest = {tuple(map(row.get, key)): row for row in sorted(rows[outcomes.name], key=lambda row: row["at"])}
        put(connection, outcomes, [latest[key] for key in sorted(latest)], only_later=True)
    if any(rows[name] for name in _LINKING):
        if connection.dialect.name == "postgresql":  # or a thread and its pull request could each miss the other
            connection.execute(select(func.pg_advisory_xact_lock(_WRITE_LOCK)))
        update_links(connection, *(rows[name] for name in _LINKING))


def storable(value: Any) -> Any:
    """PostgreSQL takes no NUL, neither database takes half a character, and SQLite has no NaN."""
    if isinstance(value, str):
        return value.replace("\0", "\ufffd").encode(errors="replace").decode()
    return None if isinstance(value, float) and not math.isfinite(value) else value

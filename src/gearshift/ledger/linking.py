"""Keep pull requests current and link them to threads. The result does not depend on the order of the news."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, Select, and_, delete, exists, func, or_, select

from gearshift.ledger.rows import Rows, add, put
from gearshift.ledger.schema import links, pull_refs, pull_requests, thread_refs

BRANCH_LIFE = 30 * 86_400
"""Seconds after a thread's work on a branch in which a pull request opened from it still counts as the thread's."""
_BATCH = 5_000  # a statement takes only so many parameters


def update_links(connection: Connection, news: Rows, of_pulls: Rows, of_threads: Rows) -> None:
    """Take in news of pull requests, their refs and threads' refs. The caller lets nobody else do so meanwhile."""
    ids = {row["id"] for row in news}
    stored = connection.execute(select(pull_requests).where(pull_requests.c.id.in_(ids))).mappings()
    known: dict[str, Mapping[Any, Any]] = {row["id"]: row for row in stored}
    for row in news:
        known[row["id"]] = _latest(known.get(row["id"], row), row)
    put(connection, pull_requests, list(known.values()))
    add(connection, pull_refs, of_pulls)
    add(connection, thread_refs, of_threads)

    refs = list({row["ref"] for row in (*of_pulls, *of_threads)})
    for start in range(0, len(refs), _BATCH):
        _relink(connection, refs[start : start + _BATCH])


def _relink(connection: Connection, refs: list[str]) -> None:
    sharing = select(pull_refs.c.pull_request).where(pull_refs.c.ref.in_(refs))
    connection.execute(delete(links).where(links.c.pull_request.in_(sharing)))
    matches = _matches().where(pull_requests.c.id.in_(sharing.correlate(None)))
    connection.execute(links.insert().from_select(["thread", "pull_request"], matches))


def _latest(*versions: Mapping[str, Any]) -> dict[str, Any]:
    """A merge is final. GitHub's times are whole seconds, and in a tie the pull request is closed."""
    latest = max(versions, key=lambda row: (row["state"] == "merged", row["updated_at"] or 0, row["state"] != "open"))
    return {**latest, "opened_at": min(filter(None, (row["opened_at"] for row in versions)), default=None)}


def _matches() -> Select[Any]:
    """Branch names are used again, so work on one counts for a pull request only if it could have been part of it."""
    pull, worked = pull_requests.c, thread_refs.c.at
    earlier, its_ref = pull_requests.alias(), pull_refs.alias()
    merged_before = exists().where(
        its_ref.c.ref == thread_refs.c.ref,
        its_ref.c.pull_request == earlier.c.id,
        earlier.c.state == "merged",
        earlier.c.id != pull.id,
        earlier.c.closed_at.between(worked - 1, pull.opened_at),
    )
    in_time = and_(
        worked - 1 <= func.coalesce(pull.closed_at, worked),  # GitHub rounds down to the second
        worked + BRANCH_LIFE >= func.coalesce(pull.opened_at, worked),
        ~merged_before,
    )
    return (
        select(thread_refs.c.thread, pull.id)
        .distinct()
        .join_from(pull_requests, pull_refs, pull_refs.c.pull_request == pull.id)
        .join(thread_refs, thread_refs.c.ref == pull_refs.c.ref)
        .where(or_(~thread_refs.c.ref.startswith("branch:"), in_time))
    )

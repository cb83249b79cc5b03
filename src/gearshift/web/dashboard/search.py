"""Find threads, for a page or for a spreadsheet."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, TextIO

from pydantic import BaseModel, Field, model_validator
from sqlalchemy import ColumnElement, Select, and_, func, or_, select

from gearshift.analysis.tasks.mix import rows_of
from gearshift.analysis.tasks.types import UNKNOWN
from gearshift.ledger import Ledger
from gearshift.ledger.schema import links, messages, metrics, pull_requests, ratings, threads
from gearshift.ledger.writer import storable
from gearshift.tables import write_table

PAGE = 50
_RATED = {up: threads.c.id.in_(select(ratings.c.thread).filter_by(up=up)) for up in (True, False)}
_MERGED = select(links.c.thread).join(pull_requests, pull_requests.c.id == links.c.pull_request)
ONLY: dict[str, ColumnElement[bool]] = {
    "escalated": threads.c.escalations > 0,
    "fell back": threads.c.fallbacks > 0,
    "frustrated": threads.c.frustrated.is_(True),
    "thumbs up": _RATED[True],
    "thumbs down": _RATED[False],
    "merged": threads.c.id.in_(_MERGED.where(pull_requests.c.state == "merged")),
    "check failed": threads.c.id.in_(select(metrics.c.thread).filter_by(name="check", value=0)),
}
SORTS = {"newest": threads.c.started_at, "dearest": threads.c.cost, "longest": threads.c.calls}
_REQUEST = select(messages.c.text).where(messages.c.thread == threads.c.id, messages.c.turn == 1).scalar_subquery()
_EXPORTED = ["user", "experiment", "arm", "task_type", "tier", "model", "cost", "complete", "turns", "steps", "calls"]
_EXPORTED += ["input_tokens", "cache_read_tokens", "output_tokens", "escalations", "fallbacks", "frustrated"]


class Query(BaseModel):
    """A page's query string, in which a form's empty field means that none was given."""

    days: Annotated[float, Field(gt=0, le=100_000)] | None = None
    page: Annotated[int, Field(ge=1, le=10**9)] = 1

    @model_validator(mode="before")
    @classmethod
    def _given(cls, values: dict[str, str]) -> dict[str, str]:
        return {name: storable(value) for name, value in values.items() if value.strip()}


class Search(Query):
    q: Annotated[str, Field(max_length=300)] = ""
    tier: str = ""
    type: str = ""
    arm: str = ""
    only: Literal[*ONLY, ""] = ""  # type: ignore[valid-type]
    sort: Literal[*SORTS] = "newest"  # type: ignore[valid-type]


def find(ledger: Ledger, search: Search, since: float | None) -> tuple[int, Sequence[Any]]:
    """How many threads match, and the page of them."""
    ids = rows_of(ledger, _matching(ledger, search, select(threads.c.id)), since)
    page = [row.id for row in ids[(search.page - 1) * PAGE :][:PAGE]]
    marks = [ONLY[name].label(name) for name in ("thumbs up", "thumbs down", "merged", "check failed")]
    query = select(threads, func.substr(_REQUEST, 1, 300).label("request"), *marks).where(threads.c.id.in_(page))
    return len(ids), sorted(rows_of(ledger, query, None), key=lambda row: page.index(row.id))


def choices(ledger: Ledger) -> dict[str, list[str]]:
    """The values that each filter can take."""
    found = rows_of(ledger, select(threads.c.tier, threads.c.task_type, threads.c.arm).distinct(), None)
    columns = zip(("tier", "type", "arm"), zip(*found, strict=True), strict=False)
    return {name: sorted(set(filter(None, values))) for name, values in columns}


def export(ledger: Ledger, search: Search, since: float | None, file: TextIO) -> None:
    """Every thread that matches."""
    query = select(threads.c.id, threads.c.started_at, *(threads.c[name] for name in _EXPORTED), _REQUEST)
    query = _matching(ledger, search, query if since is None else query.where(threads.c.started_at >= since))
    with ledger.explained(), ledger.engine.connect() as connection:
        rows = map(_dated, connection.execute(query.execution_options(yield_per=1000)))
        write_table(file, ["thread", "started", *_EXPORTED, "request"], rows)


def _dated(row: Any) -> list[Any]:
    id, at, *rest = row
    return [id, None if at is None else datetime.fromtimestamp(at, UTC).isoformat(timespec="seconds"), *rest]


def _matching(ledger: Ledger, search: Search, query: Select[Any]) -> Select[Any]:
    kind = func.coalesce(threads.c.task_type, UNKNOWN)
    fields = ((threads.c.tier, search.tier), (kind, search.type), (threads.c.arm, search.arm))
    query = query.where(*(column == value for column, value in fields if value))
    if search.only:
        query = query.where(ONLY[search.only])
    if words := search.q.split():
        said = select(messages.c.thread).where(and_(*(_has(ledger, messages.c.text, word) for word in words)))
        named = (_has(ledger, column, search.q.strip()) for column in (threads.c.id, threads.c.user))
        query = query.where(or_(threads.c.id.in_(said), *named))
    return query.order_by(SORTS[search.sort].desc().nulls_last(), threads.c.id)


def _has(ledger: Ledger, column: ColumnElement[str], text: str) -> ColumnElement[bool]:
    """In any letter case. SQLite's LIKE knows the cases of ASCII alone, so there GLOB is given both of each letter."""
    if not ledger.database.file:
        return column.icontains(text, autoescape=True)
    if text.isascii():
        return column.contains(text, autoescape=True)
    first, *rest = (f"[{c}{c.swapcase()[0]}]" if c.isalpha() or c in "*?[" else c for c in text)
    starts = first[1:-1] if text[0].isalpha() else [first]  # a plain first letter is found several times faster
    return or_(*(column.bool_op("GLOB")(f"*{start}{''.join(rest)}*") for start in starts))

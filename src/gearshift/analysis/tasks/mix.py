"""What the labelled threads add up to."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sqlalchemy import Select, and_, select

from gearshift.analysis.tasks.types import UNKNOWN
from gearshift.ledger import Ledger
from gearshift.ledger.imports import labels
from gearshift.ledger.schema import messages, threads


@dataclass(frozen=True)
class Spread:
    """Over the threads for which the figure is known; None if there are none."""

    median: float | None
    p90: float | None


@dataclass(frozen=True)
class Share:
    """The threads of one type, or of all."""

    threads: int
    share: float
    total_cost: float | None
    threads_without_cost: int
    cost: Spread
    duration: Spread
    """Seconds from a thread's first call to its last reply."""
    turns: Spread
    calls: Spread
    frustrated: int


@dataclass(frozen=True)
class Mix:
    all: Share
    types: dict[str, Share]
    """The commonest first."""


@dataclass(frozen=True)
class Frustration:
    thread: str
    type: str | None
    model: str | None
    cost: float | None
    request: str | None
    complaint: str | None


def task_mix(ledger: Ledger, since: float | None = None) -> Mix | None:
    """None if there are no threads. Call `label_threads` first."""
    column = threads.c
    duration = (column.ended_at - column.started_at).label("duration")
    query = select(column.task_type, column.cost, duration, column.turns, column.calls, column.frustrated)
    rows = rows_of(ledger, query, since)
    by_type = defaultdict(list)
    for row in rows:
        by_type[row.task_type or UNKNOWN].append(row)
    ranked = sorted(by_type.items(), key=lambda item: (-len(item[1]), item[0]))
    return Mix(_share(rows, len(rows)), {name: _share(some, len(rows)) for name, some in ranked}) if rows else None


def frustrated_threads(ledger: Ledger, since: float | None = None, limit: int | None = None) -> list[Frustration]:
    """The candidates for a stronger tier, the latest first."""
    request, complaint = messages.alias(), messages.alias()
    query = (
        select(threads.c.id, threads.c.task_type, threads.c.model, threads.c.cost, request.c.text, complaint.c.text)
        .select_from(threads.join(labels, labels.c.thread == threads.c.id))
        .join(complaint, and_(complaint.c.thread == threads.c.id, complaint.c.turn == labels.c.complaint))
        .outerjoin(request, and_(request.c.thread == threads.c.id, request.c.turn == 1))
        .order_by(threads.c.started_at.desc().nulls_last(), threads.c.id)
    )
    return [Frustration(*row) for row in rows_of(ledger, query.limit(limit), since)]


def rows_of(ledger: Ledger, query: Select[*tuple[Any, ...]], since: float | None) -> Sequence[Any]:
    """A query over `threads`, kept to those that started since then."""
    with ledger.explained(), ledger.engine.connect() as connection:
        return connection.execute(query if since is None else query.where(threads.c.started_at >= since)).all()


def _share(rows: Sequence[Any], among: int) -> Share:
    # By column, because reading 100,000 rows' fields by name is most of the time.
    _, prices, durations, turns, calls, frustrated = zip(*rows, strict=True) if rows else [()] * 6
    costs = [cost for cost in prices if cost is not None]
    return Share(
        threads=len(rows),
        share=len(rows) / among,
        total_cost=sum(costs) if costs else None,
        threads_without_cost=len(rows) - len(costs),
        cost=_spread(costs),
        duration=_spread(durations),
        turns=_spread(count or None for count in turns),  # none recorded is not none taken
        calls=_spread(calls),
        frustrated=sum(map(bool, frustrated)),
    )


def _spread(values: Iterable[float | None]) -> Spread:
    known = [value for value in values if value is not None]
    return Spread(*np.percentile(known, [50, 90]).tolist()) if known else Spread(None, None)

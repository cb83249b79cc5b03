"""An experiment's threads from the ledger."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Any

import numpy as np
from sqlalchemy import Connection, Integer, Select, case, cast, func, select

from gearshift.analysis.experiments.threads import DAY, Coder, Codes, Comment, Floats, Plan, Stop, Threads
from gearshift.ledger import Ledger, schema

_BATCH = 300


def read_ledger(ledger: Ledger, plan: Plan) -> Threads:
    """The threads that were drawn for the experiment `plan.name`, with their outcomes as they stand."""
    with ledger.explained(), ledger.engine.connect() as connection:
        threads, places = _threads(connection, plan)
        _add_pull_requests(connection, threads, places)
        _add_ratings(connection, threads, places)
        _add_metrics(connection, threads, places)
        stops = connection.execute(select(schema.stopped_arms).filter_by(experiment=plan.name))
        threads.stops = {row.arm: Stop(row.at, row.reason) for row in stops}
    return threads


class _Places(dict[str, int]):
    """Where each thread is in the arrays."""

    def find(self, ids: Iterable[str]) -> Codes:
        """-1 for a thread that is not in the experiment."""
        return np.fromiter(map(self.get, ids, repeat(-1)), np.intp)

    def total(self, places: Codes, weights: Any = None) -> Floats:
        return np.bincount(places + 1, weights, minlength=len(self) + 1)[1:].astype(float)


def _batches(connection: Connection, query: Select[*tuple[Any, ...]]) -> Iterator[list[tuple[Any, ...]]]:
    """The query's columns, some rows at a time. The first batch is empty, so that there is always one."""
    yield [()] * len(query.selected_columns)
    for rows in connection.execute(query.execution_options(yield_per=_BATCH)).partitions():
        yield list(zip(*rows, strict=True))


def _joined(parts: list[tuple[Any, ...]]) -> list[Any]:
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


def _threads(connection: Connection, plan: Plan) -> tuple[Threads, _Places]:
    column = schema.threads.c
    user = case((column.unit != column.id, column.unit))
    figures = (column.started_at, column.cost, cast(column.complete, Integer), column.router_cost, column.seconds)
    query = select(column.id, column.arm, column.tier, user, *figures)
    query = query.where(column.experiment == plan.name, column.unit.is_not(None), column.arm.is_not(None))
    places, arms, tiers, users = _Places(), Coder(), Coder(), Coder({None: 0})
    arms.codes(plan.shares or ())
    parts = []
    for ids, arm, tier, unit, *amounts in _batches(connection, query):
        places.update(zip(ids, range(len(places), len(places) + len(ids)), strict=True))
        parts.append((arms.codes(arm), tiers.codes(tier), users.codes(unit), *np.array(amounts, float)))
    arm_codes, tier_codes, user_codes, started, cost, complete, router_cost, seconds = _joined(parts)
    alone = len(users) + np.arange(len(places))  # a thread with no user was a unit by itself
    threads = Threads(
        arms=[*map(str, arms)],
        arm=arm_codes,
        user=np.where(user_codes == 0, alone, user_codes) if len(users) > 1 else None,
        tiers=[*tiers],
        tier=tier_codes,
        started=started,
        cost=cost,
        partial=complete == 0,
        router_cost=router_cost,
        seconds=seconds,
        metrics={},
    )
    if plan.unit == "user" and (nameless := np.count_nonzero(user_codes == 0)):
        threads.warnings.append(f"{nameless:,} threads named no user, so each was assigned by itself")
    return threads, places


def _add_pull_requests(connection: Connection, threads: Threads, places: _Places) -> None:
    links, pulls = schema.links.c, schema.pull_requests.c
    merged = case((pulls.state == "merged", links.pull_request))
    query = select(links.thread, merged, pulls.closed_at).join(schema.pull_requests, pulls.id == links.pull_request)
    ids = Coder({None: 0})
    batches = _batches(connection, query)
    place, pull, closed = _joined([(places.find(t), ids.codes(p), np.array(at, float)) for t, p, at in batches])
    opened = places.total(place) > 0
    own = (place >= 0) & (pull > 0)
    place, pull, closed = place[own], pull[own], closed[own]
    merges = places.total(place, 1 / np.bincount(pull)[pull])  # threads that share a pull request share the credit
    for name, values in (("merged", merges > 0), ("opened", opened), ("merged_prs", merges)):
        threads.metrics[name] = np.where(opened.any(), values, np.nan)
    days = (closed - threads.started[place]) / DAY
    threads.days_to_merge = days[~np.isnan(days)]


def _add_ratings(connection: Connection, threads: Threads, places: _Places) -> None:
    column = schema.ratings.c
    batches = _batches(connection, select(column.thread, column.up))
    place, up = _joined([(places.find(ids), np.array(ups, float)) for ids, ups in batches])
    raters = places.total(place)
    threads.metrics["rating"] = places.total(place, up) / np.where(raters > 0, raters, np.nan)
    query = select(column.thread, column.up, column.comment).where(func.length(column.comment) > 0)
    threads.comments = [
        Comment(thread, threads.arms[threads.arm[places[thread]]], up, text)
        for thread, up, text in connection.execute(query.order_by(column.at.desc(), column.thread))
        if thread in places
    ]


def _add_metrics(connection: Connection, threads: Threads, places: _Places) -> None:
    column, names = schema.metrics.c, Coder()
    batches = _batches(connection, select(column.thread, column.name, column.value))
    place, code, value = _joined([(places.find(t), names.codes(n), np.array(v, float)) for t, n, v in batches])
    found: dict[str, Floats] = defaultdict(lambda: np.full(len(places), np.nan))
    for name, number in names.items():
        if (own := (code == number) & (place >= 0)).any():
            found[str(name)][place[own]] = value[own]
    for name in sorted(found):
        # Somebody whose pull requests are elsewhere may record `merged` themselves.
        taken = name in threads.metrics and not np.isnan(threads.metrics[name]).all()
        threads.metrics[f"own_{name}" if taken else name] = found[name]

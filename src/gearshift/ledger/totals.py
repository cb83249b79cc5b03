"""Each thread's totals. They are worked out afresh from its routes and calls, so a repeated record changes nothing."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, TypeAlias

from sqlalchemy import Connection, Select, bindparam, case, func, select, update

from gearshift.ledger.schema import calls, messages, routes, threads

_Query: TypeAlias = "Select[*tuple[Any, ...]]"
_TOKENS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")


def refresh(connection: Connection, ids: Sequence[str]) -> None:
    """Bring these threads' rows up to date. The caller holds their locks."""
    used, routed, turns = (_by_thread(connection, query, ids) for query in (_calls(), _routes(), _turns()))
    rows = [{"key": id, "turns": turns[id][0].turns if turns[id] else 0, **_totals(used[id], routed[id])} for id in ids]
    if rows:
        connection.execute(update(threads).where(threads.c.id == bindparam("key")), rows)


def _totals(used: list[Any], routed: list[Any]) -> dict[str, Any]:
    answered = [group for group in used if group.purpose == "model"]
    served: Counter[tuple[str | None, str | None]] = Counter()
    for group in sorted([g for g in answered if g.own] or [g for g in routed if g.own], key=lambda g: -g.last):
        served[group.tier, group.model] += group.number  # a tie goes to the tier that it ended on
    tier, model = served.most_common(1)[0][0] if served else (None, None)
    first = min((group for group in routed if group.own), key=lambda group: group.first, default=None)
    steps = sum(group.number for group in routed)
    return {
        **{name: sum(int(getattr(group, name)) for group in used) for name in _TOKENS},
        "cost": _cost(used) if answered else None,
        "router_cost": _cost([group for group in used if group.purpose == "router"]),
        "complete": not any(group.incomplete for group in used) and sum(g.number for g in answered) >= steps,
        "seconds": sum(timed) if (timed := [g.seconds for g in used if g.seconds is not None]) else None,
        "ended_at": max((group.last for group in (*used, *routed)), default=None),
        "tier": tier,
        "model": model,
        "first_tier": first and first.tier,
        "steps": steps,
        "calls": sum(group.number for group in used if group.purpose != "router"),
        "escalations": sum(group.number for group in routed if group.reason == "escalated"),
        "fallbacks": sum(group.number for group in routed if group.reason in ("confidence", "unavailable")),
    }


def _cost(groups: list[Any]) -> float | None:
    return None if any(group.priced < group.number for group in groups) else sum((g.cost for g in groups), 0.0)


def _grouped(table: Any, by: str) -> _Query:
    keys = (table.c.thread, table.c.subagent.is_(None).label("own"), table.c.tier, table.c.model, table.c[by])
    at = func.coalesce(table.c.at, 0)
    figures = (func.count().label("number"), func.min(at).label("first"), func.max(at).label("last"))
    return select(*keys, *figures).group_by(*keys)


def _calls() -> _Query:
    return _grouped(calls, "purpose").add_columns(
        *(func.sum(calls.c[name]).label(name) for name in (*_TOKENS, "cost", "seconds")),
        func.count(calls.c.cost).label("priced"),
        func.sum(case((calls.c.complete, 0), else_=1)).label("incomplete"),
    )


def _routes() -> _Query:
    return _grouped(routes, "reason")


def _turns() -> _Query:
    return select(messages.c.thread, func.max(messages.c.turn).label("turns")).group_by(messages.c.thread)


def _by_thread(connection: Connection, query: _Query, ids: Sequence[str]) -> dict[str, list[Any]]:
    found = defaultdict(list)
    for row in connection.execute(query.where(query.selected_columns.thread.in_(ids))):
        found[row.thread].append(row)
    return found

"""What the ledger adds up to: spend, tier shares, reasons, and the saving against always using the strongest tier."""

from __future__ import annotations

import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from sqlalchemy import Integer, and_, case, cast, func, select

from gearshift.analysis.experiments.threads import DAY
from gearshift.analysis.reprice.meter import Bill, Meter
from gearshift.analysis.tasks.mix import rows_of
from gearshift.analysis.traces.spans import Span
from gearshift.ledger import Ledger
from gearshift.ledger.schema import calls, routes, threads
from gearshift.routing.tiers import Tier
from gearshift.routing.usage import FREE, Usage

SAMPLE_CALLS = 5_000
"""About so many calls are billed one by one. Beyond that the saving is scaled up from a sample of threads."""
_TOKENS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
_COMPARABLE = and_(threads.c.steps > 0, threads.c.cost.is_not(None))  # an imported thread was never routed


@dataclass(frozen=True)
class Saving:
    """Over the routed threads whose cost is known. `strongest_cost` is the bill that `reprice` gives that tier."""

    threads: int
    cost: float
    strongest_cost: float
    sampled: int

    @property
    def share(self) -> float:
        return 1 - self.cost / self.strongest_cost


@dataclass(frozen=True)
class Overview:
    """A thread counts on the UTC day that it began, and under the tier that served most of it."""

    threads: Counter[str | None]
    spend: dict[str | None, float]
    daily: dict[tuple[int, str | None], float]
    """Dollars, by days since 1970 and tier."""
    unpriced: int
    """Threads whose cost is unknown, or only a lower bound."""
    steps: Counter[str]
    """By the tier that each was routed to."""
    reasons: Counter[str]
    saving: Saving | None

    @property
    def cost(self) -> float | None:
        return sum(self.spend.values()) if self.spend else None


def overview_of(ledger: Ledger, strongest: Tier, since: float | None = None) -> Overview | None:
    """None if there are no threads."""
    if not (groups := _groups(ledger, since)):
        return None
    counts, steps, reasons = Counter[str | None](), Counter[str](), Counter[str]()
    spend: dict[str | None, float] = defaultdict(float)
    daily: dict[tuple[int, str | None], float] = defaultdict(float)
    for group in groups:
        counts[group.tier] += group.threads
        if group.cost is not None:
            spend[group.tier] += group.cost
            if group.day is not None:
                daily[group.day, group.tier] += group.cost
    query = select(routes.c.reason, routes.c.tier, func.count()).group_by(routes.c.reason, routes.c.tier)
    for reason, tier, count in rows_of(ledger, query if since is None else query.where(routes.c.at >= since), None):
        steps[tier] += count
        reasons[reason] += count
    saving = _saving(ledger, strongest, [group for group in groups if group.comparable], since)
    return Overview(counts, dict(spend), dict(daily), sum(group.unpriced for group in groups), steps, reasons, saving)


def _groups(ledger: Ledger, since: float | None) -> Sequence[Any]:
    column, days = threads.c, threads.c.started_at / DAY
    day = cast(days if ledger.database.file else func.floor(days), Integer)  # PostgreSQL's cast rounds
    query = select(
        day.label("day"),
        column.tier,
        _COMPARABLE.label("comparable"),
        func.count().label("threads"),
        func.sum(case((and_(column.cost.is_not(None), column.complete), 0), else_=1)).label("unpriced"),
        *(func.sum(column[name]).label(name) for name in ("cost", "calls", *_TOKENS)),
    )
    return rows_of(ledger, query.group_by("day", column.tier, "comparable"), since)


def _saving(ledger: Ledger, strongest: Tier, groups: list[Any], since: float | None) -> Saving | None:
    """Pricing the summed tokens alone would charge the strongest tier for the decider, and for the cold reads that
    switches caused. So calls are billed as `reprice` bills them, and the sums only scale a sample up to the whole."""
    if not groups or not strongest.price:
        return None
    ids = sorted(id for (id,) in rows_of(ledger, select(threads.c.id).where(_COMPARABLE), since))
    size = len(ids) * SAMPLE_CALLS // max(SAMPLE_CALLS, sum(group.calls for group in groups))
    sample = random.Random(0).sample(ids, min(len(ids), max(size, 30)))
    query = select(calls).where(calls.c.thread.in_(sample)).order_by(calls.c.thread, calls.c.at, calls.c.step)
    rows = rows_of(ledger, query, None)
    billed = sum(_bill(list(own), strongest) for _, own in groupby(rows, lambda row: row.thread))
    flat = replace(strongest.price, above=())
    if not billed or not (part := flat.cost(_tokens(rows))):
        return None
    cost = sum(group.cost for group in groups)
    return Saving(len(ids), cost, billed * flat.cost(_tokens(groups)) / part, len(sample))


def _bill(rows: list[Any], tier: Tier) -> float:
    """One thread's calls, had they all gone to this tier. Each subagent has a cache of its own."""
    bill, caches = Bill(), any(row.cache_read_tokens or row.cache_write_tokens for row in rows)
    meters: dict[str | None, Meter] = defaultdict(lambda: Meter(bill, caches))
    for row in rows:
        usage = Usage(*(getattr(row, name) for name in _TOKENS))
        if row.purpose != "router" and usage.tokens:
            call = Span(row.id, row.thread, "call", model=row.model, usage=usage)
            meters[row.subagent].charge(call, tier, (row.at or 0) - (row.seconds or 0))
    return bill.cost


def _tokens(rows: Iterable[Any]) -> Usage:
    return sum((Usage(*(int(getattr(row, name)) for name in _TOKENS)) for row in rows), FREE)

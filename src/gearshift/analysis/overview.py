"""What the ledger adds up to: spend, tier shares, reasons, and the saving against always using the strongest tier."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
from sqlalchemy import Integer, and_, case, cast, func, select

from gearshift.analysis.experiments.threads import DAY, Codes, Floats
from gearshift.analysis.reprice.meter import Bill, Meter
from gearshift.analysis.tasks.mix import rows_of
from gearshift.analysis.traces.spans import Span
from gearshift.ledger import Ledger
from gearshift.ledger.schema import calls, routes, threads
from gearshift.routing.tiers import Tier
from gearshift.routing.usage import Usage

SAMPLE_CALLS = 5_000
"""About so many calls are billed one by one. Beyond that the saving is scaled up from a sample of threads."""
_TOKENS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
_FEWEST_DRAWS = 40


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
    with ThreadPoolExecutor(1) as pool:  # the database does most of each half, outside the interpreter's lock
        saving = pool.submit(_saving, ledger, strongest, since)
        groups, routed = _groups(ledger, since), _routed(ledger, since)
    if not groups:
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
    for reason, tier, count in routed:
        steps[tier] += count
        reasons[reason] += count
    unpriced = sum(group.unpriced for group in groups)
    return Overview(counts, dict(spend), dict(daily), unpriced, steps, reasons, saving.result())


def _routed(ledger: Ledger, since: float | None) -> Sequence[Any]:
    query = select(routes.c.reason, routes.c.tier, func.count()).group_by(routes.c.reason, routes.c.tier)
    return rows_of(ledger, query if since is None else query.where(routes.c.at >= since), None)


def _groups(ledger: Ledger, since: float | None) -> Sequence[Any]:
    column, days = threads.c, threads.c.started_at / DAY
    day = cast(days if ledger.database.file else func.floor(days), Integer)  # PostgreSQL's cast rounds
    query = select(
        day.label("day"),
        column.tier,
        func.count().label("threads"),
        func.sum(case((and_(column.cost.is_not(None), column.complete), 0), else_=1)).label("unpriced"),
        func.sum(column.cost).label("cost"),
    )
    return rows_of(ledger, query.group_by("day", column.tier), since)


def _saving(ledger: Ledger, strongest: Tier, since: float | None) -> Saving | None:
    """Pricing a thread's summed tokens would charge the strongest tier for the decider, and for the cold reads that
    switches caused. So calls are billed as `reprice` bills them, and that rough price only steers the sample."""
    if not (price := strongest.price):
        return None
    column = threads.c
    cached, sent = column.cache_read_tokens, column.input_tokens
    rough = (
        (sent - cached) * float(price.input) + cached * float(price.read) + column.output_tokens * float(price.output)
    )
    query = select(column.id, column.cost, column.calls, rough)
    query = query.where(column.steps > 0, column.cost.is_not(None))  # an imported thread was never routed
    # Like threads lie together, so that an evenly spaced sample has its share of each kind.
    if not (found := rows_of(ledger, query.order_by(column.tier, cached / (sent + 1.0), column.id), since)):
        return None
    ids, costs, lengths, sizes = zip(*found, strict=True)
    weights = {ids[place]: weight for place, weight in _sample(np.array(sizes, float), np.array(lengths)).items()}
    called = select(calls).where(calls.c.thread.in_(weights)).order_by(calls.c.thread, calls.c.at, calls.c.step)
    by_thread = groupby(rows_of(ledger, called, None), lambda row: row.thread)
    billed = sum(weights[id] * _bill(list(own), strongest) for id, own in by_thread)
    return Saving(len(ids), sum(costs), billed, len(weights)) if billed else None


def _sample(sizes: Floats, lengths: Codes) -> dict[int, float]:
    """The places of threads drawn in proportion to their size, each with the number that it stands for."""
    if lengths.sum() <= SAMPLE_CALLS or len(sizes) <= _FEWEST_DRAWS:
        return dict.fromkeys(range(len(sizes)), 1.0)
    if not (total := sizes.sum()):
        return {}
    draws = max(_FEWEST_DRAWS, int(SAMPLE_CALLS / np.average(np.maximum(lengths, 1), weights=sizes)))
    places = np.searchsorted(sizes.cumsum(), (np.arange(draws) + 0.5) * total / draws)
    return {place: float(count * total / draws / sizes[place]) for place, count in Counter(places.tolist()).items()}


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

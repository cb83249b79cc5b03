"""Write imported threads to the ledger, joined to whatever it already holds of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, delete, select

from gearshift.analysis.traces import recording
from gearshift.analysis.traces.nesting import counted_once, merged
from gearshift.analysis.traces.prices import Prices
from gearshift.analysis.traces.spans import Span
from gearshift.analysis.traces.stage import Group
from gearshift.analysis.traces.values import storable
from gearshift.config import Config
from gearshift.keys import known_keys, redact
from gearshift.ledger import schema
from gearshift.ledger.imports import filed_traces, recordings
from gearshift.ledger.recording import MAX_TEXT
from gearshift.ledger.rows import add, put
from gearshift.routing.state import both_ends
from gearshift.routing.usage import FREE, UNMEASURED, Usage

Row = dict[str, Any]
_TOKENS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")


@dataclass
class Added:
    """What an import added to the ledger."""

    threads: int = 0
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost: float = 0.0
    """Of the calls whose cost is known."""
    calls_without_usage: int = 0
    calls_without_cost: int = 0
    known_threads: int = 0
    """Those that were in the ledger already, whether or not they gained calls."""
    formats: list[str] = field(default_factory=list)
    unpriced_models: list[str] = field(default_factory=list)

    def count(self, calls: Sequence[Span], sign: int) -> None:
        for call in calls:
            usage = call.usage or UNMEASURED
            for name in _TOKENS:
                setattr(self, name, getattr(self, name) + sign * getattr(usage, name))
            self.calls += sign * (call.purpose != "router")
            self.cost += sign * (usage.cost or 0)
            self.calls_without_usage += sign * (not call.measured)
            self.calls_without_cost += sign * (usage.cost is None)
            if call.measured and usage.cost is None and call.model and call.model not in self.unpriced_models:
                self.unpriced_models.append(call.model)


class Filer:
    def __init__(self, config: Config) -> None:
        self.added = Added()
        self._prices, self._keeps_text = Prices(config.build_tiers()), config.ledger.text
        self._keys = known_keys(config.decider.api_key_env, *(tier.api_key_env for tier in config.tiers.values()))

    def file(self, connection: Connection, groups: Sequence[Group]) -> None:
        names, threads, added = [group.name for group in groups], schema.threads, self.added
        sources = {row.id: row.source for row in connection.execute(select(threads).where(threads.c.id.in_(names)))}
        query = select(recordings).where(recordings.c.thread.in_(names))
        stored = {row.thread: row.data for row in connection.execute(query)}
        packed: list[Row] = []
        changed: list[Group] = []
        for group in groups:
            before = recording.unpack(stored[group.name]) if group.name in stored else []
            calls = self._joined(before, group.spans)
            added.known_threads += group.name in sources
            if not calls or (data := recording.pack(calls, self._keys)) == stored.get(group.name):
                continue
            packed.append({"thread": group.name, "data": data})
            if sources.get(group.name) != "gearshift":  # a thread that was recorded as it ran is counted already
                changed.append(group._replace(spans=calls))
                added.threads += group.name not in sources
                added.count(calls, 1)
                added.count(before, -1)
        put(connection, recordings, packed)
        if grown := [group.name for group in changed if group.name in sources]:
            for table in (schema.calls, schema.messages):
                connection.execute(delete(table).where(table.c.thread.in_(grown)))
        self._write(connection, changed)

    def _joined(self, before: list[Span], new: list[Span]) -> list[Span]:
        paid = {(call.trace, call.id): call.usage for call in before if call.usage and call.usage.cost is not None}
        calls = counted_once(merged([*map(copy, before), *new]))
        for call in calls:
            earlier = paid.get((call.trace, call.id))
            if earlier and call.usage and call.usage.cost is None and call.usage.tokens == earlier.tokens:
                call.usage = earlier  # a call is priced once, whatever prices the next import has
            self._prices.apply(call)
        return calls

    def _write(self, connection: Connection, groups: Sequence[Group]) -> None:
        rows, calls, messages, traces = [], [], [], []
        for group in groups:
            said = recording.turns(group.spans)
            rows.append({**_thread(group), "turns": len(said)})
            calls += [_call(group.name, step, call) for step, call in enumerate(group.spans, 1)]
            for turn, (at, text) in enumerate(said, 1):
                kept = both_ends(redact(storable(text), self._keys), MAX_TEXT) if self._keeps_text else None
                messages.append({"thread": group.name, "turn": turn, "at": at, "text": kept})
            if group.source not in ("plain", "transcript"):  # their records always name the same thread
                traces += [{"id": trace, "thread": group.name} for trace in {call.trace for call in group.spans}]
        put(connection, schema.threads, rows)
        add(connection, schema.calls, calls)
        add(connection, schema.messages, messages)
        add(connection, filed_traces, traces)


def _thread(group: Group) -> Row:
    calls = group.spans
    times = [time for call in calls for time in (call.started, call.ended) if time is not None]
    waits = [seconds for call in calls if (seconds := _seconds(call)) is not None]
    own = [call for call in calls if call.purpose == "model"]
    return {
        "id": group.name,
        "source": group.source,
        "started_at": min(times, default=None),
        "ended_at": max(times) if len(times) > 1 else None,
        "seconds": sum(waits) if waits else None,
        "user": next((call.user for call in calls if call.user), None),
        "model": _commonest([call.model for call in own]),
        "tier": _commonest([call.tier for call in own]),
        "calls": sum(call.purpose != "router" for call in calls),
        "trace": calls[0].trace if group.source == "langsmith" else None,
        **_usage(_total(calls)),
    }


def _total(calls: Sequence[Span]) -> Usage:
    """A call without usage makes the cost a lower bound. One whose tokens have no price makes it unknown."""
    known = [call.usage for call in calls if call.usage and (call.measured or call.usage.cost is not None)]
    lacking = Usage(cost=0.0 if known else None, complete=False)
    return sum(known, FREE if len(known) == len(calls) else lacking)


def _call(thread: str, step: int, call: Span) -> Row:
    return {
        "thread": thread,
        "id": f"{call.trace}/{call.id}",
        "subagent": None if call.strand == thread else call.strand,
        "step": step,
        "at": call.ended or call.started,
        "seconds": _seconds(call),
        "purpose": call.purpose,
        "tier": call.tier,
        "model": call.model,
        **_usage(call.usage or UNMEASURED),
    }


def _usage(usage: Usage) -> Row:
    return {name: getattr(usage, name) for name in Usage.__slots__}


def _seconds(call: Span) -> float | None:
    return None if call.started is None or call.ended is None else max(0.0, call.ended - call.started)


def _commonest(names: list[str | None]) -> str | None:
    counts = Counter(filter(None, names))
    return max(counts, key=counts.__getitem__, default=None)

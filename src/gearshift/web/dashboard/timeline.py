"""One thread, as what the person wrote and the steps that followed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from sqlalchemy import Table, select

from gearshift.analysis.tasks.mix import rows_of
from gearshift.ledger import Ledger
from gearshift.ledger.schema import calls, links, messages, metrics, pull_requests, ratings, routes
from gearshift.routing.usage import FREE, Usage

PAGE = 200


@dataclass
class Step:
    """A route with its calls; or a call that nothing routed, such as an imported one."""

    row: Any
    route: Any = None
    usage: Usage | None = None
    """The model's, without the decider's."""
    decider: Usage = FREE
    stand_in: str | None = None
    """The tier that answered, if it was not the route's."""

    @property
    def cost(self) -> float | None:
        return (self.usage + self.decider).cost if self.usage else None


@dataclass(frozen=True)
class Timeline:
    thread: Any
    entries: list[Any]
    """Steps and rows of `messages`, in order."""
    ratings: Sequence[Any]
    metrics: Sequence[Any]
    pull_requests: Sequence[Any]

    @property
    def steps(self) -> list[Step]:
        return [entry for entry in self.entries if isinstance(entry, Step)]

    @property
    def runs(self) -> list[tuple[str | None, int]]:
        """Each tier in turn, with the steps for which it served."""
        return [(tier, len(list(run))) for tier, run in groupby(step.row.tier for step in self.steps)]


def timeline_of(ledger: Ledger, id: str) -> Timeline | None:
    if (thread := ledger.thread(id)) is None:
        return None

    def own(table: Table, *order: str) -> Sequence[Any]:
        return rows_of(ledger, select(table).filter_by(thread=thread.id).order_by(*order), None)

    steps = _steps(own(routes, "at", "step"), own(calls, "at", "step"))
    timed = [*((row.at, row) for row in own(messages, "turn")), *((step.row.at, step) for step in steps)]
    entries = [entry for _, entry in sorted(timed, key=lambda pair: pair[0] or 0)]
    pulls = select(pull_requests).where(pull_requests.c.id == links.c.pull_request, links.c.thread == thread.id)
    return Timeline(thread, entries, own(ratings, "at"), own(metrics, "name"), rows_of(ledger, pulls, None))


def _steps(routed: Sequence[Any], called: Sequence[Any]) -> list[Step]:
    steps = [Step(route, route) for route in routed]
    numbered = defaultdict(list)  # a step that is run again from a checkpoint has its number twice
    for step in steps:
        numbered[step.row.subagent, step.row.step].append(step)
    for call in called:
        usage = Usage(*(getattr(call, name) for name in Usage.__slots__))
        candidates = numbered[call.subagent, call.step]
        if call.purpose == "router" and candidates:  # the decider is asked before the route, and the model after
            step = next((step for step in candidates if step.row.at >= call.at), candidates[-1])
            step.decider += usage
        elif call.purpose == "model" and candidates:
            step = next((step for step in reversed(candidates) if step.row.at <= call.at), candidates[0])
            step.usage = (step.usage or FREE) + usage
            step.stand_in = None if call.tier == step.row.tier else call.tier
        else:
            steps.append(Step(call, usage=usage))
    return steps

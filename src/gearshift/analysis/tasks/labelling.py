"""Give each thread in the ledger its type, and say whether its user was frustrated."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import bindparam, or_, select, update

from gearshift.analysis.progress import Progress, quiet
from gearshift.analysis.tasks.labellers import Labeller
from gearshift.deciders.intent import intent_of
from gearshift.errors import GearshiftError
from gearshift.ledger import Ledger
from gearshift.ledger.imports import labels
from gearshift.ledger.rows import put
from gearshift.ledger.schema import messages, threads

_OPENING_TURNS = 3


def label_threads(
    ledger: Ledger,
    labeller: Labeller | None = None,
    since: float | None = None,
    progress: Progress = quiet,
) -> int:
    """Label the threads that are new, have grown or were labelled another way, and return how many."""
    labeller = labeller or Labeller()
    stale = or_(labels.c.thread.is_(None), labels.c.labeller != labeller.name, labels.c.turns != threads.c.turns)
    query = select(threads.c.id, threads.c.turns).outerjoin(labels, labels.c.thread == threads.c.id).where(stale)
    if since is not None:
        query = query.where(threads.c.started_at >= since)
    with ledger.explained(), ledger.engine.connect() as connection:
        waiting = [(row.id, row.turns) for row in connection.execute(query.order_by(threads.c.id))]
    for start in range(0, len(waiting), labeller.batch):
        batch = dict(waiting[start : start + labeller.batch])
        _label(ledger, labeller, batch)
        progress("threads labelled", len(batch))
    return len(waiting)


def first_complaint(said: dict[int, str]) -> int | None:
    """The first turn that says the work went wrong. An opening bug report is a request, not a complaint."""
    return next((turn for turn, text in said.items() if turn > 1 and intent_of(text) == "complaint"), None)


def _label(ledger: Ledger, labeller: Labeller, turns: dict[str, int]) -> None:
    said: dict[str, dict[int, str]] = defaultdict(dict)
    query = select(messages).where(messages.c.thread.in_(turns), messages.c.text != "")
    with ledger.explained(), ledger.engine.connect() as connection:
        for row in connection.execute(query.order_by(messages.c.thread, messages.c.turn)):
            said[row.thread][row.turn] = row.text
    types = _types(labeller, {id: list(texts.values()) for id, texts in said.items()})
    done = [id for id in turns if not isinstance(types.get(id), GearshiftError)]
    complaints = {id: first_complaint(said[id]) for id in done}
    with ledger.writing() as connection:
        rows = [
            {"thread": id, "labeller": labeller.name, "turns": turns[id], "complaint": complaints[id]} for id in done
        ]
        put(connection, labels, rows)
        found = [
            {"thread": id, "task_type": types.get(id), "frustrated": bool(complaints[id]) if said[id] else None}
            for id in done
        ]
        if found:
            connection.execute(update(threads).where(threads.c.id == bindparam("thread")), found)
    if error := next((kind for kind in types.values() if isinstance(kind, GearshiftError)), None):
        error.args = (f"{error}; the labels so far are saved, so run it again to go on, or add --local",)
        raise error


def _types(labeller: Labeller, said: dict[str, list[str]]) -> dict[str, str | GearshiftError]:
    """The type of each thread's first request, which may follow a greeting."""
    types: dict[str, str | GearshiftError] = {}
    open_threads: Sequence[str] = list(said)
    for turn in range(_OPENING_TURNS):
        types |= zip(open_threads, labeller.types_of([said[id][turn] for id in open_threads]), strict=True)
        open_threads = [id for id in open_threads if types[id] == "noop" and len(said[id]) > turn + 1]
    return types

"""Threads whose events reach the ledger."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from gearshift.events import Event
from gearshift.router import Router, Thread
from gearshift.routing.results import Effect


class RecordedThread(Thread):
    """A thread that is written to the ledger."""


def recorded_thread(
    router: Router,
    id: str | None = None,
    *,
    user: str | None = None,
    parent: Thread | None = None,
    pin: str | None = None,
    emit: Callable[[Event], None] | None = None,
    effects: Mapping[str, Effect] | None = None,
) -> RecordedThread:
    """A new thread object in its arm of the router's experiment. Use `thread.router`, which may be the arm's own."""
    thread = RecordedThread(router, id, pin=pin, emit=emit, effects=effects)
    thread.enrol(user, parent)
    return thread

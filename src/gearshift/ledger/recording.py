"""Threads whose events reach the ledger."""

from __future__ import annotations

import json
import os
import secrets
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from weakref import WeakValueDictionary

from gearshift.config.schema import LedgerSection
from gearshift.errors import ConfigError
from gearshift.events import CheckEvent, Event, ResultEvent, RouteEvent, UsageEvent
from gearshift.keys import known_keys, redact
from gearshift.ledger import records
from gearshift.ledger.spool import Record, Spool, spool
from gearshift.router import Router
from gearshift.routing.results import Effect
from gearshift.routing.usage import Usage
from gearshift.thread import Thread

MAX_TEXT = 20_000
"""Characters of one message that are kept."""
_ROUTE = ("tier", "model", "choice", "confidence", "reason")
_open: WeakValueDictionary[str, RecordedThread] = WeakValueDictionary()


class RecordedThread(Thread):
    """Made by `recorded_thread`. Nothing is written until its first event."""

    user: str | None = None
    root: RecordedThread
    """The thread that it is filed under: its topmost ancestor, or itself."""
    spool: Spool | None = None
    """None when recording is off."""
    _keeps_text = True
    _onward: Callable[[Event], None] | None = None
    _started: float | None = None
    _turns = 0

    def tell(self, event: Event) -> None:
        """Record one of this thread's events, and pass it on to the sinks."""
        if self.spool and (found := list(self._records(event))):
            self.spool.append([self.root._head(event.at), *found])
        if self._onward:
            self._onward(event)

    def traced(self, trace: Any, project: str | None = None) -> None:
        """Name the LangSmith trace that ratings go to. One that is open when a turn begins is found without this."""
        if self.spool:
            facts = {"id": self.root.id, "trace": str(trace), "trace_project": project}
            self.spool.append([self.root._head(time.time()), ("facts", facts)])

    def save(self) -> dict[str, Any]:
        return {**super().save(), "turns": self._turns}

    def restore(self, saved: Mapping[str, Any]) -> None:
        super().restore(saved)
        self._turns = saved.get("turns", 0)

    def _head(self, at: float) -> Record:
        """Sent with every record, so that any one of them can be the first to arrive."""
        self._started = self._started or at
        arm = {"experiment": None, "arm": None, "unit": None}
        if self.assignment and self.assignment.unit is not None:
            arm = {name: getattr(self.assignment, name) for name in arm}
        return "threads", {"id": self.id, "started_at": self._started, "user": self.user, **arm}

    def _records(self, event: Event) -> Iterator[Record]:
        own = self.root is self
        match event:
            case RouteEvent():
                odds = event.probabilities and json.dumps(event.probabilities)
                quotes = event.reason in ("escalated", "unavailable")  # a command, a complaint or a server's reply
                route = {"probabilities": odds, "detail": self._text(event.detail) if quotes else event.detail}
                yield "routes", {**self._where(event), **route, **{name: getattr(event, name) for name in _ROUTE}}
                if own and event.request is not None:
                    yield from self._turn(event.request, event.at)
            case UsageEvent():
                call = {"purpose": event.purpose, "tier": event.tier, "model": event.model, "seconds": event.seconds}
                yield "calls", {**self._where(event), **call, **{n: getattr(event.usage, n) for n in Usage.__slots__}}
            case CheckEvent() if own:
                yield from records.metric(self.id, "check", event.passed, at=event.at)
            case ResultEvent() if own:
                yield "facts", {"id": self.id, "status": event.status}

    def _where(self, event: Event) -> dict[str, Any]:
        # The id is the event's own: a step that is run again from a checkpoint is paid for again.
        subagent = None if self.root is self else self.id
        return {
            "thread": self.root.id,
            "id": secrets.token_hex(8),
            "subagent": subagent,
            "step": event.step,
            "at": event.at,
        }

    def _turn(self, text: str, at: float) -> Iterator[Record]:
        turns = {}
        if not self._turns and self.history.turns > 1:  # it was first seen in the middle of a conversation
            turns[1] = next((message.text for message in self.history.messages if message.role == "user"), "")
        self._turns = max(self._turns + 1, self.history.turns)  # a compacted history has fewer
        for turn, said in {**turns, self._turns: text}.items():
            yield "messages", {"thread": self.id, "turn": turn, "at": at, "text": self._text(said)}
        current = getattr(sys.modules.get("langsmith.run_helpers"), "get_current_run_tree", None)
        if run := current and current():
            self.traced(run.trace_id, run.session_name)

    def _text(self, text: str) -> str | None:
        return redact(text, known_keys(*self.router.key_variables))[:MAX_TEXT] if self._keeps_text else None


def recorded_thread(
    router: Router,
    id: str | None = None,
    *,
    user: str | None = None,
    parent: Thread | str | None = None,
    pin: str | None = None,
    emit: Callable[[Event], None] | None = None,
    effects: Mapping[str, Effect] | None = None,
    ledger: bool = True,
) -> RecordedThread:
    """A new thread object in its arm of the router's experiment. Use `thread.router`, which may be the arm's own.

    A subagent follows its `parent`, a thread or its id, and is recorded as part of it. `emit` takes the place of the
    router's sinks.
    """
    if isinstance(parent, str):
        parent = _open.get(parent) or recorded_thread(router, parent, user=user, ledger=ledger)
    thread = RecordedThread(router, None if id is None else str(id), pin=pin, effects=effects)
    thread.user = None if user is None else str(user)
    thread.enrol(thread.user, parent)
    thread._onward = emit or router.sinks or None
    settings = _settings(router)
    if isinstance(parent, RecordedThread):
        thread.root, thread.spool = parent.root, parent.spool
        thread._keeps_text = parent._keeps_text and settings.text
    else:
        thread.root, thread._keeps_text = thread, settings.text
        thread.spool = spool() if ledger and settings.enabled and not parent else None
    thread.emit = thread.tell if thread.spool else thread._onward
    _open[thread.id] = thread
    return thread


def _settings(router: Router) -> LedgerSection:
    """The file's settings, which GEARSHIFT_LEDGER can only make stricter."""
    stated = router.config.ledger if router.config else LedgerSection()
    if (limit := os.environ.get("GEARSHIFT_LEDGER", "").strip().lower()) not in ("", "on", "no-text", "off"):
        raise ConfigError("GEARSHIFT_LEDGER must be on, no-text or off")
    return LedgerSection(enabled=stated.enabled and limit != "off", text=stated.text and limit != "no-text")

"""Follow a framework's conversations. Each reply carries a note, so the route lives wherever the history does."""

from __future__ import annotations

import json
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, Generic, TypedDict, TypeVar

from pydantic_core import to_json

from gearshift.adapters.outgoing import Outgoing
from gearshift.adapters.tiers import Target
from gearshift.catalog import catalogued
from gearshift.errors import ConfigError
from gearshift.events import RetryEvent, UsageEvent
from gearshift.ledger import recorded_thread
from gearshift.router import KEPT_THREADS, Router
from gearshift.routing.reader import Read
from gearshift.routing.receipts import read_usage
from gearshift.routing.tiers import Tier
from gearshift.thread import Thread

M = TypeVar("M")
NOTE = "gearshift"
"""The key of the note in a reply's metadata."""
PIN = "gearshift_tier"
"""The key with which a run pins its thread."""
_KEPT_TOOL_SETS = 64
CALLER: ContextVar[Thread | None] = ContextVar("gearshift_caller", default=None)
"""The thread whose tool call is running. An agent that starts there is its subagent."""


class Note(TypedDict):
    thread: str
    parent: str | None
    tier: str
    reason: str
    model: str
    """The model that served, which after a failover is not the tier's."""
    origin: str
    saved: str


class Conversation(Generic[M]):
    """A thread, with each model's copy of its history."""

    def __init__(self, owner: Conversations[M], thread: Thread, parent: Thread | None, saved: str | None) -> None:
        self.thread, self.parent, self.saved = thread, parent, saved
        self.attempt: Any = None
        """What the adapter needs to recognise a second attempt at the latest step."""
        self._owner = owner
        self._targets = owner.targets(thread.router)
        self._copies: dict[str, Outgoing[Any]] = {}
        self._error: Exception | None = None
        self._given: list[Any] = []
        self._history: list[Any] = []

    async def route(self, messages: list[Any], instructions: str | None, tools: list[Any]) -> None:
        # A history that was loaded again is equal to the old one. The thread goes on seeing the objects that it knows,
        # which it need not look into.
        known = len(self._given)
        self._history = self._history + messages[known:] if messages[:known] == self._given else list(messages)
        self._given = list(messages)
        read = self._owner.read
        self._route = await self.thread.route(self._history, instructions=instructions, tools=tools, read=read)
        self.chosen = self.serving = self._targets[self._route.tier]
        self._error, self._started = None, time.perf_counter()

    def outgoing(self) -> Outgoing[Any]:
        origin = self.serving.origin
        return self._copies.get(origin) or self._copies.setdefault(origin, self._owner.outgoing(self.serving))

    @contextmanager
    def calling(self) -> Iterator[None]:
        """Run a tool inside this."""
        token = CALLER.set(self.thread)
        try:
            yield
        finally:
            CALLER.reset(token)

    def failed(self, error: Exception) -> None:
        self._error = error

    def retry(self, model: M) -> None:
        """The framework tries the step again, on the same model or on one of its own fallbacks."""
        failed, self.serving = self.serving, self._target_of(model)
        tiers = {"chosen": self.chosen.tier.name, "failed": failed.tier.name, "serving": self.serving.tier.name}
        # Only the type: a provider's message may quote the key.
        error = type(self._error).__name__ if self._error else "the framework tried again"
        self._tell(RetryEvent, **tiers, model=self.serving.tier.model_name, cause="framework", error=error)
        self._error, self._started = None, time.perf_counter()

    def served(self, usage: Any) -> Note:
        """Record the reply's usage, and give the note to store with it."""
        thread, tier, seconds = self.thread, self.serving.tier, time.perf_counter() - self._started
        if tier.name in self._targets:
            thread.record(usage, tier=tier.name, seconds=seconds)
        else:
            used = read_usage(usage)
            used = replace(used, cost=tier.price.cost(used)) if tier.price and used.complete else used
            thread.usage += used
            thread.memory.cache.prefixes.pop(self.chosen.tier.name, None)
            self._tell(UsageEvent, purpose="model", model=tier.model_name, usage=used, seconds=seconds)
        self.saved = to_json(thread.save()).decode()
        return Note(
            thread=thread.id,
            parent=self.parent.id if self.parent else None,
            tier=self._route.tier,
            reason=self._route.reason,
            model=tier.model_name,
            origin=self.serving.origin,
            saved=self.saved,
        )

    def _target_of(self, model: M) -> Target[M]:
        if model is self.chosen.model:
            return self.chosen
        other = self._owner.connect(Tier("fallback model", model))
        same = [target for target in (self.chosen, *self._targets.values()) if target.origin == other.origin]
        return replace(other, tier=same[0].tier if same else catalogued(other.tier))

    def _tell(self, kind: Any, **fields: Any) -> None:
        if emit := self.thread.emit:
            emit(kind(thread=self.thread.id, step=self.thread.memory.steps, **fields))


class Conversations(Generic[M]):
    """An adapter's conversations. The recent ones are kept so that their histories need not be read again."""

    def __init__(
        self, router: Router, connect: Callable[[Tier], Target[M]], read: Read, outgoing: type[Outgoing[Any]]
    ) -> None:
        self.router, self.connect, self.read, self.outgoing = router, connect, read, outgoing
        self._targets: dict[Router, dict[str, Target[M]]] = {}
        self._kept: OrderedDict[str, Conversation[M]] = OrderedDict()
        self._schemas: dict[tuple[Any, ...], list[Any]] = {}
        self._lock = threading.Lock()
        # Connected now, so that a missing key is not first met in the middle of a run.
        self.declared = list(self.targets(router).values())[-1 if router.declared is None else router.declared].model

    def targets(self, router: Router) -> dict[str, Target[M]]:
        """A router's models by tier. An experiment's arm may bring a router of its own."""
        if router not in self._targets:
            if refusal := next(filter(None, (tier.refusal for tier in router.tiers)), None):
                raise ConfigError(refusal)
            targets = [self.connect(tier) for tier in router.tiers]
            router.adopt([catalogued(target.tier) for target in targets])
            self._targets[router] = {target.tier.name: target for target in targets}
        return self._targets[router]

    def take(
        self,
        id: str | None,
        note: Note | None,
        *,
        continues: Callable[[Conversation[M]], bool] | None = None,
        parent: Thread | None = None,
        user: str | None = None,
        pin: str | None = None,
    ) -> Conversation[M]:
        """The conversation that wrote `note`, for one caller; `keep` it afterwards. Forks of a history share nothing.

        A kept conversation that did not write the note is used only if `continues` says so.
        """
        id = id or (note["thread"] if note else None)
        saved = note["saved"] if note and note["thread"] == id else None
        with self._lock:
            conversation = self._kept.pop(id or "", None)
        if conversation is None or not (conversation.saved == saved or (continues and continues(conversation))):
            thread = recorded_thread(self.router, id, user=user, parent=parent, pin=pin)
            if saved:
                thread.restore(json.loads(saved))
            conversation = Conversation(self, thread, parent, saved)
        if pin is not None:
            conversation.thread.pin(pin)
        return conversation

    def kept(self, id: str | None) -> Conversation[M] | None:
        return self._kept.get(id or "")

    def keep(self, conversation: Conversation[M]) -> None:
        with self._lock:
            self._kept[conversation.thread.id] = conversation
            if len(self._kept) > KEPT_THREADS:
                self._kept.popitem(last=False)

    def schemas(self, tools: Iterable[Any], describe: Callable[[Any], Any]) -> list[Any]:
        """The same list for the same tools, so that neither the framework nor the thread works them out again."""
        key = tuple((getattr(t, "name", None) or str(t), getattr(t, "description", None)) for t in tools)
        if (schemas := self._schemas.get(key)) is None:
            if len(self._schemas) >= _KEPT_TOOL_SETS:
                self._schemas.clear()
            schemas = self._schemas[key] = [describe(tool) for tool in tools]
        return schemas

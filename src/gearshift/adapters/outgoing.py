"""One model's copy of a framework's history. The same history always gives the same copy, so the cache holds."""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from typing import Any, Generic, TypeVar

from gearshift.adapters.tiers import Target

T = TypeVar("T")


class Outgoing(ABC, Generic[T]):
    """Replies that the model wrote go back as they are. Of others it gets the text and the calls."""

    def __init__(self, target: Target[Any]) -> None:
        self._target = target
        self._is_gemini = "gemini" in target.tier.model_name
        self._seen: list[T] = []
        self._held: list[Any] = []
        self._restart()

    def of(self, history: list[T]) -> list[T]:
        known, contents = len(self._seen), self._contents(history)
        if history[:known] != self._seen or contents[: len(self._held)] != self._held:
            known = 0
            self._restart()
        for message in history[known:]:
            self._sent += self._adapt(message)
        self._seen, self._held = list(history), contents
        return list(self._sent)

    @abstractmethod
    def _adapt(self, message: T) -> list[T]: ...

    @abstractmethod
    def _contents(self, history: list[T]) -> list[Any]:
        """What users' code shortens or redacts in place, which a copy made earlier would go on sending."""

    def _restart(self) -> None:
        self._sent: list[T] = []
        self._ids: dict[str, str] = {}
        self._taken: set[str] = set()
        self.turn_thought: bool | None = None
        """Whether the open turn began with this model's own reasoning; None if no call has been made in it."""

    def _is_own(self, note: Any) -> bool:
        return bool(note) and note.get("origin") == self._target.origin

    def _replied(self, calls: bool, thought: bool) -> None:
        if not calls:  # only a reply ends a turn: what a user adds after results is sent with them
            self.turn_thought = None
        elif self.turn_thought is None:
            self.turn_thought = thought

    def _call_id(self, given: str, own: bool) -> str:
        """Another model's call gets an id of nine letters and digits, which every provider takes, and only once."""
        sent = given
        while not own and (sent == given or sent in self._taken):
            sent = hashlib.sha256(sent.encode(errors="replace")).hexdigest()[:9]
        self._taken.add(sent)
        self._ids[given] = sent
        return sent

    def _result_id(self, given: str) -> str:
        return self._ids.get(given, given)

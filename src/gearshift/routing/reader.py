"""Follow a growing list of messages, reading only what is new and noticing a rewrite."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any

from gearshift.errors import InputError
from gearshift.routing.history import History
from gearshift.routing.messages import Message

Read = Callable[[Any], Sequence[Message]]
_SAMPLE = 24
_RECENT = 6
_DEPTH = 5


class Reader:
    def __init__(self, new_history: Callable[[], History]) -> None:
        self.history = new_history()
        self._new_history = new_history
        self._seen: list[Any] = []
        self._copies: list[Any] = []
        self._starts: list[int] = []  # where each raw message begins in `history.messages`
        self._request = 0
        self._round = 0

    def follow(self, raw: Sequence[Any], read: Read) -> int | None:
        """Bring `history` up to date. After a rewrite, return the tokens in the prefix that survived it."""
        if not isinstance(raw, list):
            if isinstance(raw, str | bytes) or not isinstance(raw, Sequence):
                raise InputError(f"messages must be a list, not {type(raw).__name__}")
            raw = list(raw)
        same = len(self._seen) if self._is_extended(raw) else self._first_change(raw)
        fresh = [_read(raw, index, read) for index in range(same, len(raw))]
        known = self.history.messages
        start = self._starts[same] if same < len(self._starts) else len(known)
        messages = [message for group in fresh for message in group]

        del self._starts[same:], self._seen[same:], self._copies[same:]
        position = start
        for index, group in enumerate(fresh, same):
            self._starts.append(position)
            self._seen.append(raw[index])
            self._copies.append(_snapshot(raw[index], _DEPTH))
            position += len(group)
            if group and group[-1].role == "user":
                self._request = index

        # Moving a cache marker changes a dict but not what it says.
        overlap = len(known) - start
        if overlap and messages[:overlap] != known[start:]:
            return self._rewrite(known[:start] + messages)
        for message in messages[overlap:]:
            self.history.add(message)
        return None

    def _is_extended(self, raw: list[Any]) -> bool:
        n = len(self._seen)
        self._seen += raw[n:]  # quicker than a slice of `raw`, and identical objects are not looked into
        extended = raw == self._seen
        del self._seen[n:]
        if not extended:
            return False
        # An edit in place shows only against a copy. Past `_SAMPLE` messages, the older ones are compared in turns,
        # so that a step costs the same at any length. An odd stride meets both calls and results.
        self._round += 1
        stride = (n // _SAMPLE + 1) | 1
        turn, recent = slice(self._round % stride, n, stride), slice(max(0, n - _RECENT), n)
        request = slice(self._request, min(n, self._request + 1))
        copies = self._copies
        return raw[turn] == copies[turn] and raw[recent] == copies[recent] and raw[request] == copies[request]

    def _first_change(self, raw: list[Any]) -> int:
        pairs = enumerate(zip(raw, self._copies, strict=False))
        return next((index for index, (now, before) in pairs if now != before), min(len(raw), len(self._copies)))

    def _rewrite(self, messages: list[Message]) -> int:
        earlier, self.history = self.history, self._new_history()
        for message in messages:
            self.history.add(message)
        self.history.inherit(earlier)
        tokens = 0
        for now, before in zip(messages, earlier.messages, strict=False):
            if now != before:
                break
            tokens += now.tokens
        return tokens


def _read(raw: list[Any], index: int, read: Read) -> Sequence[Message]:
    try:
        return read(raw[index])
    except InputError as error:
        raise InputError(f"message {index + 1}: {error}") from error


def _snapshot(value: Any, depth: int) -> Any:
    """A copy of the dicts and lists that shares their strings. Other objects are taken to be immutable."""
    if type(value) is dict:
        if not depth:
            return copy(value)
        return {key: item if type(item) is str else _snapshot(item, depth - 1) for key, item in value.items()}
    if type(value) is list and depth:
        return [_snapshot(item, depth - 1) for item in value]
    return value

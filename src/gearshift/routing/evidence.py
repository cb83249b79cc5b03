"""Evidence that the work is going badly, or that its hard part is over. Errors alone are normal work."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from typing import Literal

from gearshift.routing.results import Action

REPEATS = 3
"""A failure or a cycle of calls is a stall the third time that it comes."""
WINDOW = 8
"""Results within which those repeats must fall."""
LONGEST_CYCLE = 4
FAILURES_IN_A_ROW = 6


@dataclass(slots=True)
class Trouble:
    kind: Literal["stall", "loop", "check", "repair", "complaint"]
    position: int
    """The index of the message that showed it."""
    actions: tuple[Action, ...] = ()
    """What failed. The trouble ends when one of these passes."""

    def __str__(self) -> str:
        return {
            "stall": "failures keep returning",
            "loop": "the same calls keep repeating",
            "check": "the check failed",
            "repair": "a repair of the result failed",
            "complaint": "the user says that it went wrong",
        }[self.kind]


class Evidence:
    """A running judgement of one task."""

    def __init__(self) -> None:
        self.trouble: Trouble | None = None
        self.settled = False
        """Something was changed, then verified, and nothing has changed or failed since."""
        self.failures = 0
        self._changed = False
        self._repairs = 0
        self._progress = 0
        self._results: deque[tuple[str | None, Action]] = deque(maxlen=WINDOW)
        self._exchanges: deque[int] = deque(maxlen=REPEATS * LONGEST_CYCLE)
        self._loop: set[int] = set()

    def result(self, position: int, action: Action, failure: str | None, exchange: int) -> None:
        """Take in a tool result. `exchange` is equal for equal calls with equal results."""
        if self._repairs and self.trouble and self.trouble.kind == "repair":
            self.trouble = None  # the model is making well-formed calls again
        self._repairs = 0
        self._exchanges.append(exchange)
        if failure is None:
            self._passed(action, exchange)
        else:
            self._failed(position, action, failure)
        if self._is_looping():
            self._loop, self._progress = set(self._exchanges), 0
            self._declare(Trouble("loop", position))

    def check_failed(self, position: int) -> None:
        self._declare(Trouble("check", position))

    def repair_asked(self, position: int) -> None:
        self._repairs += 1
        if self._repairs > 1:
            self._declare(Trouble("repair", position))

    def complaint(self, position: int) -> None:
        self._declare(Trouble("complaint", position))

    def resumed(self) -> None:
        """The person asked for more of the same work."""
        self.settled = self._changed = False

    def _passed(self, action: Action, exchange: int) -> None:
        if action.effect == "change":
            self._changed, self.settled = True, False
        elif action.effect == "verify" and self._changed:
            self.settled = True
        # What failed and has since passed no longer counts toward a stall.
        for index, (failure, earlier) in enumerate(list(self._results)):
            if failure is not None and action.covers(earlier):
                self._results[index] = (None, earlier)
        self._results.append((None, action))
        if self.trouble and self.trouble.kind == "loop":
            self._progress += exchange not in self._loop
            if self._progress >= REPEATS:
                self.trouble = None
        elif self.trouble and any(action.covers(failed) for failed in self.trouble.actions):
            self.trouble = None

    def _failed(self, position: int, action: Action, failure: str) -> None:
        self.failures += 1
        self.settled = False
        self._results.append((failure, action))
        same = [earlier for signature, earlier in self._results if signature == failure]
        run = [earlier for signature, earlier in list(self._results)[-FAILURES_IN_A_ROW:] if signature is not None]
        if len(same) >= REPEATS:
            self._declare(Trouble("stall", position, tuple(same)))
        elif len(run) == FAILURES_IN_A_ROW:
            self._declare(Trouble("stall", position, tuple(run)))

    def _is_looping(self) -> bool:
        exchanges = list(self._exchanges)
        if not exchanges or exchanges.count(exchanges[-1]) < REPEATS:
            return False
        return any(exchanges[-REPEATS * n :] == exchanges[-n:] * REPEATS for n in range(1, LONGEST_CYCLE + 1))

    def _declare(self, trouble: Trouble) -> None:
        if self.trouble and self.trouble.kind in ("check", "complaint") and trouble.kind in ("stall", "loop"):
            trouble = Trouble(self.trouble.kind, trouble.position)  # ending the stall would not end the older trouble
        self.trouble = trouble
        self.settled = False
        # The next tier gets a full count of its own.
        self._results.clear()
        self._exchanges.clear()

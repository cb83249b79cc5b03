"""Drive a conversation from the terminal. Each function returns the exit status."""

from __future__ import annotations

import asyncio
import sys
from contextlib import suppress

from gearshift.cli.shared import dollars, printable
from gearshift.cli.terminal import Terminal
from gearshift.errors import ConfigError, GearshiftError
from gearshift.harness import Check, Conversation
from gearshift.routing.usage import FREE

INTERRUPTED = 130
_COMMANDS = ("/pin", "/auto", "/unpin", "/cost", "/continue", "/help")
_HELP = (
    "/pin TIER fixes the tier, /auto routes again, /cost shows the bill, /exit ends. "
    "Ctrl-C cancels a step, and /continue takes it up again."
)


def finish(conversation: Conversation, task: str | None, check: Check | None) -> int:
    try:
        return int(asyncio.run(conversation.run(task, check=check)).check_passed is False)
    except KeyboardInterrupt:
        return INTERRUPTED


def converse(conversation: Conversation, check: Check | None, terminal: Terminal) -> int:
    """Take tasks until the input ends. From a pipe, each line is one, and the first failure ends the conversation."""
    return _Session(conversation, check, terminal).run()


class _Session:
    def __init__(self, conversation: Conversation, check: Check | None, terminal: Terminal) -> None:
        self._conversation, self._check, self._note = conversation, check, terminal.note
        self._at_terminal = sys.stdin.isatty()
        self._usage = FREE

    def run(self) -> int:
        if self._at_terminal:
            with suppress(ImportError):
                import readline  # noqa: F401 (gives input() editing and history)
            self._note(f"thread {self._conversation.id}. {_HELP}")
        asked = self._conversation.unfinished
        status = self._attempt(None) if asked else 0
        while not status and (line := self._next_line()) not in (None, "/exit", "/quit"):
            if line and not self._obey(line):
                asked, status = True, self._attempt(line)
        # A finished conversation gives its result again.
        return status if asked or self._at_terminal else self._attempt(None)

    def _attempt(self, task: str | None) -> int:
        """Non-zero if the conversation is to end."""
        try:
            status = finish(self._conversation, task, self._check)
        except GearshiftError as error:
            if not self._at_terminal:
                raise
            self._note(f"error: {error}", "red")
        self._usage += self._conversation.usage
        return 0 if self._at_terminal else status

    def _next_line(self) -> str | None:
        tier = self._conversation.active.tier.name if self._conversation.thread.fixed else "auto"
        prompt = f"[{printable(tier)}, {self._cost}] > " if self._at_terminal and sys.stdout.isatty() else ""
        try:
            return input(prompt).strip()
        except EOFError:
            return None
        except KeyboardInterrupt:
            if not self._at_terminal:
                raise
            self._note("\n/exit or Ctrl-D ends the conversation")
            return ""

    def _obey(self, line: str) -> bool:
        """Carry out a slash command. False if the line is a task, which may well begin with a path."""
        word, _, argument = line.partition(" ")
        if not (word.startswith("/") and word[1:].isalpha()) or (argument and word not in _COMMANDS):
            return False
        if word in ("/auto", "/unpin") or (word == "/pin" and argument):
            self._pin(argument.strip() if word == "/pin" else None)
        elif word == "/cost":
            self._note(f"{self._cost}, {self._usage.tokens:,} tokens")
        elif word == "/continue" and self._conversation.unfinished:
            self._attempt(None)
        else:
            self._note(f"{_HELP} The tiers are {', '.join(self._conversation.agent.endpoints)}.")
        return True

    def _pin(self, tier: str | None) -> None:
        try:
            self._conversation.pin(tier)
        except ConfigError as error:
            if not self._at_terminal:  # or the tasks that follow would run on a tier that was not asked for
                raise
            return self._note(str(error), "red")
        return self._note(f"pinned to {tier}" if tier else "routing each step")

    @property
    def _cost(self) -> str:
        return dollars(self._usage.cost, self._usage.complete)

"""Drive a conversation from the terminal. Each function returns the exit status."""

from __future__ import annotations

import asyncio
import sys
from contextlib import suppress

from gearshift.cli.terminal import Terminal
from gearshift.errors import ConfigError, GearshiftError
from gearshift.harness import Check, Conversation

INTERRUPTED = 130
_HELP = "/pin TIER fixes the tier, /auto routes again, /cost shows the bill, /exit ends. Ctrl-C cancels a step."


def finish(conversation: Conversation, task: str | None, check: Check | None) -> int:
    try:
        return int(asyncio.run(conversation.run(task, check=check)).check_passed is False)
    except KeyboardInterrupt:
        return INTERRUPTED


def converse(conversation: Conversation, check: Check | None, terminal: Terminal) -> int:
    """Take tasks until the input ends. From a pipe, each line is one."""
    at_terminal = sys.stdin.isatty()
    if at_terminal:
        with suppress(ImportError):
            import readline  # noqa: F401 (gives input() editing and history)
        terminal.note(f"thread {conversation.id}. {_HELP}")
    status = None
    if conversation.unfinished:
        status = _attempt(conversation, None, check, terminal)
    while (line := _next_line(conversation, terminal)) not in (None, "/exit", "/quit"):
        if line and not _obey(line, conversation, terminal):
            status = _attempt(conversation, line, check, terminal)
    if status is None and not at_terminal:
        return finish(conversation, None, check)  # a finished conversation gives its result again
    return 0 if at_terminal else status or 0


def _attempt(conversation: Conversation, task: str | None, check: Check | None, terminal: Terminal) -> int:
    try:
        return finish(conversation, task, check)
    except GearshiftError as error:
        if not sys.stdin.isatty():
            raise
        terminal.note(f"error: {error}", "red")
        return 1


def _next_line(conversation: Conversation, terminal: Terminal) -> str | None:
    fixed = conversation.thread.fixed and conversation.active.tier.name
    try:
        return input(
            f"[{fixed or 'auto'}, {terminal.cost}] > " if sys.stdin.isatty() and sys.stdout.isatty() else ""
        ).strip()
    except EOFError:
        return None
    except KeyboardInterrupt:
        terminal.note("\n/exit or Ctrl-D ends the conversation")
        return "" if sys.stdin.isatty() else None


def _obey(line: str, conversation: Conversation, terminal: Terminal) -> bool:
    """Carry out a slash command. False if the line is a task, which may well begin with a path."""
    word, _, argument = line.partition(" ")
    if not (word.startswith("/") and word[1:].isalpha()):
        return False
    if word in ("/auto", "/unpin") or (word == "/pin" and argument):
        try:
            conversation.pin(argument.strip() if word == "/pin" else None)
            terminal.note(f"pinned to {argument.strip()}" if word == "/pin" else "routing each step")
        except ConfigError as error:
            terminal.note(str(error), "red")
    elif word == "/cost":
        terminal.note(f"{terminal.cost}, {terminal.usage.tokens:,} tokens")
    else:
        terminal.note(f"{_HELP} The tiers are {', '.join(conversation.agent.endpoints)}.")
    return True

"""Check, then escalate: judge finished work, and send failed work one tier up."""

from __future__ import annotations

import asyncio
import os
import re
import secrets
import shlex
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from gearshift.blocking import settled
from gearshift.errors import ConfigError
from gearshift.events import CheckEvent
from gearshift.harness.coding import report
from gearshift.harness.hooks import Context
from gearshift.harness.sandbox import Output
from gearshift.harness.snapshots import Snapshots
from gearshift.harness.tools import bounded
from gearshift.home import private_folder
from gearshift.routing.messages import Message

if TYPE_CHECKING:
    from gearshift.harness.conversation import Conversation

Judge = Callable[[Context], Awaitable[bool | str | None] | bool | str | None]
"""Passes by returning True or None. Fails by returning False or what is wrong, or by an AssertionError."""
_OUTPUT_CHARACTERS = 8_000
_PROGRAM = re.compile(r"\s*([\w.+-]+)(?:\s|$)")
_MODULE = re.compile(r"python[\d.]* -m ([\w.]+)")
_VERDICT = re.compile(r"\b[1-9]\d* (passed|failed|passing|failing)\b|^Ran \d+ tests?|^# fail [1-9]", re.MULTILINE)
_OFFLINE = re.compile(r"(error:| *\u00d7) [Ff]ailed to (get|download|fetch)( from)?:? `")
# How shells and test runners say that there was nothing to run. They do not exit with 127.
_NOT_STARTED = re.compile(
    r"^(\S*sh: (line )?\d+: cd: "
    r"|\S+: can't open file |ERROR: file or directory not found|\S*pytest\S*: error: |error: Failed to spawn"
    r"|make\S*: \*\*\* No (rule to make target '[^']*'\.|targets)|make\S*: .*: No such file or directory"
    r"|npm (error|ERR!) (Missing script|enoent Could not read package)|error Command \S+ not found|.?ERR_PNPM_NO_"
    r"|Error: Cannot find module '/(?=(?s:.*)requireStack: \[\])|error: (could not find `Cargo|no such command)"
    r"|(go: |pattern \S+ )(go.mod file not found|cannot find main module|directory prefix)"
    rf"|{_OFFLINE.pattern}).*",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Check:
    judge: str | Judge
    """A shell command, which passes by exiting with 0, or a function."""
    attempts: int = 3
    fresh: bool = False
    """Undo the agent's changes and forget its work before each further attempt."""
    timeout: float = 600.0

    def __post_init__(self) -> None:
        if self.attempts < 1 or (isinstance(self.judge, str) and not self.judge.strip()):
            raise ConfigError("a check needs a command and at least one attempt")


class Checker:
    """One run's attempts."""

    def __init__(self, conversation: Conversation, check: Check) -> None:
        self._conversation, self._check = conversation, check
        self._attempt = 1
        self._start: list[Message] = []
        self._snapshot: str | None = None
        self.passed: bool | None = None
        self.snapshots: Snapshots | None = None

    async def begin(self) -> None:
        """Refuse a check that cannot start before a token is spent, and take the first snapshot."""
        conversation, judge = self._conversation, self._check.judge
        if isinstance(judge, str) and os.name == "posix":
            program = _PROGRAM.match(judge)
            found = (
                f" && {{ command -v {program[1]} >/dev/null || ! echo {program[1]}: command not found; }}"
                if program
                else ""
            )
            if (output := await self._run(f'"$0" -n -c {shlex.quote(judge)}{found}')).exit_code != 0:
                raise _cannot_start(_last_line(output))
        workspace = (
            conversation.sandbox.workspace if isinstance(judge, str) or conversation.agent.uses_sandbox else None
        )
        if workspace:
            self.snapshots = Snapshots(
                workspace, private_folder("snapshots", f"{conversation.id}-{secrets.token_hex(3)}")
            )
            self._snapshot = str(await asyncio.to_thread(self.snapshots.take, 1))
        elif self._check.fresh and conversation.agent.uses_sandbox:
            raise ConfigError("a fresh start needs a sandbox whose workspace is on this machine")

    def mark_start(self) -> None:
        """A fresh start goes back to the history as it is now."""
        self._start = list(self._conversation.messages)

    async def is_final(self) -> bool:
        """Run the check. False if the work goes on."""
        conversation, check = self._conversation, self._check
        async with conversation.watching(True):
            failure = await self._failure()
        self.passed = failure is None
        output = bounded(conversation.clean(failure or ""), _OUTPUT_CHARACTERS)
        conversation.tell(CheckEvent, attempt=self._attempt, passed=self.passed, output=output, snapshot=self._snapshot)
        if self.passed or self._attempt == check.attempts:
            return True
        self._attempt += 1
        if self.snapshots:
            self._snapshot = str(await asyncio.to_thread(self.snapshots.take, self._attempt))
        name = f" `{check.judge}`" if isinstance(check.judge, str) else ""
        text = f"The check{name} failed. Find the cause and fix it, without weakening the check.\n\n{output}"
        if check.fresh:
            if self.snapshots:
                await asyncio.to_thread(self.snapshots.undo)
            conversation.rewrite([replace(message, opaque=()) for message in self._start])
            conversation.needs()  # so that the router sees the failure below as a new one
            text = f"An earlier attempt was undone. Start afresh. {text}"
        conversation.add(message := Message("user", text, source="check"))
        self._start.append(message)
        return False

    def end(self) -> list[str]:
        """The test files that the agent changed. Snapshots are kept only where someone may want to go back."""
        if not self.snapshots:
            return []
        changed = self.snapshots.changed_tests()
        if self.passed and not (self._check.fresh and self._attempt > 1):
            self.snapshots.discard()
        return changed

    async def _failure(self) -> str | None:
        judge = self._check.judge
        if isinstance(judge, str):
            return await self._command_failure(judge)
        try:
            verdict = await settled(await asyncio.to_thread(judge, self._conversation.context))
        except AssertionError as error:
            return str(error) or "an assertion failed"
        except Exception as error:
            raise ConfigError(f"the check could not run: {type(error).__name__}: {error}") from error
        if isinstance(verdict, str):
            return verdict
        return None if verdict is None or verdict else "the check returned False"

    async def _command_failure(self, command: str) -> str | None:
        output = await self._run(command)
        if output.exit_code == 0:
            return None
        # A check that has started once, or that trips on the agent's own file, shows a fault in the work.
        cause = _obstacle(command, output) if self._attempt == 1 else None
        if cause and not (self.snapshots and self.snapshots.blames_agent(cause)):
            raise _cannot_start(cause)
        return report(output, self._check.timeout)

    async def _run(self, command: str) -> Output:
        try:
            return await self._conversation.sandbox.run(command, self._check.timeout)
        except OSError as error:
            raise ConfigError(f"the check cannot start: {error}") from error


def _obstacle(command: str, output: Output) -> str | None:
    """The line that shows that a failed command never got as far as judging the work."""
    if _VERDICT.search(output.text):
        return None
    if found := _NOT_STARTED.search(output.text):
        return found[0]
    module = _MODULE.search(command)
    absent = module and _last_line(output).endswith(f": No module named {module[1]}")
    return _last_line(output) if absent or output.exit_code in (126, 127) else None


def _last_line(output: Output) -> str:
    return output.text.strip().rpartition("\n")[2] or f"exit code {output.exit_code}"


def _cannot_start(cause: str) -> ConfigError:
    remedy = "install its dependencies first, or pass --network" if _OFFLINE.search(cause) else "correct the command"
    return ConfigError(f"the check cannot start in the sandbox: {cause.strip()[:200]}; {remedy}")

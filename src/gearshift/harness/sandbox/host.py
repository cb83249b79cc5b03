"""Run commands on this machine, unconfined. File tools still keep to the workspace, and keys are still withheld."""

from __future__ import annotations

import os
import secrets as tokens
import signal
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path

from gearshift.blocking import settled
from gearshift.errors import ConfigError
from gearshift.harness.sandbox.process import Output, run_process, shell
from gearshift.harness.sandbox.workspace import Workspace
from gearshift.keys import is_secret


class Host(Workspace):
    def __init__(
        self,
        workspace: str | Path = ".",
        *,
        approve: Callable[[str], bool | Awaitable[bool]] | None = None,
        protect: Sequence[Path] = (),
        secrets: Sequence[str] = (),
    ) -> None:
        """`approve` is asked before each command. `secrets` names variables to withhold beyond the usual ones."""
        super().__init__(workspace, protect)
        self._approve = approve
        self._secrets = secrets

    async def run(self, command: str, timeout: float) -> Output:
        if self._approve and not await settled(self._approve(command)):
            raise PermissionError("the user did not approve this command")
        env = {name: value for name, value in os.environ.items() if not is_secret(name) and name not in self._secrets}
        env["GEARSHIFT_COMMAND"] = mark = tokens.token_hex(8)
        try:
            return await run_process([*shell(), command], self.workspace, env, timeout)
        finally:
            _kill_marked(mark)


def _kill_marked(mark: str) -> None:
    """End children that left the process group. They are known by their environment, where there is a /proc."""
    for environment in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if mark.encode() in environment.read_bytes():
                os.kill(int(environment.parent.name), signal.SIGKILL)


def ask_at_terminal(command: str) -> bool:
    if not sys.stdin.isatty():
        raise ConfigError(
            "bubblewrap is missing, so commands need approval, and there is no terminal to ask at; "
            "install bubblewrap or pass --sandbox host"
        )
    # Escapes could make the terminal show a different command from the one that will run.
    shown = "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in command)
    print(f"\nRun this on your machine, with no sandbox?\n  {shown}\n[y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")

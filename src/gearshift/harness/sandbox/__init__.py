"""Where an agent's commands run and its files live."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Protocol

from gearshift.errors import ConfigError
from gearshift.harness.sandbox.bubblewrap import Bubblewrap
from gearshift.harness.sandbox.host import Host, ask_at_terminal
from gearshift.harness.sandbox.process import Output

__all__ = ["Bubblewrap", "Host", "Output", "Sandbox", "open_sandbox"]


class Sandbox(Protocol):
    """Implement this for a container or a remote machine. A refusal is an `OSError`, which the model is shown."""

    @property
    def workspace(self) -> Path | None:
        """The workspace's folder on this machine, if it is on this machine."""

    async def run(self, command: str, timeout: float) -> Output:
        """Run a shell command in the workspace. No process outlives it."""

    async def read(self, path: str) -> bytes: ...

    async def write(self, path: str, data: bytes) -> None: ...

    async def search(self, pattern: str, path: str, glob: str | None) -> list[str]:
        """The lines that match a regular expression, each as `path:number:text`."""


def open_sandbox(
    workspace: str | Path = ".",
    kind: Literal["bwrap", "host"] | None = None,
    *,
    network: bool = False,
    read: Sequence[str | Path] = (),
    env: Sequence[str] = (),
    protect: Sequence[Path] = (),
    secrets: Sequence[str] = (),
) -> Sandbox:
    """Bubblewrap; or where it is missing and no `kind` is named, the host, with each command approved by the user."""
    if kind == "host":
        return Host(workspace, protect=protect, secrets=secrets)
    if shutil.which("bwrap"):
        return Bubblewrap(workspace, network=network, read=read, env=env, protect=protect, secrets=secrets)
    if kind == "bwrap":
        raise ConfigError("bubblewrap is not installed; install it (apt install bubblewrap) or pass --sandbox host")
    return Host(workspace, protect=protect, secrets=secrets, approve=ask_at_terminal)

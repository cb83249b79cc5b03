"""Run a process with a deadline and bounded output."""

from __future__ import annotations

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

KEPT_BYTES = 14_000
"""How much of each end of the output is kept."""


@dataclass(frozen=True)
class Output:
    text: str
    """Standard output and standard error, interleaved."""
    exit_code: int | None
    """None if the deadline passed."""


class _Capture(asyncio.SubprocessProtocol):
    """Keeps both ends of the output, in constant memory."""

    def __init__(self) -> None:
        self.exited, self.closed = asyncio.Event(), asyncio.Event()
        self._data = bytearray()
        self._dropped = 0

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._data += data
        if (excess := len(self._data) - 2 * KEPT_BYTES) > 0:
            del self._data[KEPT_BYTES:-KEPT_BYTES]
            self._dropped += excess

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self.closed.set()

    def process_exited(self) -> None:
        self.exited.set()

    def text(self) -> str:
        note = f"\n[... {self._dropped:,} bytes of output truncated ...]\n".encode() if self._dropped else b""
        return (self._data[:KEPT_BYTES] + note + self._data[KEPT_BYTES:]).decode(errors="replace")


async def run_process(arguments: Sequence[str], folder: Path, env: Mapping[str, str], timeout: float) -> Output:
    transport, capture = await asyncio.get_running_loop().subprocess_exec(
        _Capture,
        *arguments,
        cwd=folder,
        env=env,
        stdin=subprocess.DEVNULL,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    exit_code = None
    try:
        # The exit, not the end of the output: a child left in the background would hold the pipe open.
        with suppress(TimeoutError):
            await asyncio.wait_for(capture.exited.wait(), timeout)
            exit_code = transport.get_returncode()
    finally:
        _kill_tree(transport.get_pid())
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(capture.closed.wait(), capture.exited.wait()), 1)
        transport.close()
    return Output(capture.text(), exit_code)


def _kill_tree(pid: int) -> None:
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(pid)], capture_output=True, check=False)
    else:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)


def shell() -> list[str]:
    if sys.platform == "win32":
        return ["cmd", "/c"]
    return ["/bin/bash" if Path("/bin/bash").exists() else "/bin/sh", "-c"]

"""A workspace on this machine: the bounds that commands and file tools share."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

import regex

from gearshift.config import FILE_NAME
from gearshift.errors import ConfigError
from gearshift.harness.sandbox.git import hooks_folders
from gearshift.home import home

MAX_FILE_BYTES = 20_000_000
MAX_MATCHES = 200
SEARCH_SECONDS = 20.0
GENERATED = {".git", ".venv", "venv", "node_modules", "__pycache__", ".tox", ".nox"}
GENERATED |= {".mypy_cache", ".pytest_cache", ".ruff_cache", ".hypothesis"}
_GENERATED_MARKS = {"pyvenv.cfg", "CACHEDIR.TAG"}  # a virtual environment of any name; cargo's target
_TEMPLATES = (".example", ".sample", ".template", ".dist")


def is_env_file(name: str) -> bool:
    name = name.lower()
    return (name in (".env", ".envrc") or name.startswith(".env.")) and not name.endswith(_TEMPLATES)


class Workspace:
    """The file half of a sandbox."""

    def __init__(self, workspace: str | Path, protect: Sequence[Path] = ()) -> None:
        self.workspace = root = Path(workspace).expanduser().resolve()
        if not root.is_dir():
            raise ConfigError(f"the workspace {root} is not a folder")
        if Path.home().resolve().is_relative_to(root):
            raise ConfigError(f"{root} is or holds your home folder, so it cannot be a workspace; cd into a project")
        if (data := home().resolve()) == root:
            raise ConfigError("GEARSHIFT_HOME cannot be the workspace; set it to another folder")
        named = [root / FILE_NAME, *protect, *hooks_folders(root)]
        self.protected = sorted({path.resolve() for path in named if path.resolve().is_relative_to(root)} - {root})
        """What later runs outside the sandbox, apart from what is in `.git`."""
        self.hidden = data if data.is_relative_to(root) else None
        """Gearshift's own data, if the user keeps it here."""

    async def read(self, path: str) -> bytes:
        return await asyncio.to_thread(self._read, path)

    async def write(self, path: str, data: bytes) -> None:
        await asyncio.to_thread(self._write, path, data)

    async def search(self, pattern: str, path: str, glob: str | None) -> list[str]:
        return await asyncio.to_thread(self._search, pattern, path, glob)

    def _read(self, path: str) -> bytes:
        target = self._resolve(path, self._masked())
        if target.exists() and not target.is_file():
            raise OSError(f"{path} is not a file")
        if target.stat().st_size > MAX_FILE_BYTES:
            raise OSError(f"{path} is over {MAX_FILE_BYTES:,} bytes; read a part of it with the shell")
        return target.read_bytes()

    def _write(self, path: str, data: bytes) -> None:
        target = self._resolve(path, self._masked())
        names = [name.lower().rstrip(". ") for name in target.relative_to(self.workspace).parts]
        folded = Path(str(target).lower())
        if ".git" in names or FILE_NAME in names or any(folded.is_relative_to(str(p).lower()) for p in self.protected):
            raise PermissionError(f"{path} is protected, because it takes effect outside the sandbox")
        if target.exists() and not target.is_file():
            raise OSError(f"{path} is not a file")
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(data)

    def _search(self, pattern: str, path: str, glob: str | None) -> list[str]:
        try:
            expression = regex.compile(pattern, regex.MULTILINE)
        except regex.error as error:
            raise ValueError(f"the pattern is not a regular expression: {error}") from None
        masked, deadline = self._masked(), time.monotonic() + SEARCH_SECONDS
        start = self._resolve(path, masked)
        start.stat()
        matches: list[str] = []
        for file in files(start, self.hidden) if start.is_dir() else [start]:
            name = file.relative_to(self.workspace).as_posix()
            if glob and not (fnmatch(name, glob.replace("**/", "*")) or fnmatch(file.name, glob)):
                continue
            text = ""
            with suppress(OSError):
                if self._resolve(name, masked).is_file() and file.stat().st_size <= MAX_FILE_BYTES:
                    text = file.read_text(encoding="utf-8", errors="replace")
            if "\0" in text or not expression.search(text, timeout=max(0.001, deadline - time.monotonic())):
                continue
            for number, line in enumerate(text.split("\n"), 1):
                if expression.search(line, timeout=max(0.001, deadline - time.monotonic())):
                    if len(matches) == MAX_MATCHES:
                        return [*matches, f"[... truncated at {MAX_MATCHES} matches; narrow the search ...]"]
                    matches.append(f"{name}:{number}:{line[:300]}")
        return matches

    def _masked(self) -> set[Path]:
        """Files with other names that the top-level `.env` files are links to."""
        return {path.resolve() for path in self.workspace.glob(".env*") if is_env_file(path.name) and path.is_file()}

    def _resolve(self, path: str, masked: set[Path]) -> Path:
        target = Path(os.path.realpath(self.workspace / path))
        if not target.is_relative_to(self.workspace) or (self.hidden and target.is_relative_to(self.hidden)):
            raise PermissionError(f"{path} is outside the workspace")
        if target in masked or ((is_env_file(target.name) or is_env_file(Path(path).name)) and not target.is_dir()):
            raise PermissionError(f"{path} is masked, because .env files hold secrets")
        return target


def files(folder: Path, hidden: Path | None = None) -> Iterator[Path]:
    """A project's own files and links, in a fixed order."""
    for parent, folders, names in os.walk(folder):
        here = Path(parent)
        if here != folder and not _GENERATED_MARKS.isdisjoint(names):
            folders.clear()
            continue
        links = [name for name in folders if (here / name).is_symlink()]
        folders[:] = sorted(name for name in folders if name not in GENERATED and here / name != hidden)
        yield from (here / name for name in sorted(names + links))

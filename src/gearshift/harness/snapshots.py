"""Snapshots of a workspace, and undoing the agent's changes without touching the user's."""

from __future__ import annotations

import os
import re
import shutil
import stat
from contextlib import suppress
from pathlib import Path

from gearshift.harness.sandbox.workspace import files, is_env_file
from gearshift.home import home

MAX_FILE_BYTES = 50_000_000
"""A larger file is not copied, and so a fresh start leaves it as it is."""
_TEST = re.compile(
    r"(^|/)(tests?|specs?|__tests__|__snapshots__|testdata)/"
    r"|(^|/)(test[_-][^/]*|tests?\.\w+|conftest\.py|pytest\.ini|(jest|vitest)\.config\.\w+)$"
    r"|[_.-](tests?|spec)\.\w+$|[a-z](Tests?|Spec)\.\w+$"
)
Stamps = dict[Path, tuple[int, ...]]


class Snapshots:
    """`folder/N` is the workspace before attempt N. `folder/base` is what it would be had the agent done nothing."""

    def __init__(self, workspace: Path, folder: Path) -> None:
        self._workspace, self._folder = workspace, folder
        self._base = folder / "base"
        self._known: Stamps = {}
        self._users: Stamps = {}
        self._agents: set[Path] = set()

    def take(self, attempt: int) -> Path:
        self.note_user()
        snapshot = self._folder / str(attempt)
        snapshot.mkdir(parents=True, exist_ok=True)
        for path in self._known:
            if path in self._agents:
                _copy(self._workspace / path, snapshot / path)
            else:
                _copy(self._base / path, snapshot / path, link=True)
        return snapshot

    def note_user(self) -> None:
        """What changed while no tool was running is the user's doing, and joins the base."""
        for path in self._changes():
            self._agents.discard(path)
            _remove(self._base / path)
            if path in self._known:
                self._users[path] = self._known[path]
                _copy(self._workspace / path, self._base / path)
            else:
                self._users.pop(path, None)

    def note_agent(self) -> None:
        self._agents.update(self._changes())

    def undo(self) -> None:
        self.note_user()
        # Cargo's build is not undone, and is redone only for sources that are newer than it.
        renew = any(path.name == "Cargo.toml" for path in self._users)
        # Additions first, so that a link or a file that the agent put in a folder's place is gone before it is needed.
        for path in sorted(self._agents - self._users.keys()):
            if path in self._known:
                _remove(self._workspace / path)
        for path in sorted(self._agents & self._users.keys()):
            target = self._workspace / path
            if os.path.lexists(self._base / path) and target.parent.resolve() == target.parent:
                _remove(target)
                _copy(self._base / path, target)
                if renew and not target.is_symlink():
                    target.touch()
        self._changes()
        self._agents.clear()

    def changed_tests(self) -> list[str]:
        return sorted(path.as_posix() for path in self._agents if _TEST.search(path.as_posix()) and self._differs(path))

    def blames_agent(self, text: str) -> bool:
        """Whether the text names a file that the agent changed."""
        return not {path.name for path in self._agents}.isdisjoint(re.findall(r"[\w.+-]+", text))

    def discard(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _differs(self, path: Path) -> bool:
        try:
            return (self._base / path).read_bytes() != (self._workspace / path).read_bytes()
        except OSError:
            return (path in self._users) or (path in self._known)

    def _changes(self) -> list[Path]:
        now: Stamps = {}
        for file in files(self._workspace, home().resolve()):
            with suppress(OSError):
                status = file.lstat()
                if not is_env_file(file.name) and (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
                    now[file.relative_to(self._workspace)] = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        changed = [path for path in now.keys() | self._known.keys() if now.get(path) != self._known.get(path)]
        self._known = now
        return sorted(changed, key=lambda path: path in now)  # removals first


def _copy(source: Path, target: Path, link: bool = False) -> None:
    with suppress(FileNotFoundError, PermissionError):
        if source.lstat().st_size <= MAX_FILE_BYTES:
            target.parent.mkdir(parents=True, exist_ok=True)
            if link and not source.is_symlink():
                target.hardlink_to(source)
            else:
                shutil.copy2(source, target, follow_symlinks=False)


def _remove(path: Path) -> None:
    if path.is_symlink() or not path.is_dir():
        with suppress(FileNotFoundError, NotADirectoryError):
            path.unlink()
    else:
        for folder, _, _ in os.walk(path, topdown=False):
            Path(folder).rmdir()

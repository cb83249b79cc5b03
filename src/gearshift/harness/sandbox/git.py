"""The parts of a git repository that make git run programs, later and outside the sandbox."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

CONTROLS = ("config", "config.worktree", "commondir", "hooks")
# All that `git init` and `git clone` write.
_PLAIN_LINE = re.compile(
    r'\s*(\[(core|user|extensions|remote "[\w.-]+"|branch "[\w./-]+")\]'
    r"|(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|symlinks|objectformat|name|email|fetch|merge)"
    r" = [^\\]*|remote = \w+|url = (https://|/)[^\\]*)?\s*",
    re.IGNORECASE,
)


def ask_git(folder: Path, *arguments: str) -> str | None:
    if not shutil.which("git"):
        return None
    done = subprocess.run(
        ["git", *arguments], cwd=folder, capture_output=True, text=True, errors="replace", check=False
    )
    return done.stdout.strip() or None if done.returncode == 0 else None


def hooks_folders(workspace: Path) -> list[Path]:
    """The hooks that `core.hooksPath` or a link puts in the work tree, as husky does, and included settings."""
    found = [path for path in (workspace / ".git" / "hooks").glob("*") if path.is_symlink()]
    if hooks := ask_git(workspace, "config", "--type=path", "core.hooksPath"):
        found.append(workspace / hooks.removesuffix("/_"))
    included = ask_git(workspace, "config", "--local", "--type=path", "--get-all", "include.path") or ""
    return found + [workspace / ".git" / path for path in included.splitlines()]


def git_folders(dot_git: Path) -> Iterator[Path]:
    """A `.git` folder, and those of its submodules and work trees."""
    yield dot_git
    for group in ("modules", "worktrees"):
        for parent, folders, names in os.walk(dot_git / group):
            if "HEAD" in names:
                folders.clear()
                yield from git_folders(Path(parent))


def is_harmless(control: Path) -> bool:
    """Whether a control that a command created runs nothing, as after `git init`."""
    if control.is_symlink():
        return False
    if control.name == "hooks":
        return control.is_dir() and all(hook.suffix == ".sample" for hook in control.iterdir())
    if control.name != "config" or not control.is_file():
        return False
    return all(_PLAIN_LINE.fullmatch(line) for line in control.read_text(errors="replace").splitlines())

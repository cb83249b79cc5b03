"""What a project's tests need from outside the workspace. The sandbox shows it read-only."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from gearshift.harness.sandbox.git import ask_git
from gearshift.home import home

# Not the whole of .cargo or of uv's folder: both hold registry credentials.
_IN_HOME = (
    ".pyenv .nvm .rustup .cargo/bin .cargo/registry .cargo/git .local/bin .local/share/uv/python .local/share/uv/tools "
    ".local/share/pipx .local/lib .local/share/mise/installs .asdf .volta .rbenv .sdkman/candidates .bun/bin "
    "go/pkg/mod .cache/pypoetry/virtualenvs .local/share/pypoetry/venv .local/share/virtualenvs .cache/node/corepack"
)
_MOVED = (
    "PYENV_ROOT NVM_DIR RUSTUP_HOME CARGO_HOME/bin CARGO_HOME/registry CARGO_HOME/git UV_PYTHON_INSTALL_DIR GOROOT "
    "GOPATH/pkg/mod JAVA_HOME"
)
_BASE = re.compile(r"^home *= *(/.*?)\s*$", re.MULTILINE)


def toolchains(workspace: Path, system: Sequence[Path]) -> list[Path]:
    """The folders to add to `system`. None of them holds the home folder, Gearshift's data or the workspace."""
    private = (Path.home().resolve(), home().resolve(), workspace, Path("/tmp"))
    shown = [*system, workspace]
    for path in sorted(set(filter(os.path.exists, _candidates(workspace)))):
        if not any(map(path.is_relative_to, shown)) and not any(p.is_relative_to(path.resolve()) for p in private):
            shown.append(path)
    return shown[len(system) + 1 :]


def _candidates(workspace: Path) -> Iterator[Path]:
    yield from (Path.home() / name for name in _IN_HOME.split())
    for variable, _, rest in (name.partition("/") for name in _MOVED.split()):
        if (folder := Path(os.environ.get(variable, ""))).is_absolute():
            yield folder / rest
    for entry in filter(Path.is_absolute, map(Path, os.environ.get("PATH", "").split(os.pathsep))):
        is_environment = any(os.path.exists(entry.parent / mark) for mark in ("pyvenv.cfg", "conda-meta"))  # noqa: PTH110 (false if unreadable)
        yield entry.parent if is_environment else entry
        yield entry.parent / "lib" / "node_modules"  # npm, and what it installs, are links into this
        yield from _base_python(entry.parent)
    for settings in workspace.glob("*/pyvenv.cfg"):
        yield from _base_python(settings.parent)
    # A worktree's objects are in the main checkout.
    if (workspace / ".git").is_file() and (
        common := ask_git(workspace, "rev-parse", "--path-format=absolute", "--git-common-dir")
    ):
        yield Path(common)


def _base_python(environment: Path) -> Iterator[Path]:
    """The Python that a virtual environment was made from. The agent can write the claim, so it is checked."""
    with suppress(OSError, ValueError):
        if (settings := environment / "pyvenv.cfg").is_file() and (named := _BASE.search(settings.read_text("utf-8"))):
            prefix = Path(os.path.normpath(named[1])).parent
            parts = [prefix / "bin", prefix / "lib"]
            if any(prefix.glob("lib/python*/os.py")) and not any(part.is_symlink() for part in parts):
                yield from parts

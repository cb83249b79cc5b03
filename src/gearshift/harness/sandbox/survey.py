"""Find what in a workspace must be masked or protected, and undo attempts to create such things."""

from __future__ import annotations

import os
import secrets
import stat
from dataclasses import dataclass, field
from pathlib import Path

from gearshift.config import FILE_NAME
from gearshift.harness.sandbox.git import CONTROLS, git_folders, is_harmless
from gearshift.harness.sandbox.workspace import Workspace, is_env_file


@dataclass
class Survey:
    masked: set[Path] = field(default_factory=set)
    repositories: set[Path] = field(default_factory=set)
    controls: dict[Path, tuple[int, int]] = field(default_factory=dict)
    """What takes effect outside the sandbox, each with its identity, which survives a move but not a replacement."""
    links: dict[Path, Path] = field(default_factory=dict)
    """The controls that are links, which cannot be mounted over, and their targets."""


def survey(workspace: Workspace) -> Survey:
    found, controls = Survey(), list(workspace.protected)
    folders = [str(workspace.workspace)]
    while folders:
        for entry in _entries(folders.pop()):
            if entry.name == ".git" and entry.is_dir(follow_symlinks=False):
                repositories = list(git_folders(Path(entry.path)))
                found.repositories.update(repositories)
                controls += [folder / name for folder in repositories for name in CONTROLS]
            elif entry.name in (".git", FILE_NAME):
                controls.append(Path(entry.path))
            elif entry.is_dir(follow_symlinks=False):
                if entry.path != str(workspace.hidden):
                    folders.append(entry.path)
            elif entry.name[:4].lower() == ".env" and is_env_file(entry.name) and Path(entry.path).is_file():
                found.masked.add(Path(entry.path).resolve())
    for path in filter(os.path.lexists, controls):
        if path.is_symlink():
            found.links[path] = path.readlink()
        found.controls[path] = (path.lstat().st_ino, hash(found.links.get(path)))  # a new link may reuse an inode
    return found


def set_aside(workspace: Workspace, before: Survey) -> list[Path]:
    """Rename the controls that have appeared since `before`. A mount cannot protect a path that does not exist."""
    known = set(before.controls.values())
    added = [path for path, identity in survey(workspace).controls.items() if identity not in known]
    refused = [path for path in added if not is_harmless(path)]
    for path in refused:
        path.parent.chmod(path.parent.stat().st_mode | stat.S_IRWXU)
        path.rename(path.with_name(f"{path.name}.refused-{secrets.token_hex(3)}"))
    for path, target in before.links.items():
        if not os.path.lexists(path) and path.parent.is_dir() and path.parent.resolve() == path.parent:
            path.symlink_to(target)
    return refused


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except PermissionError:
        # A command could hide a .env file from the survey by closing its folder, and open it again the next time.
        if Path(folder).stat().st_uid != os.getuid():
            return []
        Path(folder).chmod(Path(folder).stat().st_mode | stat.S_IRWXU)
        return _entries(folder)
    except OSError:
        return []

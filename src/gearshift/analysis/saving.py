"""Write results so that a failure halfway loses nothing."""

from __future__ import annotations

import os
from pathlib import Path

from gearshift.errors import InputError


def check_destination(path: Path) -> None:
    """Refuse, before the work is done, a place that its result cannot go."""
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"cannot write {path}; name a file in a folder that exists")


def write_whole(path: Path, data: bytes) -> None:
    """A reader sees the old file or the new one, never a part."""
    target = path.resolve()
    draft = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        draft.write_bytes(data)
        draft.replace(target)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise InputError(f"cannot write {path}: {error.strerror}") from None

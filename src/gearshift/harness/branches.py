"""The branch that a run worked on and the commits that it made, by which its pull requests are found later."""

from __future__ import annotations

import re
import time
from contextlib import suppress
from pathlib import Path

from gearshift.errors import InputError
from gearshift.harness.sandbox.git import ask_git
from gearshift.ledger import records
from gearshift.ledger.spool import Record

# The log of HEAD tells commits that were made here from those that were pulled or checked out.
_MADE = re.compile(r"(\w+) (commit|cherry-pick|revert|am|(rebase|pull)[^:(]*\((pick|reword|squash|fixup|continue)\))")
_REMOTE = re.compile(r"(?:\w+://[^/]+/|[^/:]+:)(\w[\w.-]*/[\w.-]+?)(?:\.git)?/?", re.ASCII)


class Work:
    """Made when a run begins."""

    def __init__(self, workspace: Path) -> None:
        self._workspace, self._started = workspace, time.time()
        self._logged = len(self._log())

    def records(self, thread: str) -> list[Record]:
        if not self._git("rev-parse", "--git-dir"):
            return []
        log = self._log()
        commits = [made[1] for line in log[: max(0, len(log) - self._logged)] if (made := _MADE.match(line))]
        branch = self._git("branch", "--show-current")
        trunk = (self._git("symbolic-ref", "refs/remotes/origin/HEAD") or "").removeprefix("refs/remotes/origin/")
        branch = None if branch in (trunk, "main", "master") else branch
        with suppress(InputError):  # a name that GitHub would not take either
            return records.work(thread, branch, commits, self._repo("origin"), self._repo("upstream"), self._started)
        return []

    def _log(self) -> list[str]:
        return (self._git("reflog", "show", "--no-show-signature", "--format=%H %gs") or "").splitlines()

    def _repo(self, remote: str) -> str | None:
        found = _REMOTE.fullmatch(self._git("remote", "get-url", remote) or "")
        return found[1] if found else None

    def _git(self, *arguments: str) -> str | None:
        return ask_git(self._workspace, *arguments) if self._workspace.is_dir() else None

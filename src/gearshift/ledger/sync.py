"""Ask GitHub what became of the threads' pull requests."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Executable, func, or_, select

from gearshift.ledger.github import GitHub, HiddenError, Pull
from gearshift.ledger.records import repo_name
from gearshift.ledger.rows import put
from gearshift.ledger.schema import links, pull_refs, pull_requests, synced, thread_refs
from gearshift.ledger.store import Ledger

OVERLAP = 600
"""Seconds that are read again, because clocks differ and GitHub's lists can lag."""


@dataclass
class Synced:
    repos: list[str]
    read: int = 0
    linked: dict[str, int] = field(default_factory=dict)
    """All the pull requests that have a thread, by state."""
    problems: list[str] = field(default_factory=list)


def sync(
    ledger: Ledger, github: GitHub, repos: Iterable[str] = (), progress: Callable[[str], None] = lambda _: None
) -> Synced:
    """Read what changed since the last time: in the named repositories, or else in all that threads recorded."""
    return _Sync(ledger, github, [repo_name(repo) for repo in repos]).run(progress)


class _Sync:
    def __init__(self, ledger: Ledger, github: GitHub, repos: list[str]) -> None:
        self._ledger, self._github = ledger, github
        recorded = select(thread_refs.c.repo).distinct().where(thread_refs.c.repo.is_not(None))
        self._result = Synced(sorted({*repos} or {repo for (repo,) in self._rows(recorded)}))

    def run(self, progress: Callable[[str], None]) -> Synced:
        for repo in self._result.repos:
            progress(repo)
            with self._noting_problems():
                self._read_changes(repo)
                self._read_unheard_of(repo)
        state, linked = pull_requests.c.state, pull_requests.c.id.in_(select(links.c.pull_request))
        counts = dict(self._rows(select(state, func.count()).where(linked).group_by(state)))
        self._result.linked = {name: counts.get(name, 0) for name in ("open", "merged", "closed")}
        return self._result

    def _read_changes(self, repo: str) -> None:
        ours = or_(thread_refs.c.repo == repo, thread_refs.c.repo.is_(None))
        [(oldest,)] = self._rows(select(func.min(thread_refs.c.at)).where(ours))
        if oldest is None:
            return
        by_commit = self._rows(select(thread_refs.c.ref).where(ours, thread_refs.c.ref.startswith("commit:")).limit(1))
        done = self._rows(select(synced).where(synced.c.repo == repo, synced.c.since <= oldest))
        start, newest = done[0].until if done else oldest, None
        for pull in self._github.pulls(repo):
            if pull.updated_at.timestamp() < start - OVERLAP:
                break
            newest = newest or pull.updated_at.timestamp()
            self._keep(repo, pull, with_commits=bool(by_commit))
        with self._ledger.writing() as connection:
            put(connection, synced, [{"repo": repo, "since": oldest, "until": newest or start}])

    def _read_unheard_of(self, repo: str) -> None:
        """Those that were linked by hand, and last changed before that."""
        for (id,) in self._rows(select(pull_requests.c.id).filter_by(repo=repo, opened_at=None)):
            with self._noting_problems():
                self._keep(repo, self._github.pull(id), with_commits=False)

    def _keep(self, repo: str, pull: Pull, with_commits: bool) -> None:
        id = pull.id(repo)
        listed = {"ref": f"listed:{pull.head.sha}", "pull_request": id}  # spares the request until the next push
        if with_commits and not self._rows(select(pull_refs).filter_by(**listed)):
            self._ledger.write([*pull.news(repo, self._github.commits(id)), ("pull_refs", listed)])
        else:
            self._ledger.write(pull.news(repo))
        self._result.read += 1

    @contextmanager
    def _noting_problems(self) -> Iterator[None]:
        try:
            yield
        except HiddenError as error:
            self._result.problems.append(str(error))

    def _rows(self, query: Executable) -> list[Any]:
        with self._ledger.explained(), self._ledger.engine.connect() as connection:
            return list(connection.execute(query))

"""Record what came of a thread. Each function returns at once, and works while the database is down."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from gearshift.config import Config, load_config
from gearshift.ledger import records
from gearshift.ledger.forwarding import forward_if_configured
from gearshift.ledger.recording import RecordedThread
from gearshift.ledger.spool import spool
from gearshift.thread import Thread


def feedback(
    thread: str | Thread,
    up: bool,
    comment: str | None = None,
    *,
    rater: str | None = None,
    config: str | Path | Config | None = None,
) -> None:
    """Thumbs up or down, in place of the rater's earlier one. It waits for LangSmith, if `config` sends it there."""
    rating = records.rating(_id(thread), up, comment, rater)
    spool().append(rating)
    forward_if_configured(config if isinstance(config, Config) else load_config(config), rating)


def record_metric(thread: str | Thread, name: str, value: float) -> None:
    spool().append(records.metric(_id(thread), name, value))


def record_check(thread: str | Thread, passed: bool) -> None:
    record_metric(thread, "check", passed)


def link_pull_request(thread: str | Thread, pull_request: str, state: records.State | None = None) -> None:
    """`pull_request` is its address, or OWNER/NAME#NUMBER."""
    spool().append(records.link(_id(thread), pull_request, state))


def record_work(
    thread: str | Thread, *, branch: str | None = None, commits: Iterable[str] = (), repo: str | None = None
) -> None:
    """Pull requests from this branch, or with any of these commits, are the thread's. `repo` is OWNER/NAME."""
    spool().append(records.work(_id(thread), branch, commits, repo))


def _id(thread: str | Thread) -> str:
    if isinstance(thread, RecordedThread):
        return thread.root.id
    return thread.id if isinstance(thread, Thread) else thread

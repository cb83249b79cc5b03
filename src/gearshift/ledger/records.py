"""Outcomes as records, checked before they go anywhere."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable
from typing import Literal, SupportsFloat, get_args

from gearshift.errors import InputError
from gearshift.keys import known_keys, redact
from gearshift.ledger.spool import Record

State = Literal["open", "merged", "closed"]
MAX_NAME = 300
MAX_COMMENT = 20_000
MAX_VALUE = 1e100  # its square must still be a float
_REPO = r"(\w[\w.-]*/(?!\.\.?(?:$|[/#]))[\w.-]+)"
_PULL = re.compile(rf"(?:https?://[^/]+/)?{_REPO}(?:#|/pull/)0*([1-9]\d{{0,11}})(?:[/?#].*)?", re.ASCII | re.I)


def rating(thread: str, up: bool, comment: str | None = None, rater: str | None = None) -> list[Record]:
    if not isinstance(up, bool):
        raise InputError(f"a rating is True for up or False for down, not {up!r}")
    if len(comment or "") > MAX_COMMENT:
        raise InputError(f"the comment is over the limit of {MAX_COMMENT:,} characters")
    who = {"thread": _name(thread, "thread"), "rater": _name(rater, "rater") if rater else ""}
    return [("ratings", {**who, "up": up, "comment": redact(comment or "", known_keys()) or None, "at": time.time()})]


def metric(thread: str, name: str, value: float, at: float | None = None) -> list[Record]:
    if not isinstance(value, SupportsFloat) or not abs(value) <= MAX_VALUE:
        raise InputError(f"the metric {name} must be a number of at most {MAX_VALUE:g} in size, not {value!r:.40}")
    row = {"thread": _name(thread, "thread"), "name": _name(name, "metric's name"), "value": float(value)}
    return [("metrics", {**row, "at": at or time.time()})]


def link(thread: str, pull_request: str, state: State | None = None) -> list[Record]:
    """Until something says otherwise, a linked pull request is open."""
    if state not in (None, *get_args(State)):
        raise InputError(f"a pull request is open, merged or closed, not {state!r}")
    id, now = pull_id(pull_request), time.time()
    news = pull(id, state or "open", closed_at=None if state in (None, "open") else now, updated_at=state and now)
    return [*news, _thread_ref(thread, f"pull:{id}", repo_of(id), now)]


def work(
    thread: str,
    branch: str | None = None,
    commits: Iterable[str] = (),
    repo: str | None = None,
    upstream: str | None = None,
    at: float | None = None,
) -> list[Record]:
    """`repo` is where the branch is pushed. `upstream` takes its pull requests, if it is a fork."""
    repo, upstream = (name and repo_name(name) for name in (repo, upstream))
    refs = [_branch(branch, repo)] if branch else []
    refs += map(_commit, [commits] if isinstance(commits, str) else commits)
    return [_thread_ref(thread, ref, upstream or repo, at or time.time()) for ref in refs]


def pull(
    id: str,
    state: State,
    *,
    opened_at: float | None = None,
    closed_at: float | None = None,
    updated_at: float | None = None,
    branch: str | None = None,
    head_repo: str | None = None,
    commits: Iterable[str] = (),
) -> list[Record]:
    times = {"opened_at": opened_at, "closed_at": closed_at, "updated_at": updated_at}
    refs = {f"pull:{id}", *map(_commit, commits)}
    if branch:
        refs |= {_branch(branch, None), _branch(branch, head_repo and head_repo.lower())}
    return [
        ("pull_requests", {"id": id, "repo": repo_of(id), "state": state, **times}),
        *(("pull_refs", {"ref": ref, "pull_request": id}) for ref in refs),
    ]


def pull_id(text: str) -> str:
    if not (found := _PULL.fullmatch(_name(text, "pull request").strip())):
        raise InputError(f"{text!r} is not a pull request; give its address, or OWNER/NAME#NUMBER")
    return f"{found[1].lower()}#{found[2]}"


def repo_name(text: str) -> str:
    if not re.fullmatch(_REPO, _name(text, "repository"), re.ASCII):
        raise InputError(f"{text!r} is not a repository; write it as OWNER/NAME")
    return text.lower()


def repo_of(pull_id: str) -> str:
    return pull_id.partition("#")[0]


def _thread_ref(thread: str, ref: str, repo: str | None, at: float) -> Record:
    return "thread_refs", {"ref": ref, "thread": _name(thread, "thread"), "repo": repo, "at": at}


def _branch(name: str, repo: str | None) -> str:
    return f"branch:{repo or ''}:{_name(name, 'branch').removeprefix('refs/heads/')}"


def _commit(sha: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", sha.lower()):
        raise InputError(f"{sha[:70]!r} is not a commit's whole hash; `git rev-parse` gives it")
    return f"commit:{sha.lower()}"


def _name(value: object, what: str) -> str:
    if value is None or not (text := str(value)).strip() or len(text) > MAX_NAME:
        raise InputError(f"the {what} must have from 1 to {MAX_NAME} characters")
    return text

"""GitHub's side of pull requests: its payloads, its webhook's signature and its REST API."""

from __future__ import annotations

import hmac
import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import Literal, Self, TypeVar

import httpx2
from pydantic import AwareDatetime, BaseModel, TypeAdapter, ValidationError

from gearshift.config.trust import is_loopback
from gearshift.errors import ConfigError, GearshiftError
from gearshift.keys import read_key
from gearshift.ledger import records
from gearshift.ledger.spool import Record

SECRET = "GEARSHIFT_GITHUB_WEBHOOK_SECRET"
RETRIES = 3
_T = TypeVar("_T")


class GitHubError(GearshiftError):
    """GitHub cannot be reached, or refuses every request."""


class HiddenError(GitHubError):
    """One repository or pull request is missing or closed to the token. Others may be fine."""


class Repo(BaseModel):
    full_name: str


class Commit(BaseModel):
    sha: str


class Head(Commit):
    ref: str
    repo: Repo | None = None
    """None once a fork is deleted."""


class Pull(BaseModel):
    number: int
    state: Literal["open", "closed"]
    created_at: AwareDatetime
    updated_at: AwareDatetime
    closed_at: AwareDatetime | None = None
    merged_at: AwareDatetime | None = None
    head: Head

    def id(self, repo: str) -> str:
        return records.pull_id(f"{repo}#{self.number}")

    def news(self, repo: str, commits: Iterable[str] = ()) -> list[Record]:
        return records.pull(
            self.id(repo),
            "merged" if self.merged_at else self.state,  # a list of pull requests has no `merged` field
            opened_at=_seconds(self.created_at),
            closed_at=_seconds(self.merged_at or self.closed_at),
            updated_at=_seconds(self.updated_at),
            branch=self.head.ref,
            head_repo=self.head.repo.full_name if self.head.repo else None,
            commits=[self.head.sha, *commits],
        )


class Delivery(BaseModel):
    """The body of a `pull_request` webhook."""

    repository: Repo
    pull_request: Pull
    before: str | None = None
    """The head that a push replaced."""

    def news(self) -> list[Record]:
        return self.pull_request.news(self.repository.full_name, filter(None, [self.before]))


def is_signed(body: bytes, signature: str, secret: str) -> bool:
    """`signature` is the X-Hub-Signature-256 header."""
    expected = "sha256=" + hmac.new(secret.encode(), body, "sha256").hexdigest()
    return hmac.compare_digest(expected.encode(), signature.encode())


class GitHub:
    """Its address and token come from the environment only, so that no file in a repository can redirect them."""

    def __init__(self, max_wait: float = 300, sleep: Callable[[float], None] = time.sleep) -> None:
        self._max_wait, self._sleep = max_wait, sleep
        headers = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
        self._token = next((name for name in ("GH_TOKEN", "GITHUB_TOKEN") if os.environ.get(name, "").strip()), None)
        if self._token:
            headers["Authorization"] = f"Bearer {read_key(self._token, 'GitHub')}"
        self._client = httpx2.Client(base_url=_address(), headers=headers, timeout=30, follow_redirects=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def pulls(self, repo: str) -> Iterator[Pull]:
        """The most recently updated first."""
        return self._pages(f"repos/{repo}/pulls?state=all&sort=updated&direction=desc&per_page=100", list[Pull])

    def pull(self, id: str) -> Pull:
        return _parse(self._get(f"repos/{id.replace('#', '/pulls/')}"), Pull)

    def commits(self, id: str) -> list[str]:
        """GitHub lists at most 250."""
        return [c.sha for c in self._pages(f"repos/{id.replace('#', '/pulls/')}/commits?per_page=100", list[Commit])]

    def _pages(self, path: str, kind: type[list[_T]]) -> Iterator[_T]:
        url, seen, base = httpx2.URL(path), set(), self._client.base_url
        while url not in seen:
            seen.add(url)
            response = self._get(url)
            yield from _parse(response, kind)
            if "next" not in response.links:
                return
            url = response.url.join(response.links["next"]["url"])
            if (url.scheme, url.netloc) != (base.scheme, base.netloc):
                raise GitHubError(f"the next page is at {url.netloc.decode()}, which does not get the token")
        raise GitHubError(f"GitHub's pages of {url.path} go round in a circle")

    def _get(self, url: httpx2.URL | str) -> httpx2.Response:
        for attempt in range(RETRIES + 1):
            try:
                response = self._client.get(url)
            except httpx2.RequestError as error:
                problem, wait = f"cannot reach {self._client.base_url} ({type(error).__name__})", 2.0**attempt
            else:
                if response.is_success:
                    return response
                problem, wait = self._setback(response, attempt)
            if attempt == RETRIES or wait > self._max_wait:
                break
            logging.getLogger("gearshift").warning("%s; waiting %.0f s", problem, wait)
            self._sleep(wait)
        raise GitHubError(f"{problem}; what was read is kept, so sync again in {wait:.0f} s or later")

    def _setback(self, response: httpx2.Response, attempt: int) -> tuple[str, float]:
        """What went wrong and how long GitHub wants us to wait; or an error, if waiting would not help."""
        status, headers = response.status_code, response.headers
        if status in (403, 429):
            waits = [int(after)] if (after := headers.get("retry-after", "")).isdecimal() else []
            if headers.get("x-ratelimit-remaining") == "0" and headers.get("x-ratelimit-reset", "").isdecimal():
                waits.append(max(0, int(headers["x-ratelimit-reset"]) - int(time.time())) + 1)
            if waits or status == 429 or "rate limit" in response.text.lower():
                hint = "" if self._token else " (set GITHUB_TOKEN for a higher one)"
                return f"GitHub's rate limit is reached{hint}", max(waits, default=60 * 2**attempt)
        if status >= 500:
            return f"GitHub answered {status}", 2.0**attempt
        if status == 401:
            raise GitHubError(f"GitHub refused the credentials; set {self._token or 'GITHUB_TOKEN'} to a valid token")
        remedy = f"check the name, and that {self._token or 'GITHUB_TOKEN'} may read its pull requests"
        raise HiddenError(f"GitHub answered {status} for {response.url.path}; {remedy}")


def _address() -> httpx2.URL:
    try:
        url = httpx2.URL(os.environ.get("GITHUB_API_URL") or "https://api.github.com")
        if (
            url.host
            and not url.userinfo
            and (url.scheme == "https" or (url.scheme == "http" and is_loopback(url.host)))
        ):
            return url
    except httpx2.InvalidURL:
        pass
    raise ConfigError("GITHUB_API_URL must be an https address, such as https://HOST/api/v3")


def _parse(response: httpx2.Response, kind: type[_T]) -> _T:
    try:
        return TypeAdapter(kind).validate_json(response.content)
    except ValidationError:
        raise GitHubError(f"the reply for {response.url.path} is not GitHub's; check GITHUB_API_URL") from None


def _seconds(moment: datetime | None) -> float | None:
    return moment.timestamp() if moment else None

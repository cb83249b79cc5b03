"""Outcomes over HTTP. They are spooled, so that a database outage loses none: GitHub does not deliver twice unasked."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Iterator
from typing import Any, Literal
from urllib.parse import parse_qs

from fastapi import APIRouter, Depends, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, ConfigDict, ValidationError

from gearshift.config import Config
from gearshift.errors import GearshiftError, InputError
from gearshift.ledger import records
from gearshift.ledger.forwarding import forward_if_configured
from gearshift.ledger.github import SECRET, Delivery, is_signed
from gearshift.ledger.spool import Record, spool

GUARD_DELAY = 30.0
"""Seconds for which outcomes gather before the guardrail looks at them."""
_WAIT = 3.0  # GitHub gives up on a delivery after 10 s


class _Outcome(BaseModel):
    model_config = ConfigDict(extra="forbid")
    thread: str


class Feedback(_Outcome):
    rating: Literal["up", "down"]
    comment: str | None = None
    rater: str | None = None


class Metric(_Outcome):
    name: str
    value: float


class Link(_Outcome):
    pull_request: str
    state: records.State | None = None


class _Guardrail:
    """A dependency. After a request that went well it has the guardrail look, once for all that arrive meanwhile."""

    def __init__(self, config: Config) -> None:
        self._config, self._due = config, threading.Lock()

    def __call__(self) -> Iterator[None]:
        yield
        if self._config.experiment and self._due.acquire(blocking=False):
            timer = threading.Timer(GUARD_DELAY, self._look)
            timer.daemon = True
            timer.start()

    def _look(self) -> None:
        self._due.release()
        from gearshift.analysis.experiments import guard

        log = logging.getLogger("gearshift")
        try:
            for arm, reason in guard(self._config).items():
                log.warning("the guardrail has stopped the arm %r. %s", arm, reason)
        except GearshiftError as error:
            log.warning("the guardrail could not look: %s", error)


def routes(config: Config) -> APIRouter:
    """Each answers `stored`, which is false while the record waits on disk for the database."""
    router = APIRouter(prefix="/v1", tags=["outcomes"], dependencies=[Depends(_Guardrail(config))])

    @router.post("/feedback")
    def feedback(body: Feedback) -> dict[str, bool]:
        rating = _checked(records.rating, body.thread, body.rating == "up", body.comment, body.rater)
        return {**_keep(rating), "forwarded": forward_if_configured(config, rating)}

    @router.post("/metrics")
    def metric(body: Metric) -> dict[str, bool]:
        return _keep(_checked(records.metric, body.thread, body.name, body.value))

    @router.post("/pull-requests")
    def link(body: Link) -> dict[str, bool]:
        return _keep(_checked(records.link, body.thread, body.pull_request, body.state))

    router.post("/github")(_github)
    return router


async def _github(request: Request) -> dict[str, bool]:
    if not (secret := os.environ.get(SECRET, "").strip()):
        raise HTTPException(503, f"the webhook is off; set {SECRET} where the server runs")
    body = await request.body()
    if not is_signed(body, request.headers.get("x-hub-signature-256", ""), secret):
        raise HTTPException(401, f"the signature does not match; give the webhook the secret in {SECRET}")
    if request.headers.get("x-github-event") != "pull_request":
        return {"ignored": True}
    if request.headers.get("content-type", "").startswith("application/x-www-form-urlencoded"):
        body = parse_qs(body.decode(errors="replace")).get("payload", [""])[0].encode()
    try:
        delivery = Delivery.model_validate_json(body)
    except ValidationError as error:
        fault = error.errors()[0]
        raise HTTPException(
            422, f"not a pull_request event: {'.'.join(map(str, fault['loc']))} {fault['msg']}"
        ) from None
    return await run_in_threadpool(_keep, _checked(delivery.news))


def _checked(make: Any, *arguments: Any) -> list[Record]:
    try:
        return list(make(*arguments))
    except InputError as error:
        raise HTTPException(422, str(error)) from None


def _keep(outcome: list[Record]) -> dict[str, bool]:
    spool().append(outcome)
    return {"stored": spool().flush(_WAIT)}

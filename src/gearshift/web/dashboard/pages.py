"""The pages. Each function gathers what its template shows."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, TypeVar
from urllib.parse import parse_qs

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import FileResponse, StreamingResponse
from pydantic import ValidationError
from sqlalchemy import select

from gearshift.analysis.experiments import Plan, build_report
from gearshift.analysis.experiments.from_ledger import read_ledger
from gearshift.analysis.experiments.threads import DAY
from gearshift.analysis.frontier import last_frontier
from gearshift.analysis.matching import model_for
from gearshift.analysis.overview import overview_of
from gearshift.analysis.tasks.mix import frustrated_threads, rows_of, task_mix
from gearshift.analysis.tasks.types import UNKNOWN
from gearshift.catalog import catalogued
from gearshift.config import Config
from gearshift.errors import GearshiftError, InputError
from gearshift.ledger import Ledger, schema
from gearshift.router import Router
from gearshift.web.dashboard import charts, search, timeline
from gearshift.web.dashboard.rendering import HEADERS, Renderer

Values = dict[str, Any]
_Query = TypeVar("_Query", bound=search.Query)
_STATIC = Path(__file__).with_name("static")


def routes(config: Config) -> APIRouter:
    router, pages = APIRouter(include_in_schema=False), _Pages(config)
    for show in (pages.overview, pages.tasks, pages.models, pages.threads, pages.thread, pages.experiments):
        router.get("/" if show == pages.overview else f"/{show.__name__}")(pages.endpoint(show))
    router.api_route("/try", methods=["GET", "POST"])(pages.try_it)
    router.get("/threads.csv")(pages.export)
    for name in ("style.css", "rating.js", "icon.svg"):
        router.get(f"/static/{name}")(_file(_STATIC / name))
    return router


def _file(path: Path) -> Callable[[], Response]:
    return lambda: FileResponse(path, headers={"cache-control": "no-cache"})


async def _typed(request: Request) -> str:
    """The request comes in a form's body, which keeps it out of the history, and no link can send it."""
    form = parse_qs((await request.body()).decode(errors="replace")) if request.method == "POST" else {}
    return form.get("text", [""])[0].replace("\r\n", "\n")


def _query(kind: type[_Query], request: Request) -> tuple[_Query, float | None]:
    try:
        query = kind.model_validate(dict(request.query_params))
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"`{fault['loc'][0]}` in the address is wrong: {fault['msg']}") from None
    return query, query.days and time.time() - query.days * DAY


class _Pages:
    def __init__(self, config: Config) -> None:
        self._config, self._tiers = config, [catalogued(tier) for tier in config.build_tiers()]
        self._renderer = Renderer(self._tiers)

    def endpoint(self, show: Callable[[Request], Values]) -> Callable[[Request], Response]:
        def respond(request: Request) -> Response:
            try:
                return self._renderer.page(request, show.__name__, **show(request))
            except GearshiftError as error:
                return self._failure(request, error)

        return respond

    def overview(self, request: Request) -> Values:
        query, since = _query(search.Query, request)
        with Ledger.open() as ledger:
            found = overview_of(ledger, self._tiers[-1], since)
        values: Values = {"days": query.days, "overview": found, "chart": None}
        if found:
            seen, names = {*found.threads, *found.steps}, [tier.name for tier in self._tiers]
            values["former"] = sorted(name for name in seen if name and name not in names)
            values["order"] = order = [name for name in (*names, *values["former"], None) if name in seen]
            if found.daily:
                values["chart"] = charts.spend(found.daily, order, self._renderer.colour)
                values["bar_days"] = charts.bar_days(found.daily)
        return values

    def tasks(self, request: Request) -> Values:
        query, since = _query(search.Query, request)
        with Ledger.open() as ledger:
            mix, frustrated = task_mix(ledger, since), frustrated_threads(ledger, since, 10)
        return {"days": query.days, "mix": mix, "frustrated": frustrated, "UNKNOWN": UNKNOWN}

    def models(self, _: Request) -> Values:
        found = last_frontier()
        listed = [point.model for point in found.models] if found else []
        yours = {tier.name: model for tier in self._tiers if listed and (model := model_for(tier, listed))}
        chart = found and charts.frontier(found, yours, self._renderer.colour)
        return {"frontier": found, "yours": yours, "chart": chart}

    def threads(self, request: Request) -> Values:
        query, since = _query(search.Search, request)
        with Ledger.open() as ledger:
            (total, rows), choices = search.find(ledger, query, since), search.choices(ledger)
        options = {"choices": choices, "only": search.ONLY, "sorts": search.SORTS, "size": search.PAGE}
        return {"search": query, "total": total, "rows": rows, **options}

    def export(self, request: Request) -> Response:
        # A file, because a whole ledger's requests may not fit in memory. Excel needs the mark to read it as UTF-8.
        file = tempfile.TemporaryFile("w+", encoding="utf-8-sig", newline="")  # noqa: SIM115
        try:
            with Ledger.open() as ledger:
                search.export(ledger, *_query(search.Search, request), file)
        except GearshiftError as error:
            file.close()
            return self._failure(request, error)

        def pieces() -> Iterator[bytes]:
            with file:
                file.seek(0)
                while piece := file.buffer.read(2**20):
                    yield bytes(piece)

        headers = {**HEADERS, "content-disposition": 'attachment; filename="threads.csv"'}
        return StreamingResponse(pieces(), headers=headers, media_type="text/csv")

    def thread(self, request: Request) -> Values:
        id, page = request.query_params.get("id", ""), _query(search.Query, request)[0].page
        with Ledger.open() as ledger:
            found = timeline.timeline_of(ledger, id)
        return {"id": id, "timeline": found, "page": page, "size": timeline.PAGE, "status": 200 if found else 404}

    def experiments(self, request: Request) -> Values:
        declared, running = self._config.experiments, self._config.experiment
        name = request.query_params.get("name") or (running.name if running else next(iter(declared), None))
        values: Values = {"names": list(declared), "name": name, "report": None}
        with Ledger.open() as ledger:
            if name not in declared:
                recorded = rows_of(ledger, select(schema.threads.c.experiment).distinct(), None)
                return {**values, "undeclared": sorted(own for (own,) in recorded if own and own not in declared)}
            plan = Plan.declared(name, declared[name])
            threads = read_ledger(ledger, plan)
        if not threads.arm.size:
            return values
        report = build_report(threads, plan)
        others = [arm for arm in threads.arms if arm != plan.control]
        colours = {arm: f"var(--arm-{place % 3})" for place, arm in enumerate(others)} | {
            plan.control: "var(--control)"
        }
        costs = {arm: threads.cost[threads.of(arm)] for arm in (plan.control, *others)}
        chart = charts.cost_distributions(costs, colours)
        return {**values, "report": report, "plan": plan, "colours": colours, "chart": chart}

    def try_it(self, request: Request, text: Annotated[str, Depends(_typed)]) -> Response:
        route, error = None, None
        try:
            route = self._router.thread().route_sync([{"role": "user", "content": text}]) if text.strip() else None
        except GearshiftError as failure:
            error = str(failure)
        return self._renderer.page(request, "try", text=text, route=route, error=error, config=self._config)

    @cached_property
    def _router(self) -> Router:
        return Router.load(self._config, experiments=False)

    def _failure(self, request: Request, error: GearshiftError) -> Response:
        return self._renderer.page(request, "failure", 400 if isinstance(error, InputError) else 503, error=str(error))

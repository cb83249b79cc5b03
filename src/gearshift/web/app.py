"""The web application: its routes, behind its guards."""

from __future__ import annotations

from fastapi import FastAPI

from gearshift.config import Config
from gearshift.web import dashboard, outcomes, systemone
from gearshift.web.guards import MAX_BODY, Guards


def create_app(config: Config, token: str | None = None, max_body: int = MAX_BODY) -> FastAPI:
    """Without a token it answers only to loopback host names."""
    app = FastAPI(title="Gearshift", docs_url=None, redoc_url=None)  # those pages load another site's scripts
    app.include_router(systemone.routes(config))
    app.include_router(outcomes.routes(config))
    app.include_router(dashboard.routes(config))

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    app.add_middleware(Guards, token=token or None, max_body=max_body)
    return app

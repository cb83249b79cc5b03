"""Templates, the way that figures are written, and the headers that keep a page to itself."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from gearshift.analysis.experiments.verdict import change, level
from gearshift.routing.tiers import Tier
from gearshift.routing.usage import in_dollars

HEADERS = {
    # Bars take their lengths from style attributes. With nothing loadable from elsewhere, a style can leak nothing.
    "content-security-policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; object-src 'none'; "
    "base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "cross-origin-opener-policy": "same-origin",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}
REASONS = {
    "selected": "The decider's choice",
    "held": "Decided earlier in the turn or thread",
    "confidence": "Fell back: the decider was in doubt",
    "unavailable": "Fell back: the decider was down",
    "escalated": "A stall, a failed check or a complaint",
    "cache": "A move down would not have repaid its cold read",
    "capability": "The chosen tier could not take the step",
    "experiment": "The thread is in a fixed-tier arm",
    "pinned": "The user named the tier",
}
UNKNOWN = "–"
_SPARE_COLOURS = 4


class Renderer:
    def __init__(self, tiers: Sequence[Tier]) -> None:
        middle = [f"var(--middle-{place % _SPARE_COLOURS})" for place in range(len(tiers) - 2)]
        colours = ["var(--cheapest)", *middle, "var(--strongest)"][-len(tiers) :]
        self._colours = {tier.name: colour for tier, colour in zip(tiers, colours, strict=True)}
        self._templates = Environment(
            loader=PackageLoader(__package__),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._templates.filters |= {f.__name__: f for f in (money, percent, number, duration, moment, level, change)}
        self._templates.globals |= {"colour": self.colour, "tiers": tiers, "REASONS": REASONS}

    def colour(self, tier: str | None) -> str:
        """The same on every page, even for a tier that is no longer configured."""
        if tier is None:
            return "var(--no-tier)"
        return self._colours.get(tier) or f"var(--former-{zlib.crc32(tier.encode()) % _SPARE_COLOURS})"

    def page(self, request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
        def link(path: str = "", **changes: Any) -> str:
            """This page's query with some changes."""
            kept = {name: value for name, value in {**request.query_params, **changes}.items() if value}
            return f"{path}?{request.url.replace_query_params(**kept).query}"

        html = self._templates.get_template(f"{template}.html").render(link=link, **values)
        return HTMLResponse(html, status, HEADERS)


def money(amount: float | None) -> str:
    return UNKNOWN if amount is None else in_dollars(amount)


def percent(share: float | None, digits: int = 1) -> str:
    if share is not None and 0 < share < 0.5 / 10 ** (digits + 2):  # rare is not never
        return f"<{10**-digits:g}%"
    return UNKNOWN if share is None else f"{share:.{digits}%}"


def number(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:,.1f}".removesuffix(".0")


def duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    size, unit = (1, "s") if seconds < 120 else (60, "min") if seconds < 7200 else (3600, "h")
    return f"{seconds / size:,.{int(seconds < 10)}f}\u00a0{unit}"


def moment(at: float | None, form: str = "%Y-%m-%d %H:%M") -> str:
    return UNKNOWN if at is None else datetime.fromtimestamp(at, UTC).strftime(form)

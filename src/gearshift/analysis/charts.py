"""Charts of the frontier and of an evaluation. Models' names enter as data, never as expressions."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import altair as alt
import vl_convert

from gearshift.analysis.saving import check_destination, write_whole
from gearshift.errors import InputError

if TYPE_CHECKING:
    from gearshift.analysis.evaluation.report import Report
    from gearshift.analysis.frontier import Frontier, Point

BLUE, ORANGE, GREEN, GREY, INK = "#0072b2", "#d55e00", "#009e73", "#a0a7b0", "#30363d"
_FORMATS = (".svg", ".png", ".html")
_WIDTH, _HEIGHT = 680, 400
_MODELS = {"proposed tier": ORANGE, "on the frontier": BLUE, "within noise of a cheaper one": BLUE, "beaten": GREY}
_POLICIES = {"fixed tier": INK, "router": BLUE, "random": GREY, "cascade (simulated)": ORANGE, "oracle": GREEN}


def frontier_chart(frontier: Frontier) -> alt.LayerChart:
    """Every model, with the frontier as a line and the proposed tiers marked."""
    matched = {name for p in frontier.models if p.on_frontier for name in p.within_noise_of or ()}
    rows = [_model_row(point, point.model in matched) for point in frontier.models]
    edge = [row for row, point in zip(rows, frontier.models, strict=True) if point.on_frontier]
    _stagger(edge, gap=(max(row["score"] for row in rows) - min(row["score"] for row in rows)) / 24)
    x = alt.X("cost:Q", title=frontier.cost_name, scale=_cost_scale(frontier)).axis(format="~g", grid=False)
    y = alt.Y("score:Q", title=frontier.score_name).scale(zero=False, nice=False, padding=20)
    y = y.axis(format=".0%" if frontier.is_rate else "~g")
    kinds = [kind for kind in _MODELS if any(row["kind"] == kind for row in rows)]
    shapes = [
        {"proposed tier": "diamond", "within noise of a cheaper one": "triangle-up"}.get(k, "circle") for k in kinds
    ]
    dots = _layer(rows).mark_point(filled=True, opacity=1)
    layers = [
        _layer(edge).mark_line(interpolate="step-after", color=BLUE, strokeWidth=1.5).encode(x, y),
        _layer(edge).mark_rule(color=BLUE, opacity=0.35).encode(x, y="low:Q", y2="high:Q"),
        dots.encode(
            x,
            y,
            _colours({kind: _MODELS[kind] for kind in kinds}),
            alt.Shape("kind:N", title=None).scale(domain=kinds, range=shapes),
            alt.Size("size:Q", scale=None),
            tooltip=["model:N", alt.Tooltip("score:Q", format=".3~f"), alt.Tooltip("cost:Q", format=".4~f")],
        ),
        _layer(edge).mark_text(align="right", dx=-9, fontSize=11, color=INK).encode(x, y="above:Q", text="label:N"),
    ]
    noise = "Bars are 95% intervals." if any(point.score_interval for point in frontier.models) else "Noise is unknown."
    return _whole(layers, "Score against cost", noise)


def evaluation_chart(report: Report) -> alt.LayerChart:
    """Each policy's score against its cost or, where costs are unknown, the router's against its share of calls."""
    priced = all(figures.cost is not None for figures in report.policies.values())
    last = len(report.tiers) - 1
    mean_tier = sum(place * share for place, share in enumerate(report.shares.values())) / last
    places = {name: place / last for place, name in enumerate(report.tiers)} | {
        "router": mean_tier,
        "random": mean_tier,
    }
    rows = []
    for name, figures in report.policies.items():
        if (at := figures.cost if priced else places.get(name)) is not None:
            kind = "fixed tier" if name in report.tiers else "cascade (simulated)" if figures.simulated else name
            low, high = figures.score_interval or (None, None)
            label = name.removeprefix("cascade-") if figures.simulated else name
            rows.append({"x": at, "score": figures.score, "low": low, "high": high, "kind": kind, "label": label})
    curve = [{"x": point["cost" if priced else "share"], "score": point["score"]} for point in report.curve]
    x = alt.X("x:Q", title="Cost a task ($)" if priced else "Share of calls to the strongest tier")
    x = x.axis(format="~g" if priced else ".0%", grid=False, tickCount=8).scale(nice=False, zero=False, padding=30)
    y = alt.Y("score:Q", title="Score").scale(zero=False, nice=False, padding=15).axis(format=".0%")
    colour = _colours({kind: hue for kind, hue in _POLICIES.items() if any(row["kind"] == kind for row in rows)})
    above = [row for row in rows if row["kind"] in ("router", "oracle", "cascade (simulated)")]
    below = [row for row in rows if row["kind"] == "fixed tier"]
    layers = [
        _layer([curve[0], curve[-1]]).mark_line(color=GREY, strokeDash=[5, 4]).encode(x, y),
        _layer(curve).mark_line(color=BLUE, strokeWidth=1.5).encode(x, y),
        _layer(rows).mark_rule(opacity=0.35).encode(x, colour, y="low:Q", y2="high:Q"),
        _layer(rows).mark_point(filled=True, size=80, opacity=1).encode(x, y, colour, tooltip=["label:N"]),
        _layer(above).mark_text(align="left", dx=3, dy=-11, fontSize=11).encode(x, y, colour, text="label:N"),
        _layer(below).mark_text(align="left", dx=8, dy=10, fontSize=11).encode(x, y, colour, text="label:N"),
    ]
    lines = "The line is the router at every threshold between the end tiers; dashes mix them at random."
    return _whole(layers, report.verdict, f"{lines} Bars are 95% intervals.")


def check_picture(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"cannot draw {path}; its name must end in {', '.join(_FORMATS)}")
    check_destination(path)


def as_svg(chart: alt.LayerChart) -> str:
    """A picture that needs no script and makes no request."""
    return vl_convert.vegalite_to_svg(chart.to_dict(validate=False), allowed_base_urls=[])


def draw(chart: alt.LayerChart, path: Path) -> None:
    svg, kind = as_svg(chart), path.suffix.lower()
    page = f'<!doctype html>\n<meta charset="utf-8">\n<title>Gearshift</title>\n{svg}\n' if kind == ".html" else svg
    write_whole(path, vl_convert.svg_to_png(svg, scale=2) if kind == ".png" else page.encode())


def _cost_scale(frontier: Frontier) -> alt.Scale:
    """With room on the left for the cheapest model's name."""
    low, high = frontier.models[0].cost, frontier.models[-1].cost
    if 0 < 10 * low < high:
        return alt.Scale(type="log", nice=False, domain=[low * (low / high) ** 0.32, high * 1.2])
    return alt.Scale(nice=False, zero=False, padding=130)


def _stagger(edge: list[dict[str, Any]], gap: float) -> None:
    """Names go above and to the left of the frontier, which is empty, each on a line of its own."""
    last = float("-inf")
    for row in edge:
        last = row["above"] = max(row["score"] + gap / 2, last + gap)


def _model_row(point: Point, matched: bool) -> dict[str, Any]:
    kind = "beaten" if not point.on_frontier else "within noise of a cheaper one" if matched else "on the frontier"
    low, high = point.score_interval or (None, None)
    model = _plain(point.model)
    return {
        **{"model": model, "score": point.score, "cost": point.cost, "low": low, "high": high},
        "kind": "proposed tier" if point.tier else kind,
        "size": 190 if point.tier else 70 if point.on_frontier else 35,
        "label": f"{point.tier}: {model}" if point.tier else model,
    }


def _plain(text: str) -> str:
    """Control characters are not allowed in SVG."""
    return "".join(filter(str.isprintable, text))[:60]


def _layer(rows: list[dict[str, Any]]) -> alt.Chart:
    return alt.Chart({"values": [{**row, "label": _plain(row.get("label", ""))} for row in rows]})


def _colours(colours: dict[str, str]) -> alt.Color:
    return alt.Color("kind:N", title=None).scale(domain=list(colours), range=list(colours.values()))


def _whole(layers: list[Any], title: str, subtitle: str) -> alt.LayerChart:
    heading = alt.Title(title, subtitle=subtitle, anchor="start", offset=12)
    chart = alt.LayerChart(layer=layers, title=heading, width=_WIDTH, height=_HEIGHT)
    styled: alt.LayerChart = (
        chart.configure_legend(orient="bottom", labelLimit=0, symbolOpacity=1)
        .configure_view(stroke=None)
        .configure_axis(gridColor="#eceff2")
    )
    return styled

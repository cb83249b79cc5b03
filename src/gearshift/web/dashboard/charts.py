"""Charts, drawn on the server. Their colours are the style sheet's variables, so they follow the theme."""

from __future__ import annotations

import gc
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import vl_convert
from markupsafe import Markup

from gearshift.analysis.charts import BLUE, ORANGE, frontier_chart
from gearshift.analysis.experiments.threads import DAY, Floats
from gearshift.analysis.frontier import Frontier

Colour = Callable[[str | None], str]
Spec = dict[str, Any]
"""A chart in Vega-Lite."""
_OWN_COLOUR = {"field": "colour", "type": "nominal", "scale": None}
_MOST_BARS, _FEWEST_BARS, _BINS = 120, 7, 36
_TEXT = {"labelFontSize": 12, "titleFontSize": 12, "titleFontWeight": "normal", "labelPadding": 6}


def bar_days(daily: Mapping[tuple[int, str | None], float]) -> int:
    """The days that one bar of spend stands for."""
    span = max(day for day, _ in daily) - min(day for day, _ in daily)
    return 1 if span < _MOST_BARS else 7 * (1 + span // (7 * _MOST_BARS))


def spend(daily: Mapping[tuple[int, str | None], float], order: Sequence[str | None], colour: Colour) -> Markup:
    first, last, days = min(day for day, _ in daily), max(day for day, _ in daily), bar_days(daily)
    tops: dict[int, float] = defaultdict(float)
    rows = []
    for (day, tier), cost in sorted(daily.items(), key=lambda item: order.index(item[0][1])):
        start = day - (day - first) % days
        edges = {"x": (start - 0.4) * DAY * 1000, "x2": (start - 0.4 + 0.8 * days) * DAY * 1000}
        rows.append({**edges, "y": tops[start], "y2": tops[start] + cost, "colour": colour(tier)})
        tops[start] += cost
    domain = [(min(first, last - _FEWEST_BARS + 1) - 0.6) * DAY * 1000, (max(tops) + days - 0.4) * DAY * 1000]
    dates = {"format": "%b %-d" if days == 1 else "%b %-d, %Y", "tickCount": 6, "labelSeparation": 10}
    x = {"type": "temporal", "scale": {"type": "utc", "domain": domain}, "axis": dates}
    return _bars(rows, x, {"format": "$,~r"}, 220, "Spend over time")


def cost_distributions(costs: Mapping[str, Floats], colours: Mapping[str, str]) -> Markup | None:
    """The arms' histograms, laid over each other. A log scale has no place for a thread that was free."""
    logs = {arm: np.log10(own[own > 0]) for arm, own in costs.items() if (own > 0).any()}
    if not logs:
        return None
    edges = np.histogram_bin_edges(np.concatenate([*logs.values()]), _BINS)
    rows = [
        {"x": 10 ** edges[place], "x2": 10 ** edges[place + 1], "y": 0, "y2": share, "colour": colours[arm]}
        for arm, own in logs.items()
        for place, share in enumerate(np.histogram(own, edges)[0] / len(own))
    ]
    powers = range(int(np.floor(edges[0])), int(edges[-1]) + 1)
    ticks = [digit * 10.0**power for power in powers for digit in ((1, 2, 5) if len(powers) < 5 else (1,))]
    axis = {"format": "$,~r", "values": ticks, "labelSeparation": 10, "labelOverlap": "greedy"}
    x = {"type": "quantitative", "scale": {"type": "log", "nice": False}, "axis": axis}
    return _bars(rows, x, {"format": ".0%"}, 190, "The share of each arm's threads at each cost", opacity=0.6)


def frontier(found: Frontier, yours: Mapping[str, str], colour: Colour) -> Markup:
    """The command's chart, with a ring around the model of each configured tier."""
    points = {point.model: point for point in found.models}
    rings = [{"cost": points[m].cost, "score": points[m].score, "colour": colour(tier)} for tier, m in yours.items()]
    chart = frontier_chart(found).to_dict(validate=False)
    del chart["title"]
    *marks, names = chart["layer"]
    names["mark"]["dx"] = -16
    place = {axis: marks[0]["encoding"][axis] for axis in "xy"}
    ring = {"type": "point", "size": 620, "strokeWidth": 2.5, "opacity": 1}
    marks.append({"data": {"values": rings}, "mark": ring, "encoding": {**place, "stroke": _OWN_COLOUR}})
    # A phone has no room for the names, which the table has too.
    scale = {"type": place["x"]["scale"].get("type", "linear"), "zero": False, "nice": False, "padding": 18}
    x = {**place["x"], "scale": scale, "axis": {**place["x"]["axis"], "labelOverlap": "greedy", "labelSeparation": 8}}
    bare = [{**layer, "encoding": {**layer["encoding"], "x": x}} for layer in marks]
    config = {**chart["config"], "legend": {**chart["config"]["legend"], "direction": "vertical"}}
    narrow = {**chart, "layer": bare, "height": 280, "config": config}
    drawn = _figure({**chart, "layer": [*marks, names]}, narrow, "Score against cost; the table has the figures")
    for own, themed in ((ORANGE, "var(--ink)"), (BLUE, "var(--muted)")):  # here those hues stand for tiers
        drawn = drawn.replace(own, themed)
    return drawn


def warm_up() -> None:
    """For a server's start. The chart engine takes a second to load, which no page should wait for."""
    spend({(0, None): 1.0}, [None], str)
    gc.freeze()  # or each page of 100,000 rows has the collector go through every module again


def _bars(rows: list[Any], x: Spec, y_axis: Spec, height: int, description: str, opacity: float = 1) -> Markup:
    chart: Spec = {
        "data": {"values": rows},
        "mark": {"type": "rect", "opacity": opacity, "aria": False},
        "encoding": {
            "x": {**x, "field": "x", "title": None},
            "y": {"field": "y", "type": "quantitative", "title": None, "axis": {**y_axis, "tickCount": 4}},
            "x2": {"field": "x2"},
            "y2": {"field": "y2"},
            "color": _OWN_COLOUR,
        },
    }
    axes = {"axis": _TEXT, "axisX": {"grid": False}, "axisY": {"domain": False, "ticks": False}}
    chart |= {"height": height, "config": {**axes, "view": {"stroke": None}}}
    return _figure(chart, chart, description)


def _figure(wide: Spec, narrow: Spec, description: str) -> Markup:
    """The style sheet shows one of the two, so that text keeps its size on a phone. Vega escapes what it writes."""
    figure = Markup()
    for name, chart, width in (("wide", wide, 1040), ("narrow", narrow, 290)):
        svg = vl_convert.vegalite_to_svg({**chart, "width": width, "background": "transparent"}, allowed_base_urls=[])
        figure += Markup('<div class="chart {}" role="img" aria-label="{}">{}</div>').format(
            name, description, Markup(svg)
        )
    return figure

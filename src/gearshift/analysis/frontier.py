"""The Pareto frontier of score and cost, and the tiers to take from it."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

from pydantic import TypeAdapter, ValidationError

from gearshift.analysis.saving import write_whole
from gearshift.analysis.standings import Standing, Standings
from gearshift.errors import InputError
from gearshift.home import home, private_folder
from gearshift.routing.tiers import DEFAULT_TIERS, Reasoning

CLOSE = 0.025
"""A score within this share of the best is as good, unless the source can tell the two apart."""
USEFUL = 0.6
"""The share of the best score that the cheapest tier should have."""
STEP = 1.5
"""Each tier should cost at least this many times the one below."""
_KEPT = "frontier.json"
_WITH_EFFORT = re.compile(rf"(.+)(?:@| \()({'|'.join(get_args(Reasoning))})\)?")  # o3@high, or GPT-5 (high)
_TWO_TIERS = "Look-ups, chores, and everyday fixes and features"


@dataclass(frozen=True)
class Point:
    model: str
    score: float
    cost: float
    tasks: int | None = None
    score_interval: tuple[float, float] | None = None
    on_frontier: bool = False
    within_noise_of: list[str] | None = None
    """The frontier's models that score higher, but not beyond noise. None if the source says nothing of noise."""
    tier: str | None = None


@dataclass(frozen=True)
class Frontier:
    models: list[Point]
    """Cheapest first."""
    frontier: list[str]
    tiers: dict[str, str]
    config: str
    score_name: str
    cost_name: str
    notes: list[str]
    source: str | None = None

    @property
    def is_rate(self) -> bool:
        return all(0 <= point.score <= 1 for point in self.models)

    def beater_of(self, model: str) -> str | None:
        """The best model that costs no more than this one, unless this one is on the frontier."""
        own = next(point for point in self.models if point.model == model)
        best = [point for point in self.models if point.on_frontier and point.cost <= own.cost][-1]
        return None if (best.score, best.cost) == (own.score, own.cost) else best.model


def frontier_of(standings: Standings, source: str | None = None) -> Frontier:
    notes = list(standings.notes)
    stated = {each.model: each for each in standings.models}
    points = [
        Point(s.model, s.score, s.cost, s.tasks) for s in stated.values() if s.score is not None and s.cost is not None
    ]
    if not points:
        raise InputError("no model has both a score and a cost, and a frontier needs both; add costs")
    if lacking := sorted(stated.keys() - {point.model for point in points}):
        notes.append(f"Left out for lack of a score or a cost: {', '.join(lacking)[:300]}.")
    points.sort(key=lambda point: (point.cost, -point.score, point.model))
    edge: list[Point] = []
    for point in points:
        if not edge or point.score > edge[-1].score + 1e-12:
            edge.append(point)
    points = [_judged(point, edge, standings, stated) for point in points]
    if all(point.within_noise_of is None for point in points):
        notes.append("Noise is unknown: the table has no column `stderr`, or `tasks` beside a pass rate.")
    chosen = _propose([point for point in points if point.on_frontier])
    names = [DEFAULT_TIERS[place].name for place in {1: [2], 2: [0, 2], 3: [0, 1, 2]}[len(chosen)]]
    if len(chosen) == 1:
        notes.append(f"No model is much cheaper than {chosen[0].model}, so there is nothing to route.")
    tier_of = {point.model: name for name, point in zip(names, chosen, strict=True)}
    tiers = {name: model for model, name in tier_of.items()}
    marked = [replace(point, tier=tier_of.get(point.model)) for point in points]
    titles = standings.score_name, standings.cost_name
    return Frontier(marked, [point.model for point in edge], tiers, _config(tiers), *titles, notes, source)


def keep(frontier: Frontier) -> None:
    write_whole(private_folder() / _KEPT, TypeAdapter(Frontier).dump_json(frontier))


def last_frontier() -> Frontier | None:
    """What `gearshift frontier` last found on this machine."""
    try:
        return TypeAdapter(Frontier).validate_json(Path(home(), _KEPT).read_bytes())
    except (FileNotFoundError, ValidationError):
        return None


def _judged(point: Point, edge: list[Point], standings: Standings, stated: dict[str, Standing]) -> Point:
    own = stated[point.model]
    point = replace(point, on_frontier=point in edge)
    if (bounds := standings.interval(own)) is None:
        return point
    higher = [other for other in edge if other.score >= point.score and other.model != point.model]
    alike = [o.model for o in higher if o.score - point.score <= (standings.margin(own, stated[o.model]) or 0)]
    return replace(point, score_interval=bounds, within_noise_of=alike)


def _propose(edge: list[Point]) -> list[Point]:
    """The cheapest model that is as good as the best, the cheapest that is useful, and one clearly between them."""
    best, close = edge[-1], CLOSE * abs(edge[-1].score)

    def is_below(low: Point, high: Point) -> bool:
        return high.score - low.score > close if low.within_noise_of is None else high.model not in low.within_noise_of

    top = next(p for p in edge if p is best or (best.score - p.score <= close and not is_below(p, best)))
    cheaper = [point for point in edge if point.cost * STEP <= top.cost and point is not top]
    if not cheaper:
        return [top]
    low = next((point for point in cheaper if point.score >= USEFUL * best.score), cheaper[-1])
    between = [p for p in cheaper if p.cost > low.cost * STEP and is_below(low, p) and is_below(p, top)]
    between.sort(key=lambda point: abs(point.score - (low.score + top.score) / 2))
    return [low, *between[:1], top]


def _config(tiers: dict[str, str]) -> str:
    criteria = {tier.name: tier.criteria for tier in DEFAULT_TIERS}
    if len(tiers) == 2:
        criteria[DEFAULT_TIERS[0].name] = _TWO_TIERS
    sections = []
    for name, listed in tiers.items():
        model, effort = found.groups() if (found := _WITH_EFFORT.fullmatch(listed)) else (listed, "")
        served = _served_as(model)
        lines = [
            f"[tiers.{name}]",
            f"model = {_quoted(served or model)}{'' if served else '  # write as provider:name'}",
        ]
        lines += [f'reasoning = "{effort}"'] if effort else []
        sections.append("\n".join([*lines, f'criteria = "{criteria[name]}"', ""]))
    return "\n".join(sections)


def _served_as(model: str) -> str | None:
    """The model as `provider:name`, if it is written so or genai-prices lists it under this very name."""
    from genai_prices.data_snapshot import get_snapshot

    if ":" in model:
        return model
    try:
        provider, info = get_snapshot().find_provider_model(model.replace(" ", "-"), None, None, None)
    except LookupError:
        return None
    # Its matching is by prefix, which would turn a newer model into an older one.
    spellings = {name.casefold().replace(".", "-").replace(" ", "-") for name in (model, info.id)}
    return f"{provider.id}:{info.id}" if len(spellings) == 1 else None


def _quoted(text: str) -> str:
    """A TOML string. JSON's escapes are TOML's too, but for its surrogate pairs."""
    return json.dumps("".join(filter(str.isprintable, text)), ensure_ascii=False)

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gearshift.cli.reports import print_table
from gearshift.cli.scoring import PlotOption, picture, print_lines
from gearshift.cli.shared import ConfigOption, JsonOption, dollars, needs_extra, print_json

if TYPE_CHECKING:
    from gearshift.analysis.frontier import Frontier


def command(
    file: Annotated[Path, typer.Argument(help="An outcome matrix, or a table of each model's score and cost.")],
    score: Annotated[str | None, typer.Option(metavar="COLUMN", help="The table's column of scores.")] = None,
    cost: Annotated[str | None, typer.Option(metavar="COLUMN", help="The table's column of costs.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="List the beaten models too.")] = False,
    plot: PlotOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find the models that no other beats on both score and cost, and propose tiers from them."""
    from gearshift.config import load_config

    with needs_extra("analysis"):
        from gearshift.analysis.charts import draw, frontier_chart
        from gearshift.analysis.frontier import frontier_of, keep
        from gearshift.analysis.matching import model_for
        from gearshift.analysis.standings import read_standings

    settings, plot = load_config(config), picture(plot, "frontier.svg", as_json)
    frontier = frontier_of(read_standings(file, score, cost), file.name)
    for tier in settings.build_tiers() if settings.tiers else ():
        model = model_for(tier, [point.model for point in frontier.models])
        if model and (better := frontier.beater_of(model)):
            frontier.notes.append(f"Your tier {tier.name} ({model}) is beaten on score and cost by {better}.")
    keep(frontier)
    if plot:
        draw(frontier_chart(frontier), plot)
    if as_json:
        return print_json({**asdict(frontier), "plot": plot})
    _show(frontier, everything)
    return print_lines(
        [f"The chart is in {plot}.", "", "# Proposed tiers, for gearshift.toml", frontier.config.rstrip()]
    )


def _show(frontier: Frontier, everything: bool) -> None:
    written = ".1%" if frontier.is_rate else ",.4g"
    rows = [
        [
            point.model,
            f"{point.score:{written}}",
            " to ".join(f"{end:{written}}" for end in point.score_interval or ()) or "-",
            dollars(point.cost),
            point.tier or ("" if point.on_frontier else "beaten"),
            (point.within_noise_of or [""])[-1],
        ]
        for point in frontier.models
        if point.on_frontier or everything
    ]
    print_table(["model", "score", "95% interval", "cost", "tier", "within noise of"], rows, words=(0, 4, 5))
    counts = f"{len(frontier.frontier)} of {len(frontier.models)} models are on the frontier"
    print_lines([f"{counts} of {frontier.score_name.lower()} against {frontier.cost_name.lower()}.", *frontier.notes])

"""What `frontier`, `eval` and `fit` have in common."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gearshift.cli.reports import print_table
from gearshift.cli.shared import dollars, printable
from gearshift.home import private_folder

if TYPE_CHECKING:
    from gearshift.analysis.evaluation.report import Figures, Report

TiersOption = Annotated[
    str | None, typer.Option(metavar="A,B", help="The matrix's models to route between, cheapest first.")
]
MaxLossOption = Annotated[
    float, typer.Option(help="The score that may be lost against the strongest tier; 0.02 is two points.")
]
ByGroupOption = Annotated[bool, typer.Option("--by-group", help="Hold out whole groups, not rows.")]
SeedOption = Annotated[int, typer.Option(min=0, help="For the folds and the intervals.")]
PlotOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Draw here: .svg, .png or .html. By default, in the data folder.")
]


def split(tiers: str | None) -> list[str] | None:
    return None if tiers is None else [name.strip() for name in tiers.split(",") if name.strip()]


def picture(plot: Path | None, default: str, as_json: bool) -> Path | None:
    """Where to draw. A program that asks for JSON gets a picture only if it names a file."""
    from gearshift.analysis.charts import check_picture

    if plot:
        check_picture(plot)
    return plot or (None if as_json else private_folder() / default)


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        print(printable(line))


def print_policies(policies: Mapping[str, Figures]) -> None:
    priced = any(figures.cost is not None for figures in policies.values())
    rows = [
        [
            name + " (simulated)" * figures.simulated,
            f"{figures.score:.1%}",
            " to ".join(f"{end:.1%}" for end in figures.score_interval or ()),
            dollars(figures.cost),
            " to ".join(map(dollars, figures.cost_interval or ())),
        ][: 5 if priced else 3]
        for name, figures in policies.items()
    ]
    print_table(["policy", "score", "95% interval", "cost a task", "95% interval"][: 5 if priced else 3], rows)


def routing_lines(report: Report) -> list[str]:
    lines = [f"The router sends {', '.join(f'{share:.0%} to {name}' for name, share in report.shares.items())}."]
    if report.apgr is not None and report.apgr_interval:
        low, high = report.apgr_interval
        lines.append(f"APGR {report.apgr:.3f} ({low:.3f} to {high:.3f}); random is 0.5.")
    return lines

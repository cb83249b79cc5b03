from __future__ import annotations

import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from gearshift.cli import scoring
from gearshift.cli.progress import counting
from gearshift.cli.scoring import ByGroupOption, MaxLossOption, PlotOption, SeedOption, TiersOption
from gearshift.cli.shared import JsonOption, needs_extra, print_json, printable
from gearshift.errors import InputError

if TYPE_CHECKING:
    from gearshift.analysis.evaluation.report import Report


def _live(help: str, *names: Any, **more: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Live runs, which call models", **more)


def command(
    file: Annotated[Path, typer.Argument(help="An outcome matrix; or with --live, tasks with checks.")],
    tiers: TiersOption = None,
    max_loss: MaxLossOption = 0.02,
    by_group: ByGroupOption = False,
    catch: Annotated[float, typer.Option(help="The share of failures that the cascade's check catches.")] = 1.0,
    false_alarm: Annotated[float, typer.Option(help="The share of successes that it rejects.")] = 0.0,
    seed: SeedOption = 0,
    plot: PlotOption = None,
    live: Annotated[bool, _live("Run each task on each tier, and write the matrix.", "--live")] = False,
    out: Annotated[Path | None, _live("The matrix; by default outcomes.jsonl.", metavar="FILE")] = None,
    max_cost: Annotated[float | None, _live("A budget in dollars.", min=0)] = None,
    sandbox: Annotated[Literal["bwrap", "host"] | None, _live("Where commands run.")] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Score this router as it stands, instead of fitting one.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Score the router on recorded outcomes, beside fixed tiers, a random mix, a cascade and the oracle."""
    from gearshift.config import load_config

    with needs_extra("analysis"):
        from gearshift.analysis.charts import draw, evaluation_chart
        from gearshift.analysis.evaluation.policies import SimulatedCheck
        from gearshift.analysis.evaluation.report import evaluate
        from gearshift.analysis.evaluation.selection import select
        from gearshift.analysis.fitting.learning import Plan
        from gearshift.analysis.matrix import read_matrix

    settings, names = load_config(config), scoring.split(tiers)
    plan, check = Plan(max_loss, by_group, seed=seed), SimulatedCheck(catch, false_alarm)
    plot = scoring.picture(plot, "eval.svg", as_json)
    if live:
        from gearshift.analysis.evaluation.live import Live

        out = out or Path("outcomes.jsonl")
        names = Live(settings, out, sandbox, max_cost).run(file, names, _tell)
        _tell(f"The outcome matrix is in {out}.")
    elif (out, max_cost, sandbox) != (None, None, None):
        raise InputError("--out, --max-cost and --sandbox go with --live")
    selection = select(read_matrix(out or file), names, settings)
    as_it_stands = len(selection.matrix.models) == len(settings.build_tiers()) if live else config is not None
    with counting() as progress:
        report = evaluate(selection, plan, settings if as_it_stands else None, check, progress)
    if plot:
        draw(evaluation_chart(report), plot)
    if as_json:
        print_json({**asdict(report), "matrix": out or file, "plot": plot})
    else:
        _show(report, plot)


def _tell(line: str) -> None:
    print(printable(line), file=sys.stderr)


def _show(report: Report, plot: Path | None) -> None:
    scoring.print_lines([f"{report.tasks:,} tasks. The router is {report.method}.", ""])
    scoring.print_policies(report.policies)
    labels = [f"{name}: {figures.label}" for name, figures in report.policies.items() if figures.label]
    findings = [*scoring.routing_lines(report), report.verdict, *report.notes]
    scoring.print_lines(["", *labels, "", *findings, f"The chart is in {plot}."])

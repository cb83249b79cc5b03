from __future__ import annotations

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gearshift.cli import scoring
from gearshift.cli.progress import counting
from gearshift.cli.scoring import ByGroupOption, MaxLossOption, SeedOption, TiersOption
from gearshift.cli.shared import ConfigOption, JsonOption, needs_extra, print_json
from gearshift.errors import InputError

if TYPE_CHECKING:
    from gearshift.analysis.fitting.contest import Contest
    from gearshift.config import Config


def command(
    file: Annotated[Path | None, typer.Argument(help="An outcome matrix. With none, the ledger is used.")] = None,
    tiers: TiersOption = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the router.")] = Path("router.json"),
    max_loss: MaxLossOption = 0.02,
    by_group: ByGroupOption = False,
    seed: SeedOption = 0,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Learn a router from outcomes, and write it if it beats the present one on held-out rows."""
    from gearshift.config import load_config
    from gearshift.ledger import Ledger

    with needs_extra("analysis"):
        from gearshift.analysis.evaluation.selection import select
        from gearshift.analysis.fitting.contest import check_replaceable, fit_ledger, fit_matrix, save
        from gearshift.analysis.fitting.learning import Plan
        from gearshift.analysis.matrix import read_matrix

    if file is None and (tiers or by_group):
        raise InputError(
            "--tiers and --by-group go with an outcome matrix; the ledger is fitted for the configured tiers"
        )
    settings, plan = load_config(config), Plan(max_loss, by_group, seed=seed)
    check_replaceable(out)
    with counting() as progress:
        if file:
            contest = fit_matrix(select(read_matrix(file), scoring.split(tiers), settings), settings, plan, progress)
        else:
            with Ledger.open() as ledger:
                contest = fit_ledger(ledger, settings, plan, progress)
    if contest.winner:
        save(contest.winner, out)
    if as_json:
        result = {"written": contest.winner is not None, "file": contest.winner and out, "reason": contest.reason}
        compared = {name: asdict(figures) for name, figures in contest.compared.items()}
        print_json({**result, "max_loss": max_loss, **compared, "held_out": asdict(contest.report)})
    else:
        _show(contest, out, settings)
    raise typer.Exit(contest.winner is None)


def _show(contest: Contest, out: Path, settings: Config) -> None:
    report = contest.report
    scoring.print_lines([f"{report.tasks:,} rows, {report.method}.", ""])
    scoring.print_policies({name: report.policies[name] for name in (*report.tiers, "random", "router")})
    scoring.print_lines(["", *scoring.routing_lines(report), *report.notes, contest.reason])
    if contest.winner:
        named = json.dumps(os.path.relpath(out, settings.locate(".")), ensure_ascii=False)
        scoring.print_lines([f"Wrote {out}. To route by it:", "", "[decider]", 'kind = "local"', f"fitted = {named}"])
    else:
        print("No router was written.")

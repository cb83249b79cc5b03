from __future__ import annotations

import gc
import logging
import math
import sys
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from gearshift.cli.shared import ConfigOption, JsonOption, needs_extra, print_json, printable
from gearshift.errors import ConfigError, GearshiftError

if TYPE_CHECKING:
    from gearshift.analysis.experiments import Plan, Threads
    from gearshift.config import Config

group = typer.Typer(no_args_is_help=True, help="Show whether routing cut cost without hurting quality.")
Name = Annotated[str, typer.Argument(help="The experiment, as it is named in the configuration.")]
Arm = Annotated[str, typer.Argument(help="One of its arms.")]


@group.command()
def report(
    name: Annotated[str | None, typer.Argument(help="The experiment; by default the one that is running.")] = None,
    csv: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Read the columns thread, arm, cost and one a metric.")
    ] = None,
    control: Annotated[str | None, typer.Option(metavar="ARM", help="The arm to compare with.")] = None,
    treatment: Annotated[str | None, typer.Option(metavar="ARM", help="Of several arms, the one to lead with.")] = None,
    metric: Annotated[str | None, typer.Option(help="What the verdict is on; by default merged.")] = None,
    margin: Annotated[float | None, typer.Option(help="The loss to tolerate; by default 0.02, or 2 points.")] = None,
    lower_is_better: Annotated[bool, typer.Option("--lower-is-better", help="For a metric such as errors.")] = False,
    maturity_days: Annotated[float | None, typer.Option(help="How long a thread gets to merge.")] = None,
    split: Annotated[str | None, typer.Option(metavar="ARM=SHARE,...", help="The split that was meant.")] = None,
    unit: Annotated[Literal["thread", "user"] | None, typer.Option(help="What was assigned, for --csv.")] = None,
    comments: Annotated[int, typer.Option(min=0, help="How many of the newest comments to show.")] = 20,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compare the arms and give a verdict, which holds however often you look. A harmful arm is stopped."""
    with needs_extra("analysis"):
        from gearshift.analysis.experiments import build_report, read_csv
        from gearshift.cli.experiment_view import show
        from gearshift.config import Config, load_config
        from gearshift.tables import column_name

    if unit and not csv:
        raise ConfigError("--unit is for --csv; the ledger knows what was assigned")
    settings = Config() if csv and not (name or config) else load_config(config)
    plan = _plan(settings, name, control, csv)
    given: dict[str, Any] = {"control": control, "treatment": treatment, "metric": metric, "margin": margin}
    given |= {"maturity_days": maturity_days, "shares": _shares(split), "unit": unit}
    given["lower_is_better"] = lower_is_better or (plan.lower_is_better and metric in (None, plan.metric))
    plan = replace(plan, **{setting: value for setting, value in given.items() if value is not None})
    if csv:
        plan = replace(plan, metric=column_name(plan.metric))
    gc.freeze()  # or a million short-lived rows have the collector go through every module again and again
    threads = read_csv(csv, plan) if csv else _from_ledger(settings, plan)
    result = build_report(threads, plan, comments=comments)
    print_json(asdict(result)) if as_json else show(result)


@group.command()
def guard(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Stop each arm of the running experiment that is shown to be worse. For cron: silent unless it stops one."""
    with needs_extra("analysis"):
        from gearshift.analysis import experiments
        from gearshift.config import load_config

    settings = load_config(config)
    if not settings.experiments:
        raise ConfigError("no experiment is declared; name the configuration with --config")
    stopped = experiments.guard(settings)
    if as_json:
        return print_json({"stopped": stopped})
    sys.stdout.writelines(printable(f"Stopped {arm}. {reason}\n") for arm, reason in stopped.items())
    return None


@group.command()
def stop(name: Name, arm: Arm, config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Give an arm no more threads. They go to the control."""
    _switch(name, arm, config, as_json, stopping=True)


@group.command()
def resume(name: Name, arm: Arm, config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Give a stopped arm threads again. While it is shown worse, the guardrail will stop it again."""
    _switch(name, arm, config, as_json, stopping=False)


def _switch(name: str, arm: str, config: Path | None, as_json: bool, stopping: bool) -> None:
    from gearshift.config import load_config
    from gearshift.ledger import Ledger

    settings = load_config(config)
    if name not in settings.experiments:
        raise _undeclared(settings, name)
    if arm not in (arms := settings.experiments[name].arms):
        raise ConfigError(f"{arm!r} is not an arm of {name}; use one of {', '.join(arms)}")
    with Ledger.open() as ledger:
        ledger.stop_arm(name, arm, "Stopped by hand.") if stopping else ledger.resume_arm(name, arm)
        stopped = ledger.stopped(name)
    print_json({"stopped": stopped}) if as_json else print(printable(f"Stopped arms: {', '.join(stopped) or 'none'}"))


def _plan(settings: Config, name: str | None, control: str | None, csv: Path | None) -> Plan:
    from gearshift.analysis.experiments import Plan

    if name is None and not csv:
        if not settings.experiment and len(settings.experiments) != 1:
            raise _undeclared(settings, None)
        name = settings.experiment.name if settings.experiment else next(iter(settings.experiments))
    if name is not None and name in settings.experiments:
        return Plan.declared(name, settings.experiments[name])
    if control is None:
        raise ConfigError("name the arm to compare with: --control ARM") if csv else _undeclared(settings, name)
    return Plan(control, name)


def _undeclared(settings: Config, name: str | None) -> ConfigError:
    known = f"name one of {', '.join(settings.experiments)}" if settings.experiments else None
    cause = f"no experiment named {name!r} is declared" if name else "no experiment is running"
    return ConfigError(f"{cause}; {known or 'add [experiments.NAME] to gearshift.toml, or give --config or --csv'}")


def _shares(split: str | None) -> dict[str, float] | None:
    if split is None:
        return None
    try:
        shares = {arm.strip(): float(share.strip("% ")) for arm, share in (p.rsplit("=", 1) for p in split.split(","))}
    except ValueError:
        shares = {}
    if len(shares) < 2 or not all(0 < share < math.inf for share in shares.values()):
        raise ConfigError(f"--split is {split!r}; give every arm's share, such as router=90,strongest=10")
    return shares


def _from_ledger(settings: Config, plan: Plan) -> Threads:
    from gearshift.analysis.experiments import stop_harmful
    from gearshift.analysis.experiments.from_ledger import read_ledger
    from gearshift.ledger import Ledger

    with Ledger.open() as ledger:
        threads = read_ledger(ledger, plan)
        if not threads.arms:
            raise ConfigError(f"the ledger has no threads of an experiment named {plan.name!r}; check the name")
        if settings.experiment and settings.experiment.name == plan.name:
            try:
                for arm in stop_harmful(ledger, settings, threads):
                    logging.getLogger("gearshift").warning("the guardrail has stopped the arm %s", printable(arm))
            except GearshiftError as error:  # somebody who may only read the ledger still gets the report
                threads.warnings.append(f"the guardrail could not act: {error}")
    return threads

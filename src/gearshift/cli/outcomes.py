from __future__ import annotations

import logging
import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from gearshift.cli.shared import ConfigOption, JsonOption, needs_extra, print_json, printable
from gearshift.errors import ConfigError, GearshiftError

if TYPE_CHECKING:
    from gearshift.config import Config
    from gearshift.ledger.spool import Record

group = typer.Typer(help="Record what came of threads: pull requests, checks and metrics.", no_args_is_help=True)
ThreadArgument = Annotated[str, typer.Argument(help="The thread's id, as `run` prints it.")]


@group.command()
def link(
    thread: ThreadArgument,
    pull_request: Annotated[str | None, typer.Argument(help="Its address, or OWNER/NAME#NUMBER.")] = None,
    state: Annotated[Literal["open", "merged", "closed"] | None, typer.Option(help="Say what became of it.")] = None,
    branch: Annotated[str | None, typer.Option(help="Link the pull requests from this branch.")] = None,
    commit: Annotated[list[str] | None, typer.Option(metavar="SHA", help="Link those with this commit.")] = None,
    repo: Annotated[str | None, typer.Option(metavar="OWNER/NAME", help="Where the branch or commit goes.")] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Link a thread to a pull request, or to the branch or commits of one to come."""
    from gearshift.config import load_config
    from gearshift.ledger import records

    if not (pull_request or branch or commit):
        raise ConfigError("name a pull request, or give --branch or --commit")
    if state and not pull_request:
        raise ConfigError("--state goes with a pull request")
    id = records.pull_id(pull_request) if pull_request else None
    outcome = [*records.work(thread, branch, commit or (), repo), *(records.link(thread, id, state) if id else ())]
    load_config(config)
    keep(thread, outcome)
    text = f"linked {thread} to {', '.join(filter(None, [id, branch, *(commit or ())]))}"
    say(as_json, text, thread=thread, pull_request=id, branch=branch, commits=commit or [])


@group.command(context_settings={"ignore_unknown_options": True})  # so that a value may be negative
def metric(
    thread: ThreadArgument,
    name: Annotated[str, typer.Argument(help="Any name of your own.")],
    value: Annotated[float, typer.Argument(help="It replaces the thread's earlier value.")],
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Record a number for a thread."""
    from gearshift.config import load_config
    from gearshift.ledger import records

    load_config(config)
    keep(thread, records.metric(thread, name, value))
    say(as_json, f"{name} = {value:g} recorded for {thread}", thread=thread, name=name, value=value)


@group.command()
def check(
    thread: ThreadArgument,
    result: Annotated[Literal["passed", "failed"], typer.Argument(case_sensitive=False)],
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Record the result of a check that ran elsewhere, such as in CI."""
    metric(thread, "check", float(result == "passed"), config, as_json)


@group.command()
def sync(
    repo: Annotated[list[str] | None, typer.Option(metavar="OWNER/NAME", help="By default, all recorded.")] = None,
    max_wait: Annotated[float, typer.Option(min=0, help="The most seconds to wait for a rate limit.")] = 300,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Ask GitHub what became of the threads' pull requests. It uses GITHUB_TOKEN."""
    from gearshift.config import load_config
    from gearshift.ledger import Ledger
    from gearshift.ledger import sync as syncing
    from gearshift.ledger.github import GitHub

    settings = load_config(config)
    with GitHub(max_wait) as github, Ledger.open() as ledger:
        result = syncing.sync(ledger, github, repo or (), lambda name: print(f"reading {name}", file=sys.stderr))
    stopped = _guard(settings)
    linked = ", ".join(f"{count:,} {state}" for state, count in result.linked.items())
    text = f"pull requests read: {result.read:,}. Linked to threads: {linked}"
    nothing = "no thread has recorded a repository; name one with --repo, or use `gearshift outcomes link`"
    lines = [text if result.repos else nothing, *(f"Stopped {arm}. {reason}" for arm, reason in stopped.items())]
    say(as_json, "\n".join(lines), **asdict(result), stopped=stopped)
    if result.problems:
        raise GearshiftError(". ".join(result.problems))


def _guard(config: Config) -> dict[str, str]:
    if config.experiment and config.experiments[config.experiment.name].guardrail:
        with needs_extra("analysis", essential=False):
            from gearshift.analysis.experiments import guard

            return guard(config)
    return {}


def keep(thread: str, outcome: list[Record]) -> None:
    from gearshift.ledger import Ledger

    with Ledger.open() as ledger:
        ledger.write(outcome)
        if ledger.thread(thread) is None:
            logging.getLogger("gearshift").warning("the ledger has no thread %r yet; this counts once it does", thread)


def say(as_json: bool, text: str, **data: Any) -> None:
    if as_json:
        print_json(data)
    else:
        print(printable(text))

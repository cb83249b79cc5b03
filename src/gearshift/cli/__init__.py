"""The command line: one thin module a command. Each imports what is heavy only when it runs."""

from __future__ import annotations

import logging
import os
import sys
from importlib import import_module

import typer

from gearshift.cli.shared import printable
from gearshift.errors import ConfigError, GearshiftError, InputError

COMMANDS = [
    "init", "route", "run", "replay", "import", "tasks", "frontier", "eval", "fit", "reprice",
    "experiment", "feedback", "outcomes", "serve", "trust",
]  # fmt: skip
"""Each is the function `command`, or the Typer `group`, in the module of its name."""


def build(names: list[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,  # they print local variables, which may hold keys
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_gearshift)
    for name in names:
        module = import_module(f"gearshift.cli.{name}{'_' * (name == 'import')}")
        if hasattr(module, "group"):
            app.add_typer(module.group, name=name)
        else:
            app.command(name)(module.command)
    return app


def _version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("gearshift"))
        raise typer.Exit


def _gearshift(
    version: bool = typer.Option(False, "--version", callback=_version, is_eager=True, help="Show the version."),
) -> None:
    """Send each step of an LLM agent to the cheapest model that can do it."""


def main() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("warning: %(message)s"))
    logging.getLogger("gearshift").addHandler(handler)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        build([name for name in COMMANDS if [name] == sys.argv[1:2]] or COMMANDS)(prog_name="gearshift")
    except GearshiftError as error:
        print(f"error: {' '.join(printable(str(error)).split())}", file=sys.stderr)
        sys.exit(2 if isinstance(error, ConfigError | InputError) else 1)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

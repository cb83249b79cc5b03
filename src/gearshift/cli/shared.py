"""Options and output that several commands have in common."""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from gearshift.errors import ConfigError
from gearshift.routing.usage import in_dollars

ConfigOption = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="The configuration; by default ./gearshift.toml.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Write JSON to standard output.")]
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def print_json(value: Any, flush: bool = False) -> None:
    print(json.dumps(value, default=str), flush=flush)


def printable(text: str) -> str:
    """Text that cannot drive the terminal."""
    return _CONTROL.sub("", text)


def dollars(amount: float | None, complete: bool = True) -> str:
    if amount is None:
        return "cost unknown"
    return ("" if complete else "at least ") + in_dollars(amount)


@contextmanager
def needs_extra(extra: str, essential: bool = True) -> Iterator[None]:
    """Put a command's imports inside this."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").startswith("gearshift"):
            raise
        missing = f"{error.name} is not installed; in Gearshift's folder, run: pip install '.[{extra}]'"
        if essential:
            raise ConfigError(missing) from None
        logging.getLogger("gearshift").warning(missing)

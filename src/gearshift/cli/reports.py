"""What the reports on the ledger's threads have in common."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Annotated

import typer

from gearshift.cli.shared import printable

DaysOption = Annotated[float | None, typer.Option(min=0, help="Only the threads that started within so many days.")]
NO_THREADS = "the ledger has no threads to report on; add some with `gearshift import FILE`, or widen --days"


def since(days: float | None) -> float | None:
    return None if days is None else time.time() - days * 86_400


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Names on the left and figures on the right. No figure is cut to fit the terminal."""
    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for name, *figures in lines:
        print("  ".join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:])]).rstrip())

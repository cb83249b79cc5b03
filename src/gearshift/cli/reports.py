"""What the reports on the ledger's threads have in common."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable, Sequence
from itertools import starmap
from typing import Annotated

import typer
from rich.cells import cell_len

from gearshift.cli.shared import printable

DaysOption = Annotated[float | None, typer.Option(min=0, help="Only the threads that started within so many days.")]
NO_THREADS = "the ledger has no threads to report on; add some with `gearshift import FILE`, or widen --days"


def since(days: float | None) -> float | None:
    return None if days is None else time.time() - days * 86_400


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def unpriced(models: Sequence[str]) -> str:
    return f"No price is known for {', '.join(models[:5])}. Give a tier that model and a price, and import again."


def table_lines(rows: Iterable[Sequence[str]], words: Collection[int] = (0,)) -> list[str]:
    """A header and its rows, never cut or wrapped. The columns in `words` go left, and figures go right."""
    cells = [[printable(cell).replace("\n", " ") for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def padded(column: int, text: str) -> str:
        room = " " * (widths[column] - cell_len(text))
        return text + room if column in words else room + text

    return ["  ".join(starmap(padded, enumerate(row))).rstrip() for row in cells] if len(cells) > 1 else []


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]], words: Collection[int] = (0,)) -> None:
    print(*table_lines([header, *rows], words), sep="\n")

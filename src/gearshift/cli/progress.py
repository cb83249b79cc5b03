"""Progress through long work, on standard error."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def counting() -> Iterator[Callable[[str, int], None]]:
    """Yields a function that takes what is counted and how many more. A log gets a line every few seconds."""
    live = sys.stderr.isatty()
    interval, start, end = (0.1, "\r\x1b[K", "") if live else (3.0, "", "\n")
    counts: dict[str, int] = {}
    due = time.monotonic() + interval

    def count(what: str, more: int) -> None:
        nonlocal due
        counts[what] = counts.get(what, 0) + more
        if (now := time.monotonic()) >= due:
            due = now + interval
            print(f"{start}{counts[what]:,} {what}", end=end, file=sys.stderr, flush=True)

    try:
        yield count
    finally:
        print(start, end="", file=sys.stderr, flush=True)

"""How long work tells its caller that it is getting on."""

from collections.abc import Callable

Progress = Callable[[str, int], None]
"""Told what is being counted, and how many more are done."""


def quiet(what: str, more: int) -> None:
    pass

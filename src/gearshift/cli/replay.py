from __future__ import annotations

from typing import Annotated

import typer

from gearshift.cli.shared import ConfigOption, JsonOption


def command(
    id: Annotated[str, typer.Argument(help="The conversation, as `run` printed it.")],
    verbose: Annotated[bool, typer.Option("--verbose", help="Include what a verbose run recorded.")] = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a conversation's events again. No decider, model or tool is contacted."""
    from gearshift.cli.terminal import Terminal, show_json
    from gearshift.transcript import replay

    show = show_json if as_json else Terminal(verbose, replaying=True)
    for event in replay(id, verbose=verbose):
        show(event)

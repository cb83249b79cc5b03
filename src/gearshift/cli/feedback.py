from __future__ import annotations

from typing import Annotated, Literal

import typer

from gearshift.cli.outcomes import ThreadArgument, keep, say
from gearshift.cli.shared import ConfigOption, JsonOption


def command(
    thread: ThreadArgument,
    rating: Annotated[Literal["up", "down"], typer.Argument(case_sensitive=False, help="Thumbs up or down.")],
    comment: Annotated[str | None, typer.Option("--comment", "-m", help="Why.")] = None,
    rater: Annotated[str | None, typer.Option(help="Who says so. Each rater has one rating of a thread.")] = None,
    langsmith: Annotated[bool, typer.Option("--langsmith", help="Also send it to the thread's trace.")] = False,
    trace: Annotated[str | None, typer.Option(metavar="ID", help="Also send it to this LangSmith trace.")] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Rate a thread."""
    from gearshift.config import load_config
    from gearshift.ledger import records
    from gearshift.ledger.forwarding import ForwardingError, forward, forward_if_configured

    settings = load_config(config)
    outcome = records.rating(thread, rating == "up", comment, rater)
    keep(thread, outcome)
    if forwarded := bool(langsmith or trace):
        try:
            forward(outcome, trace)
        except ForwardingError as error:
            raise ForwardingError(f"the rating is recorded, but was not sent to LangSmith: {error}") from None
    else:
        forwarded = forward_if_configured(settings, outcome)
    sent = ", and sent to LangSmith" if forwarded else ""
    say(as_json, f"thumbs {rating} recorded for {thread}{sent}", thread=thread, rating=rating, forwarded=forwarded)

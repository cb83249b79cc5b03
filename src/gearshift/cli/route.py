from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gearshift.cli.shared import ConfigOption, JsonOption, print_json, printable
from gearshift.errors import CapabilityError, InputError
from gearshift.files import json_records, open_text

if TYPE_CHECKING:
    from gearshift.routing.rules import Route


def command(
    text: Annotated[str | None, typer.Argument(help="A request, or - to read one from standard input.")] = None,
    messages: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A conversation: OpenAI or Anthropic JSON.")
    ] = None,
    batch: Annotated[
        Path | None, typer.Option(metavar="FILE", help="JSON Lines, each with `text` or `messages`.")
    ] = None,
    steps: Annotated[bool, typer.Option("--steps", help="Route before every assistant message.")] = False,
    tier: Annotated[str | None, typer.Option(help="Pin this tier.")] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the tier that a request would get, and why. No model is called and nothing is stored."""
    from gearshift.router import Router
    from gearshift.routing.steps import steps_of

    if sum(source is not None for source in (text, messages, batch)) != 1:
        raise InputError("give exactly one of TEXT, --messages FILE and --batch FILE")
    router = Router.load(config, experiments=False)  # a preview belongs to no arm
    for row, (place, record) in enumerate(_records(text, messages, batch), 1):
        with _naming(place):
            history, beside = _conversation(record)
            thread = router.thread(pin=tier)
            for step, (seen, usage) in enumerate(steps_of(history) if steps else [(history, None)], 1):
                _show(thread.route_sync(seen, **beside), {"row": row, "step": step} if steps else {}, as_json)
                if usage:
                    thread.record(usage)


def _records(text: str | None, messages: Path | None, batch: Path | None) -> Iterator[tuple[str, Any]]:
    if text == "-":
        with open_text(text) as file:
            text = file.read()
    if text is not None:
        yield "the request", {"text": text}
    elif messages:
        values = [value for _, value in json_records(messages)]
        whole = len(values) == 1 and not (isinstance(values[0], dict) and "role" in values[0])
        yield str(messages), values[0] if whole else values
    elif batch:
        empty = True
        for line, value in json_records(batch):
            rows = value if isinstance(value, list) and all(map(_is_row, value)) else [value]
            for row in rows:
                empty = False
                yield f"{batch}, line {line}", row
        if empty:
            raise InputError(f"{batch} has no rows")


def _is_row(value: Any) -> bool:
    return isinstance(value, dict) and "role" not in value and bool({"text", "messages"} & set(map(str.lower, value)))


def _conversation(record: Any) -> tuple[list[Any], dict[str, Any]]:
    """The messages, and what a whole request body sends beside them."""
    from gearshift.routing.messages import read_message

    if isinstance(record, list):
        return record, {}
    fields = {key.strip().lower(): value for key, value in record.items()} if isinstance(record, dict) else {}
    if isinstance(fields.get("messages"), list):
        system = read_message({"role": "system", "content": fields.get("system")})[0].text
        tools = fields["tools"] if isinstance(fields.get("tools"), list) else ()
        return fields["messages"], {"instructions": system, "tools": tools}
    if not isinstance(fields.get("text"), str):
        raise InputError("expected an object with `text` (a string) or `messages` (a list)")
    if not fields["text"].strip():
        raise InputError("the text is empty")
    return [{"role": "user", "content": fields["text"]}], {}


@contextmanager
def _naming(place: str) -> Iterator[None]:
    try:
        yield
    except (InputError, CapabilityError) as error:
        raise type(error)(f"{place}: {error}") from None


def _show(route: Route, position: dict[str, int], as_json: bool) -> None:
    if as_json:
        return print_json({**position, **{name: getattr(route, name) for name in route.__slots__}})
    where = "".join(f"{name} {number}  " for name, number in position.items())
    confidence = "" if route.confidence is None else f"  confidence {route.confidence:.2f}"
    odds = ", ".join(f"{name} {p:.0%}" for name, p in (route.probabilities or {}).items())
    why = f"{route.reason}: {route.detail}{f' ({odds})' if odds else ''}"
    sys.stdout.write(printable(f"{where}{route.tier}  {route.model}{confidence}  {why}\n"))
    return None

from __future__ import annotations

from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gearshift.cli.progress import counting
from gearshift.cli.reports import counted, unpriced
from gearshift.cli.shared import ConfigOption, JsonOption, dollars, needs_extra, print_json, printable
from gearshift.errors import InputError

if TYPE_CHECKING:
    from gearshift.analysis.traces.filing import Added


def command(
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="FILE...", help="Files or folders, or - for JSON on standard input.")
    ] = None,
    langsmith: Annotated[str | None, typer.Option(metavar="PROJECT", help="Fetch this LangSmith project.")] = None,
    days: Annotated[float, typer.Option(min=0, max=400, help="How far back to fetch the project.")] = 7,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Read LangSmith, Langfuse or OpenTelemetry traces, transcripts, JSON Lines or CSV into the ledger."""
    from gearshift.analysis.traces.importer import import_traces
    from gearshift.analysis.traces.sources import files_in, read_file
    from gearshift.config import load_config
    from gearshift.ledger import Ledger

    if not files and not langsmith:
        raise InputError("name the files or folders to import, or a project with --langsmith")
    settings = load_config(config)
    batches = chain.from_iterable(map(read_file, files_in(files or [])))
    if langsmith:
        with needs_extra("langsmith"):
            from gearshift.analysis.traces.project import read_project
        batches = chain(batches, read_project(langsmith, days))
    with Ledger.open() as ledger, counting() as progress, needs_extra("langsmith"):  # which has the Parquet reader
        added = import_traces(ledger, batches, settings, progress)
    if as_json:
        print_json(asdict(added))
    else:
        print(printable("\n".join(_report(added))))


def _report(added: Added) -> list[str]:
    cost = dollars(added.cost if added.cost or added.calls_without_cost <= 0 else None, added.calls_without_cost <= 0)
    lines = [
        f"Added {counted(added.threads, 'thread')} and {counted(added.calls, 'call')} ({', '.join(added.formats)}): "
        f"{added.input_tokens:,} tokens in, {added.output_tokens:,} out, {cost}."
        if added.threads or added.calls or added.input_tokens or added.cost
        else "Nothing new."
    ]
    if added.known_threads:
        lines.append(f"The ledger already had {counted(added.known_threads, 'thread')} of these.")
    if added.calls_without_usage > 0:
        lines.append(f"Token counts are missing from {counted(added.calls_without_usage, 'call')}.")
    if added.unpriced_models:
        lines.append(unpriced(added.unpriced_models))
    return [*lines, "Next: `gearshift tasks` shows the mix, and `gearshift reprice` the bill under your tiers."]

from __future__ import annotations

import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gearshift.cli.progress import counting
from gearshift.cli.reports import NO_THREADS, DaysOption, counted, print_table, since
from gearshift.cli.shared import ConfigOption, JsonOption, dollars, print_json, printable
from gearshift.errors import InputError

if TYPE_CHECKING:
    from collections.abc import Callable

    from gearshift.analysis.tasks.mix import Frustration, Mix, Spread


def command(
    types: Annotated[Path | None, typer.Option(metavar="FILE", help="Your own types, in TOML.")] = None,
    named: Annotated[
        list[str] | None, typer.Option("--type", metavar="NAME=DESCRIPTION", help="One of your own types; repeat it.")
    ] = None,
    local: Annotated[bool, typer.Option("--local", help="Label here, whatever the configuration's decider.")] = False,
    draft: Annotated[Path | None, typer.Option(metavar="FILE", help="Write drafted tiers to this new file.")] = None,
    frustrated: Annotated[int, typer.Option(min=0, metavar="N", help="How many frustrated threads to list.")] = 10,
    days: DaysOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Label each thread by type, show the mix and the frustrated users, and draft tiers."""
    from gearshift.analysis.tasks.draft import draft_tiers
    from gearshift.analysis.tasks.labellers import labeller_for
    from gearshift.analysis.tasks.labelling import label_threads
    from gearshift.analysis.tasks.mix import frustrated_threads, task_mix
    from gearshift.analysis.tasks.types import own_types
    from gearshift.config import load_config
    from gearshift.ledger import Ledger

    if draft and draft.exists():
        raise InputError(f"{draft} exists already; name a new file for the draft")
    settings, kinds, start = load_config(config), own_types(types, named or ()), since(days)
    labeller = labeller_for(settings, kinds, local)
    with Ledger.open() as ledger:
        with counting() as progress:
            labelled = label_threads(ledger, labeller, start, progress)
        if (mix := task_mix(ledger, start)) is None:
            raise InputError(NO_THREADS)
        candidates = frustrated_threads(ledger, start, frustrated)
        drafted = draft_tiers(ledger, mix, settings, kinds, start) if draft else None
    if draft and drafted:
        _write(draft, drafted)
    if as_json:
        labelling = {"labelled": labelled, "labeller": labeller.name.split()[0], "labelling_cost": labeller.usage.cost}
        found = {"frustrated": [asdict(candidate) for candidate in candidates]}
        return print_json({"threads": mix.all.threads, **labelling, **asdict(mix), **found})
    if labeller.usage.tokens:
        print(f"The decider labelled {counted(labelled, 'thread')}: {dollars(labeller.usage.cost)}.", file=sys.stderr)
    _show(mix, candidates)
    return print(
        f"\nDrafted tiers are in {draft}." if draft else "\nFor tiers drafted from this mix, add --draft FILE."
    )


def _write(file: Path, text: str) -> None:
    try:
        file.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write {file}: {error.strerror}") from None


def _show(mix: Mix, candidates: list[Frustration]) -> None:
    rows = [
        [
            name,
            f"{share.threads:,}",
            f"{share.share:.0%}",
            "-" if share.total_cost is None else dollars(share.total_cost),
            _pair(share.cost, dollars),
            _pair(share.duration, _duration),
            *(_pair(spread, lambda count: f"{round(count, 1):g}") for spread in (share.turns, share.calls)),
            f"{share.frustrated:,}",
        ]
        for name, share in [*mix.types.items(), ("all", mix.all)]
    ]
    print_table(["type", "threads", "share", "total", "cost", "duration", "turns", "calls", "frustrated"], rows)
    print("Pairs are a thread's median / p90. Types are model-labelled.")
    if mix.all.threads_without_cost:
        print(f"The costs leave out {counted(mix.all.threads_without_cost, 'thread')} whose cost is unknown.")
    if candidates:
        total = counted(mix.all.frustrated, "frustrated thread")
        print(f"\nCandidates for a stronger tier ({len(candidates):,} of {total}):")
    for found in candidates:
        print(f"  {_line(found.thread)}  {_line(found.type)}  {_line(found.model)}")
        print(f"    asked: {_line(found.request)}\n    then:  {_line(found.complaint)}")


def _pair(spread: Spread, write: Callable[[float], str]) -> str:
    return "-" if spread.median is None or spread.p90 is None else f"{write(spread.median)} / {write(spread.p90)}"


def _duration(seconds: float) -> str:
    return (
        f"{seconds:.0f}s" if seconds < 120 else f"{seconds / 60:.0f}m" if seconds < 7200 else f"{seconds / 3600:.0f}h"
    )


def _line(text: str | None) -> str:
    line = " ".join(printable(text or "-").split())
    return line if len(line) <= 100 else f"{line[:99]}…"

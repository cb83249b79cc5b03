from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from gearshift.cli.progress import counting
from gearshift.cli.reports import NO_THREADS, DaysOption, counted, print_table, since, unpriced
from gearshift.cli.shared import ConfigOption, JsonOption, dollars, print_json, printable
from gearshift.errors import InputError

if TYPE_CHECKING:
    from gearshift.analysis.reprice.replay import Repricing

CAVEAT = "A simulation of the bill only: each call keeps its recorded tokens. It says nothing of quality."


def command(
    sample: Annotated[int | None, typer.Option(min=1, metavar="N", help="Replay only N threads, at random.")] = None,
    days: DaysOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Replay the ledger's threads under a configuration and give the bill. No tier's model is called."""
    from gearshift.analysis.reprice.replay import Replay
    from gearshift.analysis.reprice.threads import recorded_threads
    from gearshift.config import load_config
    from gearshift.ledger import Ledger

    replay = Replay(load_config(config))
    with Ledger.open() as ledger, counting() as progress:
        result = replay.run(recorded_threads(ledger, since(days), sample), progress)
    if not result.threads:
        raise InputError(
            f"no thread can be replayed ({_counts(result.threads_left_out)})" if result.threads_left_out else NO_THREADS
        )
    if as_json:
        return print_json({**asdict(result), "note": CAVEAT})
    _show(result)
    return print(printable("\n".join(_notes(result))))


def _show(result: Repricing) -> None:
    recorded, deciding = result.recorded_cost, result.decider_cost or 0
    bills = [("routed", result.routed, deciding), *((f"only {name}", bill, 0) for name, bill in result.fixed.items())]
    rows = [["recorded", dollars(recorded), "", ""]]
    for name, bill, extra in bills:
        change = f"{(bill.cost + extra) / recorded - 1:+.1%}" if recorded else "-"
        rows.append([name, dollars(bill.cost + extra), change, dollars(bill.best_cache_cost + extra)])
    print(f"{counted(result.threads, 'thread')}, {counted(result.calls, 'call')}\n")
    print_table(["", "bill", "change", "with the cache at its best"], rows)


def _notes(result: Repricing) -> Iterator[str]:
    routed = result.routed
    yield f"\nCalls by tier: {_counts(routed.calls)}. Reasons: {_counts(result.reasons)}."
    yield f"Switches of tier: {routed.switches:,}, which cost {dollars(routed.switching_cost)} in cold reads."
    if result.unpriced_models:
        yield f"The recorded bill is unknown. {unpriced(result.unpriced_models)}"
    if result.decider_cost != 0:
        yield f"The decider: {dollars(result.decider_cost)}, {'in' if result.decider_cost else 'left out of'} the bill."
    if not result.cache_read_tokens:
        yield "The traces record no cache reads, so `bill` assumes none. If your provider caches, read the last column."
    if outages := result.reasons.get("unavailable"):
        yield f"The decider was down for {outages:,} calls, which took the fallback; run this again when it is up."
    for name, bill in [("the routed tier", routed), *result.fixed.items()]:
        if bill.misfits:
            yield f"The context window of {name} is too short for {counted(bill.misfits, 'call')}."
    if result.calls_without_usage:
        yield f"Every bill leaves out {counted(result.calls_without_usage, 'call')} without token counts."
    if result.threads_left_out:
        yield f"Threads left out of every bill: {_counts(result.threads_left_out)}."
    yield CAVEAT


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items())

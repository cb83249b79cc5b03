"""Show events to a person: the agent's words on standard output, and everything else on standard error."""

from __future__ import annotations

import json
import sys

from rich.console import Console

from gearshift import events
from gearshift.cli.shared import dollars, print_json, printable
from gearshift.routing.usage import FREE


def show_json(event: events.Event) -> None:
    print_json(event.to_dict(), flush=True)


class Terminal:
    def __init__(self, verbose: bool = False, replaying: bool = False) -> None:
        """A replay also shows the task and the error, which in a run the user types and the command prints."""
        self._replaying = replaying
        self.usage = FREE
        self._verbose = verbose
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._threads: list[str] = []
        self._mid_line = False

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.StartEvent():
                self._threads = [*self._threads, event.thread] if event.parent else [event.thread]
                if self._replaying and event.task and not event.parent:
                    self.note(f"> {event.task}", "bold")
            case events.UsageEvent():
                self.usage += event.usage
            case events.RouteEvent():
                confidence = "" if event.confidence is None else f" {event.confidence:.2f}"
                why = event.reason + (f": {event.detail}" if event.reason not in ("selected", "pinned", "held") else "")
                self.note(f"step {event.step}  {event.tier}{confidence}  {why}  [{self.cost} so far]", "cyan")
            case events.TextEvent() if len(self._threads) <= 1:
                sys.stdout.write(printable(event.text))
                sys.stdout.flush()
                self._mid_line = not event.text.endswith("\n")
            case events.ToolCallEvent():
                self.note(f"  {event.name} {_gist(event.arguments)}")
            case events.ToolResultEvent() if event.failed:
                lines = event.text.strip().splitlines() or ["failed"]
                self.note(f"    {' ... '.join(dict.fromkeys([lines[0][:100], lines[-1][:100]]))}", "yellow")
            case events.RetryEvent():
                action = "retrying" if event.serving == event.failed else f"{event.serving} takes over"
                self.note(f"  {event.failed}: {event.cause}; {action}", "yellow")
            case events.CompactionEvent():
                outcome = event.error or f"{event.tokens_before:,} to {event.tokens_after:,} tokens"
                self.note(f"compaction on {event.tier}: {outcome}")
            case events.CheckEvent():
                self._check(event)
            case events.DecisionEvent() if self._verbose:
                self.note(json.dumps(event.to_dict(), default=str))
            case events.ResultEvent():
                self._result(event)

    @property
    def cost(self) -> str:
        return dollars(self.usage.cost, self.usage.complete)

    def note(self, text: str, style: str = "dim") -> None:
        if self._mid_line:
            print(flush=True)
            self._mid_line = False
        self._console.print("    " * max(0, len(self._threads) - 1) + printable(text), style=style)

    def _check(self, event: events.CheckEvent) -> None:
        if event.passed:
            return self.note(f"check passed on attempt {event.attempt}", "green")
        last = event.output.strip().rpartition("\n")[2][:150]
        self.note(f"check failed on attempt {event.attempt}: {last}", "red")
        return self.note(f"  the workspace before this attempt: {event.snapshot}") if event.snapshot else None

    def _result(self, event: events.ResultEvent) -> None:
        if event.status == "cancelled":
            self._console.line()  # past the ^C that the terminal echoed
        if event.changed_tests:
            self.note(f"the agent changed test files: {', '.join(event.changed_tests)}", "yellow")
        if self._replaying and event.error:
            self.note(f"error: {event.error}", "red")
        usage = event.usage
        tokens = f"{usage.input_tokens:,} in ({usage.cache_read_tokens:,} cached), {usage.output_tokens:,} out"
        self.note(f"{event.status}  {dollars(usage.cost, usage.complete)}  {tokens}  thread {event.thread}")
        del self._threads[-1:]


def _gist(arguments: str) -> str:
    try:
        values = json.loads(arguments)
        arguments = str(next(values[name] for name in ("command", "pattern", "path", "prompt") if name in values))
    except (ValueError, TypeError, StopIteration):
        pass
    line = " ".join(arguments.split())
    return line if len(line) <= 110 else f"{line[:107]}..."

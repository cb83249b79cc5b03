from __future__ import annotations

import getpass
import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from gearshift.cli.shared import ConfigOption, JsonOption, needs_extra
from gearshift.errors import ConfigError
from gearshift.files import open_text

_CHECK, _BUDGET = "Check, then escalate", "Limits"


def _option(help: str, panel: str | None = None, *names: Any, **more: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel=panel, **more)


def command(
    task: Annotated[str | None, typer.Argument(help="What to do; - reads it. With none, a conversation opens.")] = None,
    tier: Annotated[str | None, _option("Pin this tier; `auto` lifts a resumed thread's pin.")] = None,
    sandbox: Annotated[Literal["bwrap", "host"] | None, _option("Where commands run.", metavar="bwrap|host")] = None,
    network: Annotated[bool, _option("Let commands reach the network.", None, "--network")] = False,
    workspace: Annotated[Path, _option("The folder to work in.", metavar="FOLDER")] = Path(),
    resume: Annotated[str | None, _option("Go on with this conversation.", metavar="ID")] = None,
    fork: Annotated[str | None, _option("Start from a copy of this conversation.", metavar="ID")] = None,
    user: Annotated[str | None, _option("Whose thread it is; by default your login.", envvar="GEARSHIFT_USER")] = None,
    check: Annotated[
        str | None, _option("Must pass when the agent is done, or the work goes one tier up.", _CHECK, metavar="CMD")
    ] = None,
    attempts: Annotated[int, _option("The most attempts at the check.", _CHECK, min=1)] = 3,
    fresh: Annotated[bool, _option("Undo the agent's changes before each further attempt.", _CHECK, "--fresh")] = False,
    max_steps: Annotated[int | None, _option("The most steps in a run; by default 100.", _BUDGET, min=1)] = None,
    max_cost: Annotated[float | None, _option("A budget in dollars.", _BUDGET, min=0)] = None,
    max_tokens: Annotated[int | None, _option("A budget in tokens.", _BUDGET, min=0)] = None,
    strict: Annotated[bool, _option("Stop once a call's usage is unknown.", _BUDGET, "--strict")] = False,
    verbose: Annotated[bool, _option("Show and record the decider's state and raw reply.", None, "--verbose")] = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run a coding agent in a sandbox, choosing a tier at each step."""
    from gearshift.config import load_config

    if fresh and check is None:
        raise ConfigError("--fresh goes with --check CMD")
    if task == "-":
        with open_text(task) as file:
            task = file.read()
    settings = load_config(config)
    settings.sandbox.network |= network
    unpin = tier == "auto" and tier not in settings.tiers
    if tier in [t.name for t in settings.build_tiers()] and not settings.routed:
        settings.model = tier

    from gearshift.cli.session import converse, finish
    from gearshift.cli.terminal import Terminal, show_json
    from gearshift.harness import Agent, Budget, Check

    _export_traces()
    limits = {"max_steps": max_steps} if max_steps else {}
    budgets = [Budget(tokens=max_tokens, dollars=max_cost, strict=strict)]
    agent = Agent.load(settings, sandbox=sandbox, workspace=workspace, budgets=budgets, verbose=verbose, **limits)
    checked = None if check is None else Check(check, attempts, fresh)
    terminal = Terminal(verbose)
    listener = show_json if as_json else terminal
    with agent.conversation(
        resume=resume, fork=fork, tier=None if unpin else tier, user=user or _login(), listener=listener
    ) as conversation:
        if unpin:
            conversation.pin(None)
        raise typer.Exit(
            converse(conversation, checked, terminal) if task is None else finish(conversation, task, checked)
        )


def _login() -> str | None:
    with suppress(KeyError, OSError):  # a container's user may have no name
        return getpass.getuser()
    return None


def _export_traces() -> None:
    """Send spans where OpenTelemetry's standard variables say, if they are set."""
    if not {"OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"} & os.environ.keys():
        return
    with needs_extra("otel", essential=False):  # the variables may be meant for other programs
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        service = {"service.name": os.environ.get("OTEL_SERVICE_NAME", "gearshift")}
        provider = TracerProvider(resource=Resource.create(service))
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        trace.set_tracer_provider(provider)

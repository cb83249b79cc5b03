"""Compose an agent. Everything is validated here, before a sandbox exists or a token is spent."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from gearshift.blocking import block_on, in_background
from gearshift.config import Config, load_config
from gearshift.errors import ConfigError
from gearshift.events import Event
from gearshift.harness import coding
from gearshift.harness.budget import Budget
from gearshift.harness.checks import Check, Judge
from gearshift.harness.compaction import Compaction
from gearshift.harness.conversation import Conversation
from gearshift.harness.hooks import Context, Hooks
from gearshift.harness.loop import Result
from gearshift.harness.output import OutputType
from gearshift.harness.sandbox import Sandbox, open_sandbox
from gearshift.harness.subagents import Subagent, as_tool
from gearshift.harness.tools import Image, Tool
from gearshift.keys import known_keys
from gearshift.models import Endpoint, connect
from gearshift.router import Router
from gearshift.routing.tiers import Tier
from gearshift.sinks import Sink, Sinks

_COMPACTION = Compaction()


class Agent:
    def __init__(
        self,
        router: Router | Tier | Any,
        *,
        instructions: str | Callable[[Context], str | Awaitable[str]] | None = None,
        tools: Iterable[Tool | Callable[..., Any]] | None = None,
        sandbox: Sandbox | Literal["bwrap", "host"] | None = None,
        workspace: str | Path = ".",
        hooks: Sequence[Hooks] = (),
        output: Any = None,
        repairs: int = 2,
        subagents: Sequence[Subagent] = (),
        budgets: Sequence[Budget] = (),
        compaction: Compaction | None = _COMPACTION,
        max_steps: int = 100,
        retries: int = 2,
        failover_on_quota: bool = False,
        sinks: Iterable[Sink] = (),
        transcripts: bool = True,
        ledger: bool = True,
        verbose: bool = False,
    ) -> None:
        """In place of a router, one tier or model serves every step. With no `tools` it is a coding agent."""
        if not isinstance(router, Router):
            router = Router([router if isinstance(router, Tier) else Tier("default", router)])
        self.router: Router = router
        routers = [router, *(router.trial.routers.values() if router.trial else ())]
        self._endpoints = {each: _connect(each) for each in routers}
        self.endpoints = self._endpoints[router]
        self._config = router.config or Config()
        self.instructions = coding.INSTRUCTIONS if instructions is None and tools is None else instructions
        self.hooks, self.budgets, self.compaction = tuple(hooks), tuple(budgets), compaction
        self.output, self.repairs = None if output is None else OutputType(output), repairs
        self.max_steps, self.retries, self.failover_on_quota = max_steps, retries, failover_on_quota
        self.transcripts, self.ledger, self.verbose = transcripts, ledger, verbose
        self.sinks = Sinks([*sinks, *router.sinks.sinks])

        given = coding.coding_tools() if tools is None else [t if isinstance(t, Tool) else Tool(t) for t in tools]
        inherited: dict[str, Any] = {"router": router, "tools": None if tools is None else tuple(given)}
        inherited |= {"retries": retries, "failover_on_quota": failover_on_quota}
        children = [(child, Agent(**{**inherited, **child.options})) for child in subagents]
        given += [as_tool(child, agent) for child, agent in children]
        self.tools = {tool.name: tool for tool in given}
        if len(self.tools) < len(given):
            raise ConfigError(f"two tools have one name among {', '.join(tool.name for tool in given)}")
        self.definitions = [tool.definition for tool in given]
        self.schemas = [
            {"name": d.name, "description": d.description, "parameters": d.parameters_json_schema}
            for d in self.definitions
        ]
        self.effects = {tool.name: tool.effect for tool in given if tool.effect}

        self.key_variables: list[str] = [
            *(variable for each in routers for variable in each.key_variables),
            *(v for _, agent in children for v in agent.key_variables),
        ]
        self.keys = known_keys(*self.key_variables)
        self.uses_sandbox: bool = (
            sandbox is not None
            or any(tool.function.__module__ == coding.__name__ for tool in given)
            or any(agent.uses_sandbox for _, agent in children)
        )
        self._sandbox, self._workspace = sandbox, Path(workspace).expanduser().absolute()

    @classmethod
    def load(cls, path: str | Path | Config | None = None, **options: Any) -> Agent:
        """The agent of the named file, or of `gearshift.toml` in this folder, or the default one."""
        config = path if isinstance(path, Config) else load_config(path)
        if refusal := config.refusal("sandbox"):
            raise ConfigError(refusal)
        settings = {**dict(config.agent), **options}
        if config.agent.instructions and "instructions" not in options and options.get("tools") is None:
            settings["instructions"] = f"{coding.INSTRUCTIONS}\n\n{config.agent.instructions}"
        return cls(Router.load(config, **config.only()), **settings)

    def under(self, router: Router) -> Agent:
        """This agent with the router of one of its experiment's arms."""
        if router is self.router:
            return self
        agent = copy.copy(self)
        agent.router, agent.endpoints = router, self._endpoints[router]
        return agent

    @cached_property
    def sandbox(self) -> Sandbox:
        """Made on first use, and kept across every switch of tier."""
        if not (self._sandbox is None or isinstance(self._sandbox, str)):
            return self._sandbox
        config = self._config
        if refusal := config.refusal("sandbox"):
            raise ConfigError(refusal)
        return open_sandbox(
            self._workspace,
            self._sandbox or config.sandbox.kind,
            network=config.sandbox.network,
            read=[config.locate(path) for path in config.sandbox.read],
            env=config.sandbox.env,
            protect=[
                file.locate(str(path))
                for file in (config, *config.arms.values())
                for path in (file.path, file.decider.fitted, file.decider.encoder)
                if path
            ],
            secrets=self.key_variables,
        )

    def conversation(self, **options: Any) -> Conversation:
        """A conversation to `run` tasks in, one after another: new, or `resume=ID`, or `fork=ID`.

        `tier` pins it. `user` is whose it is. `listener` is called with each event, in step with the run.
        """
        if self.uses_sandbox and not options.get("parent"):
            _ = self.sandbox  # a refusal comes before a transcript does
        return Conversation(self, **options)

    async def run(
        self,
        task: str | None = None,
        *,
        images: Sequence[Image] = (),
        check: str | Judge | Check | None = None,
        **options: Any,
    ) -> Result:
        """Run one task. `options` are those of `conversation`."""
        with self.conversation(**options) as conversation:
            return await conversation.run(task, images=images, check=check)

    def run_sync(self, task: str | None = None, **options: Any) -> Result:
        return block_on(in_background(self.run(task, **options)))

    async def stream(self, task: str | None = None, **options: Any) -> AsyncIterator[Event]:
        """Run one task and yield its events. Closing the iterator cancels the run."""
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        running = asyncio.create_task(self.run(task, listener=events.put_nowait, **options))
        running.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                yield event
            await running
        finally:
            if running.cancel():
                with suppress(asyncio.CancelledError):
                    await running


def _connect(router: Router) -> dict[str, Endpoint]:
    endpoints = {tier.name: connect(tier) for tier in router.tiers}
    router.adopt([endpoint.tier for endpoint in endpoints.values()])
    return endpoints

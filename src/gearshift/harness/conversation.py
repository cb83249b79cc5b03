"""One conversation: its history, its thread, and where its events go."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, Self

from gearshift.errors import ConfigError
from gearshift.events import Event, UsageEvent
from gearshift.harness.budget import Budget
from gearshift.harness.checks import Check, Checker, Judge
from gearshift.harness.compaction import Compactor
from gearshift.harness.hooks import Context, Hooks
from gearshift.harness.loop import Result, run
from gearshift.harness.sandbox import Sandbox
from gearshift.harness.serving import Server
from gearshift.harness.tools import Image
from gearshift.keys import redact
from gearshift.ledger import RecordedThread, recorded_thread
from gearshift.models import Endpoint
from gearshift.routing.messages import Message
from gearshift.routing.tiers import Needs
from gearshift.routing.usage import FREE
from gearshift.sinks import Sink, Sinks
from gearshift.tracing import tracing_sinks
from gearshift.transcript import Stored, Transcript, load, transcript_path

if TYPE_CHECKING:
    from gearshift.harness.agent import Agent

INTERRUPTED = "The call was interrupted, and may or may not have taken effect. Check before repeating it."


class Conversation:
    """Made by `Agent.conversation`. It holds the transcript's lock until it is closed."""

    def __init__(
        self,
        agent: Agent,
        *,
        id: str | None = None,
        resume: str | None = None,
        fork: str | None = None,
        tier: str | None = None,
        user: str | None = None,
        listener: Callable[[Event], None] | None = None,
        parent: Conversation | None = None,
    ) -> None:
        if resume and (fork or id):
            raise ConfigError("a conversation is either resumed or new; do not give resume with fork or id")
        self.agent, self.parent = agent, parent
        self.thread: RecordedThread = recorded_thread(
            agent.router,
            resume or id,
            user=user,
            parent=parent.thread if parent else None,
            pin=tier,
            emit=self.emit,
            effects=agent.effects,
            ledger=agent.ledger,
        )
        self.thread.verbose |= agent.verbose or bool(parent and parent.thread.verbose)
        self.id = self.thread.id
        self.usage = FREE
        """What the present or last run used, with its subagents."""
        self.checker: Checker | None = None
        self.server = Server(self)
        self.compactor = Compactor(self, agent.compaction)
        self.tool_hooks: Sequence[Hooks] = [*agent.hooks, *(parent.tool_hooks if parent else ())]
        self.budgets: Sequence[Budget] = list(dict.fromkeys([*agent.budgets, *(parent.budgets if parent else ())]))
        self.depth: int = parent.depth + 1 if parent else 0
        self._keys: tuple[str, ...] = agent.keys + (parent._keys if parent else ())
        inherited: Sequence[Sink] = parent._all_sinks if parent else ()
        self._all_sinks: Sequence[Sink] = [*agent.sinks.sinks, *inherited, *([] if parent else tracing_sinks())]
        self.sinks = Sinks(self._all_sinks, but=inherited)
        self._listener = listener
        self._saved: Any = None
        self._running = False
        self._transcript: Transcript | None = None

        stored = self._open(resume, fork)
        self.instructions, self.messages = stored.instructions, stored.messages
        if stored.memory:
            self.thread.restore({**stored.memory, **({"pin": None} if tier else {}), **({"turns": 0} if fork else {})})
            self.thread.memory.held = None  # the next step decides afresh
        self.agent = agent.under(self.thread.router)
        self.context = Context(self, self.active.tier)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._transcript:
            self._transcript.close()

    async def run(
        self, task: str | None = None, *, images: Sequence[Image] = (), check: str | Judge | Check | None = None
    ) -> Result:
        """Work until the agent says that it is done. With no task, go on from where the conversation stopped."""
        if self._running:
            raise ConfigError(f"conversation {self.id} is already running; give each task its own conversation")
        if not (task and task.strip()) and not images and not self.messages:
            raise ConfigError("there is no task; say what the agent should do")
        self._running, self.usage = True, FREE
        self.checker = None if check is None else Checker(self, check if isinstance(check, Check) else Check(check))
        urls = tuple(image.url for image in images)
        try:
            return await run(self, Message("user", self.clean(task or ""), images=urls) if task or urls else None)
        finally:
            self._running = False
            await self.server.disconnect()

    def pin(self, tier: str | None) -> None:
        self.thread.pin(tier)
        self.remember()

    @property
    def step(self) -> int:
        return self.thread.memory.steps

    @property
    def unfinished(self) -> bool:
        """Whether it stopped in the middle of a run."""
        return bool(self.messages) and (self.messages[-1].role != "assistant" or bool(self.messages[-1].calls))

    @property
    def active(self) -> Endpoint:
        """The tier last served by; before the first route, the pinned or declared one, or else the strongest."""
        index = self.thread.fixed.tier if self.thread.fixed else self.thread.memory.active
        return self.agent.endpoints[self.agent.router.tiers[-1 if index is None else index].name]

    @property
    def sandbox(self) -> Sandbox:
        return self.parent.sandbox if self.parent else self.agent.sandbox

    def needs(self) -> Needs:
        return self.thread.follow(self.messages, self.instructions, self.agent.schemas)

    def instruct(self, instructions: str) -> None:
        self.instructions = self.clean(instructions)
        if self._transcript:
            self._transcript.instructions(self.instructions)

    def add(self, message: Message) -> None:
        if self._transcript:
            self._transcript.message(message)
        self.messages.append(message)

    def rewrite(self, messages: list[Message]) -> None:
        if self._transcript:
            self._transcript.history(messages)
        self.messages = messages
        self.server.forget()

    def close_calls(self) -> None:
        """Answer the calls that an interruption left open. They are never run again."""
        answered = set()
        for message in reversed(self.messages):
            if message.role != "tool":
                for call in message.calls:
                    if call.id not in answered:
                        self.add(Message("tool", INTERRUPTED, call_id=call.id, failed=True))
                return
            answered.add(message.call_id)

    def remember(self, always: bool = False) -> None:
        """Record the thread's memory when something in it that a resumed run depends on has changed."""
        memory = self.thread.memory
        now = (memory.active, memory.floor, memory.trouble_at, self.thread.fixed)
        if self._transcript and (always or now != self._saved):
            self._transcript.memory(self.thread.save())
        self._saved = now

    def clean(self, text: str) -> str:
        """Text that is safe to store and send: no keys, and no half characters."""
        return redact(text if text.isascii() else text.encode(errors="replace").decode(), self._keys)

    def check_budgets(self, unpriced: str | None = None) -> None:
        for budget in self.budgets:
            budget.check(unpriced)

    @asynccontextmanager
    async def watching(self, may_change: bool) -> AsyncIterator[None]:
        """Put what changes in the workspace meanwhile down to the agent."""
        snapshots = self.checker.snapshots if may_change and self.checker else None
        if snapshots:
            await asyncio.to_thread(snapshots.note_user)
        try:
            yield
        finally:
            if snapshots:
                await asyncio.to_thread(snapshots.note_agent)

    def tell(self, kind: Callable[..., Event], **fields: Any) -> None:
        self.thread.tell(kind(thread=self.id, step=self.step, **fields))

    def emit(self, event: Event) -> None:
        """A subagent's events pass through each of its ancestors, and each budget is charged where they began."""
        if type(event) is UsageEvent:
            self.usage += event.usage
            for budget in self.budgets if event.thread == self.id else ():
                budget.charge(event.usage)
        if self._transcript:
            self._transcript.event(event)
        self.sinks(event)
        if self._listener:
            self._listener(event)
        if self.parent:
            self.parent.emit(event)

    def _open(self, resume: str | None, fork: str | None) -> Stored:
        if resume:
            self._transcript = Transcript(resume, new=False)
            try:
                return load(self._transcript.path)
            except BaseException:
                self.close()
                raise
        stored = load(transcript_path(fork)) if fork else Stored()
        if self.parent._transcript if self.parent else self.agent.transcripts:
            self._transcript = Transcript(
                self.id, new=True, parent=self.parent.id if self.parent else None, forked_from=fork
            )
            if stored.instructions is not None:
                self._transcript.instructions(stored.instructions)
                self._transcript.history(stored.messages)
        return stored

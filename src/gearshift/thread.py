"""One conversation's routing: ask the decider, apply the rules, emit events."""

from __future__ import annotations

import json
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from pydantic_core import to_jsonable_python

from gearshift.blocking import block_on
from gearshift.deciders.asker import Asker
from gearshift.deciders.intent import intent_of
from gearshift.errors import InputError, QuotaError, TruncatedError, UnavailableError
from gearshift.events import DecisionEvent, Event, RouteEvent, UsageEvent
from gearshift.keys import known_keys, redact
from gearshift.routing.cache import Cache
from gearshift.routing.experiments import Assignment
from gearshift.routing.history import History
from gearshift.routing.messages import as_text, estimate_tokens, read_message
from gearshift.routing.questions import Answer, Reply
from gearshift.routing.reader import Read, Reader
from gearshift.routing.receipts import read_usage
from gearshift.routing.results import Effect
from gearshift.routing.rules import Memory, Policy, Proposal, Route
from gearshift.routing.state import State
from gearshift.routing.tiers import Needs, index_of
from gearshift.routing.usage import FREE, NO_RECEIPT, Usage

if TYPE_CHECKING:
    from gearshift.router import Router

_SMALLEST_WINDOW = 2_000  # no listed model's window is shorter, so a shorter first step needs no look-up


class Thread:
    """One conversation's routing. It takes one step at a time."""

    def __init__(
        self,
        router: Router,
        id: str | None = None,
        *,
        pin: str | None = None,
        emit: Callable[[Event], None] | None = None,
        effects: Mapping[str, Effect] | None = None,
    ) -> None:
        self.router = self._origin = router
        """Its arm's router, if the arm has one of its own."""
        self.assignment: Assignment | None = None
        self._trial = router.trial
        self.id = id or secrets.token_hex(8)
        self.memory = Memory(active=router.declared)
        self.answers: dict[str, Answer] = {}
        """The decider's latest answers, to every question of the decision."""
        self.usage = FREE
        """What the decider and the recorded calls used."""
        self.fixed: Proposal | None = None
        """A pin or an experiment's arm: the tier that nothing overrides."""
        self.verbose = router.verbose
        self.emit = emit or router.sinks or None
        self._effects = {**(effects or {}), **router.effects}
        self._reader = Reader(partial(History, intent_of, self._effects))
        self._tools: tuple[Any, int] = ((), 0)
        self._estimate = 0
        self._correction = 0
        self._turn_told = 0
        self._pin: str | None = None
        self.pin(pin)

    @property
    def history(self) -> History:
        return self._reader.history

    @property
    def tokens(self) -> int:
        """The size of the next request: the reported size of the last one, plus an estimate of what is new."""
        return max(0, self._estimate + self._correction)

    def enrol(self, user: str | None = None, parent: Thread | None = None) -> Self:
        """Join an arm of the router's experiment: the parent's, for a subagent. A pinned thread takes no part."""
        if parent:
            self._trial = parent._trial
            if self._origin is parent._origin and self._pin is None:
                self.router, self._pin = parent.router, parent._pin
                self.memory.active = self.router.declared
                self._effects |= self.router.effects
            self.assignment = parent.assignment
            self.pin(self._pin)
        elif self._trial and self._pin is None:
            self._join(self._trial.assign(self.id, user))
        return self

    def pin(self, tier: str | None) -> None:
        """Fix the thread to a tier, or with None let it be routed again."""
        if tier is not None:
            self.fixed = Proposal(index_of(self.router.tiers, tier, "the pin"), "pinned", "named by the user")
        elif self._trial and self.assignment and (fixed := self._trial.fixed(self.assignment, self.router)):
            self.fixed = fixed
        elif len(self.router.tiers) == 1:
            self.fixed = Proposal(0, "pinned", "the only tier")
        else:
            self.fixed = None
        self._pin = tier

    async def route(
        self,
        messages: Sequence[Any],
        *,
        instructions: str | None = None,
        tools: Sequence[Any] = (),
        remaining: float | None = None,
        read: Read = read_message,
    ) -> Route:
        """Choose the tier for the step that follows `messages`, the whole history so far.

        `instructions` and `tools` are what is sent beside the messages. `remaining` is how many steps are left, if
        that is known. `read` converts one of a framework's messages.
        """
        router, memory = self.router, self.memory
        needs = self.follow(messages, instructions, tools, read)
        history = self.history
        if not history.messages:
            raise InputError("there are no messages to route")
        needs.remaining = 1 if remaining is None and history.intent == "thanks" else remaining
        policy = router.policy if memory.steps or needs.tokens > _SMALLEST_WINDOW else router.stated_policy
        if self.fixed or router.asker is None:
            assert self.fixed
            route = policy.fixed(memory, self.fixed, needs, router.clock())
        else:
            proposal = policy.held(memory, history.turns) or await self._decide(
                router.asker, policy, instructions, tools
            )
            answer = self.answers.get(router.decision.route)
            route = policy.adjust(memory, proposal, answer, history.evidence.trouble, needs, router.clock())
        if self.emit:
            request = history.said if history.turns != self._turn_told else None
            self._turn_told = history.turns
            shown = {name: getattr(route, name) for name in Route.__slots__}
            self.emit(RouteEvent(thread=self.id, step=memory.steps, request=request, **shown))
        return route

    def route_sync(self, messages: Sequence[Any], **options: Any) -> Route:
        """`route`, for code that is not async. It also works under a running event loop."""
        return block_on(self.route(messages, **options))

    def follow(
        self,
        messages: Sequence[Any],
        instructions: str | None = None,
        tools: Sequence[Any] = (),
        read: Read = read_message,
    ) -> Needs:
        """Read the history without routing, and say what the next step needs."""
        before = self.history.tokens
        if tools is not self._tools[0]:
            self._tools = (tools, sum(estimate_tokens(as_text(tool)) for tool in tools))
        prefix = self._tools[1] + estimate_tokens(instructions or "")
        if (kept := self._reader.follow(messages, read)) is not None:
            self._correction = int(self._correction * min(1.0, self.history.tokens / max(1, before)))
            self.memory.cache.rewritten(prefix + kept)
        self._estimate = prefix + self.history.tokens
        return Needs(self.tokens, self.history.images > 0, bool(tools or self.history.calls))

    def record(self, usage: Any, *, tier: str | None = None, seconds: float | None = None) -> Usage:
        """Say what the routed call used: a `Usage`, or a provider's usage dict or object, or None if it gave none.

        `tier` is the one that served, if it was not the one routed to.
        """
        router, memory = self.router, self.memory
        if tier is None and memory.active is None:
            raise InputError("record() follows route(): no step has been routed yet")
        served = router.tier(tier) if tier else router.policy.tiers[memory.active or 0]
        used = read_usage(usage)
        if used.cost is None and used.complete and served.price:
            used = replace(used, cost=served.price.cost(used))
        if used.input_tokens:
            self._correction = used.input_tokens - self._estimate
            memory.cache.reported(served, used, router.clock())
        if memory.active is not None and served.name != router.tiers[memory.active].name:
            memory.cache.prefixes.pop(router.tiers[memory.active].name, None)
            memory.active = index_of(router.tiers, served.name, "the tier")
        self.usage += used
        if self.emit:
            served_by: dict[str, Any] = {"tier": served.name, "model": served.model_name, "seconds": seconds}
            self.emit(UsageEvent(thread=self.id, step=memory.steps, purpose="model", usage=used, **served_by))
        return used

    def save(self) -> dict[str, Any]:
        """What the thread has decided, as JSON data for `restore`. The messages are not in it."""
        route = self.router.decision.route if self.answers else None
        return {
            "tiers": [tier.name for tier in self.router.tiers],
            "pin": self.router.tiers[self.fixed.tier].name if self.fixed and self.fixed.reason == "pinned" else None,
            "probabilities": self.answers[route].probabilities if route else None,
            "assignment": to_jsonable_python(self.assignment),
            "correction": self._correction,
            "turn_told": self._turn_told,
            "memory": to_jsonable_python(self.memory),
        }

    def restore(self, saved: Mapping[str, Any]) -> None:
        """Go on from `save`. If the tiers have changed since, only the pin, arm and step count are kept."""
        if self._trial and self._trial is self._origin.trial:
            was = Assignment(**saved["assignment"]) if saved.get("assignment") else None
            experiment = self._trial.experiment
            self._join(was if was and was.experiment == experiment.name and experiment.arm(was.arm) else None)
        names = [tier.name for tier in self.router.tiers]
        if saved["pin"] is not None and len(saved["tiers"]) > 1:
            self.pin(saved["pin"])
        self._turn_told = saved["turn_told"]
        if saved["tiers"] != names:
            self.memory.steps = saved["memory"]["steps"]
            return
        memory = json.loads(json.dumps(saved["memory"]))  # the thread must not change its caller's copy
        self.memory = Memory(**{**memory, "cache": Cache(**memory["cache"])})
        self._correction = saved["correction"]
        if saved["probabilities"]:
            self.answers = {self.router.decision.route: Answer(dict(saved["probabilities"]))}

    def _join(self, assignment: Assignment | None) -> None:
        assert self._trial
        self.assignment = assignment
        self.router = self._trial.routers.get(assignment.arm, self._origin) if assignment else self._origin
        self.memory.active = self.router.declared
        self._effects |= self.router.effects
        self.pin(self._pin)

    async def _decide(self, asker: Asker, policy: Policy, instructions: str | None, tools: Sequence[Any]) -> Proposal:
        memory = self.memory
        active = None if memory.active is None else policy.tiers[memory.active].model_name
        try:
            reply = await asker.ask(State(self.history, memory.steps + 1, active, instructions, tools), self._report)
        except UnavailableError as error:
            if self.router.on_error == "fail":
                raise
            self.answers = {}
            return policy.outage(memory, str(error))  # not held: the next step asks again
        self.answers = reply.answers
        proposal = policy.decided(reply.answers[self.router.decision.route])
        memory.held, memory.held_turn = proposal.tier, self.history.turns
        return proposal

    def _report(self, state: State, outcome: Reply | BaseException, seconds: float) -> None:
        if isinstance(outcome, Reply):
            usage = outcome.usage
        else:
            refused = isinstance(outcome, QuotaError | TruncatedError)
            usage = getattr(outcome, "usage", None) or (FREE if refused else NO_RECEIPT)
        if usage is not FREE:
            self.usage += usage
        if not self.emit:
            return
        decider = self.router.asker and self.router.asker.decider
        name = getattr(outcome, "model", None) or type(decider).__name__
        event = DecisionEvent(thread=self.id, step=state.step, decider=name, state_form=state.form, seconds=seconds)
        if isinstance(outcome, Reply):
            event.answers = {question: _summary(answer) for question, answer in outcome.answers.items()}
        else:
            event.error = f"{type(outcome).__name__}: {outcome}"
        if self.verbose:
            payloads = as_text([state.content(), getattr(outcome, "raw", None)])
            event.state, event.raw = json.loads(redact(payloads, known_keys(*self.router.key_variables)))
        self.emit(event)
        if usage is not FREE:
            self.emit(
                UsageEvent(thread=self.id, step=state.step, purpose="router", model=name, usage=usage, seconds=seconds)
            )


def _summary(answer: Answer) -> dict[str, Any]:
    reported = {} if answer.reported_confidence is None else {"reported_confidence": answer.reported_confidence}
    return {"choice": answer.choice, "confidence": answer.confidence, "probabilities": answer.probabilities, **reported}

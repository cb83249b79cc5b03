"""Put a question to a decider: choose the form of the state, keep the deadline, and rest one that keeps missing it."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, Literal

from gearshift.blocking import settled
from gearshift.deciders import Decider
from gearshift.deciders.answers import distribution
from gearshift.errors import DeciderError, DeciderTimeoutError, TruncatedError, UnavailableError
from gearshift.routing.messages import as_text, estimate_tokens
from gearshift.routing.questions import Decision, Reply
from gearshift.routing.state import State

StateSetting = Literal["auto", "full", "focused"] | Callable[[State], Any | Awaitable[Any]]
Report = Callable[[State, Reply | BaseException, float], None]
TIMEOUTS_BEFORE_REST = 2
REST = 30.0
LONGEST_REST = 600.0
_SMALLEST_LIMIT = 300  # what fits every known decider


class Asker:
    def __init__(self, decider: Decider, decision: Decision, state: StateSetting, clock: Callable[[], float]) -> None:
        self.decider = decider
        self.limit: int | None = getattr(decider, "max_state_tokens", None)
        self._decision = decision
        self._state = state
        self._clock = clock
        self._timeout: float | None = getattr(decider, "timeout", None)
        self._in_process: bool = getattr(decider, "in_process", False)
        self._timeouts = 0
        self._rests_until = 0.0

    async def ask(self, state: State, report: Report) -> Reply:
        """`report` hears of every request that was made, answered or not."""
        if self._timeouts >= TIMEOUTS_BEFORE_REST and self._clock() < self._rests_until:
            raise UnavailableError(f"the decider is resting after {self._timeouts} timeouts in a row")
        state.limit = self.limit
        if callable(self._state):
            state.custom = await settled(self._state(state))
            state.form = "custom"
        elif self._in_process:
            state.form = "focused"  # it reads the history itself, and no more of it than this
        elif self._state == "auto":
            state.form = "full" if self._fits(state) else "focused"
        else:
            state.form = self._state
        if state.form != "focused" and self._state != "auto" and not self._fits(state):
            raise TruncatedError(
                f"the {state.form} state is over the decider's limit of {self.limit:,} tokens; "
                'use state = "auto" or send less'
            )
        try:
            return await self._request(state, report)
        except TruncatedError as error:
            if self._state != "auto" or not self._learn(state, error):
                raise TruncatedError(f'{error}; use state = "auto", or lower [decider] max_state_tokens') from error
        return await self._request(replace(state, form="focused", limit=self.limit), report)

    def _fits(self, state: State) -> bool:
        if self.limit is None:
            return True
        if state.form == "full" and state.history.tokens > 2 * self.limit and not state.history.images:
            return False  # no need to build it to know
        return estimate_tokens(as_text(state.content())) <= self.limit

    def _learn(self, state: State, error: TruncatedError) -> bool:
        """Lower the limit after a state was too long. False if that leaves nothing new to try."""
        sent = estimate_tokens(as_text(state.content()))
        limit = min(max(_SMALLEST_LIMIT, min(error.limit or sent // 2, sent // 2)), sent - 1)
        self.limit = min(limit, self.limit or limit)
        return state.form == "full" or sent > _SMALLEST_LIMIT

    async def _request(self, state: State, report: Report) -> Reply:
        started = time.perf_counter()
        try:
            if self._in_process:
                reply = await self.decider.decide(state, self._decision)
            else:
                reply = await settled(self._within_deadline(state))
        except (DeciderError, asyncio.CancelledError) as error:
            if isinstance(error, DeciderTimeoutError):
                self._timeouts += 1
                rest = REST * 2 ** min(10, self._timeouts - TIMEOUTS_BEFORE_REST)
                self._rests_until = self._clock() + min(LONGEST_REST, rest)
            report(state, error, time.perf_counter() - started)
            raise
        self._timeouts = 0
        report(state, reply, time.perf_counter() - started)
        return reply

    async def _within_deadline(self, state: State) -> Reply:
        try:
            async with asyncio.timeout(self._timeout):
                reply = await self.decider.decide(state, self._decision)
        except TimeoutError:
            raise DeciderTimeoutError(
                f"the decider did not answer in time ({self._timeout} s); raise its timeout"
            ) from None
        route = self._decision.route
        answer = reply.answers.get(route)
        checked = distribution(route, self._decision.questions[route], answer and answer.probabilities)
        return replace(reply, answers={**reply.answers, route: replace(reply.answers[route], probabilities=checked)})

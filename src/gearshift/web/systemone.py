"""Answer routing choices over System One, the protocol of Jev and Laya, with the local or the fitted decider."""

from __future__ import annotations

import asyncio
import json
import threading
from collections import OrderedDict
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile
from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response

from gearshift.blocking import block_on
from gearshift.config import Config
from gearshift.deciders.local import LocalDecider
from gearshift.errors import GearshiftError, InputError
from gearshift.router import Router
from gearshift.routing.messages import as_text
from gearshift.routing.questions import Answer
from gearshift.routing.rules import Memory
from gearshift.routing.tiers import Tier
from gearshift.thread import Thread
from gearshift.web.options import tiers_of
from gearshift.web.states import messages_of, read

MOST_QUESTIONS = 8
MOST_MESSAGES = 20_000
KEPT_BYTES = 64 * 2**20
"""Of the states that are remembered, so that a running thread's next state is read only where it is new."""
_RELEASED = "2027-01-01"
_OPENING = 3  # messages that tell one thread from another: instructions, a request, and a reply with its ids
_LARGE = 2**20
_PER_THREAD = 16_384  # what a thread takes beside its state


def routes(config: Config) -> APIRouter:
    router, decisions = APIRouter(prefix="/v1", tags=["System One"]), Decisions(config)

    @router.post("/systemone")
    async def system_one(request: Request) -> Response:
        body = await request.body()
        try:
            work = decisions.answer(_parse(body), len(body))
            # Reading a long state for the first time would hold up every other request.
            reply = await (asyncio.to_thread(block_on, work) if len(body) > _LARGE else work)
        except InputError as error:
            raise HTTPException(422, str(error).encode(errors="replace").decode()) from None
        except RecursionError:
            raise HTTPException(422, "the state is nested too deeply") from None
        except GearshiftError as error:
            raise HTTPException(503, str(error)) from None
        return Response(json.dumps(reply), media_type="application/json")

    @router.get("/models")
    async def models() -> dict[str, Any]:
        about = {"description": "Chooses the tier for an agent's next step.", "release_date": _RELEASED}
        return {"models": [{"name": name, **about} for name in decisions.names]}

    return router


def warm(config: Config) -> None:
    """Load all that a decision needs. Clients give one as little as three seconds."""
    state = [{"role": role, "content": "Hello"} for role in ("user", "assistant", "user")]
    question = {"type": "choice", "criteria": {"fast": "Chores", "deep": "Design"}}
    block_on(Decisions(config).answer({"state": state, "questions": {"model": question}}, 0))


@dataclass(slots=True)
class _Followed:
    thread: Thread
    messages: list[Any]
    size: int


class Decisions:
    """The same state always gets the same answer. What is remembered only saves reading it again."""

    def __init__(self, config: Config) -> None:
        section = config.decider
        self._encoder = config.locate(section.encoder) if section.encoder else None
        self._fitted = config.locate(section.fitted) if section.fitted else None
        self._tiers = config.build_tiers() if config.tiers or self._fitted else ()
        self._effects = config.router.effects
        self._router = lru_cache(maxsize=64)(self._build)
        self._followed: OrderedDict[tuple[Router, int], _Followed] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()
        self.names = ["gearshift-local", *(["gearshift-fitted"] if self._fitted else [])]
        if self._fitted:
            self._router("", tuple((tier.name, "") for tier in self._tiers))  # a wrong file is an error at the start

    async def answer(self, request: Any, size: int) -> dict[str, Any]:
        questions = request.get("questions") if isinstance(request, dict) else None
        if not isinstance(questions, dict) or not 1 <= len(questions) <= MOST_QUESTIONS:
            raise InputError(f"the body needs `state`, and `questions`, a map of 1 to {MOST_QUESTIONS} choices")
        routers = {name: self._router_for(name, question) for name, question in questions.items()}
        messages = messages_of(request.get("state"))
        if len(messages) > MOST_MESSAGES:
            raise InputError(f"the state is over the limit of {MOST_MESSAGES:,} messages; send the recent ones")
        answers, tokens = {}, 0
        for name, (router, _) in routers.items():
            answer, tokens = await self._decide(router, messages, size)
            odds = {label: answer.probabilities[label] for label in questions[name]["criteria"]}
            answers[name] = {
                "type": "choice",
                "choice": answer.choice,
                "confidence": answer.confidence,
                "probabilities": odds,
            }
        model = self.names[-1] if any(fitted for _, fitted in routers.values()) else self.names[0]
        return {"model": model, "answers": answers, "usage": {"input_tokens": tokens, "output_tokens": 0}}

    def _router_for(self, name: str, question: Any) -> tuple[Router, bool]:
        try:
            match question:
                case {"type": "choice", "criteria": dict(criteria)}:
                    options = tuple((label, as_text(text or "")) for label, text in criteria.items())
                case {"type": "choice", "criteria": list(labels)} if all(isinstance(label, str) for label in labels):
                    options = tuple(dict.fromkeys(labels, "").items())  # Laya's form
                case {"type": "choice"}:
                    raise InputError("its `criteria` must map each option's label to a description")
                case _:
                    raise InputError(
                        'this server answers only "type": "choice", between models; ask Jev or Laya the rest'
                    )
            return self._router(f"{name} {as_text(question.get('instructions'))[:8_000]}", options)
        except InputError as error:
            raise InputError(f"cannot answer question {name[:60]!r}: {error}") from None

    def _build(self, question: str, options: tuple[tuple[str, str], ...]) -> tuple[Router, bool]:
        offered = tiers_of(question, dict(options), self._tiers)
        fitted = self._fitted if [tier.name for tier in offered] == [tier.name for tier in self._tiers] else None
        # Doubt is left to the client, which has a threshold of its own.
        router = Router(offered, LocalDecider(self._encoder, fitted), min_confidence=0, effects=self._effects)
        router.adopt([Tier(tier.name, tier.name) for tier in offered])  # so is what its models cost and can take
        return router, fitted is not None

    async def _decide(self, router: Router, messages: list[Any], size: int) -> tuple[Answer, int]:
        key = (router, hash(as_text(messages[:_OPENING])))
        followed = self._take(key)
        if followed is None or messages[: len(followed.messages)] != followed.messages:
            followed = _Followed(Thread(router), [], 0)
        followed.messages += messages[len(followed.messages) :]
        followed.size = size + _PER_THREAD
        thread = followed.thread
        thread.memory = Memory()  # which tiers the client really used is not known
        route = await thread.route(followed.messages, read=read)
        tokens = thread.history.tokens
        if len(messages) >= _OPENING:
            self._keep(key, followed)
        odds = dict(route.probabilities or {})
        if route.reason == "escalated":  # the protocol has only probabilities in which to say so
            for lower in takewhile(route.tier.__ne__, odds):
                odds[route.tier], odds[lower] = min(1.0, round(odds[route.tier] + odds[lower], 6)), 0.0
        return Answer(odds), tokens

    def _take(self, key: tuple[Router, int]) -> _Followed | None:
        with self._lock:
            followed = self._followed.pop(key, None)
            self._size -= followed.size if followed else 0
        return followed

    def _keep(self, key: tuple[Router, int], followed: _Followed) -> None:
        with self._lock:
            if self._followed.setdefault(key, followed) is followed:
                self._size += followed.size
            while self._size > KEPT_BYTES:
                self._size -= self._followed.popitem(last=False)[1].size


def _parse(body: bytes) -> Any:
    try:
        return json.loads(body)
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"the body is not valid JSON: {error}") from None

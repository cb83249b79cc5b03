"""Tell a request's type: with the trained classifier, by likeness to the user's own types, or with a decider."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gearshift.analysis.tasks.types import BUILT_IN, CATCH_ALL, TaskType, Types, is_named_for
from gearshift.analysis.traces.values import digest
from gearshift.blocking import block_on, in_background
from gearshift.config import Config
from gearshift.deciders import Decider, build_decider
from gearshift.deciders.asker import Asker
from gearshift.deciders.grams import grams, softmax
from gearshift.deciders.intent import intent_of
from gearshift.errors import GearshiftError
from gearshift.routing.history import History
from gearshift.routing.messages import Message
from gearshift.routing.questions import Choice, Decision, Reply
from gearshift.routing.state import State, both_ends
from gearshift.routing.usage import FREE

_CHARACTERS = 1_000
_SENT_CHARACTERS = 6_000
_VOTE = 0.6  # a sure vote, as a cosine
_NEAR = 0.2  # a request that is less like every type is `other`, if there is such a type


class Labeller:
    """The trained classifier of the built-in types."""

    name = "local"
    """Differs whenever the labels would."""
    batch = 1_000
    """How many threads to label between saves."""
    usage = FREE

    def types_of(self, requests: Sequence[str]) -> list[str | GearshiftError]:
        model = grams("type")
        return [model.labels[model.logits(both_ends(text, _CHARACTERS)).argmax()] for text in requests]


class Likeness(Labeller):
    """The type whose description and examples, taken together, are nearest in meaning.

    Meaning tells a request's subject, but hardly what is to be done with it. So a type that is named for a kind of
    work also gets the trained classifier's vote.
    """

    batch = 100

    def __init__(self, types: Types, folder: Path | None = None) -> None:
        from gearshift.deciders.encoder import published_encoder

        self.name = f"local {digest(types)}"
        self._labels, self._embed = list(types), published_encoder(folder).embed
        sums = [sum(map(self._embed, (_describe(name, kind), *kind.examples))) for name, kind in types.items()]
        self._centres = np.array([total / np.linalg.norm(total) for total in sums])
        self._kinds = np.array([[is_named_for(name, kind) for kind in grams("type").labels] for name in types])
        self._floors = np.array([_NEAR if name.lower() in CATCH_ALL else -1.0 for name in types])

    def types_of(self, requests: Sequence[str]) -> list[str | GearshiftError]:
        return [self._labels[self._scores(text).argmax()] for text in requests]

    def _scores(self, text: str) -> Any:
        votes = self._kinds @ softmax(grams("type").logits(both_ends(text, _CHARACTERS)))
        return np.maximum(self._centres @ self._embed(text), self._floors) + _VOTE * votes


class Asking(Labeller):
    """Any decider. A batch's requests are asked at once."""

    batch = 8

    def __init__(self, decider: Decider, types: Types, name: str) -> None:
        self.name = f"{name} {digest(types)}"
        options = {label: " | ".join((_describe(label, kind), *kind.examples)) for label, kind in types.items()}
        decision = Decision({"type": Choice("Choose the type of task that the user asks for.", options)}, route="type")
        self._asker = Asker(decider, decision, "auto", time.time)

    def types_of(self, requests: Sequence[str]) -> list[str | GearshiftError]:
        async def ask_all() -> list[str | GearshiftError]:
            return await asyncio.gather(*map(self._ask, requests))

        return block_on(in_background(ask_all()))

    async def _ask(self, request: str) -> str | GearshiftError:
        history = History(intent_of, {})
        history.add(Message("user", both_ends(request, _SENT_CHARACTERS)))
        try:
            return (await self._asker.ask(State(history, 1), self._count)).answers["type"].choice
        except GearshiftError as error:
            return error  # the others' answers are paid for, and are saved first

    def _count(self, state: State, outcome: Reply | BaseException, seconds: float) -> None:
        self.usage += getattr(outcome, "usage", None) or FREE


def labeller_for(config: Config, types: Types = BUILT_IN, local: bool = False) -> Labeller:
    """The configuration's decider, unless that is the local one or `local` is asked for."""
    section = config.decider
    if section.kind != "local" and not local:
        return Asking(build_decider(config), types, f"{section.kind} {digest(section.model, section.base_url)}")
    if types is BUILT_IN:
        return Labeller()
    return Likeness(types, config.locate(section.encoder) if section.encoder else None)


def _describe(name: str, kind: TaskType) -> str:
    return f"{name}: {kind.description}" if kind.description else name

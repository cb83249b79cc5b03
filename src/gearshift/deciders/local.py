"""The local decider: a trained model of how demanding a request is. No key, no server."""

from __future__ import annotations

import logging
import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

from gearshift.blocking import in_thread
from gearshift.errors import ConfigError
from gearshift.routing.messages import as_text
from gearshift.routing.questions import DEFAULT_INSTRUCTIONS, Answer, Choice, Decision, Reply
from gearshift.routing.state import State
from gearshift.routing.tiers import Tier

MOST_TIERS = 5
_REMEMBERED = 4_096
_SURE = 0.8
_SHORTEST_ADDITION = 30
_OTHERS = 'use [decider] kind = "systemone" or "llm"'
Scorer = Callable[[str], Sequence[float]]
"""A request's probability for each tier, cheapest first."""
_loading = threading.Lock()


class LocalDecider:
    in_process = True

    def __init__(self, encoder: str | Path | None = None, fitted: str | Path | None = None) -> None:
        """`encoder` is a folder that holds the encoder. `fitted` is a file that `gearshift fit` wrote."""
        self.encoder = None if encoder is None else Path(encoder)
        self.fitted = None if fitted is None else Path(fitted)
        self._tiers: Sequence[Tier] = ()
        self._scorer: Scorer | None = None
        self._answers: OrderedDict[tuple[Any, ...], Answer] = OrderedDict()

    def prepare(self, decision: Decision, tiers: Sequence[Tier]) -> LocalDecider:
        """A decider for these tiers. A decision that it cannot answer is refused."""
        if others := [name for name in decision.questions if name != decision.route]:
            raise ConfigError(f"the local decider only chooses a tier and cannot answer {others[0]!r}; {_OTHERS}")
        if len(tiers) > MOST_TIERS:
            raise ConfigError(f"the local decider tells at most {MOST_TIERS} tiers apart, not {len(tiers)}; {_OTHERS}")
        question = decision.questions[decision.route]
        assert isinstance(question, Choice)
        if decision.instructions(decision.route) != DEFAULT_INSTRUCTIONS:
            logging.getLogger("gearshift").warning(
                "the local decider is trained and cannot follow instructions; steer it with examples and criteria"
            )
        prepared = LocalDecider(self.encoder, self.fitted)
        prepared._tiers = [
            t if t.criteria or t.examples else replace(t, criteria=question.options[t.name]) for t in tiers
        ]
        if self.fitted:  # read now, so that a wrong file is refused before any work starts
            prepared._scorer = self._fitted_scorer(self.fitted, tiers)
        return prepared

    async def decide(self, state: State, decision: Decision) -> Reply:
        if not self._tiers:
            raise ConfigError("the local decider needs its tiers: give it to a Router, or call prepare()")
        history = state.history
        if state.form == "custom":
            key: tuple[Any, ...] = ((_request_in(state.custom),), None, False)
        else:
            key = (history.request, None if history.intent == "thanks" else history.proposal, history.evidence.settled)
        if (answer := self._answers.pop(key, None)) is None:
            answer = await in_thread(self._answer, *key)
        self._answers[key] = answer
        if len(self._answers) > _REMEMBERED:
            self._answers.popitem(last=False)
        return Reply({decision.route: answer}, model="local")

    def scorer(self) -> Scorer:
        """Loads the model, and fetches the encoder, the first time."""
        with _loading:
            if self._scorer is None:
                from gearshift.deciders.demand import demand
                from gearshift.deciders.steering import Steering

                demand(self.encoder)
                steering = Steering(self._tiers, self.encoder)
                self._scorer = lambda text: steering.of(text).tolist()
            return self._scorer

    def _fitted_scorer(self, path: Path, tiers: Sequence[Tier]) -> Scorer:
        from gearshift.deciders.features import read_features
        from gearshift.deciders.fitted import Fitted

        fitted = Fitted.load(path, tiers)
        return lambda text: fitted.shares(fitted.log_odds(read_features(text, self.encoder)))

    def _answer(self, request: tuple[str, ...], proposal: str | None, settled: bool) -> Answer:
        score = self.scorer()
        shares = list(score(request[0]))
        # A follow-up or an approved plan can raise the demand but never lower it. The model knows requests, not
        # plans or a bare "yes", so they count only where it is sure.
        for text in (*request[1:], *filter(None, [proposal])):
            if len(text) >= _SHORTEST_ADDITION and max(other := score(text)) >= _SURE:
                below = [min(pair) for pair in zip(accumulate(shares), accumulate(other), strict=True)]
                shares = [after - before for before, after in pairwise([0.0, *below])]
        if settled:  # the change is made and verified, so what is left is one tier easier
            shares = [shares[0] + shares[1], *shares[2:], 0.0]
        return Answer({tier.name: round(share, 6) for tier, share in zip(self._tiers, shares, strict=True)})


def _request_in(custom: Any) -> str:
    """A callback's state is read as the request."""
    if isinstance(custom, dict):
        custom = next((custom[key] for key in ("request", "task", "text", "prompt") if key in custom), custom)
    return as_text(custom)
